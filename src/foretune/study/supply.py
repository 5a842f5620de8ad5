"""Decides whether a search starts another trial: by its budget, its time, and what is left of its space."""

import time

from foretune.records.protocols import Stopper
from foretune.study.attempt import Attempt
from foretune.study.dispatch import Dispatcher, SpaceUsedUpError, log


class Supply:
    """The `Source` of trials for one call of `optimize`."""

    def __init__(self, dispatcher: Dispatcher, budget: int | None, deadline: float) -> None:
        self.started = 0
        self._dispatcher = dispatcher
        self._budget = budget
        self._deadline = deadline
        self._seen_when_dry = -1
        self._used_up = False

    def __call__(self) -> Attempt | None:
        dispatcher = self._dispatcher
        # With idle workers this is asked after each report, and only a trial's end can change the answer.
        if time.monotonic() >= self._deadline or len(dispatcher.ledger.changes) == self._seen_when_dry:
            return None
        attempt = self._start()
        if attempt is None:
            dispatcher.patrol()
            self._recall_finalists(dispatcher.stopper)
            attempt = self._start()
        if attempt is None:
            self._seen_when_dry = len(dispatcher.ledger.changes)
        else:
            self.started += 1
        return attempt

    def _start(self) -> Attempt | None:
        try:
            return self._dispatcher.start_next(self._budget)
        except SpaceUsedUpError as error:
            if not self._used_up:
                log.warning(str(error))
            self._used_up = True
            return None

    def _recall_finalists(self, stopper: Stopper | None) -> None:
        """A stopper that screens every trial first names the ones to finish when all have been seen."""
        dispatcher, ledger = self._dispatcher, self._dispatcher.ledger
        if stopper is not None and hasattr(stopper, "finalists"):
            with dispatcher.book.writing(sync=True) as events:
                if not ledger.owners and not ledger.due:
                    numbers = stopper.finalists(dispatcher.search)
                    events.extend({"kind": "due", "trial": number, "protected": True} for number in numbers)
