"""`foretune dashboard`: a store or a folder of logs, live in a browser."""

from contextlib import suppress
from typing import Annotated

import typer

from foretune.cli.show import Source
from foretune.messages import printable


def dashboard(
    store: Source,
    port: Annotated[int, typer.Option(min=0, max=65535, help="On this machine alone; 0 takes any.")] = 8765,
    name: Annotated[str | None, typer.Option(help="The study to show first.")] = None,
    open_page: Annotated[bool, typer.Option("--open", help="Open the page in your browser.")] = False,
) -> None:
    """Watch a study or training logs in a browser: curves, forecasts, stops, and what-if schedules.

    Example: foretune dashboard runs.db --port 8765
    """

    def announce(label: str, url: str) -> None:
        print(f"Showing {printable(label)} at {url} (Ctrl-C ends it)", flush=True)
        if open_page:
            import threading
            import webbrowser

            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()  # it may block

    with suppress(KeyboardInterrupt):
        from foretune.dashboard.server import serve

        serve(store, port, name, announce)
