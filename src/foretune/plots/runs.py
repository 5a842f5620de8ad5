"""Figures over the steps of runs: curves with forecasts, controls, a what-if, and where runs stopped."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from foretune.plots.forecast import Fan, draw_ahead, thinned
from foretune.plots.marks import BACKING, BEST, HUGE, STATE_COLOURS, Spots, key, log_scale, window
from foretune.plots.style import COLOURS, INK, PALE, literal, tidy
from foretune.records.curve import Curve, Floats
from foretune.records.trial import SET_ASIDE, State, Trial

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

_ALL_POINTS = 6000  # of a panel, shared among its curves
_SPOTS = 48
_BARS = 120


@dataclass(frozen=True)
class Line:
    """A run as it is to be drawn. Later ones lie on top."""

    trial: Trial
    colour: str
    label: str
    bold: bool = False

    @property
    def controls(self) -> list[str]:
        """A curve that was cut back, as a child's is, may name a control and have no value of it."""
        curve = self.trial.curve
        return [name for name in curve.control_names if len(curve.control(name)[0])]


def curves(
    panel: "FigureBase", lines: Sequence[Line], metric: str, fans: Mapping[int, Fan], log: bool = False
) -> list[Spots]:
    """`fans` are forecasts, by the trial's number."""
    axes = tidy(panel.subplots())
    series = [line.trial.curve.series(metric) for line in lines]
    # A run's steep start is left off the axis.
    later = [values[len(values) // 12 :] for _, values in series]
    ends = [(np.fmin.reduce(values), np.fmax.reduce(values)) for values in later]
    kept = [end for line, both in zip(lines, ends, strict=True) if line.bold for end in both]
    kept += [end for fan in fans.values() for end in fan.limits()]
    if log or all(len(values) < 4 for values in later):
        ends = [(np.fmin.reduce(values), np.fmax.reduce(values)) for _, values in series]
    axes.set(xlabel="step", ylabel=literal(metric, 40), ylim=window(np.ravel(ends), kept, log))
    if log:
        log_scale(axes)
    spots = _lines(axes, lines, series)
    colours = _key_of(lines)
    for line in lines:
        if fan := fans.get(line.trial.number):
            colour = line.colour
            if line.trial.state in SET_ASIDE:  # a grey band would be lost among the curves
                colour = colours["if resumed"] = STATE_COLOURS[State.PAUSED]
            draw_ahead(
                axes,
                fan,
                colour,
                shade=(0.2 if len(lines) < 40 else 0.4) / len(fans) ** 0.5,
                linestyle="--",
                linewidth=1.3,
            )
            spots.append(Spots(axes, fan.steps, fan.median, line.trial.number))
    key(axes, colours)
    return spots


def controls(panel: "FigureBase", lines: Sequence[Line], names: Sequence[str]) -> list[Spots]:
    spots, panels = [], panel.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(map(tidy, panels), names, strict=True):
        having = [line for line in lines if name in line.controls]
        series = [line.trial.curve.control(name) for line in having]
        peaks = np.array([np.fmax.reduce(values) for _, values in series])
        peaks = peaks[(peaks > 0) & (peaks < HUGE)]
        if len(peaks) and peaks.max() > 30 * peaks.min():
            axes.set_ylim(peaks.min() / 20, peaks.max() * 2)
            log_scale(axes)
        _name(axes, name)
        spots += _lines(axes, having, series)
    panels[-1].set_xlabel("step")
    key(panels[0], _key_of(lines))
    return spots


def _name(axes: "Axes", control: str) -> None:
    """Inside the panel, which may be less tall than the name is long."""
    place: dict[str, Any] = {"transform": axes.transAxes, "ha": "right", "va": "top", "in_layout": False}
    axes.text(1, 1, literal(control, 32), fontsize=9, fontweight="bold", bbox=BACKING, **place)


def _key_of(lines: Sequence[Line]) -> dict[str, str]:
    return {line.label: line.colour for line in reversed(lines)}


def _lines(axes: "Axes", lines: Sequence[Line], series: Sequence[tuple[Floats, Floats]]) -> list[Spots]:
    from matplotlib.collections import LineCollection
    from matplotlib.colors import to_rgba

    most, faint = min(_ALL_POINTS // max(len(lines), 1), 800), 0.6 if len(lines) < 40 else 0.3
    paths, spots = [], []
    for line, (steps, values) in zip(lines, series, strict=True):
        steps, values = thinned(steps, np.clip(values, -HUGE, HUGE), 800 if line.bold else most)
        paths.append(np.column_stack([steps, values]))
        at = np.linspace(steps[0], steps[-1], _SPOTS)
        spots.append(Spots(axes, at, np.interp(at, steps, values), line.trial.number))
    colours = [to_rgba(line.colour, 1 if line.bold else faint) for line in lines]
    widths = [1.8 if line.bold else 1 for line in lines]
    axes.add_collection(LineCollection(paths, colors=colours, linewidths=widths))
    # A dot at its end shows where a run stopped, and shows a run of one point at all.
    if paths:
        x, y = np.array([path[-1] for path in paths]).T
        axes.scatter(x, y, s=10, c=colours, linewidths=0, zorder=3)
    axes.autoscale_view()
    axes.locator_params(axis="x", integer=True)
    return spots


def trial(panel: "FigureBase", curve: Curve, metric: str, planned: Fan | None, changed: Fan | None) -> None:
    """One run with its controls. If the forecasts start before its end, the rest shows what came true."""
    moving = [name for name in curve.control_names if name == "lr" or _moves(curve.control(name)[1])]
    names = sorted(moving, key="lr".__ne__)[:3]
    heights = [3.2, *[1] * len(names)]
    top, *below = map(
        tidy, panel.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    )
    steps, values = curve.series(metric)
    shown = thinned(steps, np.clip(values, -HUGE, HUGE), 1500)
    top.plot(*shown, color=INK, linewidth=1.3, marker="o" if len(steps) < 3 else "")
    fans = {"as planned": (planned, COLOURS[0]), "with your change": (changed, BEST)}
    colours, kept = {"measured": INK}, list[float]()
    for axes, name in zip(below, names, strict=True):
        axes.plot(*thinned(*curve.control(name), 1500), color=INK, linewidth=1.3)
        _name(axes, name)
    for label, (fan, colour) in fans.items():
        if fan is not None:
            colours[label] = colour
            kept += fan.limits()
            draw_ahead(top, fan, colour)
            if fan.planned_rates is not None:
                below[0].plot(*fan.planned_rates, color=colour, linewidth=1.6, linestyle="--")
    if names[:1] == ["lr"]:
        below[0].set_ylim(bottom=0)
    top.set(ylabel=literal(metric, 32), ylim=window(shown[1][len(shown[1]) // 8 :], kept))
    [top, *below][-1].set_xlabel("step")
    top.locator_params(axis="x", integer=True)
    key(top, colours)


def _moves(values: Floats) -> bool:
    return not np.allclose(values, values[:1], rtol=1e-6, atol=0)


def stops(panel: "FigureBase", trials: Sequence[Trial], saved: Floats, length: float) -> list[Spots]:
    """A column for each trial: the steps that it reached, and above them those that stopping it saved."""
    axes = tidy(panel.subplots())
    axes.grid(False)
    rank = {state: place for place, state in enumerate(STATE_COLOURS)}
    states = np.array([rank[one.state] for one in trials])
    reached = np.array([one.curve.last_step for one in trials], dtype=np.float64)
    order = np.lexsort((-reached, states))
    states, reached, is_spared = states[order], reached[order], saved[order] > 0
    colours, places = {}, np.arange(len(trials), dtype=np.float64)
    for state, place in rank.items():
        if (chosen := states == place).any():
            colours[state.value] = STATE_COLOURS[state]
            _columns(axes, places[chosen], 0 * reached[chosen], reached[chosen], STATE_COLOURS[state])
    if (chosen := is_spared & (reached < length)).any():
        colours["saved"] = PALE
        tops = np.where(chosen, np.maximum(reached, length), reached)
        _columns(axes, places, reached, tops, PALE)
    axes.set(xlabel="runs, by state and length", ylabel="steps", xlim=(0, len(trials)), ylim=(0, None))
    axes.locator_params(axis="x", integer=True)
    key(axes, colours)
    numbers, some = np.array([one.number for one in trials])[order], slice(None, None, len(trials) // 300 + 1)
    return [
        Spots(axes, places[some] + 0.5, np.full(len(places[some]), height), numbers[some])
        for height in np.linspace(0, axes.get_ylim()[1], 12)
    ]


def _columns(axes: "Axes", places: Floats, low: Floats, high: Floats, colour: str) -> None:
    """Neighbours as one shape, with gaps between them if they are few."""
    if len(places) > _BARS:
        some = np.linspace(0, len(places) - 1, 600).astype(int)
        x, low, high = np.linspace(places[0], places[-1] + 1, len(some)), low[some], high[some]
    else:
        x = (places[:, None] + [0.08, 0.08, 0.92, 0.92]).ravel()
        low, high = np.repeat(low, 4), np.column_stack([low, high, high, low]).ravel()
    axes.fill_between(x, low, high, color=colour, linewidth=0)
