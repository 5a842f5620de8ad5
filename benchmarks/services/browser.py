"""A dashboard on loopback, and the Chromium on PATH to look at it."""

import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

# Without these, Chromium calls on other hosts at every start.
_QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@contextmanager
def chromium() -> Iterator[Any]:
    """Playwright's browser."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=_QUIET.split())
        with closing(browser):
            yield browser


@contextmanager
def dashboard(*arguments: object) -> Iterator[tuple[str, subprocess.Popen]]:
    """The address and the process of `foretune dashboard`, on a free port. Ctrl-C ends it."""
    command = [sys.executable, "-m", "foretune", "dashboard", *map(str, arguments), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().rpartition(" at ")[2].split()[0], process
        finally:
            process.send_signal(signal.SIGINT)
