"""The what-if panel: from its form to a drawing, the numbers, and the call that gives the same."""

import math
from dataclasses import dataclass
from typing import Any

from foretune.errors import UsageError
from foretune.messages import short
from foretune.plots import runs
from foretune.records.trial import State, Trial
from foretune.views import outlooks
from foretune.views.figures import Drawing
from foretune.views.outlooks import Answer, Answerer, Change, Outlook, Query
from foretune.views.view import View

NUMBERS = ("start", "until", "peak", "decay_from", "floor")


@dataclass(frozen=True)
class Form:
    """What is left empty takes its default."""

    metric: str | None
    shape: str | None
    alone: bool  # with no other trials as context
    start: float | None  # the step to forecast from
    until: float | None
    peak: float | None
    decay_from: float | None
    floor: float | None  # in percent


def respond(view: View, number: int, form: Form, answerer: Answerer) -> tuple[Drawing, dict[str, Any]]:
    """A run that cannot be forecast is still drawn, and the words say why."""
    trial = view.ledger.trial(number)
    if not (metrics := view.metrics_of(trial.curve)):
        raise UsageError(f"{view.name_of(trial)} has reported nothing yet")
    metric, name = form.metric or metrics[0], view.name_of(trial)
    trial.curve.series(metric)  # refuses an unknown name
    start = _start_of(view, trial, metric, form)
    curve = trial.curve if start is None else trial.curve.until(start)
    try:
        if curve.last(metric) is None:
            raise UsageError(f"{metric} has no value by that step: forecast from a later one")
        others = [] if form.alone else outlooks.siblings(view, trial, curve, metric)
        until = outlooks.until_of(view, trial, curve) if form.until is None else form.until
        change = Change(form.shape or outlooks.PLANNED, form.peak, form.decay_from, (form.floor or 0) / 100)
        query = Query(curve, metric, view.maximizes(metric), [one.curve for one in others], until, change)
        answer = answerer(query)
    except UsageError as error:
        bare = Drawing(
            f"{metric} of {name}.", lambda panel: runs.trial(panel, trial.curve, metric, None, None)
        )
        return bare, {"refusal": str(error)}
    fans = answer.planned.fan, answer.changed.fan if answer.changed else None
    span = f"from step {curve.last_step:,.10g} to step {answer.until:,.10g}"
    caption = f"{metric} of {name}, forecast {span} with {outlooks.LEVEL:.0%} bands."
    schedule = answer.schedule
    rows = (
        []
        if schedule is None
        else zip(schedule.steps.tolist(), schedule.controls["lr"].tolist(), strict=True)
    )
    words = {
        "planned": _in_words(answer.planned),
        "changed": answer.changed and _in_words(answer.changed),
        "defaults": {
            "start": short(curve.last_step),
            "until": short(answer.until),
            "peak": f"{answer.rate or 1:.3g}",
            "decay_from": short(curve.last_step),
        },
        "remarks": [
            *answer.remarks,
            *["With no rate on record, 1 stands for the rate so far."] * (not answer.rate),
        ],
        "schedule": schedule and "step,lr\n" + "".join(f"{step!r},{rate!r}\n" for step, rate in rows),
        "code": _code(view, number, start, query, answer, [one.number for one in others]),
    }
    return Drawing(caption, lambda panel: runs.trial(panel, trial.curve, metric, *fans)), words


def _start_of(view: View, trial: Trial, metric: str, form: Form) -> float | None:
    """A run that is over is taken up half-way, where schedules still differ, unless it is to go further."""
    steps = trial.curve.series(metric)[0]
    is_over = trial.state is State.COMPLETE and not outlooks.may_go_on(view, trial)
    if form.start is not None or not is_over or len(steps) < 4 or (form.until or 0) > trial.curve.last_step:
        return form.start
    return steps[(len(steps) - 1) // 2].item()


def _in_words(outlook: Outlook) -> dict[str, Any]:
    numbers = outlook.numbers
    if not math.isfinite(numbers["median"]):
        return {"value": "diverges", "remark": "in every sampled future"}
    remark = f"{outlooks.LEVEL:.0%}: {numbers['low']:.4g} to {numbers['high']:.4g}"
    if "better" in numbers:
        remark += f"; {numbers['better']:.0%} likely to beat the plan"
    if numbers["diverging"] >= 0.01:
        remark += f"; {numbers['diverging']:.0%} likely to diverge"
    return {"value": f"{numbers['median']:.4g}", "remark": remark, "numbers": numbers}


def _code(
    view: View, number: int, start: float | None, query: Query, answer: Answer, others: list[int]
) -> str:
    run = view.name_of(view.trials[number])
    curve = f"ft.read_log(path, run={run!r})" if view.of_logs else f"study.trials[{number}].curve"
    lines = [f"curve = {curve}" + ("" if start is None else f".until({start:.15g})")]
    arguments = ["curve", repr(query.metric)]
    if query.until is not None or answer.schedule is not None:
        arguments.append(f"until={answer.until!r}")
    if (table := answer.schedule) is not None:
        lines.append(
            f"plan = ft.schedules.Table(steps={table.steps.tolist()}, lr={table.controls['lr'].tolist()})"
        )
        arguments.append("schedule=plan")
    if others:
        lines.append(f"others = [study.trials[number].curve for number in {others}]")
        arguments.append("context=others")
    if query.maximize is not None:
        arguments.append(f"maximize={query.maximize}")
    return "\n".join([*lines, f"future = ft.forecast({', '.join(arguments)})"])
