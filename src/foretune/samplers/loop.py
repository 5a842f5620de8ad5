"""The loop that every sampler shares: read the history, let a model suggest, take the first new setting."""

import abc
import copy
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from foretune.errors import UsageError
from foretune.records.curve import Floats
from foretune.records.numbers import whole
from foretune.records.trial import Config, Search
from foretune.samplers.cells import Walk, axes, cells
from foretune.samplers.hazard import is_wary, screened
from foretune.samplers.history import History
from foretune.space import Space

_SUGGESTIONS = 200
_NEARBY = 64
_DRAWS = 20_000
_SMALL = 2_000  # cells
_LISTABLE = 1_000_000  # the most cells that are walked in search of one that is left


@dataclass(kw_only=True, eq=False)
class Loop(abc.ABC):
    """A sampler. With `replicates`, it may propose a setting that has been tried before."""

    replicates: bool = False
    several_objectives: ClassVar[bool] = True
    avoids_failures: ClassVar[bool] = True
    _history: History | None = field(default=None, init=False, repr=False)

    @abc.abstractmethod
    def suggest(self, history: History, rng: np.random.Generator) -> Iterable[Floats]:
        """Points of the unit cube, the most wanted first, as a function of the arguments alone."""

    def check(self, space: Space, objectives: int) -> None:
        """Refuse a study that this sampler cannot serve."""
        if objectives > 1 and not self.several_objectives:
            raise UsageError(
                f"the sampler {type(self).__name__} converges on one point, so it cannot serve "
                f"{objectives} objectives; use 'auto', 'gp' or 'tpe'"
            )

    def propose(self, search: Search) -> Config | None:
        # The cache is taken out while it is in use, so that an error or Ctrl-C cannot leave it half updated.
        history, self._history = self._history, None
        if history is None or not history.follows(search):
            history = History(search)
        history.update(search)
        config = self.choose(history)
        self._history = history
        if config is None and not len(history):
            raise UsageError("no config that meets the space's constraints was found; loosen them")
        return config

    def choose(self, history: History) -> Config | None:
        for config in self._wishes(history, np.random.default_rng([history.seed, len(history)])):
            if (self.replicates or history.key(config) not in history.rows) and history.space.allows(config):
                return config
        return None

    def _wishes(self, history: History, rng: np.random.Generator) -> Iterator[Config]:
        """The suggestions, then points near the first of them, then any point."""
        wanted = None
        if len(history.space):
            points = self.suggest(history, rng)
            if self.avoids_failures and is_wary(history):
                points = screened(history, points)
            for point in itertools.islice(points, _SUGGESTIONS):
                yield history.space.decode(point)
                wanted = point if wanted is None else wanted
        if wanted is not None:
            yield from map(history.space.decode, _nearby(history, wanted, rng))
        yield from _anything(history, rng)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_history": None}


def _anything(history: History, rng: np.random.Generator) -> Iterator[Config]:
    """Random configs, and all those of a finite space unless it is vast."""
    space = history.space
    yield from map(space.decode, rng.random((_NEARBY, len(space))))
    # The walk starts in a corner, so in a large space it is the last resort.
    for _ in range(_DRAWS // 1000 if math.prod(history.sizes.tolist()) > _SMALL else 0):
        yield from map(space.decode, rng.random((1000, len(space))))
        # Constraints can leave so little room that only the neighbours of earlier trials lie in it.
        for row in history.best(2, rng):
            yield from map(space.decode, _nearby(history, history.points[row], rng))
    if history.sizes.max(initial=0) <= _LISTABLE:
        walk = history.cached("cells", lambda: Walk(cells(space, axes(space, _LISTABLE))))
        while walk.current is not None and walk.steps < _LISTABLE:
            yield copy.deepcopy(walk.current)
            walk.advance()


def _nearby(history: History, point: Floats, rng: np.random.Generator) -> Iterator[Floats]:
    """Ever further from `point`, a few coordinates at a time."""
    for radius in np.geomspace(1e-3, 1, _NEARBY):
        moved = rng.random(len(point)) < max(radius, 1.5 / len(point))
        shifted = point + np.maximum(radius, 0.7 / history.sizes) * rng.standard_normal(len(point))
        redrawn = history.is_choice & moved | np.isnan(point)
        yield reflect(np.where(redrawn, rng.random(len(point)), np.where(moved, shifted, point)))


def reflect(points: Floats) -> Floats:
    """Fold points back into the unit cube at its faces."""
    return np.abs(1 - np.abs(1 - np.abs(points)))


def middle(history: History) -> Floats:
    """A point near the centre, where those who set a range expect the best value. Choices have no centre."""
    draw = np.random.default_rng([history.seed, 0, 1]).random(len(history.space))
    return np.where(history.is_choice, draw, 0.48 + 0.04 * draw)


def opening(history: History, size: int, rng: np.random.Generator, spread: float = 1.0) -> Iterator[Floats]:
    """Until a model has data: the middle, a Latin hypercube `spread` wide around it, then random points."""
    count, columns = len(history), len(history.space)
    if count == 0:
        yield middle(history)
    elif count < size:
        strata = np.random.default_rng([history.seed, 0, 2]).random((size - 1, columns)).argsort(axis=0)
        point = (strata[count - 1] + rng.random(columns)) / (size - 1)
        yield np.where(history.is_choice, point, 0.5 + spread * (point - 0.5))
    while True:
        yield rng.random(columns)


def require_count(sampler: Loop, name: str, least: int) -> None:
    """Make an option a whole number from `least` up, or refuse it. None stays where it is the default."""
    value = getattr(sampler, name)
    if value is not None or getattr(type(sampler), name) is not None:
        setattr(sampler, name, whole(f"{type(sampler).__name__}: {name}", value, least))
