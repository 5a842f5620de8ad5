"""What a search may still start, by its count of trials and by its compute in full runs.

A trial starts only if it could run to its end within the compute. So no run is ever cut off for want of it,
and any number of workers spend no more than was allowed.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from foretune.errors import UsageError
from foretune.records.numbers import as_number, whole
from foretune.records.trial import State, Trial
from foretune.store.ledger import Ledger
from foretune.store.meter import BUDGETED

if TYPE_CHECKING:
    from foretune.study.dispatch import Dispatcher

_ROUNDING = 1e-9


@dataclass(frozen=True, slots=True)
class Budget:
    trials: int | None = None
    compute: float | None = None
    is_late: bool = False  # the time is up: runs are taken up again only to have a result at all

    @classmethod
    def read(cls, ledger: Ledger, trials: Any, more: Any, compute: Any) -> "Budget":
        count = None if trials is None else whole("trials", trials, 0)
        if more is not None:
            count = max(count or 0, ledger.spent) + whole("more", more, 0)
        if compute is None:
            return cls(count)
        runs = None if isinstance(compute, bool) else as_number(compute)
        if runs is None or not 1 <= runs < math.inf:
            raise UsageError(f"budget counts full runs, and must be a number, 1 or more, not {compute!r}")
        return cls(count, runs)

    def left(self, ledger: Ledger) -> float:
        """The full runs that are neither used nor set aside for running trials."""
        if self.compute is None:
            return math.inf
        promised = sum(cost(ledger, ledger.trials[number]) for number in ledger.owners)
        return self.compute - ledger.used - promised + _ROUNDING

    def has_place(self, ledger: Ledger) -> bool:
        return self.trials is None or ledger.spent < self.trials

    def covers(self, ledger: Ledger, trial: Trial) -> bool:
        """Whether a trial may run again."""
        if ledger.due_for_budget(trial.number) and not self.has_place(ledger):
            return False
        return (
            self.compute is None or trial.origin not in BUDGETED or cost(ledger, trial) <= self.left(ledger)
        )

    def covers_new(self, dispatcher: "Dispatcher") -> bool:
        """Whether a new trial leaves enough to finish the runs that wait to be finished."""
        ledger = dispatcher.ledger
        if not self.has_place(ledger):
            return False
        if self.compute is None:
            return True
        return self.left(ledger) >= 1 + sum(cost(ledger, trial) for trial in finalists(dispatcher, self))

    def is_last_chance(self, dispatcher: "Dispatcher") -> bool:
        """Whether stopping the next trial could leave the search with no complete run."""
        ledger = dispatcher.ledger
        if self.compute is None or self.left(ledger) >= 2 or ledger.best:
            return False
        is_under_way = any(ledger.trials[number].protected for number in ledger.owners)
        return not is_under_way and not finalists(dispatcher, self)

    def spent_in_words(self, dispatcher: "Dispatcher") -> str | None:
        ledger = dispatcher.ledger
        running = f"{len(ledger.owners)} still running"
        if not self.has_place(ledger):
            return (
                f"the budget of {self.trials} trials is already spent (the study has {ledger.spent}, "
                f"{running}); pass more= or a larger trials= to go on"
            )
        if self.left(ledger) < 1:
            return (
                f"the budget of {self.compute:g} full runs is already spent (the study has used "
                f"{ledger.used:.2f}, {running}); pass a larger budget= to go on"
            )
        return None


def cost(ledger: Ledger, trial: Trial) -> float:
    """The share of a full run that it takes to bring a trial to its end."""
    if trial.origin not in BUDGETED:
        return 0.0
    if not ledger.length:
        return float(trial.state is State.INTERRUPTED)  # any other is counted in `used` already
    position = ledger.meter.position(trial)
    return max(1 - (ledger.resumes_at(trial) if position is None else position) / ledger.length, 0)


def finalists(dispatcher: "Dispatcher", budget: Budget) -> list[Trial]:
    """The runs to finish before the search ends: those that a screening stopper names, else the leader."""
    ledger = dispatcher.ledger
    if name_them := getattr(dispatcher.stopper, "finalists", None):
        named = (ledger.trials[number] for number in name_them(dispatcher.search))
        return [
            trial for trial in named if dispatcher.search.fits(trial.config) and budget.covers(ledger, trial)
        ]
    best, sign = ledger.best, ledger.objectives[0].sign
    waiting = [ledger.trials[number] for number in sorted(ledger.paused)]
    if best is not None:
        bar = -math.inf if budget.is_late else sign * best.values[0]
        waiting = [trial for trial in waiting if trial.forecast is not None and sign * trial.forecast < bar]
    elif budget.compute is not None:
        waiting += [trial for trial in ledger.trials if trial.state is State.STOPPED]

    def promise(trial: Trial) -> tuple[bool, float]:
        guess = trial.value if trial.forecast is None else trial.forecast
        return trial.forecast is None, math.inf if guess is None else sign * guess

    for trial in sorted(waiting, key=promise):
        can_win = not (trial.protected or trial.violation)
        if can_win and budget.covers(ledger, trial) and dispatcher.search.fits(trial.config):
            return [trial]
    return []
