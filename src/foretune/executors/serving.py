"""A worker's side of the talk with its driver. Each message that it sends gets one answer."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from foretune.executors import folders, parcel

Call = Callable[[Any], Any]
Handler = Callable[[Any, folders.Folder, Call], Any]
"""Runs in a worker: takes a job, its folder and a way to call the driver, and returns the job's result."""


def serve(exchange: Call, wrapped_handler: bytes, scratch: Path | None = None) -> None:
    """Do jobs until `exchange` raises. With `scratch`, each job's folder is a copy in there."""
    turn = threading.Lock()  # the handler may call from several threads

    def say(kind: str, content: Any) -> Any:
        with turn:
            return exchange((kind, content))

    try:
        handler = parcel.unwrap(wrapped_handler)
    except Exception as error:
        say("unfit", f"{type(error).__name__}: {error}")
        return
    job, place = say("ready", None)
    while True:
        if scratch is None:
            result = handler(job, folders.Shared(place), partial(say, "call"))
        else:
            name, files = place
            copy = folders.Copy(scratch / name, files, partial(say, "file"))
            result = handler(job, copy, partial(say, "call"))
            copy.send()
            copy.discard()
        job, place = say("done", result)
