"""Samplers that ignore the results: random, scrambled Sobol and grid."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from foretune.errors import UsageError
from foretune.records.curve import Floats
from foretune.records.trial import Config
from foretune.samplers.cells import Walk, axes, cells
from foretune.samplers.history import History
from foretune.samplers.loop import Loop, require_count
from foretune.space import Space

_FORBIDDEN_IN_A_ROW = 500_000


@dataclass(kw_only=True, eq=False)
class Random(Loop):
    """Independent draws from each parameter's prior."""

    avoids_failures = False

    def suggest(self, history: History, rng: np.random.Generator) -> Iterator[Floats]:
        while True:
            yield rng.random(len(history.space))


@dataclass(kw_only=True, eq=False)
class Sobol(Loop):
    """A scrambled Sobol sequence. Imported and queued trials take no place in it."""

    avoids_failures = False

    def suggest(self, history: History, rng: np.random.Generator) -> Iterator[Floats]:
        from scipy.stats import qmc

        index = int(np.count_nonzero(history.sampled))
        length = max(index.bit_length(), 8)

        def draw() -> Any:
            return qmc.Sobol(len(history.space), rng=np.random.default_rng(history.seed)).random_base2(length)

        yield history.cached("sobol", draw, length)[index]
        while True:
            yield rng.random(len(history.space))


@dataclass(kw_only=True, eq=False)
class Grid(Random):
    """Every combination of `points` values of each numeric parameter, with every option of each choice.

    With no `points`, the grid has 3 values a parameter, then 5, 9, 17 and so on, each holding the one before.
    """

    points: int | None = None

    def __post_init__(self) -> None:
        require_count(self, "points", 2)

    def choose(self, history: History) -> Config | None:
        walk = history.cached("grid", lambda: Walk(self._rounds(history.space)))
        while walk.current is not None:
            repeats, config = walk.current
            if len(history.rows.get(history.key(config), ())) <= repeats:
                return copy.deepcopy(config)
            walk.advance()
        return None

    def _rounds(self, space: Space) -> Iterator[tuple[int, Config]]:
        """Each allowed cell, with the number of trials that it may have had already."""
        count, repeats, forbidden, total = self.points or 3, 0, 0, 0
        while True:
            values, allowed, before, total = axes(space, count), 0, total, 0
            for config in cells(space, values):
                total += 1
                if space.allows(config):
                    allowed, forbidden = allowed + 1, 0
                    yield repeats, config
                elif (forbidden := forbidden + 1) == _FORBIDDEN_IN_A_ROW:
                    raise UsageError(f"the constraints forbid {forbidden:,} grid cells in a row; use 'sobol'")
            # A continuous range stops giving new cells if it is never active, or holds only a few floats.
            unfinished = [p.size for name, p in space.parameters.items() if len(values[name]) < p.size]
            if self.points is None and unfinished and (total > before or min(unfinished) < math.inf):
                count = 2 * count - 1
            elif self.replicates and allowed:
                repeats += 1
            else:
                return
