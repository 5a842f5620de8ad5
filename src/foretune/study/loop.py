"""Runs trials one after another or in worker processes, and stops a search that cannot work."""

import dataclasses
import math
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from foretune.errors import UsageError
from foretune.executors import Processes, Ray, Workers
from foretune.messages import log
from foretune.records.numbers import as_number, whole
from foretune.records.trial import State, Trial
from foretune.run import Run
from foretune.store.addresses import StoreError
from foretune.study.attempt import Attempt
from foretune.study.backlog import Backlog
from foretune.study.complaints import SearchError, first_complaint
from foretune.study.ctrl_c import CtrlC
from foretune.study.dispatch import Dispatcher
from foretune.study.news import announce, failure_line, outcome_line
from foretune.study.outcome import Ending, NoResultError, NotReportedError
from foretune.study.pools import Pools
from foretune.study.worker import Job, Outage, Work, call

if TYPE_CHECKING:
    from foretune.executors.pool import Message, Pool

Source = Callable[[], Attempt | None]
"""Starts the next trial, or returns None if there is none to start now."""

_FAILURES_TO_STOP = 5
_GIVEN_UP_TO_STOP = 3


class Loop:
    """One call of `optimize`, `rerun` or `execute`."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        work: Work,
        backlog: Backlog,
        pools: Pools,
        callback: Callable[[Trial], Any] | None = None,
        proven: bool = False,
    ) -> None:
        if not callable(work.function):
            raise UsageError(f"pass the function itself, which takes a run, not {work.function!r}")
        self._dispatcher = dispatcher
        self._work = work
        self._backlog = backlog
        self._pools = pools
        self._callback = callback
        self._ctrl_c = CtrlC()
        self._open: dict[int, Attempt] = {}
        self._unwritten: dict[int, Ending] = {}
        self._seconds = math.inf
        self._failures = 0
        self._given_up = 0
        self._any_worked = proven

    def run(
        self,
        source: Source,
        make_run: Callable[[Attempt], Run],
        workers: Workers,
        trial_seconds: float | None,
    ) -> None:
        limit = math.inf if trial_seconds is None else as_number(trial_seconds)
        if limit is None or not limit > 0:
            raise UsageError(f"trial_seconds must be a number above 0, not {trial_seconds!r}")
        self._seconds = limit
        self._backlog.write()
        if isinstance(workers, Processes | Ray):
            self._run_in_workers(source, workers)
        elif (count := whole("workers", workers, 1)) > 1 or limit < math.inf:
            self._run_in_workers(source, Processes(count))
        else:
            self._run_here(source, make_run)

    def _run_here(self, source: Source, make_run: Callable[[Attempt], Run]) -> None:
        ctrl_c, work = self._ctrl_c, self._work
        with ctrl_c:
            try:
                while not ctrl_c.pressed and (attempt := source()) is not None:
                    self._open[attempt.number] = attempt
                    run = make_run(attempt)
                    ctrl_c.held = False
                    try:
                        ctrl_c.check()
                        ending = call(work.function, run, work.objectives)
                    finally:
                        ctrl_c.held = True
                    self._finish(attempt, ending)
            except BaseException as error:
                self._abandon(error)
                raise

    def _run_in_workers(self, source: Source, workers: Processes | Ray) -> None:
        holding_pool = ExitStack()  # joining a cluster takes a while, and Ctrl-C must be heard meanwhile
        pool = holding_pool.enter_context(self._pools.open(workers, self._work, self._seconds))
        with self._ctrl_c:
            try:
                # The pool is closed first, so that no worker writes to a folder that a retry is using.
                with holding_pool:
                    while self._fill(pool, source) or self._open:
                        self._ctrl_c.check()
                        for message in pool.receive(timeout=0.1):
                            self._hear(pool, message)
            except BaseException as error:
                self._abandon(error)
                raise

    def _fill(self, pool: "Pool", source: Source) -> bool:
        """Returns whether there may be more trials to start."""
        while pool.has_room and not self._ctrl_c.pressed:
            if (attempt := source()) is None:
                return False
            self._open[attempt.number] = attempt
            trial = self._dispatcher.ledger.trials[attempt.number]
            job = Job(trial.number, trial.config, trial.seed, attempt.schedule)
            pool.submit(trial.number, job, attempt.folder())
        return True

    def _hear(self, pool: "Pool", message: "Message") -> None:
        attempt, content = self._open[message.key], message.content
        if message.kind == "call":
            pool.reply(message.key, _answer(attempt, *content))
        elif self._ctrl_c.pressed and not (isinstance(content, Ending) and content.error is None):
            return  # Ctrl-C also reaches what the function started, and may be the cause
        elif message.kind == "done":
            self._finish(attempt, content)
        elif message.kind == "late":
            reason = f"it ran past the time limit of {self._seconds:g} s"
            self._finish(attempt, Ending(attempt.curve.last_step, False, {}, reason))
        else:
            self._bury(attempt, content)

    def _record(self, attempt: Attempt, ending: Ending) -> tuple[Trial, Ending]:
        try:
            return self._dispatcher.finish(attempt, ending), ending
        except NoResultError as error:
            ending = dataclasses.replace(ending, error=str(error), misuse=isinstance(error, NotReportedError))
            return self._dispatcher.finish(attempt, ending), ending

    def _finish(self, attempt: Attempt, ending: Ending | Outage) -> None:
        if isinstance(ending, Outage):
            raise StoreError(f"trial {attempt.number} could not go on, and will run again: {ending.cause}")
        dispatcher = self._dispatcher
        longest = dispatcher.ledger.longest
        self._unwritten[attempt.number] = ending
        trial, ending = self._record(attempt, ending)
        del self._open[attempt.number], self._unwritten[attempt.number]
        if self._callback is not None:
            self._callback(trial)
        elif self._work.blueprint.steps and trial.state is not State.FAILED:
            announce(outcome_line(trial, self._work.objectives, dispatcher.ledger.best))
        if trial.state is State.FAILED:
            self._note_failure(trial, ending.misuse)
            return
        self._any_worked, self._given_up = True, 0
        if complaint := first_complaint(dispatcher, trial, longest):
            raise SearchError(complaint)

    def _note_failure(self, trial: Trial, misuse: bool) -> None:
        self._failures += 1
        cause = _Traceback(trial.traceback) if trial.traceback else None
        if not self._any_worked:
            if misuse and not self._dispatcher.ledger.results:
                raise SearchError(f"trial {trial.number} failed: {trial.reason}") from cause
            if self._failures >= _FAILURES_TO_STOP:
                raise SearchError(
                    f"the first {self._failures} trials all failed, the last with: {trial.reason}; "
                    "mend the function and call again"
                ) from cause
        log.warning(failure_line(trial))

    def _bury(self, attempt: Attempt, cause: str) -> None:
        trial = self._dispatcher.interrupt(attempt, f"its worker {cause}", died=True)
        del self._open[attempt.number]
        log.warning(f"trial {trial.number} was interrupted: {trial.reason}")
        self._given_up += trial.deaths > self._dispatcher.retries
        if self._given_up >= _GIVEN_UP_TO_STOP:
            raise SearchError(
                f"{self._given_up} trials in a row lost every worker that tried them (the last {cause}); "
                "look for a crash or a lack of memory, and call again"
            )

    def _abandon(self, error: BaseException) -> None:
        reason = (
            "Ctrl-C"
            if isinstance(error, KeyboardInterrupt)
            else f"the search ended with {type(error).__name__}"
        )
        # As in a worker, or else a config on which the function exits would come first at every restart.
        died = isinstance(error, SystemExit)
        for number, attempt in self._open.items():
            if number in self._unwritten and isinstance(error, StoreError):
                self._backlog.add(attempt, partial(self._record, attempt, self._unwritten[number]))
            else:
                self._backlog.add(attempt, partial(self._dispatcher.interrupt, attempt, reason, died=died))
        with suppress(StoreError):  # the first error says more
            self._backlog.write()


class _Traceback(Exception):
    """Shows a trial's traceback, which may come from another process, as the cause of an error."""

    def __str__(self) -> str:
        return f"\n{self.args[0]}"


def _answer(attempt: Attempt, request: str, *arguments: Any) -> Any:
    answer = getattr(attempt, request)(*arguments)
    return attempt.curve if request == "rewind" else answer
