"""Keeps the dashboard's views up to date, as often as a small share of the processor allows."""

import math
import os
import threading
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import loky
import numpy as np
import psutil

from foretune.errors import UsageError
from foretune.records.curve import Floats
from foretune.records.trial import State
from foretune.store.journal import existing_name
from foretune.views.figures import TITLES
from foretune.views.sources import Source
from foretune.views.view import View

_SHARE, _IDLE_SHARE = 0.05, 0.3  # of each core, up to four of them; and of one more that stands idle
_MANY_TRIALS = 5000  # among so many, a few more hardly show, and half the share is enough
# Seconds of the processor: what is saved up beside an idle core, and beside none; and the most that drawing
# may owe, so that a user's own questions do not hold up the news for long.
_SAVINGS, _BUSY_SAVINGS, _DEBT = 1.0, 0.2, 0.6
_DEBT_A_TRIAL = 2e-5


@dataclass(frozen=True)
class Shown:
    name: str
    view: View
    version: str
    trouble: str = ""  # why the view may be out of date

    def stamps(self) -> dict[str, str]:
        """For each figure, a text that changes when it has to be drawn again."""
        ledger = self.view.ledger
        if self.view.of_logs:
            return dict.fromkeys(TITLES, self.version)
        changes = len(ledger.changes)
        # Importance is slow, and hardly moves with a few more trials. It is exact once the study rests.
        rough = f"near {int(20 * math.log1p(changes))}" if self.view.states[State.RUNNING] else changes
        parts = {"best": changes, "parallel": changes, "pareto": changes, "importance": rough}
        settings = zlib.crc32(
            ascii(ledger.settings).encode()
        )  # they name the study, and its space may change
        return {name: f"{settings} {parts.get(name, self.version)}" for name in TITLES}


class Following:
    """All work is set off by a new view, so a study's workers are spared by looking for one less often.

    A lower priority would spare them too, but would leave a what-if waiting behind them for seconds.
    """

    def __init__(self, source: Source, name: str | None, seconds_elsewhere: Callable[[], float]) -> None:
        self.source = source
        self._first = source.names[-1] if name is None else existing_name(source.names, name, source.label)
        self._shown: dict[str, Shown] = {}
        self._lock = threading.Lock()
        self._seconds = lambda: time.process_time() + seconds_elsewhere()
        self._cores = loky.cpu_count()  # it knows of a container's quota
        self.begin()

    def begin(self) -> None:
        """The work so far is forgiven."""
        self.has_room = True  # whether a core was partly idle up to the latest look
        self._credit, self._clocks = _SAVINGS, self._read_clocks()

    def _read_clocks(self) -> Floats:
        """Seconds on the wall, of this dashboard's work, and of idle cores, if they are ours to use."""
        idle = psutil.cpu_times().idle if self._cores == os.cpu_count() else 0
        return np.array([time.monotonic(), self._seconds(), idle])

    def _settle(self, trials: int) -> None:
        before, self._clocks = self._clocks, self._read_clocks()
        passed, spent, idle = self._clocks - before
        self.has_room = bool(idle > passed / 4)
        share = _SHARE * min(self._cores, 4) / (1 + trials / _MANY_TRIALS)
        earned = share * passed + _IDLE_SHARE * min(idle, passed)
        saved = min(self._credit + earned, _SAVINGS if self.has_room else _BUSY_SAVINGS)
        self._credit = max(saved - spent, min(saved, -_DEBT - _DEBT_A_TRIAL * trials))

    def current(self, name: str | None) -> Shown:
        return self._shown.get(name or self._first) or self.latest(name)

    def latest(self, name: str | None, *, now: bool = False) -> Shown:
        """After a new look, if there is credit for one or the user has asked for it `now`."""
        with self._lock:
            if not name and self._first not in self.source.names:  # the store had no study at first
                self._first = self.source.names[-1]
            name = existing_name(self.source.names, name or self._first, self.source.label)
            shown = self._shown.get(name)
            self._settle(len(shown.view.trials) if shown else 0)
            if self._credit > 0 or now or shown is None:
                began = time.thread_time()
                try:
                    view = self.source.look(name)
                except (UsageError, OSError) as error:
                    if shown is None:
                        raise
                    shown = replace(shown, trouble=str(error))
                else:
                    if shown is not None:  # reading is paid for in full, however large the logs
                        self._credit -= (reading := time.thread_time() - began)
                        self._clocks[1] += reading
                    version = shown.version if shown and shown.view is view else os.urandom(4).hex()
                    shown = Shown(name, view, version)
                self._shown[name] = shown
            return shown
