"""The trial's side of the link to a script that calls `ft.steer` or `ft.current_run`."""

import json
import os
import selectors
import socket
import tempfile
from contextlib import suppress
from functools import partial
from typing import Any

from foretune.run import Run
from foretune.tuning.metrics import Metrics


class Listener:
    """A socket in a private folder. Unlike a pipe, it is reached through launchers such as torchrun."""

    def __init__(self, run: Run, metrics: Metrics, selector: selectors.BaseSelector) -> None:
        self.joined = False
        self.has_told_to_stop = False
        self.reports_since_told = 0
        self._run, self._metrics, self._selector = run, metrics, selector
        # The path of a socket holds about 100 bytes, which a cluster's TMPDIR can pass.
        is_short = len(tempfile.gettempdir()) < 60
        self._folder = tempfile.TemporaryDirectory(prefix="foretune-", dir=None if is_short else "/tmp")
        self.address = os.path.join(self._folder.name, "link")
        self._sockets = [socket.create_server(self.address, family=socket.AF_UNIX)]
        selector.register(self._sockets[0], selectors.EVENT_READ, self._accept)

    def _accept(self) -> None:
        connection = self._sockets[0].accept()[0]
        self._sockets.append(connection)
        self._selector.register(
            connection, selectors.EVENT_READ, partial(self._serve, connection, bytearray())
        )

    def _serve(self, connection: socket.socket, request: bytearray) -> None:
        data = b""
        with suppress(ConnectionError):
            data = connection.recv(2**16)
        if not data:
            self._selector.unregister(connection)
            return
        request += data
        if request.endswith(b"\n"):  # the script waits for each answer, so there is one request at most
            answer = self._answer(*json.loads(request))
            request.clear()
            with suppress(ConnectionError):
                connection.sendall(json.dumps(answer).encode() + b"\n")

    def _answer(self, request: str, *arguments: Any) -> Any:
        run = self._run
        match request:
            case "join" if not self.joined:
                self.joined = True
                self._metrics.expect_reports()
            case "report":
                self.reports_since_told += self.has_told_to_stop
                self._metrics.report(*arguments)
                self.has_told_to_stop = run.should_stop
                return run.stop_reason
            case "rewind":
                self._metrics.rewind(*arguments)
                return [[point.step, point.metrics, point.controls] for point in run.curve]
            case "flush":
                run.link.flush()
            case "note":
                run.link.note(*arguments)
            case "fetch":
                run.link.fetch()
            case "saved" if self._metrics.may_be_reported:  # or else the curve counts in other units
                run.link.saved(*arguments)
        return None

    def close(self) -> None:
        for one in self._sockets:
            one.close()
        self._folder.cleanup()
