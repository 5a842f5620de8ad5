"""What the figures of many trials share: colours of states, ranges, keys, and where each trial was drawn."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from foretune.plots.style import COLOURS, literal
from foretune.records.curve import Floats
from foretune.records.trial import State

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BEST = COLOURS[1]
GREY = "#8b949e"
STATE_COLOURS = {
    State.COMPLETE: COLOURS[0],
    State.RUNNING: COLOURS[2],
    State.PAUSED: COLOURS[4],
    State.STOPPED: GREY,
    State.DIVERGED: COLOURS[3],
    State.FAILED: "#cc3344",
    State.INTERRUPTED: "#8c6bb1",
}
BACKING = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 1}  # of a label that lies on lines
HUGE = 1e100  # Matplotlib's arithmetic overflows on the values of a run that blows up
_CROWD = 500
_CELLS = 160


@dataclass(frozen=True)
class Spots:
    """Points, in the units of the axes, that stand for the trials with these numbers."""

    axes: "Axes"
    x: Floats
    y: Floats
    numbers: Any  # one for all the points, or one for each


def located(spots: Iterable[Spots]) -> list[list[float]]:
    """Rows of x, y and a trial's number, in shares of the drawn figure from its top left corner.

    Of the points that lie close together, the one that was drawn last stays.
    """
    rows = [np.empty((0, 3))]
    for one in spots:
        points = one.axes.transData.transform(np.column_stack([one.x, one.y]))
        box, whole = one.axes.bbox, one.axes.figure.bbox
        inside = ((points + 1 >= box.min) & (points - 1 <= box.max)).all(axis=1)
        shares = [0, 1] + points / whole.size * [1, -1]
        rows.append(np.column_stack([shares, np.broadcast_to(one.numbers, len(shares))])[inside])
    table = np.concatenate(rows)[::-1]
    cells = (table[:, :2] * _CELLS).astype(int) @ [2 * _CELLS, 1]
    return table[np.unique(cells, return_index=True)[1]].round(4).tolist()


def window(values: Floats, kept: Sequence[float] | Floats = (), log: bool = False) -> tuple[float, float]:
    """The range that shows all of `kept`, and `values` but for outliers, which would flatten the rest."""
    values, kept = (np.asarray(part, dtype=np.float64) for part in (values, kept))
    values, kept = (part[(np.abs(part) < HUGE) & ((part > 1 / HUGE) | (not log))] for part in (values, kept))
    if log:
        low, high = window(np.log(values), np.log(kept))
        return float(np.exp(low)), float(np.exp(high))
    if len(values):
        first, third = np.quantile(values, [0.25, 0.75], method="nearest")
        reach = 4 * (third - first) or np.inf
        kept = np.append(kept, values[(first - reach <= values) & (values <= third + reach)])
    low, high = (kept.min(), kept.max()) if len(kept) else (0, 1)
    margin = 0.05 * max(high - low, 1e-9 * abs(high)) if high > low else 0.05 * (abs(high) or 1)
    return float(low - margin), float(high + margin)


def log_scale(axes: "Axes") -> None:
    """With plain numbers for labels: Matplotlib's formulas take longer to set than the rest to draw."""
    from matplotlib import ticker

    axes.set_yscale("log")
    low, high = axes.get_ylim()
    decades = np.log10(high / low)
    multiples = (1, 2, 5) if decades < 3 else (1,)
    axes.yaxis.set_major_locator(
        ticker.LogLocator(subs=multiples, numticks=6) if decades > 1 else ticker.MaxNLocator(5)
    )
    axes.yaxis.set_major_formatter("{x:.6g}")
    axes.yaxis.set_minor_locator(ticker.NullLocator())


def dots(axes: "Axes", x: Floats, y: Floats, numbers: Any, colour: str, size: float = 5) -> Spots:
    crowded = len(x) > _CROWD  # as pixels, they cost a browser no more than a few do
    style = {"markersize": 2.5 if crowded else size, "alpha": 0.5 if crowded else 0.85, "rasterized": crowded}
    axes.plot(x, np.clip(y, -HUGE, HUGE), "o", color=colour, markeredgewidth=0, **style)  # type: ignore[arg-type]
    return Spots(axes, x, y, numbers)


def key(axes: "Axes", colours: Mapping[str, str]) -> None:
    """A legend above the axes, where it hides nothing, in as many columns as there is room for."""
    from matplotlib.patches import Patch

    if not colours:
        return
    labels = [literal(label, 36) for label in colours]
    inches = axes.figure.bbox.width / axes.figure.dpi - 0.8
    widths = sorted((0.36 + 0.066 * len(label) for label in labels), reverse=True)
    axes.legend(
        [Patch(color=colour, linewidth=0) for colour in colours.values()],
        labels,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=max(np.count_nonzero(np.cumsum(widths) <= inches), 1),
        frameon=False,
        fontsize=9,
        borderpad=0,
        borderaxespad=0.4,
        handlelength=0.9,
        handletextpad=0.4,
        columnspacing=1.1,
    )
