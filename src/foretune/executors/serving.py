"""A worker's side of the talk with its driver. Each message that it sends gets one answer."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from foretune.errors import UsageError
from foretune.executors import folders, parcel

Call = Callable[[Any], Any]
Handler = Callable[[Any, folders.Folder, Call], Any]
"""Runs in a worker: takes a job, its folder and a way to call the driver, and returns the job's result."""


def serve(exchange: Call, wrapped_handler: bytes, scratch: Path | None = None) -> None:
    """Do jobs until `exchange` raises. With `scratch`, each job's folder is a copy in there."""
    try:
        handler = parcel.unwrap(wrapped_handler)
    except Exception as error:
        exchange(("unfit", f"{type(error).__name__}: {error}"))
        return
    job, place = exchange(("ready", None))
    while True:
        line = _Line(exchange)
        if scratch is None:
            result = handler(job, folders.Shared(place), partial(line.say, "call"))
        else:
            name, files = place
            copy = folders.Copy(scratch / name, files, partial(line.say, "file"))
            result = handler(job, copy, partial(line.say, "call"))
            copy.send()
            copy.discard()
        line.close()
        job, place = exchange(("done", result))


class _Line:
    """One job's calls, from any thread. A thread that outlives its job must not speak for the next."""

    def __init__(self, exchange: Call) -> None:
        self._exchange = exchange
        self._turn = threading.Lock()
        self._is_open = True

    def say(self, kind: str, content: Any) -> Any:
        with self._turn:
            if not self._is_open:
                raise UsageError(
                    "this run has ended already; wait for its threads before the function returns"
                )
            return self._exchange((kind, content))

    def close(self) -> None:
        with self._turn:
            self._is_open = False
