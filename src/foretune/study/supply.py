"""Decides whether a search starts another trial: by its budget, its time, and what is left of its space."""

import time
from collections.abc import Callable, Sequence

from foretune.records.trial import Trial
from foretune.study.attempt import Attempt
from foretune.study.dispatch import Dispatcher, SpaceUsedUpError, log, trial_seed
from foretune.study.results import RERUN_OF


class Supply:
    """The `Source` of trials for one call of `optimize`."""

    def __init__(self, dispatcher: Dispatcher, budget: int | None, deadline: float) -> None:
        self.started = 0
        self._dispatcher = dispatcher
        self._budget = budget
        self._deadline = deadline
        self._seen_when_dry = -1

    def __call__(self) -> Attempt | None:
        dispatcher, ledger = self._dispatcher, self._dispatcher.ledger
        # A stopper that screens every trial names the ones to finish when all have been seen.
        finalists = getattr(dispatcher.stopper, "finalists", None)
        if time.monotonic() >= self._deadline:
            if finalists is None:
                return None
            self._budget = 0
        # With idle workers this is asked after each report, and only a trial's end can change the answer.
        if len(ledger.changes) == self._seen_when_dry:
            return None
        attempt = self._start()
        if attempt is None:
            dispatcher.patrol()
            if finalists is not None:
                dispatcher.recall(lambda: [] if ledger.owners else finalists(dispatcher.search))
            attempt = self._start()
        if attempt is None:
            self._seen_when_dry = len(ledger.changes)
        else:
            self.started += 1
        return attempt

    def _start(self) -> Attempt | None:
        try:
            return self._dispatcher.start_next(self._budget)
        except SpaceUsedUpError as error:
            log.warning(str(error))
            self._budget = 0  # from here on, only what is due again
            return None


def reruns_of(dispatcher: Dispatcher, leaders: Sequence[Trial], seeds: int) -> Callable[[], Attempt | None]:
    """The source of the re-runs that are missing, interrupted ones first."""
    started = {
        (trial.tags[RERUN_OF], trial.seed) for trial in dispatcher.ledger.trials if trial.origin == "rerun"
    }
    fresh = [trial_seed(~dispatcher.search.seed, index) for index in range(seeds)]
    missing = ((trial, seed) for seed in fresh for trial in leaders if (trial.number, seed) not in started)

    def source() -> Attempt | None:
        if dispatcher.ledger.due and (attempt := dispatcher.start_next(budget=0)):
            return attempt
        for trial, seed in missing:
            return dispatcher.start(trial.config, "rerun", seed, {RERUN_OF: trial.number})
        return None

    return source
