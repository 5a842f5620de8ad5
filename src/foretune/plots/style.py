"""The look that all figures share, and a self-contained HTML page to hold them."""

import base64
import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # by Okabe and Ito

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem }}
img {{ max-width: 100% }} p {{ margin: .3rem 0 }} table {{ border-collapse: collapse; margin: .5rem 0 }}
th, td {{ text-align: left; padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #ddd }}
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
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def tidy(axes: "Axes") -> "Axes":
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25, linewidth=0.6)
    return axes


def literal(text: str) -> str:
    """A user's name as a label: Matplotlib would read what lies between dollar signs as a formula."""
    return text.replace("$", r"\$")


def write_page(
    path: str | PathLike[str], title: str, parts: "Iterable[Figure | Heading | Table | str]"
) -> None:
    """Write one HTML file that needs no other. A string is a paragraph, and all text is escaped."""
    page = _PAGE.format(title=html.escape(title), body="\n".join(map(_as_html, parts)))
    Path(path).write_text(page, encoding="utf-8")


def _as_html(part: "Figure | Heading | Table | str") -> str:
    if isinstance(part, str):
        return _element("p", part)
    if isinstance(part, Heading):
        return _element("h2", part.text)
    if isinstance(part, Table):
        lines = [("th", part.header), *(("td", row) for row in part.rows)]
        rows = ("<tr>" + "".join(_element(tag, cell) for cell in cells) + "</tr>" for tag, cells in lines)
        return "<table>" + "\n".join(rows) + "</table>"
    part.savefig(image := BytesIO(), format="svg")
    return f'<img alt="Figure" src="data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}">'


def _element(tag: str, content: object) -> str:
    return f"<{tag}>{html.escape(str(content))}</{tag}>"
