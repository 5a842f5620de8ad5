"""The trial: a starting config, its curve, and how it ended."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from foretune.errors import UsageError
from foretune.records.curve import Curve
from foretune.space import Space

if TYPE_CHECKING:
    from foretune.records.protocols import Schedule

Config = dict[str, Any]

GENERATION = "generation"  # the tag of a population's member: the part of the run at which it started


class State(enum.StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    COMPLETE = "complete"
    STOPPED = "stopped"
    DIVERGED = "diverged"
    FAILED = "failed"
    INTERRUPTED = "interrupted"


SET_ASIDE = (State.PAUSED, State.STOPPED)
"""The states of a sound run that a stopper ended early, and that may be taken up again."""

SOUND = (State.COMPLETE, *SET_ASIDE)
"""The states of a run that ended with nothing wrong, so that its curve is fit to learn from."""

UNFINISHED = (State.RUNNING, State.INTERRUPTED)
"""The states that say nothing yet of a trial's config."""


@dataclass(frozen=True, slots=True)
class Objective:
    name: str
    maximize: bool = False

    @property
    def sign(self) -> float:
        """The factor that turns a value into a loss."""
        return -1.0 if self.maximize else 1.0


@dataclass(frozen=True, slots=True)
class Decision:
    """What was decided about a run, and why. A stopper stops, pauses or lets it go on; the study thaws it."""

    action: Literal["stop", "pause", "go on", "thaw"]
    reason: str
    forecast: float | None = None  # of the first objective at the study's `steps`
    spread: float | None = None  # the forecast's standard deviation, in the metric's units
    step: float | None = None  # the study fills this in


@dataclass(frozen=True, slots=True)
class Trial:
    number: int
    state: State
    config: Config
    curve: Curve
    seed: int
    values: tuple[float, ...] = ()  # one for each objective, as measured; empty until there is a result
    violation: float = 0.0  # how far the outcome is outside the study's constraints; 0 when it is inside
    seconds: float | None = None
    origin: str = "sampled"  # or "queued", "given" (to `ask`), "imported", "rerun"
    parent: int | None = None
    reason: str | None = None  # why it was stopped, paused, diverged or failed
    forecast: float | None = None  # the latest that a decision carried
    tags: Mapping[str, Any] = field(default_factory=dict)
    traceback: str | None = None
    deaths: int = 0  # how often its process died under it; a retry keeps the trial's number
    protected: bool = False  # from the stopper: it was brought back to be finished, or is a re-run
    forecast_spread: float | None = None
    decisions: Sequence[Decision] = ()  # oldest first
    saves: bool = False  # whether it can be paused: it has a checkpoint, and the function loads checkpoints
    saved_at: float | None = None  # the step of its checkpoint
    trained: float = 0  # the steps that its ended attempts took, redone ones included
    snapshots: tuple[float, ...] = ()  # the steps of the checkpoints that are kept for children to start from
    branched_at: float | None = None  # the step up to which it shares its parent's weights and curve

    @property
    def value(self) -> float | None:
        return self.values[0] if self.values else None


@dataclass(frozen=True, slots=True)
class Branch:
    """A sampler's wish for a trial that goes on from one of a parent's `snapshots`, with its own config."""

    parent: int
    step: float
    config: Config
    generation: int


@dataclass(frozen=True, slots=True)
class Search:
    """What a sampler or a stopper may know of a study.

    `trials[n]` is trial number n. `changes` only grows: it gains a trial's number when the trial appears and
    whenever its state changes, so a cache that remembers `len(changes)` catches up in time proportional to
    the news. A trial that has ended may run again: after an interruption, or when it is resumed.
    """

    space: Space
    objectives: tuple[Objective, ...]
    seed: int
    trials: Sequence[Trial]
    changes: Sequence[int]
    steps: int | None = None
    budget: int | None = None  # the number of trials planned in all, where it is known
    compute: float | None = None  # the budget in full runs, where there is one
    used: float = 0.0  # full runs' worth of steps trained so far, by running trials too
    schedule: "Schedule | None" = None  # the study's; None is the default warm-up and linear decay

    def fits(self, config: Config) -> bool:
        """Whether the space, which may have changed since a trial ran, holds this config."""
        try:
            self.space.check(config)
        except UsageError:
            return False
        return True
