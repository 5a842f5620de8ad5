"""What the dashboard answers to each request, and whom it refuses."""

import json
import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from foretune.dashboard import what_if
from foretune.dashboard.following import Following, Shown
from foretune.dashboard.forecaster import Forecaster
from foretune.errors import UsageError
from foretune.logs.spreadsheet import as_csv
from foretune.plots.marks import located
from foretune.plots.style import as_svg, new_figure
from foretune.records.trial import State, Trial
from foretune.study.results import trial_table
from foretune.views import figures, table
from foretune.views.outlooks import worth_forecasting
from foretune.views.report import report

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
# With any port, so that an SSH tunnel works. Another name is a web page that has pointed its own at loopback.
_HOSTS = ["127.0.0.1", "localhost", "[::1]"]
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_PIXELS_AN_INCH = 86  # ten points are then twelve pixels
_PAGE_ROWS, _REASONS, _KEPT = 25, 5, 64


def make_app(following: Following, forecaster: Forecaster) -> Starlette:
    answers = _Answers(following, forecaster)
    handlers: dict[str, Callable[[Request], Any]] = {
        "/api/state": answers.state,
        "/api/figure/{name}": answers.figure,
        "/api/table": answers.table,
        "/api/trial/{number:int}": answers.trial,
        "/api/what-if/{number:int}": answers.what_if,
        "/trials.csv": answers.csv,
        "/report.html": answers.report,
    }
    routes = [Route(path, _endpoint(handler)) for path, handler in handlers.items()]
    # Each file has a route of its own, so no request's path is ever looked up on the disk.
    routes += [_static(file) for file in _STATIC.iterdir() if file.suffix in _TYPES]
    return Starlette(
        routes=routes, middleware=[Middleware(TrustedHostMiddleware, _HOSTS, www_redirect=False)]
    )


def _static(file: Path) -> Route:
    content, path = file.read_bytes(), "/" + file.name.removeprefix("index.html")
    return Route(path, lambda _: Response(content, 200, _HEADERS, _TYPES[file.suffix]))


def _endpoint(handler: Callable[[Request], Any]) -> Callable[[Request], Response]:
    def endpoint(request: Request) -> Response:
        if request.headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return _json({"error": "only the dashboard's own page may ask this"}, 403)
        try:
            result = handler(request)
        except UsageError as error:
            return _json({"error": str(error)}, 400)
        return result if isinstance(result, Response) else _json(result)

    return endpoint


def _json(content: Any, status: int = 200) -> Response:
    """In ASCII, since a file's name may hold what UTF-8 cannot."""
    return Response(json.dumps(content, allow_nan=False), status, _HEADERS, "application/json")


def _download(content: bytes, name: str, kind: str) -> Response:
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='', errors='replace')}"
    return Response(content, 200, _HEADERS | {"Content-Disposition": disposition}, kind)


def _number(request: Request, name: str) -> float | None:
    if not (text := request.query_params.get(name, "").strip()):
        return None
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise UsageError(f"{name.replace('_', ' ')} must be a number, such as 1500 or 3e-4, not {text!r}")


class _Answers:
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
        try:
            # The others are quick to prepare, and would hold on to their old views.
            drawing = (
                self._once(key, lambda: figures.prepare(shown.view, name, options))
                if name == "importance"
                else figures.prepare(shown.view, name, options)
            )
        except figures.NothingToShowError as error:
            return {"empty": str(error)}
        size = asked.get("width"), asked.get("height")
        return self._once((*key, size), lambda: self._picture(request, drawing)) | {"partial": partial}

    def _selected(self, request: Request, shown: Shown) -> list[Trial]:
        sort, descending, state, text = (
            request.query_params.get(name, "") for name in ("sort", "descending", "state", "text")
        )
        return table.select(shown.view, sort, bool(descending), state, text)

    def table(self, request: Request) -> dict[str, Any]:
        shown = self._shown(request)
        trials, columns = self._selected(request, shown), table.columns(shown.view)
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
        trial = view.trial(request.path_params["number"])
        metrics = view.metrics_of(trial.curve) if len(trial.curve) > 1 else []
        stamp = f"{trial.state} {len(trial.curve)} {trial.curve.last_step}"
        return table.detail(view, trial) | {"metrics": metrics, "stamp": stamp}

    def what_if(self, request: Request) -> dict[str, Any]:
        view, asked = self._shown(request).view, request.query_params
        numbers = {name: _number(request, name) for name in what_if.NUMBERS}
        form = what_if.Form(asked.get("metric"), asked.get("shape"), "alone" in asked, **numbers)
        drawing, words = what_if.respond(view, request.path_params["number"], form, self._forecaster)
        return self._picture(request, drawing) | words

    def csv(self, request: Request) -> Response:
        shown = self._shown(request)
        rows = trial_table(shown.view.ledger)[[trial.number for trial in self._selected(request, shown)], :]
        return _download(as_csv(rows).encode(), f"{shown.view.title}.csv", "text/csv")

    def report(self, request: Request) -> Response:
        view = self._shown(request).view
        with self._drawing:
            return _download(report(view, self._options(request)), f"{view.title}.html", "text/html")
