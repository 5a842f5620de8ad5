"""A question made precise: the metric, the horizon and the schedule, with a line for each thing assumed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real

import numpy as np

from foretune.errors import UsageError
from foretune.forecasting.answers import metrics
from foretune.forecasting.answers.context import as_context
from foretune.forecasting.answers.rates import Continuation, continue_rates, is_warming_up
from foretune.logs.names import CONTROLS
from foretune.records.curve import Curve, Floats
from foretune.records.numbers import whole
from foretune.records.protocols import Forecaster, Paths, Plan, Schedule, Setup
from foretune.schedules import WSD, Constant, Cosine, InverseSqrt, Linear, Step, Table

MOST_SAMPLES = 100_000
_EXTENSION = 2  # with no horizon to go by, look as far ahead as the run has come
_SHAPES = (Constant, Cosine, InverseSqrt, Linear, Step, WSD)
_USUAL_PEAK = 1e-3  # for a shape that has no peak, on a log that has no rate


@dataclass(frozen=True)
class Question:
    curve: Curve
    metric: str
    seen: tuple[Floats, Floats]  # the steps and finite values of the metric, however many
    maximize: bool
    until: float
    plan: Plan | None  # None where the future rate is unknown
    logged_plan: Plan | None  # the log's own schedule, continued
    context: Sequence[Curve]
    samples: int
    seed: int
    forecaster: Forecaster | None
    assumptions: tuple[str, ...]
    diverged_at: float | None

    @property
    def is_open(self) -> bool:
        """Whether anything is left to forecast."""
        return self.diverged_at is None and self.until > self.seen[0][-1]

    @property
    def model(self) -> Forecaster:
        from foretune.forecasting.pretrained.model import PretrainedForecaster

        return self.forecaster or PretrainedForecaster.shipped()

    def sample(self, plan: Plan | None) -> Paths:
        if not self.is_open:
            value = self.seen[1][-1] if self.diverged_at is None else np.nan
            return Paths(np.array([self.until]), np.full((self.samples, 1), value))
        return self.model.sample(self.curve, self.metric, plan=plan, **self.settings)  # type: ignore[arg-type]

    @property
    def settings(self) -> dict[str, object]:
        names = ("until", "maximize", "context", "samples", "seed")
        return {name: getattr(self, name) for name in names}

    def plan_of(self, schedule: Schedule) -> Plan:
        return _plan_of(schedule, self.curve, self.logged_plan, self.until, self.seed)


def pose(
    curve: Curve,
    metric: str | None,
    until: float | None,
    schedule: Schedule | None,
    context: Sequence[Curve],
    seed: int,
    maximize: bool | None,
    samples: int,
    forecaster: Forecaster | None,
) -> Question:
    _check(curve, until, schedule, context, forecaster)
    seed, samples = whole("the seed", seed, 0), whole("the number of samples", samples, 1)
    if samples > MOST_SAMPLES or seed >= 2**63:
        raise UsageError(
            f"give at most {MOST_SAMPLES:,} samples and a seed below 2**63, not {samples} and {seed}"
        )
    said: list[str] = []
    about_context: list[str] = []
    curve, metric = metrics.pick(curve, metric, said)
    steps, values = curve.series(metric)
    if not len(values):
        raise UsageError(f"{metric!r} has no values yet: it is too early to tell")
    maximize = metrics.is_maximized(metric, values, said) if maximize is None else maximize
    diverged_at = metrics.divergence_step(curve, metric, steps, values)
    finite = np.isfinite(values)
    seen = (steps, values) if finite.all() else (steps[finite], values[finite])
    if diverged_at is None and seen[0][0] == seen[0][-1]:
        raise UsageError(f"{metric!r} has a value at only one step: it is too early to tell")
    if diverged_at is None and not finite.all():
        latest = "" if finite[-1] else ", the latest among them, since this run has gone on after such gaps"
        said.append(f"Left out: {np.count_nonzero(~finite):,} value(s) that are NaN or infinite{latest}.")
    context = as_context(context, curve, metric, about_context)
    curve = metrics.for_forecaster(curve, metric, getattr(forecaster, "metric_names", ()))
    if until is not None and until < curve.last_step:
        raise UsageError(
            f"the horizon {until:,.10g} lies before the last step, {curve.last_step:,.10g}: give a later one"
        )

    if "lr" in curve.control_names:
        logged = continue_rates(*curve.control("lr"), curve.horizon or until)
    else:
        logged = Continuation("the log has no learning rate")
    if _is_over(curve, logged):
        words = f"the logged decay is over, so its last rate of {last_rate(curve):.3g} holds"
        logged = Continuation(words, partial(np.full_like, fill_value=last_rate(curve)), curve.last_step)
    if until is None:
        until = _horizon(curve, schedule, logged, said)
    until = int(until) if float(until).is_integer() else float(until)
    plan = logged_plan = _continued(logged)
    if schedule is None:
        said.append(_about_schedule(curve, logged))
    else:
        curve, plan = _under(schedule, curve, logged_plan, until, seed, said)
    return Question(
        curve,
        metric,
        seen,
        maximize,
        until,
        plan,
        logged_plan,
        context,
        samples,
        seed,
        forecaster,
        (*said, *about_context),
        diverged_at,
    )


def _check(curve: object, until: object, schedule: object, context: object, model: object) -> None:
    if not isinstance(curve, Curve):
        raise UsageError(f"forecast needs a Curve, not a {type(curve).__name__}: use ft.read_log or ft.Curve")
    if until is not None and not (isinstance(until, Real) and abs(float(until)) < 1e18):
        raise UsageError(f"the horizon must be a finite step, not {until!r}")
    if schedule is not None and (isinstance(schedule, type) or not isinstance(schedule, Schedule)):
        raise UsageError(f"schedule= takes a schedule, such as ft.schedules.Cosine(), not {schedule!r}")
    if model is None and isinstance(schedule, Table) and not set(schedule.controls) & set(CONTROLS):
        raise UsageError(f"{schedule!r} changes no forecast: name a control as one of {', '.join(CONTROLS)}")
    if not isinstance(context, Sequence) or not all(isinstance(other, Curve) for other in context):
        raise UsageError("context= takes a list of curves, such as ft.read_logs(folder) gives")
    if model is not None and not isinstance(model, Forecaster):
        raise UsageError("forecaster= takes a forecaster, such as ft.PretrainedForecaster.load(folder) gives")


def _horizon(curve: Curve, schedule: Schedule | None, logged: Continuation, said: list[str]) -> float:
    now, length = curve.last_step, getattr(schedule, "steps", None)
    whole = np.issubdtype(curve.steps.dtype, np.integer)
    choices = (
        (length if isinstance(length, Real) else None, "the length of the schedule"),
        (curve.horizon, "from the log"),
        (length[-1] if isinstance(length, np.ndarray) else None, "where the schedule's table ends"),
        (None if curve.horizon else logged.end, "where the logged decay of the rate will end"),
    )
    for choice, reason in choices:
        if choice is not None and (step := round(float(choice)) if whole else float(choice)) > now:
            said.append(f"Horizon: step {step:,.10g}, {reason} (--until sets another).")
            return step
    first = curve.steps[0].item()
    # Steps that start far from zero, as in the tail of a log, say nothing of the run's length.
    origin = 0 if 0 <= first <= now / 2 and now > 0 else first
    step = origin + _EXTENSION * ((now - origin) or 1)
    reason = "the run has reached its planned end" if curve.horizon or logged.end else "the log gives none"
    said.append(f"Horizon: step {step:,.10g}, as far again as so far, since {reason} (--until sets another).")
    return step


def _is_over(curve: Curve, logged: Continuation) -> bool:
    """A fitted end is not exact, and a run that counts epochs from 0 never logs its decay's last step."""
    if logged.end is None:
        return False
    now, steps = curve.last_step, curve.control("lr")[0]
    if curve.horizon:
        return logged.end <= now or (curve.horizon <= now and logged.end <= 1.025 * now)
    return logged.end <= now + min(2.5 * (steps[-1] - steps[-2]), 0.025 * now + 1)


def _about_schedule(curve: Curve, logged: Continuation) -> str:
    if logged.rate is None:
        return f"Schedule: unknown, since {logged.description}. The intervals allow for a decay or none."
    if logged.end == curve.last_step:
        return f"Schedule: {logged.description} (--schedule sets another)."
    return f"Schedule: {logged.description}, continued from the log (--schedule sets another)."


def _continued(logged: Continuation) -> Plan | None:
    if (rate := logged.rate) is None:
        return None
    return lambda updates: {"lr": rate(np.asarray(updates, dtype=np.float64))}


def _under(
    schedule: Schedule, curve: Curve, logged: Plan | None, until: float, seed: int, said: list[str]
) -> tuple[Curve, Plan]:
    """The plan of a given schedule. If the log has no rate, the curve gains the schedule's own past."""
    now, fixed = curve.last_step, isinstance(schedule, (Table, *_SHAPES))
    had_rate = "lr" in curve.control_names
    if not had_rate and isinstance(schedule, _SHAPES) and schedule.lr is None:
        schedule = replace(schedule, lr=_USUAL_PEAK)
    plan = _plan_of(schedule, curve, logged, until, seed)
    if not fixed:
        return curve, plan
    named = schedule.controls if isinstance(schedule, Table) else {"lr": None}
    if unlogged := [name for name in named if name not in ("lr", *curve.control_names)]:
        said.append(f"Controls: the log has no {' or '.join(unlogged)}, so only changes from here on count.")
    if "lr" not in named:
        said.append(f"Schedule: as given, while the rate {'follows the log' if logged else 'holds'}.")
        return curve, plan
    first, last = plan(np.array([now, until], dtype=np.float64))["lr"]
    course = f"Schedule: as given, from a rate of {first:.3g} now to {last:.3g} at the horizon"
    if had_rate:
        said.append(f"{course}; the last one logged is {last_rate(curve):.3g}.")
        return curve, plan
    steps = curve.steps
    past = plan(np.maximum((steps + np.append(steps[0], steps[:-1])) / 2, 0))["lr"]
    if np.ptp(past) == 0:
        said.append(f"{course}. The log has no rate, so it is taken to have been {first:.3g} so far.")
        return curve, plan
    said.append(f"{course}. The log has no rate, so it is taken to have followed this schedule so far.")
    controls = curve.controls | {"lr": past}
    return Curve(steps, curve.metrics, controls, horizon=curve.horizon, name=curve.name), plan


def last_rate(curve: Curve) -> float:
    """The latest rate above zero. With none in the log, 1: plans are then relative."""
    rates = curve.control("lr")[1] if "lr" in curve.control_names else np.ones(1)
    rates = rates[np.isfinite(rates) & (rates > 0)]
    return float(rates[-1]) if len(rates) else 1.0


def kept(curve: Curve, logged: Plan | None) -> Plan:
    """What changing nothing means: the logged schedule, or else the last rate."""
    rate = last_rate(curve)
    return logged or (lambda updates: {"lr": np.full(len(updates), rate)})


def _plan_of(schedule: Schedule, curve: Curve, logged: Plan | None, until: float, seed: int) -> Plan:
    """A shape with no peak of its own takes the log's, and other controls stay as they are."""
    start = {name: curve.control(name)[1] for name in curve.control_names}
    start = {name: values[np.isfinite(values)] for name, values in start.items()}
    held = {name: float(values[-1]) for name, values in start.items() if len(values)}
    peak = float(start["lr"].max()) if "lr" in held else 1.0
    plan = schedule.plan(curve, Setup(held | {"lr": peak}, until, seed))
    if isinstance(schedule, Table) and "lr" not in schedule.controls:
        return lambda updates: {**plan(updates), **kept(curve, logged)(updates)}
    return plan


def too_early(question: Question, width: float) -> str | None:
    """Why a forecast with a 90% interval of this width says little, if so."""
    if not question.is_open:
        return None
    steps, values = question.seen
    origin = min(steps[0], 0)
    share = (steps[-1] - origin) / (question.until - origin)
    if len(values) < metrics.ENOUGH_POINTS:
        return f"there are only {len(values)} points"
    if share < 0.05:
        return f"the run has come only {math.ceil(1000 * share) / 10:g}% of the way"
    if "lr" in question.curve.control_names and is_warming_up(question.curve.control("lr")[1]):
        return "the rate is still warming up"
    if share < 0.3 and width > np.ptp(values) > 0:
        return "the interval is wider than all the change so far"
    return None
