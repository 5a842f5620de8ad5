"""Decides whether a search starts another trial: by its budget, its time, and what is left of its space."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from foretune.errors import UsageError
from foretune.messages import log
from foretune.records.numbers import as_number
from foretune.records.trial import Trial
from foretune.store.addresses import OvertakenError
from foretune.study import branching, freezer
from foretune.study.attempt import Attempt
from foretune.study.budget import Budget
from foretune.study.complaints import SearchError, length_advice
from foretune.study.dispatch import Dispatcher, SpaceUsedUpError, trial_seed
from foretune.study.results import RERUN_OF
from foretune.study.settings import is_near

_IDLE_TO_STOP = 100


class Supply:
    """The `Source` of trials for one call of `optimize`."""

    def __init__(self, dispatcher: Dispatcher, budget: Budget, deadline: float) -> None:
        self.started = 0
        self._dispatcher = dispatcher
        self._given = self._budget = budget
        self._deadline = deadline
        self._seen_when_dry = -1
        self._used, self._idle = -1.0, 0

    @classmethod
    def read(cls, dispatcher: Dispatcher, trials: Any, more: Any, compute: Any, seconds: Any) -> "Supply":
        """From the arguments of `optimize`."""
        ledger, space, steps = dispatcher.ledger, dispatcher.search.space, dispatcher.search.steps
        budget = Budget.read(ledger, trials, more, compute)
        limit = math.inf if seconds is None else as_number(seconds)
        if limit is None or not limit >= 0:
            raise UsageError(f"seconds must be a number, 0 or more, not {seconds!r}")
        is_endless = not space.is_finite or branching.branches(dispatcher.sampler)
        if is_endless and budget == Budget() and seconds is None:
            raise UsageError("optimize needs a budget: pass trials=, budget=, more= or seconds=")
        if ledger.longest and steps and not is_near(ledger.longest, steps) and not ledger.due:
            log.warning(length_advice("the longest complete run", ledger.longest, steps))
        dispatcher.plan_for(budget)
        return cls(dispatcher, budget, time.monotonic() + limit)

    def say_if_spent(self) -> None:
        if not self.started and (notice := self._given.spent_in_words(self._dispatcher)):
            log.warning(notice)

    def __call__(self) -> Attempt | None:
        while True:
            try:
                return self._next()
            except OvertakenError:  # the start was lost with the server's connection, and is decided again
                continue

    def _next(self) -> Attempt | None:
        dispatcher, ledger = self._dispatcher, self._dispatcher.ledger
        if time.monotonic() >= self._deadline:
            lacks_best = self._budget.compute is not None and ledger.best is None
            if not (hasattr(dispatcher.stopper, "finalists") or ledger.paused or lacks_best):
                return None
            self._budget = dataclasses.replace(self._budget, trials=0, is_late=True)
        # With idle workers this is asked after each report, and only a trial's end can change the answer.
        if len(ledger.changes) == self._seen_when_dry:
            return None
        attempt = self._start()
        if attempt is None:
            dispatcher.patrol()
            freezer.recall_finalists(dispatcher, self._budget)
            attempt = self._start()
        if attempt is None:
            freezer.shelve(dispatcher, self._budget)
            self._seen_when_dry = len(ledger.changes)
        else:
            self.started += 1
        return attempt

    def _start(self) -> Attempt | None:
        if self._budget.trials is None and self._budget.compute is not None:
            self._require_progress()
        try:
            return self._dispatcher.start_next(self._budget)
        except SpaceUsedUpError as error:
            log.warning(str(error))
            self._budget = dataclasses.replace(self._budget, trials=0)  # only what has run before is left
            self._dispatcher.plan_for(self._budget)
            return None

    def _require_progress(self) -> None:
        """Trials that fail before their first step cost nothing, so they would never spend a budget."""
        ledger = self._dispatcher.ledger
        if ledger.used != self._used:
            self._used, self._idle = ledger.used, self.started
        elif self.started - self._idle - len(ledger.owners) >= _IDLE_TO_STOP:
            raise SearchError(
                f"{_IDLE_TO_STOP} trials in a row ended before their first step, so the budget is not being "
                "spent; see their reasons with `foretune show`, mend the function and call again"
            )


def reruns_of(dispatcher: Dispatcher, leaders: Sequence[Trial], seeds: int) -> Callable[[], Attempt | None]:
    """The source of the re-runs that are missing, interrupted ones first."""
    started = {
        (trial.tags[RERUN_OF], trial.seed) for trial in dispatcher.ledger.trials if trial.origin == "rerun"
    }
    fresh = [trial_seed(~dispatcher.search.seed, index) for index in range(seeds)]
    missing = ((trial, seed) for seed in fresh for trial in leaders if (trial.number, seed) not in started)

    def source() -> Attempt | None:
        if dispatcher.ledger.due and (attempt := dispatcher.start_next(Budget(trials=0, is_late=True))):
            return attempt
        for trial, seed in missing:
            return dispatcher.start(trial.config, "rerun", seed, {RERUN_OF: trial.number})
        return None

    return source
