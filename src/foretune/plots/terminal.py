"""A forecast or a schedule drawn in characters, with no plotting library to load."""

from collections.abc import Mapping, Sequence
from typing import TextIO

import numpy as np

from foretune.plots.forecast import Fan, thinned

# What was seen, the median, the band, and the axes' upright, corner and floor.
UNICODE = "\N{BULLET}\N{BOX DRAWINGS HEAVY HORIZONTAL}\N{LIGHT SHADE}\u2502\u2514\u2500"
ASCII = "*=.|+-"
UNICODE_BARS, ASCII_BARS = " ▁▂▃▄▅▆▇█", "  ...::##"  # by eighths of a row


def is_unicode(stream: TextIO) -> bool:
    return (stream.encoding or "").lower().startswith("utf")


def draw(fan: Fan, width: int = 80, height: int = 12, marks: str = UNICODE) -> str:
    seen, middle, band, upright, corner, floor = list(marks)
    bottom, top = fan.limits()
    digits = int(np.clip(3 + np.log10(max(abs(top), abs(bottom)) / (top - bottom)), 3, 9))
    labels = {
        row: f"{top - (top - bottom) * (row + 0.5) / height:.{digits}g}"
        for row in (0, height // 2, height - 1)
    }
    margin = max(map(len, labels.values()))
    columns = max(width - margin - 2, 20)
    ahead, median, low, high = fan.ahead()
    first, last = float(min(fan.seen[0][:1], default=ahead[0])), float(ahead[-1])
    at = np.linspace(first, last, columns)
    cells = np.full((height, columns), " ")

    def rows(steps: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The row of a line in each column; NaN outside its steps."""
        return np.floor(
            (top - np.interp(at, steps, values, left=np.nan, right=np.nan)) / (top - bottom) * height
        )

    levels = np.arange(height)[:, None]
    cells[(rows(ahead, high) <= levels) & (levels <= rows(ahead, low))] = band
    cells[rows(ahead, median) == levels] = middle
    if len(fan.seen[0]):
        cells[rows(*thinned(*fan.seen, 2 * columns)) == levels] = seen
    lines = [
        f"{labels.get(row, ''):>{margin}} {upright}{''.join(cells[row])}".rstrip() for row in range(height)
    ]
    left, right, key = (
        f"{first:,.10g}",
        f"{last:,.10g}",
        f"{seen} so far  {middle} median  {band} {100 * fan.level:g}%",
    )
    axis = left + key.center(columns - len(left) - len(right)) + right
    return "\n".join([*lines, f"{'':{margin}} {corner}{floor * columns}", f"{'':{margin}}  {axis}"])


def draw_schedule(table: Mapping[str, Sequence[float]], marks: str, width: int = 60) -> str:
    """Each control of an exported schedule over time, as bars that rise from zero."""
    steps, lines = table["steps"], []
    for name in list(table)[1:]:
        values = np.interp(np.linspace(0, steps[-1], width), steps, table[name])
        rows = 6 if name == "lr" else 3
        eighths = np.round(8 * rows * values / (values.max() or 1)).astype(int)
        lines.append(f"{name}, from 0 to {values.max():.3g}")
        for row in reversed(range(rows)):
            lines.append("  |" + "".join(marks[n] for n in np.clip(eighths - 8 * row, 0, 8)))
    return "\n".join([*lines, f"  step 0{steps[-1] + 1:>{width - 5}}"])
