"""The six panels of a search's report."""

from collections.abc import Mapping, Sequence
from itertools import cycle, product
from typing import TYPE_CHECKING, Any

import numpy as np

from foretune.control.policy import Policy
from foretune.learning.corpus import series_of
from foretune.learning.race import loss_of
from foretune.learning.recipes import LEARNED, Learned
from foretune.learning.runs import own_trials
from foretune.plots.style import COLOURS, literal, new_figure, tidy
from foretune.records.trial import State, Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def draw(learned: Learned, compared: Mapping[str, Sequence[Trial]], summary: Mapping[str, Any]) -> "Figure":
    figure = new_figure(11, 11.5)
    panels = [tidy(axes) for axes in figure.subplots(3, 2).flat]
    colours = dict(zip(dict.fromkeys([LEARNED, *compared]), cycle(COLOURS)))
    policy = learned.candidates[LEARNED]
    _scores(panels[0], summary, colours)
    _forecasts(panels[1], learned, compared)
    _rates(panels[2], policy, compared, colours)
    _multiples(panels[3], policy, compared.get(LEARNED, ()))
    _returns(panels[4], summary)
    _spending(panels[5], learned)
    if learned.picked != LEARNED:
        for axes in panels[3:5]:
            axes.set_title(f"The {LEARNED} (not picked):\n{axes.get_title().lower()}")
    for axes in panels:
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize=7.5, frameon=False)
    return figure


def _note(axes: "Axes", text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])


def _at_worst_edge(
    axes: "Axes", places: Sequence[float], maximize: bool, colour: str, marker: str = "x"
) -> None:
    """Marks results that have no place on the scale."""
    heights = [0.02 if maximize else 0.98] * len(places)
    axes.plot(places, heights, marker, markersize=5, color=colour, transform=axes.get_xaxis_transform())


def _scores(axes: "Axes", summary: Mapping[str, Any], colours: Mapping[str, str]) -> None:
    runs = "fresh runs" if summary["fresh_runs"] else "the deciding runs"
    axes.set(title=f"Result on {runs}, with 90% intervals", ylabel=literal(summary["metric"]))
    if not (scores := summary["scores"]):
        return _note(axes, "No runs were set aside for this.")
    for place, (name, score) in enumerate(scores.items()):
        if score["mean"] is not None:
            reach = score["interval"] and score["interval"][1] - score["mean"]
            fill = "none" if score["diverged"] else "full"
            axes.errorbar(
                place, score["mean"], reach, fmt="o", fillstyle=fill, capsize=5, color=colours[name]
            )
            axes.annotate(
                f"{score['mean']:#.4g}", (place, score["mean"]), (9, -3), textcoords="offset points"
            )
    labels = [
        f"{name}\n{score['runs']} runs"
        + (f"\n{score['diverged']} diverged or failed" if score["diverged"] else "")
        for name, score in scores.items()
    ]
    axes.set_xticks(range(len(scores)), labels)
    axes.set_xlim(-0.5, len(scores) - 0.4)
    return None


def _forecasts(axes: "Axes", learned: Learned, compared: Mapping[str, Sequence[Trial]]) -> None:
    frame = learned.policy.frame
    uncalibrated = learned.forecaster is not None and bool((learned.forecaster.stretch == 1).all())
    title = f"Forecasts (lines, {'uncalibrated' if uncalibrated else '90%'} bands) and unseen runs"
    axes.set(title=title, xlabel="step", ylabel=literal(frame.metrics[0]))
    if learned.forecaster is None:
        return _note(axes, "PPO on real runs fits no forecaster.")
    seen = len(frame.ends) // 4
    for (name, trials), colour in zip(
        sorted(compared.items(), key=lambda e: e[0] != LEARNED), cycle(COLOURS)
    ):
        data = series_of(learned.study.space, frame, [t for t in trials if t.state is State.COMPLETE][:1])
        if data is not None and len(data.steps) > seen:
            paths = learned.forecaster.simulate(
                data.controls, data.static, data.values[:, :seen], samples=400
            )
            low, middle, high = np.nanquantile(paths[0, :, :, 0], [0.05, 0.5, 0.95], axis=0)
            axes.fill_between(data.steps, low, high, color=colour, alpha=0.13, linewidth=0)
            axes.plot(data.steps, middle, color=colour, linewidth=1.2)
            axes.plot(data.steps, data.values[0, :, 0], ".", color=colour, label=f"{name}: a real run")
    if seen:
        axes.axvline(frame.ends[seen - 1], color="grey", linestyle=":", label="forecast from here")
    return None if compared else _note(axes, "No runs were set aside for this.")


def _rates(
    axes: "Axes", policy: Policy, compared: Mapping[str, Sequence[Trial]], colours: Mapping[str, str]
) -> None:
    control = "lr" if "lr" in policy.start else policy.frame.names[0]
    axes.set(title=literal(f"{control} as applied"), xlabel="step")
    for name, trials in compared.items():
        for number, trial in enumerate([t for t in trials if control in t.curve.control_names][:4]):
            steps, values = trial.curve.control(control)
            style = {"alpha": 0.3, "linewidth": 0.7} if number else {"label": name}
            axes.stairs(values, [0, *steps], baseline=None, color=colours[name], **style)
    if not compared:
        table = policy.export()
        axes.plot(table["steps"], table[control], label=LEARNED)
    axes.set_ylim(bottom=min(axes.get_ylim()[0], 0))


def _multiples(axes: "Axes", policy: Policy, trials: Sequence[Trial]) -> None:
    frame = policy.frame
    seen = [(frame.observe(t.curve, frame.steps), t.seed) for t in trials] or [(np.array(frame.typical), 0)]
    levels = np.mean([policy.decide(*run)[1][1:] for run in seen], axis=0) - frame.first_levels
    styles = cycle(product(("-", "--", ":"), COLOURS))
    for control, path, (line, colour) in zip(frame.controls, levels.T, styles, strict=False):
        start = f"from {frame.start[control.name]:.2g}"
        label = (
            f"1 - {control.name} ({control.name} {start})"
            if control.complement
            else f"{control.name} ({start})"
        )
        axes.stairs(
            np.exp(path), [0, *frame.ends], baseline=None, color=colour, linestyle=line, label=literal(label)
        )
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("×{x:g}")  # noqa: RUF001
    low, high = axes.get_ylim()
    around = (
        ", before the scheduler" if frame.own_shape else ", before warm-up and decay" if frame.decays else ""
    )
    axes.set(title=f"Mean changes{around}", xlabel="step", ylim=(min(low, 0.48), max(high, 2.1)))


def _returns(axes: "Axes", summary: Mapping[str, Any]) -> None:
    rounds = summary["rounds"]
    for kind, style in (("simulated", "s--"), ("real", "o-")):
        if points := [(number, one[kind]) for number, one in enumerate(rounds, 1) if one[kind] is not None]:
            (numbers, medians), colour = np.array(points).T, COLOURS[kind == "simulated"]
            bad = numbers[np.isinf(medians)].tolist()
            axes.plot(numbers, medians, style, color=colour, label=kind + (" (x: diverged)" if bad else ""))
            _at_worst_edge(axes, bad, summary["objective"]["maximize"], colour)
    axes.set_xticks(range(1, len(rounds) + 1, len(rounds) // 12 + 1))
    label = literal(f"median final {summary['objective']['name']}")
    axes.set(title="Simulated against real return", xlabel="the policy after round", ylabel=label)


def _spending(axes: "Axes", learned: Learned) -> None:
    trials, objective = own_trials(learned.study), learned.policy.objective
    losses = np.array([loss_of(trial, objective) for trial in trials])
    # A few very poor runs must not squeeze the rest into a line.
    best, poor, worst = np.quantile(losses[np.isfinite(losses)], [0, 0.9, 1])
    edge = min(poor + 0.8 * (poor - best), worst) if poor > best else worst
    stages = np.array([trial.tags["stage"].rstrip(" 0123456789") for trial in trials])
    for stage, colour in zip(dict.fromkeys(stages), cycle(COLOURS)):
        rows = np.flatnonzero(stages == stage)
        shown, bad = rows[losses[rows] <= edge], rows[np.isinf(losses[rows])]
        label = f"{stage}: {len(rows)}" + (f", {len(bad)} diverged or failed (x)" if len(bad) else "")
        axes.plot(shown + 1, objective.sign * losses[shown], ".", markersize=4, color=colour, label=label)
        _at_worst_edge(axes, (bad + 1).tolist(), objective.maximize, colour)
        beyond = np.setdiff1d(rows, [*shown, *bad]) + 1
        _at_worst_edge(axes, beyond.tolist(), objective.maximize, colour, "v" if objective.maximize else "^")
    axes.set(title=f"{len(trials)} real runs spent", xlabel="run", ylabel=literal(f"final {objective.name}"))
