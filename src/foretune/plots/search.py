"""Figures of a search's results: the best so far, parallel coordinates, importance and the Pareto front."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from foretune.plots.marks import BACKING, BEST, GREY, STATE_COLOURS, Spots, dots, key, window
from foretune.plots.style import COLOURS, INK, literal, tidy
from foretune.records.curve import Floats
from foretune.records.trial import Objective, Trial
from foretune.space import Choice, Normal, Parameter

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

_INACTIVE = -0.14  # the height of a parameter that a trial does not have
_MOST_OPTIONS = 10


def _results(trials: Sequence[Trial], index: int) -> tuple[Floats, Floats]:
    """The trials' numbers, and their values of one objective."""
    return np.array([one.number for one in trials]), np.array([one.values[index] for one in trials])


def best(
    panel: "FigureBase", trials: Sequence[Trial], winners: Sequence[Trial], objective: Objective, index: int
) -> list[Spots]:
    """Each result, and the best so far among `winners`. Both are in the order of their numbers."""
    axes, spots, colours = tidy(panel.subplots()), [], {}
    for state, colour in reversed(STATE_COLOURS.items()):
        if chosen := [one for one in trials if one.state is state]:
            numbers, values = _results(chosen, index)
            colours[state.value] = colour
            spots.append(dots(axes, numbers, values, numbers, colour))
    numbers, values = _results(winners, index)
    records = objective.sign * np.minimum.accumulate(objective.sign * values)
    if len(winners):
        new = np.append(True, records[1:] != records[:-1])
        line = np.append(numbers[new], trials[-1].number), np.append(records[new], records[-1])
        axes.step(*line, where="post", color=BEST, linewidth=1.8)
        colours["best so far"] = BEST
        spots.append(dots(axes, numbers[new], records[new], numbers[new], BEST, 6))
    limits = window(_results(trials, index)[1], records[-1:])
    axes.set(xlabel="number", ylabel=literal(objective.name, 40), ylim=limits)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1, nbins=6)
    key(axes, dict(reversed(colours.items())))
    return spots


def pareto(
    panel: "FigureBase", trials: Sequence[Trial], front: Sequence[Trial], pair: Mapping[int, Objective]
) -> list[Spots]:
    """`pair` holds the objectives of the two axes, by their places among a trial's values."""
    axes, spots = tidy(panel.subplots()), []
    (across, first), (up, second) = pair.items()
    for chosen, colour, size in ((trials, GREY, 5), (front, BEST, 7)):
        (numbers, x), y = _results(chosen, across), _results(chosen, up)[1]
        spots.append(dots(axes, x, y, numbers, colour, size))
    if len(front[0].values) == 2:  # with more, the front is no line in this plane
        order = np.argsort(first.sign * x)
        axes.step(x[order], y[order], where="post", color=BEST, linewidth=1)
    labels = [f"{literal(one.name, 24)} ({'max' if one.maximize else 'min'})" for one in (first, second)]
    axes.set(xlabel=labels[0], ylabel=labels[1], xlim=window(spots[0].x, x), ylim=window(spots[0].y, y))
    key(axes, {"on the front": BEST, "dominated": GREY})
    return spots


def importance(panel: "FigureBase", shares: Mapping[str, float]) -> None:
    axes = tidy(panel.subplots())
    bars = axes.barh(range(len(shares)), list(shares.values()), height=0.6, color=COLOURS[0])
    axes.bar_label(bars, [f"{share:.0%}" for share in shares.values()], padding=4, fontsize=9)
    axes.set_yticks(range(len(shares)), [literal(name, 22) for name in shares])
    spare = 0.5 + max(4 - len(shares), 0) / 2
    axes.set(xlim=(0, 1.15 * max(shares.values()) or 1), ylim=(len(shares) - 1 + spare, -spare), xticks=[])
    axes.spines["bottom"].set_visible(False)
    axes.grid(False)


def parallel(
    panel: "FigureBase",
    trials: Sequence[Trial],
    parameters: Mapping[str, Parameter],
    objectives: Sequence[Objective],
) -> list[Spots]:
    """An axis for each parameter, on its scale, and for each objective. `trials` go from the best down."""
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection

    axes, trials = panel.subplots(), trials[::-1]
    columns = [_parameter_axis(name, parameter, trials) for name, parameter in parameters.items()]
    columns += [_objective_axis(_results(trials, index)[1]) for index in range(len(objectives))]
    heights, places = np.column_stack([column for column, _ in columns]), np.arange(len(columns))
    goodness = np.linspace(0, 1, len(trials))
    colours = colormaps["viridis"](0.88 - 0.58 * goodness)
    colours[:, 3] = (0.55 if len(trials) < 60 else 0.2) + 0.45 * goodness**4
    paths = [np.column_stack([places, row]) for row in heights]
    axes.add_collection(LineCollection(paths, colors=colours, linewidths=1))
    axes.plot(places, heights[-1], color=BEST, linewidth=2.2)
    axes.vlines(places, 0, 1, color=INK, linewidth=0.8)
    _label(axes, [*parameters, *(one.name for one in objectives)], [ticks for _, ticks in columns])
    axes.set(xlim=(-0.1, places[-1] + 0.55), ylim=(min(heights.min(), 0) - 0.05, 1.05), yticks=[])
    axes.spines[:].set_visible(False)
    key(axes, {"best": BEST, "better": "#355f8d", "worse": "#b0dd2f"})
    at = np.linspace(0, places[-1], 6 * places[-1] + 1)
    return [
        Spots(axes, at, np.interp(at, places, row), one.number)
        for one, row in zip(trials, heights, strict=True)
    ]


def _label(axes: "Axes", names: Sequence[str], ticks: Sequence[Mapping[float, str]]) -> None:
    room = int(13 * axes.figure.bbox.width / axes.figure.dpi / len(names))  # in letters
    for place, labels in enumerate(ticks):
        for height, label in labels.items():
            text = literal(label, max(room, 8))
            axes.text(place + 0.04, height, text, fontsize=8, va="center", bbox=BACKING, in_layout=False)
    slant: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > room else {}
    )
    axes.set_xticks(range(len(names)), [literal(name, 18) for name in names], fontsize=9, **slant)
    axes.tick_params(length=0)


def _parameter_axis(
    name: str, parameter: Parameter, trials: Sequence[Trial]
) -> tuple[Floats, dict[float, str]]:
    units = np.array([parameter.encode(one.config[name]) if name in one.config else np.nan for one in trials])
    if isinstance(parameter, Choice) or parameter.size <= 5:
        count = int(min(parameter.size, _MOST_OPTIONS))
        values = [parameter.decode((place + 0.5) / count) for place in range(count)]
    else:
        margin = 0.02 * isinstance(parameter, Normal)
        values = _round_values(parameter.decode(margin), parameter.decode(1 - margin), parameter.log)
    ticks = {parameter.encode(one): f"{one:.5g}" if isinstance(one, float) else str(one) for one in values}
    if np.isnan(units).any():
        ticks[_INACTIVE] = "unused"
    return np.nan_to_num(np.clip(units, 0, 1), nan=_INACTIVE), ticks


def _round_values(low: float, high: float, log: bool = False) -> list[float]:
    from matplotlib.ticker import LogLocator, MaxNLocator

    if log and high > 8 * low:
        marks = LogLocator(subs=(1, 3) if high < 500 * low else (1,), numticks=7).tick_values(low, high)
    else:
        marks = MaxNLocator(5, steps=[1, 2, 5, 10], integer=isinstance(low, int)).tick_values(low, high)
    slack = 1e-9 * min(high - low, abs(low) or 1)
    return [float(mark) for mark in marks if low - slack <= mark <= high + slack]


def _objective_axis(values: Floats) -> tuple[Floats, dict[float, str]]:
    low, high = window(values, values[-1:])
    ticks = {(mark - low) / (high - low): f"{mark:.6g}" for mark in _round_values(low, high)}
    return (np.clip(values, low, high) - low) / (high - low), ticks
