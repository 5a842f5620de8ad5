"""CMA-ES with restarts that double the population (IPOP), on the `cmaes` package.

Generations are the results in order of trial number. The state after each is kept unchanged, so a result
that arrives late costs a replay from its own generation only.
"""

import collections
import copy
import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from foretune.records.curve import Floats
from foretune.samplers.blas import one_blas_thread
from foretune.samplers.history import FAILED, History, Standing
from foretune.samplers.loop import Loop, middle, require_count

_SIGMA = 0.2
_LARGEST_POPULATION = 512


@dataclass(frozen=True)
class _Generation:
    start: int  # the first row that has not been told
    optimizer: Any  # over the numeric parameters
    shares: tuple[Floats, ...]  # for each choice, the chance of each option
    record: Standing = (FAILED + 1, 0.0)  # since the last restart
    stalled: int = 0


@dataclass(kw_only=True, eq=False)
class CMAES(Loop):
    """Choices, which CMA-ES has no geometry for, are drawn from shares that follow the better half."""

    population: int | None = None  # of the first start; by default 4 + 3 ln(parameters)
    several_objectives = False

    def __post_init__(self) -> None:
        require_count(self, "population", 4)

    def suggest(self, history: History, rng: np.random.Generator) -> Iterator[Floats]:
        current = history.cached("cmaes", lambda: _Replay(history, self.population)).latest(history)
        current.optimizer.reseed_rng(rng.integers(2**32))
        point = np.empty(len(history.space))
        while True:
            with one_blas_thread():
                point[~history.is_choice] = current.optimizer.ask()[: np.count_nonzero(~history.is_choice)]
            point[history.is_choice] = [(rng.choice(len(s), p=s) + 0.5) / len(s) for s in current.shares]
            yield point.copy()


class _Replay:
    def __init__(self, history: History, population: int | None) -> None:
        population = population or 4 + int(3 * np.log(len(history.space)))
        self._first = _fresh(history, 0, middle(history), population)
        self._kept: collections.deque[_Generation] = collections.deque(maxlen=64)
        self._read = 0

    def latest(self, history: History) -> _Generation:
        changed = min(history.touched[self._read :], default=len(history))
        while self._kept and self._kept[-1].start > changed:
            self._kept.pop()
        self._read = len(history.touched)
        current = self._kept[-1] if self._kept else self._first
        members: list[int] = []
        usable = (history.tiers[current.start :] <= FAILED) & history.inside[current.start :]
        for row in (current.start + np.flatnonzero(usable)).tolist():
            size = current.optimizer.population_size
            if history.sampled[row]:
                members.append(row)
                if len(members) < size:
                    continue
                current = _next(history, current, members)
            elif history.standing(row) < min(
                [(FAILED, 0.0), current.record, *map(history.standing, members)]
            ):
                # A result from elsewhere was not drawn from the distribution: it can only move the search.
                moved = _fresh(history, row + 1, history.points[row], size)
                current = dataclasses.replace(moved, record=history.standing(row))
            else:
                continue
            members = []
            self._kept.append(current)
        return current


def _numeric(history: History, points: Floats) -> Floats:
    """The numeric columns, padded with idle ones to the two that CMA-ES needs."""
    numbers = points[..., ~history.is_choice]
    padding = np.full((*numbers.shape[:-1], max(2 - numbers.shape[-1], 0)), np.nan)
    return np.concatenate([numbers, padding], axis=-1)


@one_blas_thread()
def _fresh(history: History, start: int, mean: Floats, population: int) -> _Generation:
    from cmaes import CMA

    mean = np.nan_to_num(_numeric(history, mean), nan=0.5).clip(0, 1)
    optimizer = CMA(mean, _SIGMA, np.tile([0.0, 1.0], (len(mean), 1)), population_size=population)
    optimizer.ask()  # the first ask rounds the covariance; later ones leave it as it is
    shares = tuple(np.full(int(size), 1 / size) for size in history.sizes[history.is_choice])
    return _Generation(start, optimizer, shares)


@one_blas_thread()
def _next(history: History, current: _Generation, members: list[int]) -> _Generation:
    start, size = members[-1] + 1, len(members)
    rng = np.random.default_rng([history.seed, start, 4])
    members = sorted(members, key=history.standing)
    points = history.points[members]
    optimizer = copy.deepcopy(current.optimizer)
    optimizer.reseed_rng(rng.integers(2**32))
    # Rounded values are spread over their cells again, or the variance along an integer would fall to zero.
    numbers = _numeric(history, points + (rng.random(points.shape) - 0.5) / history.sizes).clip(0, 1)
    real = numbers[:, : np.count_nonzero(~history.is_choice)]
    collapsed = real.size > 0 and bool(np.all(np.ptp(real, axis=0) < 1e-7))
    if np.isnan(numbers).any():
        numbers = np.where(np.isnan(numbers), [optimizer.ask() for _ in members], numbers)
    best = history.standing(members[0])
    stalled = 0 if best < current.record else current.stalled + 1
    with np.errstate(over="ignore"):  # trials of another sampler can lie any number of deviations away
        optimizer.tell(list(zip(numbers, range(size), strict=True)))
    if collapsed or stalled > 10 + 30 * optimizer.dim / size or optimizer.should_stop():
        return _fresh(
            history, start, rng.random(len(history.space)), max(min(2 * size, _LARGEST_POPULATION), size)
        )
    optimizer.ask()
    shares = []
    for old, units in zip(current.shares, points[: size // 2, history.is_choice].T, strict=True):
        counts = np.bincount((units[~np.isnan(units)] * len(old)).astype(int), minlength=len(old))
        new = 0.7 * old + 0.27 * counts / (size // 2) + 0.03 / len(old)
        shares.append(new / new.sum())
    return _Generation(start, optimizer, tuple(shares), min(best, current.record), stalled)
