"""`forecast`, and the future that it returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, overload

import numpy as np

from foretune.errors import UsageError
from foretune.forecasting.answers.backtest import Backtest, backtest
from foretune.forecasting.answers.comparison import CHANGES, Comparison, compare, describe, plan_for
from foretune.forecasting.answers.estimate import Estimate, Reach, tails
from foretune.forecasting.answers.metrics import blow_up_step
from foretune.forecasting.answers.question import Question, pose, too_early
from foretune.plots.forecast import Fan, draw, save
from foretune.records.curve import Curve, Floats
from foretune.records.protocols import Forecaster, Schedule

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Future:
    """Sampled continuations of one metric. Samples, medians and intervals leave out the runs that diverge."""

    question: Question
    steps: Floats  # (points,), ending at the horizon
    paths: Floats  # (samples, points); NaN from where a run diverges

    @cached_property
    def samples(self) -> Floats:
        """The paths that do not diverge, so that NumPy's own statistics work on them."""
        return self.paths[np.isfinite(self.paths).all(1)]

    @property
    def metric(self) -> str:
        return self.question.metric

    @property
    def until(self) -> float:
        return self.question.until

    @property
    def maximize(self) -> bool:
        return self.question.maximize

    @property
    def assumptions(self) -> tuple[str, ...]:
        """A line for each thing that was assumed rather than given."""
        return self.question.assumptions

    @cached_property
    def final(self) -> Estimate:
        """The value at the horizon."""
        return Estimate(self.samples[:, -1])

    @cached_property
    def best(self) -> Estimate:
        """The best value of the whole run, the part so far included."""
        better = np.fmax if self.maximize else np.fmin
        so_far = better.reduce(self.question.seen[1], initial=np.nan)
        paths = self.samples if len(self.samples) else self.paths
        return Estimate(better(better.reduce(paths, axis=1), so_far))

    @property
    def blown_up_at(self) -> float | None:
        """The step since which the loss has been huge, though finite. Such a run is still forecast."""
        return blow_up_step(self.metric, *self.question.seen)

    @property
    def chance_of_diverging(self) -> float:
        if self.blown_up_at is not None:
            return 1.0
        return (len(self.paths) - len(self.samples)) / len(self.paths)

    @property
    def too_early(self) -> str | None:
        """Why it is too early to tell, or None if it is not."""
        low, high = self.final.interval(0.9)
        return too_early(self.question, high - low)

    def path(self, level: float = 0.9) -> tuple[Floats, Floats, Floats]:
        """The median, and the low and high ends of the interval, at each of `steps`."""
        shares, lasting = (0.5, *tails(level)), self.samples
        median, low, high = (
            np.quantile(lasting, shares, 0) if len(lasting) else np.full((3, len(self.steps)), np.nan)
        )
        return median, low, high

    def reach(self, target: float) -> Reach:
        """The chance that the metric is as good as `target` at some step up to the horizon, and when."""
        if not np.isfinite(target):
            raise UsageError(f"the target must be a finite number, not {target!r}")
        as_good = np.greater_equal if self.maximize else np.less_equal
        steps, values = self.question.seen
        if (met := as_good(values, target)).any():
            return Reach(
                target, 1.0, Estimate(np.array([steps[met.argmax()]], dtype=np.float64)), already=True
            )
        met = as_good(self.paths, target)
        ever = met.any(1)
        return Reach(target, float(ever.mean()), Estimate(np.where(ever, self.steps[met.argmax(1)], np.nan)))

    def compare(self, schedules: Mapping[str, Schedule] | None = None) -> Comparison:
        """Keep, decay now, decay later, halve and any named `schedules`; and when best to start the decay."""
        keeps = self.question.plan is not None and self.question.plan is self.question.logged_plan
        return compare(self.question, schedules or {}, self.final if keeps else None)

    def backtest(self, shares: Sequence[float] = (0.25, 0.5, 0.75)) -> list[Backtest]:
        """Forecasts of the latest value from these shares of the log, to set beside what happened."""
        return backtest(self.question, shares)

    def fan(self, level: float = 0.9) -> Fan:
        """What a plot shows, as plain arrays."""
        question, (median, low, high) = self.question, self.path(level)
        past = question.curve.control("lr") if "lr" in question.curve.control_names else None
        updates = np.linspace(question.curve.last_step, self.until, 200)
        rates = question.plan(updates).get("lr") if question.plan and past and question.is_open else None
        planned = None if rates is None else (updates, rates)
        return Fan(self.metric, question.seen, self.steps, median, low, high, level, past, planned)

    def plot(self, path: str | PathLike[str] | None = None, level: float = 0.9) -> "Figure":
        """A Matplotlib figure, also written to `path` (.png, .svg, .pdf or .html) if there is one."""
        figure = draw([self.fan(level)])
        if path is not None:
            save(figure, path, f"Forecast of {self.metric}", self.assumptions)
        return figure

    def __repr__(self) -> str:
        head = f"Future({self.metric} at step {self.until:,.10g}: {self.final})"
        return "\n  ".join(
            [head, *self.assumptions, *([f"Too early to tell: {why}."] if (why := self.too_early) else [])]
        )


@overload
def forecast(
    curve: Curve,
    metric: str | None = ...,
    until: float | None = ...,
    schedule: Schedule | str | None = ...,
    context: Sequence[Curve] = ...,
    seed: int = ...,
    maximize: bool | None = ...,
    samples: int = ...,
    forecaster: Forecaster | None = ...,
) -> Future: ...
@overload
def forecast(
    curve: Curve,
    metric: list[str] | tuple[str, ...],
    until: float | None = ...,
    schedule: Schedule | str | None = ...,
    context: Sequence[Curve] = ...,
    seed: int = ...,
    maximize: bool | None = ...,
    samples: int = ...,
    forecaster: Forecaster | None = ...,
) -> dict[str, Future]: ...
def forecast(
    curve: Curve,
    metric: str | list[str] | tuple[str, ...] | None = None,
    until: float | None = None,
    schedule: Schedule | str | None = None,
    context: Sequence[Curve] = (),
    seed: int = 0,
    maximize: bool | None = None,
    samples: int = 1000,
    forecaster: Forecaster | None = None,
) -> Future | dict[str, Future]:
    """How `metric` will go on up to step `until` under `schedule`. A list of metrics gives a future for each.

    By default: the validation loss, the log's horizon, and the log's own schedule continued; see
    `future.assumptions`. `schedule` may also be "keep", "decay now", "decay later" or "halve". `context`
    holds other runs of the same task.
    """
    if isinstance(metric, list | tuple):
        rest = (until, schedule, context, seed, maximize, samples, forecaster)
        return {name: forecast(curve, name, *rest) for name in metric}
    if isinstance(schedule, str) and schedule not in CHANGES:
        raise UsageError(
            f"there is no schedule called {schedule!r}: give a schedule, or one of {', '.join(CHANGES)}"
        )
    given = None if isinstance(schedule, str) else schedule
    question = pose(curve, metric, until, given, context, seed, maximize, samples, forecaster)
    if isinstance(schedule, str) and question.until > question.curve.last_step:
        # These two are relative to the logged schedule, so what was assumed of that still matters.
        relative = schedule in ("keep", "halve") and question.logged_plan is not None
        said = [line for line in question.assumptions if relative or not line.startswith("Schedule")]
        said.append(f"{'Change' if relative else 'Schedule'}: {schedule} ({describe(question, schedule)}).")
        question = replace(question, plan=plan_for(question, schedule), assumptions=tuple(said))
    paths = question.sample(question.plan)
    return Future(question, paths.steps, paths.values)
