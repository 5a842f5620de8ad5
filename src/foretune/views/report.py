"""A view as one HTML file: the headlines, every figure that applies, and every trial."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from foretune.plots.page import Heading, Table, page
from foretune.plots.style import new_figure
from foretune.views import table
from foretune.views.figures import TITLES, Options, applicable
from foretune.views.view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ABOUT_STOPS = ("number", "state", "step", "saved", "reason")
_FOLDERS = re.compile(r"""(?<![\w.:/\\)\]])(?:[A-Za-z]:)?(?:[/\\]+[^\s/\\'"]+)+(?=[/\\])""")


def report(view: View, options: Options) -> bytes:
    return page(view.title, _parts(view, options))


def _without_folders(text: str) -> str:
    """A report is passed on, and an error's absolute path would tell of its author's name and machine."""
    return _FOLDERS.sub("\N{HORIZONTAL ELLIPSIS}", text)


def _parts(view: View, options: Options) -> "Iterator[Figure | Heading | Table | str]":
    for fact in view.headlines():
        yield f"{fact['label']}: {fact['value']}" + (f" ({fact['remark']})" if fact["remark"] else "")
    if view.ranked and (config := table.parameters_of(view.ranked[0])):
        yield Table(("parameter", "best value"), list(config.items()))
    drawings = applicable(view, options)
    columns = [
        replace(one, text=_without_folders) if one.key == "reason" else one for one in table.columns(view)
    ]
    for name, drawing in drawings.items():
        drawing.draw(figure := new_figure(9.4, 4.6))
        figure.set_label(TITLES[name])
        yield from (Heading(TITLES[name]), drawing.caption, figure)
        if name == "stops" and (early := list(filter(table.ended_early, view.trials))):
            shown = [one for one in columns if one.key in _ABOUT_STOPS]
            yield Table([one.name for one in shown], table.rows(shown, early))
    if view.trials:
        shown = [one for one in columns if one.key != "reason" or "stops" not in drawings]
        yield Heading("Runs" if view.of_logs else "Trials")
        yield Table([one.name for one in shown], table.rows(shown, table.select(view)))
    if view.notes:
        yield Heading("Notes on the logs")
        yield from map(_without_folders, view.notes)
