"""A study's trials as arrays on the unit cube, kept up to date in time proportional to the news."""

import bisect
import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from foretune.records.curve import Floats
from foretune.records.trial import SET_ASIDE, Config, Search, State, Trial
from foretune.space import Choice

Rows = NDArray[np.intp]
Standing = tuple[int, float]
"""A tier and an amount within it. The lower standing is the better trial."""

# Tiers, best first. The last two are no evidence: there is no result yet, or a worker was killed.
# A run whose result is forecast, with a spread, stands among the complete ones.
COMPLETE, STOPPED, INFEASIBLE, FAILED, PENDING, VOID = range(6)

_Cached = TypeVar("_Cached")


class History:
    """Row n is trial number n. It depends on the trials alone, never on the order of the news."""

    def __init__(self, search: Search) -> None:
        self.space, self.seed = search.space, search.seed
        self.is_training = search.steps is not None
        self.signs = [objective.sign for objective in search.objectives] or [1.0]
        self.is_choice = np.array([isinstance(p, Choice) for p in self.space.parameters.values()], dtype=bool)
        self.sizes = np.array([float(p.size) for p in self.space.parameters.values()])
        counts = self.sizes[self.is_choice].astype(int)
        # For each option of each choice, its column and its place on that axis.
        self.option_columns = np.repeat(np.flatnonzero(self.is_choice), counts)
        self._option_units = np.concatenate([[], *((np.arange(count) + 0.5) / count for count in counts)])
        self.ranking: list[tuple[int, float, int]] = []  # standing and row of each result in today's space
        self.rows: dict[bytes, list[int]] = {}  # by `key`
        self.has_forecasts = False
        self.revisions = 0  # how often a setting that had a result has got another
        self.touched: list[int] = []  # grows by a row whenever that row changes
        self._search, self._read, self._count = search, 0, 0
        self._caches: dict[Any, Any] = {}
        self._table = np.zeros(
            64,
            np.dtype(
                [
                    ("point", float, (len(self.space),)),
                    ("loss", float, (len(self.signs),)),
                    ("spread", float),
                    ("amount", float),
                    ("violation", float),
                    ("seconds", float),
                    ("tier", np.int8),
                    ("inside", bool),
                    ("sampled", bool),
                ],
                align=True,
            ),
        )
        self._keys: list[bytes] = []

    def __len__(self) -> int:
        return self._count

    def _column(self, name: str) -> Any:
        return self._table[name][: self._count]

    points = property(lambda self: self._column("point"))
    losses = property(lambda self: self._column("loss"), doc="To be minimised; NaN where there is no result.")
    spreads = property(lambda self: self._column("spread"), doc="Of a forecast loss; 0 for a measured one.")
    tiers = property(lambda self: self._column("tier"))
    amounts = property(lambda self: self._column("amount"))
    violations = property(lambda self: self._column("violation"))
    seconds = property(lambda self: self._column("seconds"))
    inside = property(lambda self: self._column("inside"), doc="Whether today's space holds the config.")
    sampled = property(lambda self: self._column("sampled"))

    def follows(self, search: Search) -> bool:
        """Whether `search` is a later state of the study that this history was read from."""
        known = self._search
        return (
            search.changes is known.changes
            and search.space is known.space
            and (search.seed, search.objectives) == (known.seed, known.objectives)
        )

    def update(self, search: Search) -> None:
        known, count = self._count, len(search.trials)
        if count > len(self._table):
            self._table = np.resize(self._table, 2 * count)
        for row in dict.fromkeys(search.changes[self._read :]):
            if row < known:
                self._withdraw(row)
                point, *_, inside, _ = self._table[row].item()
                self._write(search.trials[row], point, inside)
        for row in range(known, count):
            trial = search.trials[row]
            point = self.space.encode(trial.config)
            self._keys.append(_key(point))
            self.rows.setdefault(self._keys[row], []).append(row)
            self._write(trial, point, self._holds(trial.config, point))
        self._read, self._count = len(search.changes), count

    def _holds(self, config: Config, point: list[float]) -> bool:
        return all(
            -1e-9 <= unit <= 1 + 1e-9 or name not in config
            for name, unit in zip(self.space.names, point, strict=True)
        )

    def _withdraw(self, row: int) -> None:
        entry = (*self.standing(row), row)
        if entry[0] <= FAILED and self._table["inside"][row]:
            del self.ranking[bisect.bisect_left(self.ranking, entry)]
            self.revisions += 1

    def _write(self, trial: Trial, point: Any, inside: bool) -> None:
        tier, losses = _judge(trial, self.signs)
        spread = 0.0
        if tier == STOPPED and len(losses) == 1 and trial.forecast is not None and trial.forecast_spread:
            tier, spread, self.has_forecasts = COMPLETE, min(trial.forecast_spread, 1e150), True
        # A forecast outranks a result only by more than its doubt.
        amount = trial.violation if tier == INFEASIBLE else losses[0] + spread if tier < INFEASIBLE else 0.0
        row, seconds = trial.number, trial.seconds or math.nan
        self._table[row] = (
            point,
            losses,
            spread,
            amount,
            trial.violation,
            seconds,
            tier,
            inside,
            trial.origin == "sampled",
        )
        self.touched.append(row)
        if tier <= FAILED and inside:
            bisect.insort(self.ranking, (tier, amount, row))
            self.revisions += row != self.rows[self._keys[row]][-1]

    def standing(self, row: int) -> Standing:
        return self._table["tier"].item(row), self._table["amount"].item(row)

    def key(self, config: Config) -> bytes:
        return _key(self.space.encode(config))

    def one_hot(self, points: Floats) -> NDArray[np.bool_]:
        """For each point, which of the options it has."""
        return (
            np.abs(points[:, self.option_columns] - self._option_units)
            < 0.5 / self.sizes[self.option_columns]
        )

    def best(self, count: int, rng: np.random.Generator, before: int | None = None) -> list[int]:
        """The best rows that did not fail, best first. Several objectives are traded off at random."""
        if len(self.signs) == 1 and before is None:
            return [row for tier, _, row in self.ranking[:count] if tier < FAILED]
        rows = np.flatnonzero((self.tiers[:before] < FAILED) & self.inside[:before])
        if not len(rows):
            return []
        losses, tiers = self.losses[rows], self.tiers[rows]
        # Augmented Chebyshev scalarisation, which also reaches the concave parts of a front.
        excess = losses - losses[tiers == tiers.min()].min(axis=0)
        scaled = excess / (np.median(np.abs(excess), axis=0) + 1e-100)
        weighted = scaled * rng.dirichlet(np.full(len(self.signs), 0.7))
        amounts = weighted.max(axis=1) + 0.01 * scaled.sum(axis=1)
        amounts = np.where(tiers == INFEASIBLE, self.violations[rows], amounts)
        return rows[np.lexsort((amounts, tiers))[:count]].tolist()

    def cached(self, name: Any, build: Callable[[], _Cached], version: Any = None) -> _Cached:
        """A sampler's cache, which lasts as long as this history and `version` stay the same."""
        entry = self._caches.get(name)
        if entry is None or entry[0] != version:
            entry = self._caches[name] = (version, build())
        return entry[1]


def _key(point: list[float]) -> bytes:
    return np.array(point).tobytes()


def _judge(trial: Trial, signs: list[float]) -> tuple[int, list[float]]:
    unknown = [math.nan] * len(signs)
    is_cut_short = trial.state in SET_ASIDE
    if trial.state == State.RUNNING or (trial.state == State.PAUSED and not trial.values):
        return PENDING, unknown
    if trial.state == State.INTERRUPTED:
        return VOID, unknown
    if trial.state in (State.DIVERGED, State.FAILED):
        return FAILED, unknown
    values = trial.values
    if is_cut_short and trial.forecast is not None:
        values = (trial.forecast, *values[1:])
    if len(values) != len(signs) or not all(map(math.isfinite, (*values, trial.violation))):
        return FAILED, unknown
    # Clipped so that models can square them.
    losses = [min(max(sign * value, -1e150), 1e150) for sign, value in zip(signs, values, strict=True)]
    return INFEASIBLE if trial.violation > 0 else STOPPED if is_cut_short else COMPLETE, losses
