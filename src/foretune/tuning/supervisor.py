"""One start of a program: takes in its output as it comes, and ends it when its trial is stopped."""

import math
import os
import pty
import selectors
import signal
import subprocess
import termios
import threading
import time
import tty
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from foretune.errors import UsageError
from foretune.executors.trees import GRACE_SECONDS, end_descendants
from foretune.run import Run
from foretune.tuning.capture import Capture
from foretune.tuning.command import Call
from foretune.tuning.listener import Listener
from foretune.tuning.metrics import Metrics

STREAMS = ("stdout", "stderr")  # with no suffix, so that no reader of logs takes them for the program's own
COLUMNS = 240  # so that no logger wraps a line, and no progress bar grows huge
_TICK_SECONDS = 0.02
_BATCH_BYTES = 2**20
_LINGER_SECONDS = 0.2  # for the output of a child, such as `tee`, that outlives the program


class Supervisor:
    def __init__(self, run: Run, metrics: Metrics, secrets: Sequence[str], stack: ExitStack) -> None:
        self._run, self._metrics, self._stack = run, metrics, stack
        self._selector = stack.enter_context(selectors.DefaultSelector())
        self.listener = stack.enter_context(closing(Listener(run, metrics, self._selector)))
        self.captures = [
            stack.enter_context(closing(Capture(run.folder / name, secrets))) for name in STREAMS
        ]
        self._open = len(STREAMS)
        self._leave_at = math.inf
        stack.callback(end_descendants)
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, self._note_end))

    def _note_end(self, *_: Any) -> None:
        """The worker's whole tree is being ended. The program may need its output taken while it saves."""
        self._leave_at = time.monotonic() + GRACE_SECONDS

    @property
    def is_terminated(self) -> bool:
        return self._leave_at < math.inf

    def start(self, call: Call, environment: dict[str, str]) -> "subprocess.Popen[bytes]":
        # C, Perl and most others hold their output back until they end, unless it goes to a terminal.
        ends = [pty.openpty(), os.pipe()]
        tty.setraw(ends[0][1])
        termios.tcsetwinsize(ends[0][1], (50, COLUMNS))
        for (ours, _), capture in zip(ends, self.captures, strict=True):
            self._stack.callback(os.close, ours)
            os.set_blocking(ours, False)
            self._selector.register(ours, selectors.EVENT_READ, partial(self._receive, ours, capture))
        try:
            return subprocess.Popen(
                call.arguments,
                cwd=call.directory,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=ends[0][1],
                stderr=ends[1][1],
                # Or a script that catches Ctrl-C and exits well would pass for complete.
                start_new_session=True,
            )
        except OSError as error:
            raise UsageError(
                f"{call.arguments[0]} cannot be started in {call.directory}: {error.strerror}; "
                "check both, and any #! line, or name its interpreter"
            ) from None
        finally:
            for _, theirs in ends:
                os.close(theirs)

    def _receive(self, descriptor: int, capture: Capture) -> None:
        try:
            while len(capture.waiting) < 3 * _BATCH_BYTES:
                if not (data := os.read(descriptor, _BATCH_BYTES)):
                    break
                capture.waiting += data
            else:
                return
        except BlockingIOError:
            return
        except OSError:  # a terminal's way to say that the other end has closed
            pass
        self._selector.unregister(descriptor)
        self._open -= 1

    def _tick(self, seconds: float = _TICK_SECONDS) -> None:
        """Gathers for a moment, because output is read far faster in large pieces."""
        end, was_open = time.monotonic() + seconds, self._open
        while self._open or not was_open:  # once at least, however late this process gets its turn
            for key, _ in self._selector.select(max(end - time.monotonic(), 0)):
                key.data()
            if time.monotonic() >= end or any(len(one.waiting) >= 3 * _BATCH_BYTES for one in self.captures):
                break
        for capture in self.captures:
            self._metrics.read(capture.take())

    def follow(self, process: "subprocess.Popen[bytes]", grace: float) -> int:
        """Returns the exit status. A program that is to stop gets `grace` seconds at each stage."""
        listener, deadline = self.listener, math.inf
        while process.poll() is None:
            if time.monotonic() > self._leave_at:
                return -signal.SIGTERM
            if self._metrics.is_to_stop:
                # A script that was told at its report may leave by itself, once it has saved its state.
                deadline = min(deadline, time.monotonic() + grace * listener.has_told_to_stop)
                if time.monotonic() >= deadline or listener.reports_since_told > 1:
                    self._metrics.stop()
                    end_descendants(grace, self._tick)  # a program that prints as it ends must not block
                    break
            self._tick(_TICK_SECONDS if self._open else 0.001)
            if not self._open:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_TICK_SECONDS)
            self._metrics.look_at_log()
        status, deadline = process.wait(), time.monotonic() + _LINGER_SECONDS
        while self._open:
            self._tick()
            if time.monotonic() > deadline:
                break
        for capture in self.captures:
            self._metrics.read(capture.take(ended=True))
        return status
