"""The dashboard's addresses, and whom it refuses."""

import json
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

from foretune.dashboard.answers import Answers, Download
from foretune.errors import UsageError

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


def make_app(answers: Answers) -> Starlette:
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
        if not isinstance(result, Download):
            return _json(result)
        disposition = f"attachment; filename*=UTF-8''{quote(result.name, safe='', errors='replace')}"
        return Response(result.content, 200, _HEADERS | {"Content-Disposition": disposition}, result.kind)

    return endpoint


def _json(content: Any, status: int = 200) -> Response:
    """In ASCII, since a file's name may hold what UTF-8 cannot."""
    return Response(json.dumps(content, allow_nan=False), status, _HEADERS, "application/json")
