import dataclasses
import math

import pytest
from threadpoolctl import threadpool_limits

import foretune as ft
from foretune.records.trial import Objective, Search, State, Trial
from foretune.samplers import make_sampler


class Bench:
    """A sampler and the records that a study would show it, with full control over how each trial ends."""

    def __init__(self, sampler, space, seed=0, objectives=("loss",), maximize=False):
        goals = tuple(Objective(name, maximize) for name in objectives)
        self.search = Search(ft.Space(space), goals, seed, [], [])
        self.sampler = make_sampler(sampler, self.search.space, goals)
        self.trials = self.search.trials

    def start(self, config=None, origin="sampled"):
        config = config or self.sampler.propose(self.search)
        if config is None:
            return None
        self.trials.append(Trial(len(self.trials), State.RUNNING, config, ft.Curve(), 0, origin=origin))
        self.search.changes.append(len(self.trials) - 1)
        return self.trials[-1]

    def finish(self, trial, result):
        """`result` is a number, a tuple of them, or the trial's fields."""
        if not isinstance(result, dict):
            result = {"values": result if isinstance(result, tuple) else (result,)}
        finite = all(map(math.isfinite, result.get("values", ())))
        fields = {"state": State.COMPLETE if finite else State.DIVERGED} | result
        self.trials[trial.number] = dataclasses.replace(trial, **fields)
        self.search.changes.append(trial.number)

    def run(self, function, count):
        for _ in range(count):
            if (trial := self.start()) is None:
                break
            self.finish(trial, function(trial.config))
        return self

    def reopened(self, sampler, space=None):
        """The same trials under a new sampler object, as after a restart."""
        other = Bench(
            sampler, space or self.search.space, self.search.seed, [o.name for o in self.search.objectives]
        )
        other.trials.extend(self.trials)
        other.search.changes.extend(range(len(self.trials)))
        return other

    @property
    def configs(self):
        return [trial.config for trial in self.trials]

    @property
    def best(self):
        return min(t.value for t in self.trials if t.state == State.COMPLETE and not t.violation)


@pytest.fixture
def bench():
    with threadpool_limits(1):
        yield Bench
