"""Makes a study's runs, and calls a function on them. It holds what lasts from one call to the next."""

from collections.abc import Callable
from typing import Any

from foretune.errors import UsageError
from foretune.executors import Workers
from foretune.records.trial import Trial
from foretune.run import Run
from foretune.study.attempt import Attempt
from foretune.study.backlog import Backlog
from foretune.study.dispatch import Dispatcher
from foretune.study.loop import Loop, Source
from foretune.study.pools import Pools
from foretune.study.worker import Blueprint, Function, Work


class Runner:
    def __init__(self, dispatcher: Dispatcher, store: str | None) -> None:
        self._dispatcher, search = dispatcher, dispatcher.search
        self._blueprint = Blueprint(search.space.live, search.space.ranges, search.steps, search.schedule)
        self.backlog = Backlog(store, dispatcher.ledger.settings["token"])
        self.pools = Pools()

    def run_of(self, attempt: Attempt) -> Run:
        return self._blueprint.run(self._dispatcher.ledger.trials[attempt.number], attempt.schedule, attempt)

    def attempt_of(self, run: Run) -> Attempt:
        attempt = getattr(run, "link", None)
        if not isinstance(attempt, Attempt) or attempt.dispatcher is not self._dispatcher:
            raise UsageError(f"{run!r} did not come from this study; pass the run that its ask() returned")
        if not attempt.open:
            raise UsageError(f"trial {attempt.number} has ended already; tell each run once")
        return attempt

    def execute(self, function: Function, run: Run) -> Trial:
        """In this process, and on this very run, which its asker may have bound already."""
        attempt = self.attempt_of(run)
        self._loop(function).run(iter([attempt, None]).__next__, lambda _: run, 1, None)
        return self._dispatcher.ledger.trials[attempt.number]

    def drive(
        self,
        function: Function,
        source: Source,
        workers: Workers,
        trial_seconds: float | None,
        callback: Callable[[Trial], Any] | None = None,
        proven: bool = False,
    ) -> None:
        """Until `source` starts no more trials."""
        self._loop(function, callback, proven).run(source, self.run_of, workers, trial_seconds)
        if (journal := self._dispatcher.book.journal) is not None:
            journal.settle()

    def _loop(
        self, function: Function, callback: Callable[[Trial], Any] | None = None, proven: bool = False
    ) -> Loop:
        work = Work(function, self._dispatcher.ledger.objectives, self._blueprint)
        return Loop(self._dispatcher, work, self.backlog, self.pools, callback, proven)
