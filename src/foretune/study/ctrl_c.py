"""Keeps Ctrl-C from landing in the middle of foretune's own writes."""

import signal
import threading
from typing import Any


class CtrlC:
    """Holds Ctrl-C back while foretune writes, so that it lands in the user's function or between trials.

    A second one is not held back.
    """

    def __init__(self) -> None:
        self.held = True
        self.pressed = False
        self._installed = False

    def __enter__(self) -> None:
        is_main = threading.current_thread() is threading.main_thread()
        self._installed = is_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
        if self._installed:
            signal.signal(signal.SIGINT, self._press)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._installed and signal.getsignal(signal.SIGINT) == self._press:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        if failure is None:
            self.check()

    def _press(self, *_: Any) -> None:
        if self.pressed or not self.held:
            raise KeyboardInterrupt
        self.pressed = True

    def check(self) -> None:
        if self.pressed:
            raise KeyboardInterrupt
