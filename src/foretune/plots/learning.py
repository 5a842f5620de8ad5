"""The six panels of the report on a learned schedule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from typing import TYPE_CHECKING, Any

import numpy as np

from foretune.plots.style import COLOURS, literal, new_figure, tidy
from foretune.records.curve import Floats
from foretune.records.trial import Objective, Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_NO_RUNS = "No runs were set aside for this."


@dataclass(frozen=True)
class Band:
    """A forecast beside the real run that it was made for."""

    name: str
    steps: Floats
    quantiles: Floats  # (3, steps): low, median and high
    real: Floats


@dataclass(frozen=True)
class Picture:
    summary: Mapping[str, Any]  # as `foretune learn --json` prints it
    policy: str  # the name of the learned policy among the schedules
    compared: Mapping[str, Sequence[Trial]]  # each schedule's runs, on the same seeds
    bands: Sequence[Band] | None  # None where there is no forecaster
    calibrated: bool
    forecast_from: float | None
    control: str  # the one that is shown as applied
    planned: tuple[Sequence[float], Sequence[float]] | None  # its steps and values, where no run shows it
    edges: Sequence[float]  # of the policy's intervals
    multiples: Mapping[str, Floats]  # by label: a control in each interval, over its starting value
    base: str | None  # the shape that those scale, in words
    stages: Sequence[str]  # of each real run
    losses: Floats  # of each real run; infinite if it diverged or failed


def draw(picture: Picture) -> "Figure":
    figure, summary = new_figure(11, 11.5), picture.summary
    panels = [tidy(axes) for axes in figure.subplots(3, 2).flat]
    colours = dict(zip(dict.fromkeys([picture.policy, *picture.compared]), cycle(COLOURS)))
    _scores(panels[0], summary, colours)
    _forecasts(panels[1], picture, colours)
    _rates(panels[2], picture, colours)
    _multiples(panels[3], picture)
    _returns(panels[4], summary)
    _spending(panels[5], picture)
    if summary["picked"] != picture.policy:
        for axes in panels[3:5]:
            axes.set_title(f"The {picture.policy} (not picked):\n{axes.get_title().lower()}")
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
        _note(axes, _NO_RUNS)
        return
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


def _forecasts(axes: "Axes", picture: Picture, colours: Mapping[str, str]) -> None:
    title = f"Forecasts (lines, {'90%' if picture.calibrated else 'uncalibrated'} bands) and unseen runs"
    axes.set(title=title, xlabel="step", ylabel=literal(picture.summary["objective"]["name"]))
    if picture.bands is None:
        _note(axes, "PPO on real runs fits no forecaster.")
        return
    for band in picture.bands:
        (low, middle, high), colour = band.quantiles, colours[band.name]
        axes.fill_between(band.steps, low, high, color=colour, alpha=0.13, linewidth=0)
        axes.plot(band.steps, middle, color=colour, linewidth=1.2)
        axes.plot(band.steps, band.real, ".", color=colour, label=f"{band.name}: a real run")
    if picture.forecast_from is not None:
        axes.axvline(picture.forecast_from, color="grey", linestyle=":", label="forecast from here")
    if not picture.compared:
        _note(axes, _NO_RUNS)


def _rates(axes: "Axes", picture: Picture, colours: Mapping[str, str]) -> None:
    control = picture.control
    axes.set(title=literal(f"{control} as applied"), xlabel="step")
    for name, trials in picture.compared.items():
        for number, trial in enumerate([t for t in trials if control in t.curve.control_names][:4]):
            steps, values = trial.curve.control(control)
            style = {"alpha": 0.3, "linewidth": 0.7} if number else {"label": name}
            axes.stairs(values, [0, *steps], baseline=None, color=colours[name], **style)
    if picture.planned:
        axes.plot(*picture.planned, label=picture.policy)
    axes.set_ylim(bottom=min(axes.get_ylim()[0], 0))


def _multiples(axes: "Axes", picture: Picture) -> None:
    styles = cycle(product(("-", "--", ":"), COLOURS))
    for (label, path), (line, colour) in zip(picture.multiples.items(), styles, strict=False):
        axes.stairs(path, picture.edges, baseline=None, color=colour, linestyle=line, label=literal(label))
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("\N{MULTIPLICATION SIGN}{x:g}")
    low, high = axes.get_ylim()
    title = f"Mean changes, before {picture.base}" if picture.base else "Mean changes"
    axes.set(title=title, xlabel="step", ylim=(min(low, 0.48), max(high, 2.1)))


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


def _spending(axes: "Axes", picture: Picture) -> None:
    stages, losses = np.array(picture.stages), picture.losses
    objective = Objective(**picture.summary["objective"])
    # A few very poor runs must not squeeze the rest into a line.
    best, poor, worst = np.quantile(losses[np.isfinite(losses)], [0, 0.9, 1])
    edge = min(poor + 0.8 * (poor - best), worst) if poor > best else worst
    for stage, colour in zip(dict.fromkeys(stages), cycle(COLOURS)):
        rows = np.flatnonzero(stages == stage)
        shown, bad = rows[losses[rows] <= edge], rows[np.isinf(losses[rows])]
        label = f"{stage}: {len(rows)}" + (f", {len(bad)} diverged or failed (x)" if len(bad) else "")
        axes.plot(shown + 1, objective.sign * losses[shown], ".", markersize=4, color=colour, label=label)
        _at_worst_edge(axes, (bad + 1).tolist(), objective.maximize, colour)
        beyond = np.setdiff1d(rows, [*shown, *bad]) + 1
        _at_worst_edge(axes, beyond.tolist(), objective.maximize, colour, "v" if objective.maximize else "^")
    axes.set(title=f"{len(losses)} real runs spent", xlabel="run", ylabel=literal(f"final {objective.name}"))
