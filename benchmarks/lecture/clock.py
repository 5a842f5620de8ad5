"""One search through `ask` and `tell`, with its workers on a simulated clock."""

import heapq
import time
from dataclasses import dataclass, field, replace
from typing import Any

import foretune as ft
from benchmarks.lecture.problem import Problem


@dataclass(frozen=True)
class Method:
    sampler: Any
    workers: int = 1


@dataclass
class _Clocked:
    """Shows a sampler each trial's simulated duration, in place of the time between its `ask` and `tell`."""

    sampler: Any
    durations: dict[int, float] = field(default_factory=dict)

    def propose(self, search):
        trials = [replace(trial, seconds=self.durations.get(trial.number)) for trial in search.trials]
        return self.sampler.propose(replace(search, trials=trials))


def simulate(problem: Problem, method: Method, seed: int, trials: int, seconds: float = 0) -> dict:
    """Search until there are `trials` results and the clock has passed `seconds`.

    Gives a row for each result as it arrived (the clock, the validation loss, the test loss), and the
    processor time of a proposal, which is not on the clock.
    """
    sampler = _Clocked(method.sampler)
    study = ft.Study(problem.space, sampler=sampler, seed=seed)
    running, results, now, thinking = [], [], 0.0, 0.0
    while len(results) < trials or now < seconds:
        while len(running) < method.workers:
            began = time.process_time()
            run = study.ask()
            thinking += time.process_time() - began
            outcome = problem.evaluate(run.config)
            heapq.heappush(running, (now + outcome.seconds, run.number, run, outcome))
        now, number, run, outcome = heapq.heappop(running)
        sampler.durations[number] = outcome.seconds
        study.tell(run, outcome.validation)
        results.append([now, outcome.validation, outcome.test])
    for _, _, run, _ in running:
        study.interrupt(run)
    return {"results": results, "proposal": thinking / len(study.trials)}


def with_first_trial(search: dict, other: dict) -> dict:
    """What a random search would have been, had it begun with the other's first trial."""
    first = other["results"][0]
    return search | {"results": [first, *([first[0] + now, *losses] for now, *losses in search["results"])]}
