"""The Gaussian-process sampler, and `auto`, which hands over from it to TPE as trials add up."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from foretune.errors import UsageError
from foretune.records.curve import Floats
from foretune.samplers.history import History
from foretune.samplers.loop import Loop, require_count
from foretune.samplers.tpe import TPE
from foretune.space import Choice, Space

_WIDEST = 500  # inputs: numbers, and options of choices
WIDEST_BY_DEFAULT = 100
_HANDOVER = 200  # trials


def _width(space: Space) -> int:
    return sum(p.size if isinstance(p, Choice) else 1 for p in space.parameters.values())


@dataclass(kw_only=True, eq=False)
class GP(Loop):
    """Expected improvement under a Gaussian process.

    It is integrated over `samples` settings of the kernel's parameters; 1 is the most probable alone.
    `per_second` divides it by a trial's expected time, which makes the search depend on the clock.
    """

    samples: int = 4
    per_second: bool = False
    startup: int | None = None

    def __post_init__(self) -> None:
        require_count(self, "samples", 1)
        require_count(self, "startup", 2)

    def check(self, space: Space, objectives: int) -> None:
        if (width := _width(space)) > _WIDEST:
            raise UsageError(
                f"the sampler GP takes {_WIDEST} numbers and options in all, not {width}; use 'tpe'"
            )

    def suggest(self, history: History, rng: np.random.Generator) -> Iterable[Floats]:
        from foretune.samplers.gaussian.proposal import Effort, propose_points

        effort = Effort(
            growth=1.12,
            memory=256,
            rounds=1,
            samples=self.samples,
            per_second=self.per_second,
            startup=self.startup,
        )
        return propose_points(history, rng, effort)


@dataclass(kw_only=True, eq=False)
class Auto(Loop):
    """The Gaussian process while trials are few; then TPE, with ever fewer turns for it."""

    per_second: bool = False

    def suggest(self, history: History, rng: np.random.Generator) -> Iterable[Floats]:
        share = (_HANDOVER / max(len(history), _HANDOVER)) ** 1.5
        if _width(history.space) > WIDEST_BY_DEFAULT or rng.random() >= share:
            return TPE().suggest(history, rng)
        from foretune.samplers.gaussian.proposal import Effort, propose_points

        growth = 1.0 if len(history) < _HANDOVER // 2 else 1.05
        return propose_points(history, rng, Effort(growth, memory=160, rounds=2, per_second=self.per_second))
