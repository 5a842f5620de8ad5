"""Takes up runs that were set aside, and ends those that a spent budget leaves paused."""

from typing import TYPE_CHECKING

from foretune.errors import UsageError
from foretune.records.trial import SET_ASIDE, Decision, Trial
from foretune.store.ledger import Event
from foretune.study.budget import Budget, finalists
from foretune.study.decisions import StopperError, asked, decision_event

if TYPE_CHECKING:
    from foretune.study.dispatch import Dispatcher


def revise(dispatcher: "Dispatcher") -> None:
    """Store the stopper's second thoughts on runs that were set aside, whose forecasts go stale."""
    trials = dispatcher.ledger.trials
    dispatcher.book.refresh()
    try:
        # Outside the store's lock, since forecasts take time.
        with dispatcher.book.lock:
            revised = asked(dispatcher.stopper, "revise", dispatcher.search)
    except StopperError:
        return
    if revised:
        with dispatcher.book.writing() as events:
            for number, decision in revised.items():
                if (trial := trials[number]).state in SET_ASIDE:
                    events.append(decision_event(trial, decision, trial.curve.last_step))


def thaw(dispatcher: "Dispatcher", budget: Budget) -> Event | None:
    """The decision to go on with the run that the stopper names, if the budget and the space allow it."""
    if budget.is_late or not hasattr(dispatcher.stopper, "thaw"):
        return None
    try:
        answer = asked(dispatcher.stopper, "thaw", dispatcher.search)
    except StopperError:
        return None
    if answer is None:
        return None
    (number, reason), ledger = answer, dispatcher.ledger
    trial = ledger.trials[number] if 0 <= number < len(ledger.trials) else None
    if trial is None or trial.state not in SET_ASIDE:
        raise UsageError(
            f"{type(dispatcher.stopper).__name__}.thaw named trial {number}; name a paused or stopped one"
        )
    # Only the asker of a run that cannot be paused knows what schedule it had.
    is_known = trial.origin != "given" or trial.saves
    if is_known and budget.covers(ledger, trial) and dispatcher.search.fits(trial.config):
        return _thawed(trial, reason)
    return None


def _thawed(trial: Trial, reason: str) -> Event:
    return decision_event(trial, Decision("thaw", reason), trial.curve.last_step)


def recall_finalists(dispatcher: "Dispatcher", budget: Budget) -> None:
    """When nothing else can start and nothing runs, have the most promising runs go to their ends."""
    ledger = dispatcher.ledger
    if ledger.owners or not finalists(dispatcher, budget):
        return
    with dispatcher.book.writing(sync=True) as events:
        for trial in [] if ledger.owners else finalists(dispatcher, budget):
            if trial.number not in ledger.due:
                events.append(_thawed(trial, "the search is ending, and it is among the most promising"))
                events.append({"kind": "due", "trial": trial.number, "protected": True})


def shelve(dispatcher: "Dispatcher", budget: Budget) -> None:
    """End the paused trials as stopped, unless another process may yet thaw them."""
    ledger = dispatcher.ledger
    if ledger.owners or not ledger.paused:
        return
    cause = f"it was paused when the {'time' if budget.is_late else 'budget'} ran out"
    with dispatcher.book.writing(sync=True) as events:
        for number in [] if ledger.owners else sorted(ledger.paused):
            reason = f"{ledger.trials[number].reason}; {cause}"
            events.append({"kind": "shelve", "trials": [number], "reason": reason, "compute": budget.compute})


def unshelve(dispatcher: "Dispatcher", budget: Budget) -> None:
    """Under a larger budget, the trials that the last one left paused are paused again."""
    ledger = dispatcher.ledger

    def revived() -> list[int]:
        if not budget.has_place(ledger):
            return []
        compute = budget.compute
        return [
            number
            for number, before in ledger.shelved.items()
            if compute is None or (budget.left(ledger) >= 1 if before is None else compute > before)
        ]

    if revived():
        with dispatcher.book.writing() as events:
            events.append({"kind": "unshelve", "trials": revived()})
