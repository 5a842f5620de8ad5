"""The six panels of a search's report."""

from collections.abc import Mapping, Sequence
from itertools import cycle, groupby, product
from typing import TYPE_CHECKING, Any

import numpy as np

from foretune.control.policy import Policy
from foretune.learning.corpus import series_of
from foretune.learning.recipes import LEARNED, Learned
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
    for axes in panels:
        if axes.get_legend_handles_labels()[0]:
            axes.legend(fontsize=7.5, frameon=False)
    return figure


def _note(axes: "Axes", text: str) -> None:
    axes.text(0.5, 0.5, text, ha="center", transform=axes.transAxes)
    axes.set(xticks=[], yticks=[])


def _scores(axes: "Axes", summary: Mapping[str, Any], colours: Mapping[str, str]) -> None:
    runs = "fresh runs" if summary["fresh_runs"] else "the deciding runs"
    axes.set(title=f"Result on {runs}, with 90% intervals", ylabel=literal(summary["metric"]))
    if not (scores := summary["scores"]):
        return _note(axes, "No runs were set aside for this.")
    for place, (name, score) in enumerate(scores.items()):
        if score["mean"] is not None:
            reach = score["interval"] and score["interval"][1] - score["mean"]
            axes.errorbar(place, score["mean"], reach, fmt="o", capsize=5, color=colours[name])
            axes.annotate(
                f"{score['mean']:#.4g}", (place, score["mean"]), (9, -3), textcoords="offset points"
            )
    axes.set_xticks(range(len(scores)), [f"{name}\n{score['runs']} runs" for name, score in scores.items()])
    axes.set_xlim(-0.5, len(scores) - 0.4)
    return None


def _forecasts(axes: "Axes", learned: Learned, compared: Mapping[str, Sequence[Trial]]) -> None:
    frame = learned.policy.frame
    axes.set(
        title="Forecasts (lines, 90% bands) and unseen runs", xlabel="step", ylabel=literal(frame.metrics[0])
    )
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
    around = ", before warm-up and decay" if frame.decays else ""
    axes.set(title=f"Mean changes{around}", xlabel="step", ylim=(min(low, 0.48), max(high, 2.1)))


def _returns(axes: "Axes", summary: Mapping[str, Any]) -> None:
    rounds = summary["rounds"]
    for kind, style in (("simulated", "s--"), ("real", "o-")):
        if points := [(number, one[kind]) for number, one in enumerate(rounds, 1) if one[kind] is not None]:
            axes.plot(*zip(*points, strict=True), style, color=COLOURS[kind == "simulated"], label=kind)
    axes.set_xticks(range(1, len(rounds) + 1, len(rounds) // 12 + 1))
    label = literal(f"median final {summary['objective']['name']}")
    axes.set(title="Simulated against real return", xlabel="the policy after round", ylabel=label)


def _spending(axes: "Axes", learned: Learned) -> None:
    trials = [t for t in learned.study.trials if "stage" in t.tags and t.state is not State.INTERRUPTED]
    stages = groupby(enumerate(trials, 1), lambda entry: entry[1].tags["stage"].rstrip(" 0123456789"))
    for (stage, entries), colour in zip(stages, cycle(COLOURS)):
        numbers, values = np.array(
            [(n, t.value if t.state is State.COMPLETE else np.nan) for n, t in entries]
        ).T
        axes.plot(numbers, values, ".", markersize=4, color=colour, label=f"{stage}: {len(numbers)} runs")
    # A few very poor runs must not squeeze the rest into a line.
    objective = learned.policy.objective
    best, poor = np.quantile(
        [objective.sign * t.values[0] for t in trials if t.state is State.COMPLETE], [0, 0.9]
    )
    if room := poor - best:
        axes.set_ylim(*sorted([objective.sign * (best - 0.1 * room), objective.sign * (poor + 0.8 * room)]))
    axes.set(title=f"{len(trials)} real runs spent", xlabel="run", ylabel=literal(f"final {objective.name}"))
