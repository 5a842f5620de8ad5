"""Carries a run's calls from a process that its trial has started back to the trial's own process."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

from foretune.errors import UsageError
from foretune.links.link import Remote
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


class Relayed(Remote):
    """The link of a run in a child process."""

    def __init__(self, curve: Curve, folder: Path, address: Any, key: bytes) -> None:
        super().__init__(curve, folder)
        self._address, self._key = address, key

    def stop_seen(self) -> None:
        self._call("stop_seen")

    def _call(self, *request: Any) -> Any:
        try:
            with Client(self._address, authkey=self._key) as connection:
                connection.send(request)
                result, failure = connection.recv()
        except (OSError, EOFError) as error:
            raise UsageError(
                "the trial that started this process has ended: have its function wait for its ranks"
            ) from error
        if failure:
            raise failure
        return result
