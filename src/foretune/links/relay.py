"""Carries a run's calls from a process that its trial has started back to the trial's own process."""

import functools
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

from foretune.errors import UsageError
from foretune.records.curve import Curve


class Relay:
    """Answers one call at a time, on a local socket or pipe whose key only children are given."""

    def __init__(self, answer: Callable[..., Any]) -> None:
        self._key = os.urandom(32)
        self._listener = Listener(authkey=self._key)
        self._thread = threading.Thread(target=self._serve, args=(answer,), daemon=True)
        self._thread.start()

    def link(self, curve: Curve, folder: Path) -> "Relayed":
        return Relayed(curve.until(curve.last_step), folder, self._listener.address, self._key)

    def close(self) -> None:
        with Client(self._listener.address, authkey=self._key) as connection:
            connection.send(None)
        self._thread.join()
        self._listener.close()

    def _serve(self, answer: Callable[..., Any]) -> None:
        while True:
            with suppress(EOFError, OSError, AuthenticationError), self._listener.accept() as connection:
                if (request := connection.recv()) is None:
                    return
                reply: tuple[Any, Exception | None]
                try:
                    reply = answer(*request), None
                except Exception as error:
                    reply = None, (UsageError if isinstance(error, UsageError) else RuntimeError)(str(error))
                connection.send(reply)


@dataclass
class Relayed:
    """The `Link` of a run in a child process. It mirrors the curve."""

    curve: Curve
    path: Path
    address: Any
    key: bytes = field(repr=False)

    def folder(self) -> Path:
        return self.path

    def report(self, step: float, metrics: dict[str, float], controls: dict[str, float]) -> str | None:
        self.curve.append(step, metrics, controls)
        return self._call("report", step, metrics, controls)

    def rewind(self, step: float) -> None:
        self.curve = self._call("rewind", step)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in ("flush", "saved", "fetch", "note", "stop_seen"):
            raise AttributeError(name)
        return functools.partial(self._call, name)

    def _call(self, *request: Any) -> Any:
        try:
            with Client(self.address, authkey=self.key) as connection:
                connection.send(request)
                result, failure = connection.recv()
        except (OSError, EOFError) as error:
            raise UsageError(
                "the trial that started this process has ended: have its function wait for its ranks"
            ) from error
        if failure:
            raise failure
        return result
