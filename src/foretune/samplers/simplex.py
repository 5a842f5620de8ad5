"""The Nelder-Mead simplex method, with restarts.

A descent is a generator that yields points and is sent their standings. It is replayed against the trials
until it asks for a setting that has none, so a setting that rounding brings up twice runs once. The method is
sequential: while one descent waits for a running trial, the next worker is given another descent.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from foretune.records.curve import Floats
from foretune.samplers.hazard import is_shunned
from foretune.samplers.history import FAILED, PENDING, History, Standing
from foretune.samplers.loop import Loop, middle

_FORBIDDEN: Standing = (FAILED + 1, 0.0)
_IDLE_STEPS = 500  # a lane ends when it has gone this long without needing a later trial


def descend(simplex: Floats, tolerance: Floats | float) -> Generator[Floats, Any, tuple[Any, Floats]]:
    """One descent in the unit cube, with Gao and Han's (2012) coefficients. Returns its best vertex."""
    size = max(simplex.shape[1], 2)
    expansion, contraction, shrinkage = 1 + 2 / size, 0.75 - 0.5 / size, 1 - 1 / size
    vertices = []
    for point in simplex:
        vertices.append(((yield point), point))
    while True:
        vertices.sort(key=lambda vertex: vertex[0])
        values, points = [value for value, _ in vertices], np.array([point for _, point in vertices])
        if np.all(np.abs(points - points[0]) <= tolerance) or values[0] == values[-1]:
            return vertices[0]
        centroid = points[:-1].mean(axis=0)
        factors = np.array([[1], [expansion], [contraction], [-contraction]])
        reflected, expanded, outside, inside = np.clip(centroid + factors * (centroid - points[-1]), 0, 1)
        value = yield reflected
        if value < values[0]:
            further = yield expanded
            vertices[-1] = (further, expanded) if further < value else (value, reflected)
        elif value < values[-2]:
            vertices[-1] = (value, reflected)
        elif value < values[-1] and (nearer := (yield outside)) <= value:
            vertices[-1] = (nearer, outside)
        elif value >= values[-1] and (nearer := (yield inside)) < values[-1]:
            vertices[-1] = (nearer, inside)
        else:
            for index, point in enumerate(points[0] + shrinkage * (points[1:] - points[0]), 1):
                vertices[index] = ((yield point), point)


def _restarts(start: Floats, sizes: Floats, rng: np.random.Generator) -> Generator[Floats, Any, None]:
    """Descents without end: again from where the last ended if that was a record, else from anywhere."""
    record = _FORBIDDEN
    while True:
        lengths = np.clip(1 / sizes, 0.25, 0.5) * rng.choice([-1, 1], len(start))
        lengths = np.where(np.abs(start + lengths - 0.5) > 0.5, -lengths, lengths)
        simplex = np.vstack([start, start + np.diag(lengths)[sizes > 1]])
        standing, end = yield from descend(simplex, np.maximum(1e-5, 0.25 / sizes))
        moved = standing < record and np.abs(end - start).max() > 1e-3
        start, record = (end if moved else rng.random(len(start))), min(standing, record)


class _Lane:
    """A series of descents, and the point that it is waiting for."""

    def __init__(self, start: Floats, history: History, rng: np.random.Generator) -> None:
        self._descents = _restarts(start, history.sizes, rng)
        self._point = next(self._descents)
        # The rising rows that the lane has read. It judges hazards by these alone, so that a replay agrees.
        self._rows: list[int] = []
        self._idle = 0

    def wanted(self, history: History) -> Floats | None:
        """The next point to try, or None if the lane is waiting or has ended."""
        while self._idle < _IDLE_STEPS:
            config = history.space.decode(self._point)
            rows = history.rows.get(history.key(config), [])
            row = next((row for row in rows if history.standing(row)[0] < PENDING), -1)
            allowed = history.space.allows(config) and not is_shunned(history, self._point, self._rows)
            if allowed and row < 0:
                return None if rows else self._point
            self._idle += 1
            if allowed and row > max(self._rows[-1:], default=-1):
                self._rows.append(row)
                self._idle = 0
            self._point = self._descents.send(history.standing(row) if allowed else _FORBIDDEN)
        return None


@dataclass(kw_only=True, eq=False)
class NelderMead(Loop):
    """A local search from the middle, or the best earlier trial. A choice is an axis, in listed order."""

    several_objectives = False
    avoids_failures = False  # a descent needs the very point that it asks for, or a refusal: see `_Lane`

    def suggest(self, history: History, rng: np.random.Generator) -> Iterator[Floats]:
        start = middle(history)
        config = history.space.decode(start)
        if history.space.allows(config):
            # The trial at the middle marks where this search began: an earlier one may be a better start.
            began = history.rows.get(history.key(config))
            if began is None:
                yield start
                return
            rows = np.flatnonzero(history.inside[: began[0] + 1] & (history.tiers[: began[0] + 1] < FAILED))
            best = min(rows.tolist(), key=history.standing, default=began[0])
            start = np.where(np.isnan(history.points[best]), start, history.points[best])
        lanes: list[_Lane] = history.cached("lanes", list, (start.tobytes(), history.revisions))
        for index in range(2 + np.count_nonzero(history.tiers >= PENDING)):
            if index == len(lanes):
                own = np.random.default_rng([history.seed, index, 3])
                lanes.append(_Lane(own.random(len(start)) if index else start, history, own))
            if (point := lanes[index].wanted(history)) is not None:
                yield point
