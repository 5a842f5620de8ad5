"""Starts the dashboard on loopback, and ends it."""

import errno
import gc
import importlib
import os
import socket
from collections.abc import Callable
from contextlib import closing

from foretune.dashboard.forecaster import Forecaster
from foretune.errors import UsageError, import_extra

_HOST = "127.0.0.1"


def serve(place: str, port: int, name: str | None, announce: Callable[[str, str], None]) -> None:
    """Until Ctrl-C. `announce` gets the source's label and the page's address, once the page is ready."""
    with _listening(port) as listener, closing(Forecaster()) as forecaster:
        forecaster.start()  # PyTorch loads over there while the store loads here
        gc.disable()  # nearly all that is made now lasts, and searching it for garbage is slow
        uvicorn, _ = (import_extra(one, "dashboard", "the dashboard") for one in ("uvicorn", "starlette"))
        from foretune.dashboard.answers import Answers
        from foretune.dashboard.app import make_app
        from foretune.dashboard.following import Following
        from foretune.views.sources import open_source

        following = Following(open_source(place), name, lambda: forecaster.seconds)
        view = following.current(None).view
        if view.trials and not view.runs and not view.ledger.settings["steps"]:
            forecaster.close()  # a black box has no use for it
        importlib.import_module("foretune.plots.notebook")  # Matplotlib, ahead of the first request
        config = uvicorn.Config(
            make_app(Answers(following, forecaster)),
            log_level="warning",
            lifespan="off",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=5,
        )
        gc.freeze()
        gc.enable()
        following.begin()
        announce(following.source.label, f"http://{_HOST}:{listener.getsockname()[1]}/")
        uvicorn.Server(config).run([listener])


def _listening(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        cause = (
            "is in use"
            if error.errno == errno.EADDRINUSE
            else f"cannot be used ({os.strerror(error.errno or 0)})"
        )
        raise UsageError(f"port {port} {cause}; pass another with --port, or --port 0 for any") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
