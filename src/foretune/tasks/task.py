"""What a built-in task offers to a tuner."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from foretune.errors import UsageError
from foretune.records.protocols import Schedule
from foretune.records.trial import Objective
from foretune.space import Float

if TYPE_CHECKING:
    from foretune.run import Run

METRICS = ("train_loss", "train_accuracy", "val_loss", "val_accuracy")


@dataclass(frozen=True)
class Options:
    """The checked arguments of `load_task`."""

    name: str
    size: str
    data: Path | None
    device: str
    holdout: float | None
    steps: int | None
    intervals: int | None
    bfloat16: bool

    def length(self, steps: int, intervals: int) -> tuple[int, int]:
        """The steps and intervals of a run, given the size's own."""
        steps = steps if self.steps is None else self.steps
        intervals = intervals if self.intervals is None else self.intervals
        if not (isinstance(steps, int) and isinstance(intervals, int) and 0 < intervals <= steps):
            raise UsageError(
                f"steps and intervals are whole numbers, 0 < intervals <= steps: {steps}, {intervals}"
            )
        if steps % intervals:
            raise UsageError(f"{steps} steps do not split into {intervals} equal intervals: change either")
        return steps, intervals


@dataclass(frozen=True, kw_only=True)
class Task:
    """A training job with live controls. It can be pickled, and a worker then reads the data for itself.

    `train` reports `metrics` at step 0 and after each interval; a run that diverges reports NaN once and
    ends. `test` trains in just the same way and returns the final accuracy on the test data, which no curve
    ever holds. The population functions, where a task has them, do the same for many runs at once.
    """

    name: str
    size: str
    space: Mapping[str, Float]
    steps: int
    intervals: int
    start: Mapping[str, float]  # where the paper's policies start
    human_config: Mapping[str, float]
    human_schedule: Schedule
    train: Callable[["Run"], None]
    train_resumably: Callable[["Run"], None]  # `train` with a checkpoint an interval, to pause or to branch
    test: Callable[["Run"], float]
    test_curve: Callable[["Run"], list[float]]  # the test accuracy at each finite report
    train_population: Callable[[Sequence["Run"]], None] | None = None
    test_population: Callable[[Sequence["Run"]], list[float]] | None = None
    objective: Objective = Objective("val_accuracy", maximize=True)  # noqa: RUF009 (it is frozen)
    metrics: tuple[str, ...] = METRICS
