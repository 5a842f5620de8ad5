"""The multivariate tree-structured Parzen estimator (Bergstra et al., 2011).

Candidates are drawn from a density around the best trials and ranked by its ratio to a density around the
rest. A Gaussian's exponent is linear in a trial's x, x² and activity, so a density is one matrix product.
"""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foretune.records.curve import Floats
from foretune.samplers.blas import one_blas_thread
from foretune.samplers.history import VOID, History
from foretune.samplers.loop import Loop, opening, reflect, require_count

Matrix = NDArray[np.float32]

_GOOD_SHARE, _MOST_GOOD = 0.13, 25
_MEMORY = 2048  # the rest are this many of the latest trials, which bounds the time of an ask
_FEW_CELLS = 4096  # BLAS starts no threads for so few, and the limit would cost a tenth of the ask


@dataclass(kw_only=True, eq=False)
class TPE(Loop):
    """After `startup` trials of a space-filling design, the best of `candidates` draws."""

    startup: int = 10
    candidates: int = 24

    def __post_init__(self) -> None:
        require_count(self, "startup", 1)
        require_count(self, "candidates", 1)

    def suggest(self, history: History, rng: np.random.Generator) -> Iterator[Floats]:
        results = len(history.ranking)
        good = history.best(min(math.ceil(_GOOD_SHARE * results), _MOST_GOOD), rng)
        if results < self.startup or not good:
            yield from opening(history, self.startup, rng)
            return
        table = history.cached("tpe table", lambda: Table(history))
        table.update(history)
        # The least bandwidth falls in stages, so that the kernels are rebuilt only now and then.
        stage = max(results.bit_length() - 8, 0)
        kernels = history.cached("tpe kernels", lambda: Kernels(history, table, good, stage), (good, stage))
        start = max(len(history) - _MEMORY, 0)
        # Running trials count among the rest, which keeps parallel workers apart.
        rest = (history.tiers[start:] != VOID).astype(np.float32)
        if history.has_forecasts:
            # A forecast counts among the rest by its chance of being worse than the good trials.
            doubted = np.flatnonzero(history.spreads[start:])
            lags = history.losses[start + doubted, 0] - history.losses[good[-1], 0]
            rest[doubted] = 1 / (1 + np.exp(-1.7 * (lags / history.spreads[start + doubted]).clip(-9, 9)))
        rest[kernels.good[kernels.good >= start] - start] = 0
        while True:
            points = kernels.draw(self.candidates, rng)
            if history.space.conditions:
                points = history.space.snap(points)
            trials = table.rows[start : len(history)]
            with one_blas_thread() if trials.size > _FEW_CELLS else nullcontext():
                ratios = kernels.log_ratio(points, trials, rest)
            for index in ratios.argsort()[::-1]:
                yield points[index]


class Table:
    """For each trial: x, x² and activity of each number, then activity and one-hot option of each choice."""

    def __init__(self, history: History) -> None:
        self._history = history
        self.numbers, self.choices = np.flatnonzero(~history.is_choice), np.flatnonzero(history.is_choice)
        self.width = 3 * len(self.numbers) + len(self.choices) + len(history.option_columns)
        self.rows: Matrix = np.empty((0, self.width), np.float32)
        self._filled = 0

    def features(self, points: Floats) -> Matrix:
        numbers = (points[:, self.numbers] if len(self.choices) else points) - 0.5
        # A trial from an older, wider space can lie any distance away; far out, it is as good as unknown.
        active = np.abs(numbers) < 2
        numbers[~active] = 0
        parts = [numbers, numbers * numbers, active]
        if len(self.choices):
            parts += [~np.isnan(points[:, self.choices]), self._history.one_hot(points)]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def update(self, history: History) -> None:
        count = len(history)
        if count > len(self.rows):
            self.rows = np.resize(self.rows, (2 * count, self.width))
        self.rows[self._filled : count] = self.features(history.points[self._filled :])
        self._filled = count


class Kernels:
    """The density of the good trials: a kernel on each, weighted by rank, and the uniform prior.

    Along a parameter that its trial did not have, a kernel is uniform.
    """

    def __init__(self, history: History, table: Table, good: list[int], stage: int) -> None:
        self.good, self._table, count = np.array(good), table, len(good)
        self._rows = table.rows[self.good]
        weights = np.arange(count, 0, -1.0) ** 2
        weights *= count / weights.sum()  # the prior weighs as much as an average trial
        self.weights = weights.astype(np.float32)
        self._cumulative = weights.cumsum() / (count + 1)
        self._centres = np.full((count + 1, len(history.space)), np.nan)
        self._centres[:count] = history.points[self.good]
        self._options = history.sizes[table.choices]

        total, squares, active = (weights @ self._rows[:, : 3 * len(table.numbers)]).reshape(3, -1)
        spread = np.sqrt(np.abs(squares * active - total * total)) / (active + 1e-9)
        # Single precision cannot resolve a kernel much narrower than 0.003.
        least = np.maximum(
            0.35 * 0.7**stage / (1 + active), np.maximum(0.4 / history.sizes[table.numbers], 0.003)
        )
        widths = np.maximum(0.7 * spread, least)
        self.widths = np.zeros(len(history.space))
        self.widths[table.numbers] = widths
        self.switch = 0.8 / math.sqrt(1 + count)  # the chance that a kernel draws a choice afresh

        # features(a) M features(b)ᵀ is the log kernel between a and b. M is a diagonal plus the pairs (x²,
        # activity), so it is kept as two vectors.
        precision, zeros = widths**-2, np.zeros(len(widths))
        matches = np.log1p((1 - self.switch) / self.switch * history.sizes[history.option_columns])
        heights = -np.log(widths * math.sqrt(2 * math.pi))
        misses = np.full(len(table.choices), math.log(self.switch))
        self._diagonal = np.concatenate([precision, zeros, heights, misses, matches], dtype=np.float32)
        self._paired = (precision / -2).astype(np.float32)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        points = self._centres[self._cumulative.searchsorted(rng.random(count))]
        fresh, redrawn = rng.random(points.shape), np.isnan(points)
        if len(choices := self._table.choices):
            redrawn[:, choices] |= rng.random((count, len(choices))) < self.switch
            fresh[:, choices] = (np.floor(fresh[:, choices] * self._options) + 0.5) / self._options
        points += self.widths * rng.standard_normal(points.shape)
        return np.where(redrawn, fresh, reflect(points))

    def log_ratio(self, points: Floats, trials: Matrix, rest: Matrix) -> Matrix:
        """The log density of the good trials less that of `trials` weighted by `rest`, up to a constant."""
        features, numbers = self._table.features(points), len(self._paired)
        squares, active = slice(numbers, 2 * numbers), slice(2 * numbers, 3 * numbers)
        left = features * self._diagonal
        left[:, squares] = features[:, active] * self._paired
        left[:, active] += features[:, squares] * self._paired
        return _log_density(left @ self._rows.T, self.weights) - _log_density(left @ trials.T, rest)


def _log_density(logs: Matrix, weights: Matrix) -> Matrix:
    """The uniform prior is one more kernel, whose logarithm is zero."""
    peak = logs.max(axis=1, initial=0)
    logs -= peak[:, None]
    np.maximum(logs, -60, out=logs)  # subnormal numbers are slow
    return np.logaddexp(peak + np.log(np.exp(logs, out=logs) @ weights + 1e-35), 0)
