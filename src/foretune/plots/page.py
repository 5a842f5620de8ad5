"""A self-contained HTML page of figures, tables and text."""

import base64
import html
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from foretune.plots.style import as_svg

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
