"""The figures of a view: which trials each one shows, and what to say where it has nothing to show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from foretune.errors import UnknownNameError, UsageError
from foretune.plots import runs, search
from foretune.plots.marks import BEST, GREY, STATE_COLOURS, Spots
from foretune.plots.style import COLOURS, literal, new_figure
from foretune.records.trial import State, Trial
from foretune.study import results
from foretune.study.importance import importance
from foretune.views.outlooks import LEVEL, Answerer, answer, bands
from foretune.views.table import ended_early
from foretune.views.view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure, FigureBase

TITLES = {
    "curves": "Curves and forecasts",
    "best": "Best so far",
    "stops": "Stops and compute saved",
    "controls": "Controls over time",
    "parallel": "Parallel coordinates",
    "importance": "Importance",
    "pareto": "Pareto front",
}
_CURVES, _CONTROL_CURVES, _PATHS = 120, 40, 250  # more lines than these show no more
_CONTROLS, _PARAMETERS = 4, 16


class NothingToShowError(UsageError):
    """A figure that does not apply to a view, or not yet."""


@dataclass(frozen=True)
class Options:
    metric: str | None = None
    objective: str | None = None
    against: str | None = None  # the other axis of the Pareto front
    log: bool = False
    answerer: Answerer | None = field(default=answer, compare=False)  # None leaves out the forecasts


@dataclass(frozen=True)
class Drawing:
    """All the thinking is done, and `draw` only draws."""

    caption: str
    draw: Callable[["FigureBase"], list[Spots] | None]


def prepare(view: View, name: str, options: Options) -> Drawing:
    if name not in TITLES:
        raise UnknownNameError(f"there is no figure {name!r}; choose from {', '.join(TITLES)}")
    if not view.trials:
        raise NothingToShowError(f"there are no {'runs' if view.of_logs else 'trials'} yet")
    return _PREPARE[name](view, options)


def applicable(view: View, options: Options) -> dict[str, Drawing]:
    drawings = {}
    for name in TITLES:
        try:
            drawings[name] = prepare(view, name, options)
        except NothingToShowError:
            continue
    return drawings


def plot(view: View, name: str | None, options: Options) -> "Figure":
    """One figure, or with no name all that apply, side by side."""
    drawings = applicable(view, options) if name is None else {name: prepare(view, name, options)}
    if not drawings:
        raise NothingToShowError("no trial has a curve or a result yet, so there is nothing to plot")
    columns = min(len(drawings), 2)
    rows = -(-len(drawings) // columns)
    figure = new_figure(8, 4.5) if len(drawings) == 1 else new_figure(13, 4.2 * rows)
    panels = figure.subfigures(rows, columns, squeeze=False, wspace=0.04, hspace=0.04)
    for panel, (shown, drawing) in zip(panels.flat, drawings.items(), strict=False):
        drawing.draw(panel)
        panel.suptitle(literal(TITLES[shown]), x=0.01, ha="left", fontweight="bold")
    return figure


def _some(trials: Sequence[Trial], first: Sequence[Trial], most: int) -> list[Trial]:
    """Those of `first`, and others at even distances."""
    chosen = {trial.number: trial for trial in first[:most]}
    rest = [trial for trial in trials if trial.number not in chosen]
    places = np.linspace(0, len(rest) - 1, min(most - len(chosen), len(rest))).round().astype(int)
    return [*chosen.values(), *(rest[place] for place in places)]


def _lines(view: View, having: Sequence[Trial], most: int, marked: Sequence[int] = ()) -> list[runs.Line]:
    """The best, the running and the `marked` trials come last, to lie on top."""
    numbers = {trial.number for trial in having}
    leaders = [trial for trial in view.ranked[: most // 6] if trial.number in numbers]
    running = [trial for trial in having if trial.state is State.RUNNING][-most // 3 :]
    first = [*leaders[:1], *(view.trials[number] for number in marked), *running, *leaders[1:]]
    shown, lines = _some(having, first, most), []
    named = dict(zip(sorted(trial.number for trial in shown[: len(COLOURS)]), COLOURS, strict=False))
    for trial in shown:
        if view.of_logs and trial.number in named:
            lines.append(runs.Line(trial, named[trial.number], view.name_of(trial), True))
        elif view.of_logs:
            lines.append(runs.Line(trial, GREY, "others"))
        elif view.ranked and trial is view.ranked[0]:
            lines.append(runs.Line(trial, BEST, f"best: {view.name_of(trial)}", True))
        else:
            is_bold = trial.number in marked or trial.state is State.RUNNING
            lines.append(runs.Line(trial, STATE_COLOURS[trial.state], trial.state.value, is_bold))
    return lines[::-1]


def _count(shown: int, trials: int, view: View) -> str:
    noun = ("run" if view.of_logs else "trial") + "s" * (trials != 1)
    return f"{shown:,} of {trials:,} {noun}" if shown < trials else f"{trials:,} {noun}"


def _having(view: View, metric: str) -> list[Trial]:
    having = [trial for trial in view.runs if trial.curve.last(metric) is not None]
    return (view.of_logs and [one for one in having if len(one.curve.series(metric)[0]) > 1]) or having


def _curves(view: View, options: Options) -> Drawing:
    if not view.metrics:
        raise NothingToShowError("no trial has a curve; run.report(loss=...) adds a point to one")
    metric = view.metric(options.metric)
    having = _having(view, metric)
    fans = {} if options.answerer is None else bands(view, metric, options.answerer)
    lines = _lines(view, having, _CURVES, list(fans))
    caption = _count(len(lines), len(view.trials), view)
    if len(having) < len(view.trials):
        caption += f"; {len(view.trials) - len(having):,} with no curve of {metric}"
    if fans:
        caption += f". Dashed: the forecasts of {len(fans)} unfinished, with {LEVEL:.0%} bands"
    return Drawing(f"{caption}.", lambda panel: runs.curves(panel, lines, metric, fans, options.log))


def _controls(view: View, options: Options) -> Drawing:
    if not view.controls:
        raise NothingToShowError("no run records a control, such as its learning rate")
    steered = [trial for trial in view.runs if trial.curve.control_names]
    if view.of_logs and view.metrics:  # a folder may hold runs of other tasks, on other scales
        steered = [
            one for one in _having(view, view.metric(options.metric)) if one.curve.control_names
        ] or steered
    lines = _lines(view, steered, _CONTROL_CURVES)
    names = [name for name in view.controls if any(name in one.controls for one in lines)]
    if not names:
        raise NothingToShowError("no run has a value of its controls yet")
    caption = f"The values in force during {_count(len(lines), len(view.trials), view)}."
    return Drawing(caption, lambda panel: runs.controls(panel, lines, names[:_CONTROLS]))


def _stops(view: View, options: Options) -> Drawing:
    if view.of_logs:
        raise NothingToShowError("logs do not tell what a stop saved")
    if not view.runs:
        raise NothingToShowError("no trial has a curve, so none can be stopped early")
    saved = np.array([results.steps_saved(view.ledger, trial) or 0 for trial in view.trials], dtype=float)
    early = sum(map(ended_early, view.trials))
    caption = f"{early:,} of {_count(len(view.trials), len(view.trials), view)} ended early"
    if view.compute:
        caption += f". Saved: {max(view.compute['saved'], 0):,.1f} full runs"
    return Drawing(f"{caption}.", lambda panel: runs.stops(panel, view.trials, saved, view.ledger.length))


def _with_results(view: View) -> list[Trial]:
    trials = [trial for trial in view.trials if trial.values and trial.state is not State.DIVERGED]
    if not trials:
        raise NothingToShowError("no trial has a result yet")
    return trials


def _best(view: View, options: Options) -> Drawing:
    index, trials = view.objective(options.objective), _with_results(view)
    objective, winners = view.ledger.objectives[index], sorted(view.ranked, key=lambda one: one.number)
    caption = f"{'Higher' if objective.maximize else 'Lower'} is better."
    if view.of_logs or len(winners) < len(trials):
        caption += f" {'Each run' if view.of_logs else 'A trial that ended early'} stands at its last value."
    return Drawing(caption, lambda panel: search.best(panel, trials, winners, objective, index))


def _need_parameters(view: View) -> None:
    if not len(view.space):
        raise NothingToShowError("logs name no parameters" if view.of_logs else "the space has no parameters")
    if len(view.trials) > 1 and all(trial.config == view.trials[0].config for trial in view.trials):
        raise NothingToShowError("every trial starts from the same parameters")


def _parallel(view: View, options: Options) -> Drawing:
    _need_parameters(view)
    index = view.objective(options.objective)
    sign, winners = view.ledger.objectives[index].sign, {trial.number for trial in view.ranked}
    trials = sorted(
        _with_results(view), key=lambda one: (one.number not in winners, sign * one.values[index])
    )
    shown = _some(trials, trials[: _PATHS // 5], _PATHS)
    parameters = dict(list(view.space.parameters.items())[:_PARAMETERS])
    caption = f"{_count(len(shown), len(trials), view)} with a result"
    if len(parameters) < len(view.space):
        caption += f", and the first {len(parameters)} of {len(view.space)} parameters"
    return Drawing(
        f"{caption}.", lambda panel: search.parallel(panel, shown, parameters, view.ledger.objectives)
    )


def _importance(view: View, options: Options) -> Drawing:
    _need_parameters(view)
    objective = view.ledger.objectives[index := view.objective(options.objective)]
    try:
        shares = importance(view.space, view.trials, index, objective.sign)
    except UsageError as error:
        raise NothingToShowError(str(error)) from None
    caption = f"Each parameter's share of the variation in {objective.name}."
    return Drawing(caption, lambda panel: search.importance(panel, dict(list(shares.items())[:_PARAMETERS])))


def _pareto(view: View, options: Options) -> Drawing:
    objectives = view.ledger.objectives
    if len(objectives) < 2:
        raise NothingToShowError("a front needs two objectives or more, and there is one")
    if not view.ranked:
        raise NothingToShowError("no trial is complete and within the limits yet")
    across, up = view.objective(options.objective), view.objective(options.against)
    up = up if up != across else int(across == 0)
    front, pair = results.front(view.ledger), {index: objectives[index] for index in (across, up)}
    caption = f"{len(front):,} of {len(view.ranked):,} complete trials are on the front."
    return Drawing(caption, lambda panel: search.pareto(panel, view.ranked, front, pair))


_PREPARE = dict(
    zip(TITLES, (_curves, _best, _stops, _controls, _parallel, _importance, _pareto), strict=True)
)
