"""The figure of a forecast: the run so far, the median and band ahead, and the learning rate below."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from foretune.errors import UsageError
from foretune.plots.page import Heading, Table, write_page
from foretune.plots.style import COLOURS, INK, literal, new_figure, tidy
from foretune.records.curve import Floats

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMATS = (".png", ".svg", ".pdf", ".html")
_MOST_POINTS = 1500


@dataclass(frozen=True)
class Fan:
    metric: str
    seen: tuple[Floats, Floats]
    steps: Floats
    median: Floats
    low: Floats
    high: Floats
    level: float
    logged_rates: tuple[Floats, Floats] | None = None
    planned_rates: tuple[Floats, Floats] | None = None

    def limits(self) -> tuple[float, float]:
        """The values worth showing. A run's steep start, or a band that explodes, would flatten the rest."""
        values = thinned(*self.seen, _MOST_POINTS)[1]
        lines = np.concatenate([values[len(values) // 8 :], self.median[np.isfinite(self.median)]])
        low, high = (lines.min(), lines.max()) if len(lines) else (0, 1)
        reach = 5 * max(high - low, 0.1 * abs(high))
        edges = np.clip(np.append(self.low, self.high), low - reach, high + reach)
        low, high = np.fmin.reduce(edges, initial=low), np.fmax.reduce(edges, initial=high)
        margin = 0.05 * ((high - low) or abs(high) or 1)
        return float(low - margin), float(high + margin)

    def ahead(self) -> tuple[Floats, Floats, Floats, Floats]:
        """The steps, median, low and high, joined to the last point seen."""
        steps, values = (part[-1:] for part in thinned(*self.seen, _MOST_POINTS))
        median, low, high = (np.append(values, line) for line in (self.median, self.low, self.high))
        return np.append(steps, self.steps), median, low, high


def thinned(steps: Floats, values: Floats, most: int) -> tuple[Floats, Floats]:
    """At most `most` points, each the mean of its neighbours."""
    if len(steps) <= most:
        return steps, values
    starts = np.arange(most) * len(steps) // most
    counts = np.diff(starts, append=len(steps))
    return np.add.reduceat(steps, starts, dtype=np.float64) / counts, np.add.reduceat(values, starts) / counts


def draw_ahead(
    axes: "Axes", fan: Fan, colour: str, line: str = "", band: str = "", shade: float = 0.2, **style: Any
) -> None:
    """The median and the band, with these labels."""
    steps, median, low, high = fan.ahead()
    style.setdefault("linewidth", 1.8)
    axes.plot(steps, median, color=colour, label=line, **style)
    axes.fill_between(steps, low, high, color=colour, alpha=shade, linewidth=0, label=band)


def draw(fans: Sequence[Fan]) -> "Figure":
    """A panel for each metric, and one for the rate if it is known."""
    logged, planned = fans[0].logged_rates, fans[0].planned_rates
    heights = [3.4] * len(fans) + [1.2] * (logged is not None)
    figure = new_figure(8, sum(heights) + 0.4)
    panels = [
        tidy(axes)
        for axes in figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    ]
    for axes, fan in zip(panels, fans, strict=False):
        axes.plot(*thinned(*fan.seen, _MOST_POINTS), color=INK, linewidth=1.2, label="so far")
        draw_ahead(axes, fan, COLOURS[0], "median", f"{100 * fan.level:g}% interval")
        axes.set(ylabel=literal(fan.metric), ylim=fan.limits())
    panels[0].legend(frameon=False)
    if logged is not None:
        panels[-1].plot(*thinned(*logged, _MOST_POINTS), color=INK, linewidth=1.2)
        if planned is not None:
            panels[-1].plot(*planned, color=COLOURS[0], linewidth=1.8, linestyle="--")
        panels[-1].set(ylabel="learning rate", ylim=(0, None))
    panels[-1].set_xlabel("step")
    return figure


def check_path(path: str | PathLike[str]) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise UsageError(f"{path}: the name of a plot ends in one of {', '.join(FORMATS)}")
    if not Path(path).parent.is_dir():
        raise UsageError(
            f"{path}: there is no folder {Path(path).parent} to write the plot to: make it first"
        )


def save(
    figure: "Figure", path: str | PathLike[str], title: str, text: Iterable[Heading | Table | str]
) -> None:
    """Only a page has room for the title and the text."""
    check_path(path)
    if Path(path).suffix.lower() == ".html":
        write_page(path, title, [figure, *text])
    else:
        figure.savefig(path)
