"""Learns how long a full run is from those that are complete, for a program that never says."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

from foretune.logs.names import words_of
from foretune.records.protocols import Stopper
from foretune.records.trial import Search, State, Trial

_WITNESSES = 3
_AGREEMENT = 0.8
_SETS_LENGTH = re.compile(r"batch|bs$|epoch|step|iter|update|accum|round|sample|token")


def common_length(trials: Sequence[Trial]) -> float | None:
    """The last step of the complete runs, if there is reason to trust that the next will end there too."""
    complete = [trial for trial in trials if trial.state is State.COMPLETE and len(trial.curve) > 1]
    if len(complete) < _WITNESSES:
        return None
    ends = [trial.curve.last_step for trial in complete]
    if not min(ends) > _AGREEMENT * max(ends):
        return None
    for name in dict.fromkeys(name for trial in complete for name in trial.config):
        # Runs that happen to share a batch size say nothing of the length of the others.
        suspect = any(_SETS_LENGTH.match(word) for word in words_of(name))
        if suspect and len({repr(trial.config.get(name)) for trial in complete}) == 1:
            return None
    return max(ends)


class WithLength:
    """A stopper that is shown the `common_length` as the study's `steps`."""

    def __init__(self, stopper: Stopper) -> None:
        self._stopper = stopper
        self._changes = -1
        self._steps: Any = None  # not whole, where the program counts parts of an epoch

    def __getattr__(self, name: str) -> Any:
        """The study asks which methods a stopper has. Each takes the search as its last argument."""
        method = getattr(self._stopper, name)
        if not callable(method):
            return method
        return lambda *arguments: method(*arguments[:-1], self._with_steps(arguments[-1]))

    def _with_steps(self, search: Search) -> Search:
        if search.steps is not None:
            return search
        if len(search.changes) != self._changes:
            self._changes, self._steps = len(search.changes), common_length(search.trials)
        return dataclasses.replace(search, steps=self._steps)
