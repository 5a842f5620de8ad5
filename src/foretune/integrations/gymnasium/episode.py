"""Turns a training function inside out: it runs in a thread, which waits at each report for new controls."""

import queue
import threading
from collections.abc import Callable, Mapping
from typing import Any

from foretune.control.luck import Luck, seeded
from foretune.records.curve import Curve
from foretune.records.protocols import Plan, Schedule, Setup
from foretune.run import Run


class _Abandoned(BaseException):
    """Unwinds the function, past any `except Exception` in it."""


class Episode:
    """A run, and its schedule. The function and its caller never run at the same time."""

    def __init__(
        self,
        function: Callable[[Run], Any],
        config: Mapping[str, Any],
        controls: Mapping[str, float],
        objective: str,
        steps: int,
        base: Schedule,
        seed: int,
    ) -> None:
        self.base, self._objective, self._controls, self._reports = base, objective, controls, 0
        self.run = Run(config, live=list(controls), steps=steps, schedule=self, seed=seed)
        self._orders: queue.SimpleQueue[Mapping[str, float] | None] = queue.SimpleQueue()
        self._news: queue.SimpleQueue[bool | BaseException] = queue.SimpleQueue()
        self._luck = Luck()
        self._thread = threading.Thread(target=self._work, args=(function,), daemon=True)
        self._thread.start()

    def advance(self, controls: Mapping[str, float] | None) -> bool:
        """Train under `controls` to the objective's next report. False if the function has ended instead."""
        # The global generators serve both the agent and the run, and neither may disturb the other's draws.
        outside = Luck()
        self._luck.restore()
        self._orders.put(controls)
        news = self._news.get()
        self._luck = Luck()
        outside.restore()
        if news is not True:
            self._thread.join()
        if isinstance(news, BaseException):
            raise news
        return news

    def abandon(self) -> None:
        # The collector may call this from any thread. After a Ctrl-C, one report may still be on its way.
        while (
            self._thread.is_alive() and threading.current_thread() is not self._thread and self.advance(None)
        ):
            pass

    def plan(self, curve: Curve, setup: Setup) -> Plan:
        reports = 0 if curve.last(self._objective) is None else len(curve.series(self._objective)[0])
        if reports > self._reports:
            self._reports = reports
            self._news.put(True)
            self._wait()
        return self.base.plan(curve, Setup(self._controls, setup.steps, setup.seed))

    def _wait(self) -> None:
        if (controls := self._orders.get()) is None:
            raise _Abandoned
        self._controls = controls

    def _work(self, function: Callable[[Run], Any]) -> None:
        ending: bool | BaseException = False
        try:
            self._wait()
            with seeded(self.run.seed):
                function(self.run)
        except _Abandoned:
            pass
        except BaseException as error:
            ending = error
        try:
            self.run.release()
        finally:
            self._news.put(ending)
