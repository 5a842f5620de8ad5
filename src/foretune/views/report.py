"""A view as one HTML file: the headlines, every figure that applies, and every trial."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from foretune.plots.style import Heading, Table, new_figure, page
from foretune.views import table
from foretune.views.figures import TITLES, Options, applicable
from foretune.views.view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ABOUT_STOPS = ("number", "state", "step", "saved", "reason")


def report(view: View, options: Options) -> bytes:
    return page(view.title, _parts(view, options))


def _parts(view: View, options: Options) -> "Iterator[Figure | Heading | Table | str]":
    for fact in view.headlines():
        yield f"{fact['label']}: {fact['value']}" + (f" ({fact['remark']})" if fact["remark"] else "")
    if view.ranked and (config := view.ranked[0].config):
        yield Table(("parameter", "best value"), list(config.items()))
    drawings = applicable(view, options)
    for name, drawing in drawings.items():
        drawing.draw(figure := new_figure(9.4, 4.6))
        figure.set_label(TITLES[name])
        yield from (Heading(TITLES[name]), drawing.caption, figure)
        if name == "stops" and (early := list(filter(table.ended_early, view.trials))):
            shown = [one for one in table.columns(view) if one.key in _ABOUT_STOPS]
            yield Table([one.name for one in shown], table.rows(shown, early))
    if view.trials:
        shown = [one for one in table.columns(view) if one.key != "reason" or "stops" not in drawings]
        yield Heading("Runs" if view.of_logs else "Trials")
        yield Table([one.name for one in shown], table.rows(shown, table.select(view)))
    if view.notes:
        yield Heading("Notes on the logs")
        yield from view.notes
