"""What the dashboard answers to each of the page's requests."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from starlette.requests import Request

from foretune.dashboard import what_if
from foretune.dashboard.following import Following, Shown
from foretune.dashboard.forecaster import Forecaster
from foretune.errors import UsageError
from foretune.logs.spreadsheet import as_csv
from foretune.plots.marks import located
from foretune.plots.style import as_svg, new_figure
from foretune.records.trial import State, Trial
from foretune.views import figures, table
from foretune.views.outlooks import worth_forecasting
from foretune.views.report import report

_PIXELS_AN_INCH = 86  # ten points are then twelve pixels
_PAGE_ROWS, _REASONS, _KEPT = 25, 5, 64


@dataclass(frozen=True)
class Download:
    content: bytes
    name: str
    kind: str


def _number(request: Request, name: str) -> float | None:
    if not (text := request.query_params.get(name, "").strip()):
        return None
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise UsageError(f"{name.replace('_', ' ')} must be a number, such as 1500 or 3e-4, not {text!r}")


class Answers:
    """Requests run on several threads. A view never changes, so only drawing takes turns."""

    def __init__(self, following: Following, forecaster: Forecaster) -> None:
        self._following, self._forecaster = following, forecaster
        self._drawing = threading.Lock()
        self._kept: OrderedDict[tuple[Any, ...], Any] = OrderedDict()

    def _shown(self, request: Request) -> Shown:
        return self._following.current(request.query_params.get("study"))

    def _once(self, key: tuple[Any, ...], make: Callable[[], Any]) -> Any:
        if (made := self._kept.get(key)) is None:
            made = self._kept[key] = make()
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
        return made

    def state(self, request: Request) -> dict[str, Any]:
        asked, source = request.query_params, self._following.source
        shown = self._following.latest(asked.get("study"), now="now" in asked)
        state: dict[str, Any] = {"version": shown.version, "trouble": shown.trouble, "studies": source.names}
        state["sparing"] = not self._following.has_room and shown.view.states[State.RUNNING] > 0
        if asked.get("version") == shown.version:
            return state
        view = shown.view
        early = [trial for trial in view.trials if table.ended_early(trial)]
        unfinished = worth_forecasting(view, view.metrics[0]) if view.metrics else []
        first = [*unfinished, *view.ranked[:1], *view.trials[:1]]
        return state | {
            "source": source.label,
            "study": shown.name,
            "title": view.title,
            "count": len(view.trials),
            "names": [view.name_of(trial) for trial in view.trials] if view.of_logs else None,
            "headlines": view.headlines(),
            "metrics": view.metrics,
            "objectives": [one.name for one in view.ledger.objectives],
            "states": [table.EARLY, *(one.value for one in State if view.states[one])],
            "reasons": [
                [one.number, one.state.value, table.reason_of(one)] for one in early[: -_REASONS - 1 : -1]
            ],
            "early": len(early),
            "notes": view.notes[:200],
            "stamps": shown.stamps(),
            "suggested": first[0].number if first else None,
        }

    def _options(self, request: Request, forecasts: bool = True) -> figures.Options:
        metric, objective, against, log = (
            request.query_params.get(name) or None for name in ("metric", "objective", "against", "log")
        )
        return figures.Options(metric, objective, against, bool(log), self._forecaster if forecasts else None)

    def _picture(self, request: Request, drawing: figures.Drawing) -> dict[str, Any]:
        width, height = (
            min(max(_number(request, name) or usual, 200), 2400) / _PIXELS_AN_INCH
            for name, usual in (("width", 640), ("height", 340))
        )
        with self._drawing:
            spots = drawing.draw(figure := new_figure(width, height))
            return {"svg": as_svg(figure), "spots": located(spots or ()), "caption": drawing.caption}

    def figure(self, request: Request) -> dict[str, Any]:
        """In a hurry, the curves come without their forecasts if those would have to be waited for."""
        shown, name, asked = self._shown(request), request.path_params["name"], request.query_params
        partial = name == "curves" and "hurry" in asked and not self._forecaster.is_ready
        options = self._options(request, not partial)
        key = shown.name, name, shown.stamps().get(name), options, partial

        def drawing() -> figures.Drawing:
            if name != "importance":  # these are quick to prepare, and would hold on to their old views
                return figures.prepare(shown.view, name, options)
            return self._once(key, lambda: figures.prepare(shown.view, name, options))

        try:
            size = asked.get("width"), asked.get("height")
            return self._once((*key, size), lambda: self._picture(request, drawing())) | {"partial": partial}
        except figures.NothingToShowError as error:
            return {"empty": str(error)}

    def _selected(self, request: Request, shown: Shown) -> list[Trial]:
        sort, descending, state, text = (
            request.query_params.get(name, "") for name in ("sort", "descending", "state", "text")
        )
        return table.select(shown.view, sort, bool(descending), state, text)

    def table(self, request: Request) -> dict[str, Any]:
        shown = self._shown(request)
        trials, columns = self._selected(request, shown), table.columns(shown.view)
        if trials and all(map(table.ended_early, trials)):  # then the reasons are what the reader is after
            columns.insert([one.key for one in columns].index("state") + 1, columns.pop())
        pages = max(math.ceil(len(trials) / _PAGE_ROWS), 1)
        page = min(max(int(_number(request, "page") or 0), 0), pages - 1)
        return {
            "columns": [{"key": one.key, "name": one.name} for one in columns],
            "rows": table.rows(columns, trials[page * _PAGE_ROWS : (page + 1) * _PAGE_ROWS]),
            "count": len(trials),
            "page": page,
            "pages": pages,
        }

    def trial(self, request: Request) -> dict[str, Any]:
        view = self._shown(request).view
        trial = view.ledger.trial(request.path_params["number"])
        metrics = view.metrics_of(trial.curve) if len(trial.curve) > 1 else []
        # The values tell it from a run of the same length that has taken its place.
        stamp = f"{trial.state} {trial.curve!r} {[trial.curve.last(name) for name in metrics]}"
        return table.detail(view, trial) | {"metrics": metrics, "stamp": stamp}

    def what_if(self, request: Request) -> dict[str, Any]:
        view, asked = self._shown(request).view, request.query_params
        numbers = {name: _number(request, name) for name in what_if.NUMBERS}
        form = what_if.Form(asked.get("metric"), asked.get("shape"), "alone" in asked, **numbers)
        drawing, words = what_if.respond(view, request.path_params["number"], form, self._forecaster)
        return self._picture(request, drawing) | words

    def csv(self, request: Request) -> Download:
        from foretune.study.tables import trial_table  # it loads Polars

        shown = self._shown(request)
        rows = trial_table(shown.view.ledger)[[trial.number for trial in self._selected(request, shown)], :]
        return Download(as_csv(rows).encode(), f"{shown.view.title}.csv", "text/csv")

    def report(self, request: Request) -> Download:
        view = self._shown(request).view
        with self._drawing:
            return Download(report(view, self._options(request)), f"{view.title}.html", "text/html")
