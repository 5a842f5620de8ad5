"""How a study's compute is paced: the phases of a budget, and the chance that a run needs to go on.

The constants were chosen on the development tasks of `benchmarks.guided`.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from foretune.guided.judge import Judge
from foretune.records.trial import Search, State, Trial

# Chances, as multiples of `false_stops`. A study takes one of them many times, so they are below 1.
LOST = 0.3
NEGLIGIBLE = 0.1  # in place of `LOST`, until a study with no budget has finished `WITNESSES` runs
_WAITING = 4.0  # under a budget, a run with less chance waits: new configs may raise the bar meanwhile
_PATIENCE = 0.87  # that falls by this factor for each trial since the last that finished
_IMPATIENCE = 1.5  # and rises by this one for each that has lately finished behind the best

WITNESSES = 3
_OPENING, _LONGEST_OPENING = 0.15, 3.0  # a share of the budget, and full runs
_CLOSING = 0.25  # the most of the budget that is kept for the runs that wait
_LAST_NEW_TRIAL = 1.2  # full runs left


def takes_up(search: Search) -> bool:
    """Whether runs are taken up again. With several objectives there is no one order in which to do so."""
    return bool(search.steps) and len(search.objectives) == 1


def is_opening(search: Search, used: float) -> bool:
    """Whether a trial that starts when `used` is spent is one of those that are all compared early on."""
    if not search.compute or not takes_up(search) or is_closing(search):
        return False
    return used < min(_OPENING * search.compute, _LONGEST_OPENING)


def is_closing(search: Search, hopeful: Sequence[Trial] = ()) -> bool:
    """Whether what is left of the budget is for the runs that wait, and no longer for new ones."""
    if not search.compute:
        return False
    if search.budget is not None and len(search.trials) >= search.budget:
        return True
    # About every other run that is taken up again goes on to its end.
    reserve = min(sum(_cost(trial, search) for trial in hopeful) / 2, _CLOSING * search.compute)
    return search.compute - search.used < _LAST_NEW_TRIAL + reserve


def is_affordable(trial: Trial, search: Search) -> bool:
    return not search.compute or _cost(trial, search) <= search.compute - search.used + 1e-9


def leaves_a_choice(trial: Trial, search: Search) -> bool:
    """Whether a run that is set aside would have another to be compared with, and could still be finished."""
    left = (search.compute or 0) - search.used + 1e-9
    return len(search.trials) > 1 or left >= 1 + _cost(trial, search)


def _cost(trial: Trial, search: Search) -> float:
    return 1 - ((trial.saved_at or 0) / (search.steps or 1) if trial.saves else 0)


@dataclass(frozen=True, slots=True)
class Hurdles:
    """The chances that runs need, as the study stands now."""

    false_stops: float
    judge: Judge
    search: Search

    def to_go_on(self, trial: Trial) -> float:
        search = self.search
        if not search.compute:
            return self.false_stops * (LOST if len(self.judge.leaders) >= WITNESSES else NEGLIGIBLE)
        if not takes_up(search) or is_closing(search):
            return self.false_stops * LOST
        # The small chances of many runs add up, and only runs that go on can correct a pessimistic forecast.
        latest = itertools.takewhile(lambda other: other.state is not State.COMPLETE, search.trials[:-33:-1])
        streak = sum(other.state is not State.RUNNING for other in latest)
        return min(self.false_stops * max(self._waiting(trial) * _PATIENCE**streak, LOST), 0.5)

    def to_return(self, trial: Trial) -> float:
        """More than to go on, and the more so for a run that must redo its steps."""
        return min((1.2 if trial.saves else 2) * self.false_stops * max(self._waiting(trial), LOST), 0.75)

    def _waiting(self, trial: Trial) -> float:
        search = self.search
        if not search.compute:
            return 0.0
        # A search that keeps finishing near ties would spend its budget on them, and never look further.
        best = self.judge.best.trial.number
        ties = sum(other.state is State.COMPLETE and other.number > best for other in search.trials[-16:])
        return _WAITING * _IMPATIENCE**ties * (1 - trial.curve.last_step / (search.steps or 1))
