"""The look that all figures share, and a self-contained HTML page to hold them."""

import base64
import html
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from io import StringIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from foretune.messages import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # by Okabe and Ito

INK, PALE = "#404040", "#c4e8db"

# An SVG follows the reader's theme by itself, so that one drawing serves both.
_IN_THE_DARK = {
    "#000000": "#c9ced6",
    INK: "#d7dbe0",
    "#ffffff": "#1a1d23",
    COLOURS[0]: "#4aa8e8",
    PALE: "#1b4a3d",
}
_THEME = (
    "<style>text{font-family:system-ui,sans-serif!important}"
    f"@media(prefers-color-scheme:dark){{svg{{fill:{_IN_THE_DARK['#000000']}}}"
    + "".join(
        f'[style*="{part}: {light}"]{{{part}:{dark}!important}}'
        for light, dark in _IN_THE_DARK.items()
        for part in ("fill", "stroke")
    )
    + "}</style>"
)

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark }} @media (prefers-color-scheme: dark) {{ :root {{ background: #1a1d23 }} }}
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }}
h1, p {{ overflow-wrap: anywhere }} img {{ max-width: 100% }} p {{ margin: .3rem 0 }}
div {{ overflow: auto; max-height: 80vh; margin: .5rem 0 }} table {{ border-collapse: collapse }}
th, td {{ text-align: left; padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #8884 }}
td:not(:last-child) {{ white-space: nowrap }} td {{ vertical-align: top }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


def new_figure(width: float = 8, height: float = 4.5) -> "Figure":
    """A figure that belongs to no window and to no global state."""
    from foretune.plots.notebook import ShownFigure

    return ShownFigure(figsize=(width, height), dpi=130, layout="constrained")


def tidy(axes: "Axes") -> "Axes":
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, linewidth=0.6)
    return axes


def literal(text: str, most: int | None = None) -> str:
    """A user's name as a label: Matplotlib would read what lies between dollar signs as a formula."""
    if most is not None and len(text) > most:
        text = f"{text[: most // 2]}\N{HORIZONTAL ELLIPSIS}{text[-((most - 1) // 2) :]}"
    # XML has no place for control characters.
    return "\n".join(map(printable, text.split("\n"))).replace("$", r"\$")


def as_svg(figure: "Figure") -> str:
    """Text stays text, so the reader's fonts draw the scripts that Matplotlib's lack."""
    import matplotlib
    from matplotlib.backends.backend_svg import FigureCanvasSVG

    canvas, dpi = figure.canvas, figure.dpi
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        # `savefig` would draw it all twice.
        FigureCanvasSVG(figure).print_svg(image := StringIO(), metadata=dict.fromkeys(("Date", "Creator")))
    figure.set_canvas(canvas)
    figure.set_dpi(dpi)
    return image.getvalue().replace("<defs>", f"<defs>{_THEME}", 1)


def page(title: str, parts: "Iterable[Figure | Heading | Table | str]") -> bytes:
    """One HTML file that needs no other. A string is a paragraph, and all text is escaped."""
    text = _PAGE.format(title=html.escape(title), body="\n".join(map(_as_html, parts)))
    return text.encode(errors="replace")  # a file's name need not be UTF-8


def write_page(
    path: str | PathLike[str], title: str, parts: "Iterable[Figure | Heading | Table | str]"
) -> None:
    Path(path).write_bytes(page(title, parts))


def _as_html(part: "Figure | Heading | Table | str") -> str:
    if isinstance(part, str):
        return _element("p", part)
    if isinstance(part, Heading):
        return _element("h2", part.text)
    if isinstance(part, Table):
        lines = [("th", part.header), *(("td", row) for row in part.rows)]
        rows = ("<tr>" + "".join(_element(tag, cell) for cell in cells) + "</tr>" for tag, cells in lines)
        return '<div tabindex="0"><table>' + "\n".join(rows) + "</table></div>"
    image, words = base64.b64encode(as_svg(part).encode()).decode(), html.escape(str(part.get_label()))
    return f'<img alt="{words or "Figure"}" src="data:image/svg+xml;base64,{image}">'


def _element(tag: str, content: object) -> str:
    return f"<{tag}>{html.escape(str(content))}</{tag}>"
