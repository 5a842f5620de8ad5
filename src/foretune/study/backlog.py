"""The ends of trials that the store could not take. While this process lives, no other would end them."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from foretune.study.attempt import Attempt

# For the whole process, because the usual way on from an error is to run the cell that makes the Study again.
_waiting: dict["Backlog", list[tuple[Attempt, Callable[[], Any]]]] = {}
_lock = threading.RLock()


@dataclass(frozen=True)
class Backlog:
    store: str | None
    token: str

    def add(self, attempt: Attempt, end: Callable[[], Any]) -> None:
        with _lock:
            _waiting.setdefault(self, []).append((attempt, end))

    def write(self) -> None:
        if self not in _waiting:
            return
        with _lock:
            ends = _waiting.get(self, [])
            while ends:
                attempt, end = ends[0]
                if attempt.open:
                    end()
                del ends[0]
            _waiting.pop(self, None)
