"""What if the schedule were another: a table of differences, and the best moment to start the decay."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from foretune.errors import UnknownNameError, UsageError
from foretune.forecasting.answers.estimate import Estimate
from foretune.forecasting.answers.question import Question, kept, last_rate
from foretune.records.curve import Floats
from foretune.records.protocols import Plan, Schedule

CHANGES = ("keep", "decay now", "decay later", "halve")
CLEAR = 0.8  # the chance from which one schedule counts as better than another
_STARTS = (0, 0.25, 0.5, 0.7, 0.85)  # of the way from now to the horizon
_LATER = _STARTS.index(0.7)


@dataclass(frozen=True)
class Alternative:
    name: str
    description: str
    final: float  # the median
    difference: Estimate  # its final value minus that of "keep"
    chance_better: float  # than "keep"; a run that diverges is not better


@dataclass(frozen=True)
class Comparison:
    alternatives: tuple[Alternative, ...]
    decays: Mapping[float, Alternative]  # by the step at which each starts
    best_decay_start: float
    good_decay_starts: tuple[float, float]  # the earliest and latest that are not clearly worse
    best: str

    def __getitem__(self, name: str) -> Alternative:
        named = {alternative.name: alternative for alternative in self.alternatives}
        if name not in named:
            raise UnknownNameError(f"no schedule called {name!r} was compared; found: {', '.join(named)}")
        return named[name]


def plan_for(question: Question, change: str) -> Plan:
    """One of `CHANGES` as a plan."""
    keep, now = kept(question.curve, question.logged_plan), question.curve.last_step
    if change == "halve":
        # With no rate in the log, a plan is read relative to its value at the last step.
        start = now if "lr" in question.curve.control_names else np.nextafter(now, np.inf)
        return lambda updates: {"lr": keep(updates)["lr"] * np.where(updates >= start, 0.5, 1)}
    if change == "keep":
        return keep
    return _decay(question, _starts(question)[0 if change == "decay now" else _LATER])


def describe(question: Question, change: str) -> str:
    """One of `CHANGES` in words."""
    keep = "the logged schedule" if question.logged_plan else "hold the rate"
    return {
        "keep": keep,
        "decay now": "fall in a line to 0 at the horizon",
        "decay later": _about_decay(_starts(question)[_LATER]),
        "halve": "half the logged schedule" if question.logged_plan else "hold half the rate",
    }[change]


def _about_decay(start: float) -> str:
    return f"hold the rate, then fall to 0 from step {start:,.10g}"


def _starts(question: Question) -> list[float]:
    now, until = question.curve.last_step, question.until
    starts = [now + share * (until - now) for share in _STARTS]
    return [math.floor(start) for start in starts] if isinstance(now, int) and until - now >= 1 else starts


def _decay(question: Question, start: float) -> Plan:
    rate, until = last_rate(question.curve), question.until
    return lambda updates: {"lr": rate * np.clip((until - updates) / (until - start), 0, 1)}


def compare(question: Question, schedules: Mapping[str, Schedule], known: Estimate | None) -> Comparison:
    """`known` is the final value under "keep", if that has been forecast already."""
    if not question.is_open or question.until <= question.curve.last_step:
        raise UsageError("the run has diverged or reached the horizon: no schedule can change its end")
    keep, starts = kept(question.curve, question.logged_plan), _starts(question)
    moments = list(dict.fromkeys(starts))
    given = {name: question.plan_of(schedule) for name, schedule in schedules.items()}
    plans = [plan_for(question, "halve"), *(_decay(question, start) for start in moments), *given.values()]
    halved, *differences = _differences(question, keep, plans)
    final = (known or Estimate(question.sample(keep).values[:, -1])).median
    sign = -1 if question.maximize else 1

    def row(name: str, description: str, samples: Floats) -> Alternative:
        difference = Estimate(samples)
        return Alternative(
            name, description, final + difference.median, difference, float(np.mean(sign * samples < 0))
        )

    decays = {
        start: row(f"decay at {start:,.10g}", _about_decay(start), samples)
        for start, samples in zip(moments, differences, strict=False)
    }
    sooner, later = (decays[starts[index]].difference.samples for index in (0, _LATER))
    changed = zip(CHANGES, (np.zeros(question.samples), sooner, later, halved), strict=True)
    rows = (
        *(row(change, describe(question, change), samples) for change, samples in changed),
        *(
            row(name, "as given", samples)
            for name, samples in zip(given, differences[len(moments) :], strict=True)
        ),
    )

    def cost(alternative: Alternative) -> float:
        """The median, with a run that diverges as the worst of all."""
        return float(np.median(np.nan_to_num(sign * alternative.difference.samples, nan=1e300, posinf=1e300)))

    best = min(decays, key=lambda start: cost(decays[start]))
    to_beat = sign * decays[best].difference.samples
    good = [start for start in decays if np.mean(sign * decays[start].difference.samples > to_beat) < CLEAR]
    return Comparison(rows, decays, best, (min(good), max(good)), min(rows, key=cost).name)


def _differences(question: Question, plan: Plan, others: list[Plan]) -> Floats:
    """Drawn jointly if the forecaster can do that, else from the same seed."""
    if jointly := getattr(question.model, "differences", None):
        return jointly(question.curve, question.metric, plan=plan, others=others, **question.settings)
    finals = np.stack([question.sample(each).values[:, -1] for each in (plan, *others)])
    return finals[1:] - finals[0]
