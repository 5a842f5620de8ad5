"""Reads results out of trials: the ranking, the Pareto front, re-runs, and the compute saved."""

import dataclasses
import math
import statistics
from dataclasses import dataclass
from typing import Any

import numpy as np

from foretune.records.trial import SET_ASIDE, UNFINISHED, Config, State, Trial
from foretune.store.ledger import Ledger, can_win
from foretune.store.meter import BUDGETED

RERUN_OF = "rerun_of"
_CUT_SHORT = (*SET_ASIDE, State.DIVERGED)


def ranked(ledger: Ledger) -> list[Trial]:
    """The trials that could be the best, from the best down."""
    return sorted(filter(can_win, ledger.trials), key=ledger.rank)


def front(ledger: Ledger) -> list[Trial]:
    """The trials that no other beats on one objective without losing on another, by the first objective."""
    trials = ranked(ledger)
    losses = np.array([ledger.rank(trial)[:-1] for trial in trials]).reshape(
        len(trials), len(ledger.objectives)
    )
    # In this order, only an earlier trial can dominate a later one, and equal results are neighbours.
    is_new = np.concatenate([[True], (losses[1:] != losses[:-1]).any(axis=1)])[: len(trials)]
    distinct = losses[is_new]
    if losses.shape[1] == 2:
        kept = distinct[:, 1] < np.minimum.accumulate(np.concatenate([[np.inf], distinct[:-1, 1]]))
    else:
        kept, left = np.zeros(len(distinct), dtype=bool), np.arange(len(distinct))
        while len(left):
            kept[left[0]] = True
            left = left[(distinct[left] < distinct[left[0]]).any(axis=1)]
    return [trial for trial, keep in zip(trials, kept[np.cumsum(is_new) - 1], strict=True) if keep]


@dataclass(frozen=True)
class Reruns:
    """The first objective of one trial's config on fresh seeds. The score that picked it is left out."""

    trial: Trial
    values: tuple[float, ...]
    lost: int  # re-runs that diverged, failed or broke a limit

    @property
    def config(self) -> Config:
        return self.trial.config

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values) if self.values else math.nan

    @property
    def std(self) -> float:
        return statistics.stdev(self.values) if len(self.values) > 1 else math.nan

    def __repr__(self) -> str:
        return (
            f"Reruns(trial {self.trial.number}: {self.mean:.4g} +- {self.std:.2g} "
            f"on {len(self.values)} seeds, {self.lost} lost)"
        )


def reruns(ledger: Ledger) -> list[Reruns]:
    """For each trial that was re-run: the most reliable first, and among those the best mean."""
    groups: dict[int, list[Trial]] = {}
    for trial in ledger.trials:
        if trial.origin == "rerun" and trial.state not in UNFINISHED:
            groups.setdefault(trial.tags[RERUN_OF], []).append(trial)
    summaries = []
    for number, group in groups.items():
        values = tuple(
            trial.values[0] for trial in group if trial.state is State.COMPLETE and not trial.violation
        )
        summaries.append(Reruns(ledger.trials[number], values, len(group) - len(values)))
    sign = ledger.objectives[0].sign
    return sorted(summaries, key=lambda one: (one.lost / (one.lost + len(one.values)), sign * one.mean))


def compute(ledger: Ledger) -> dict[str, float] | None:
    """The full runs used, and those saved against running each trial from its start to its end."""
    if not ledger.length:
        return None
    saved = sum(steps_saved(ledger, trial) or 0 for trial in ledger.trials)
    return {"used": ledger.used, "saved": saved / ledger.length}


def steps_saved(ledger: Ledger, trial: Trial) -> float | None:
    """A trial's part in `compute`; None for one that has no part in it."""
    if not ledger.length or trial.origin not in BUDGETED:
        return None
    if trial.state is State.COMPLETE:
        return (trial.curve.last_step or ledger.length) - trial.trained
    return ledger.length - trial.trained if trial.state in _CUT_SHORT else None


def as_data(ledger: Ledger, trial: Trial) -> dict[str, Any]:
    """A trial without its curve, as plain data."""
    return {
        "number": trial.number,
        "state": trial.state.value,
        "value": trial.value,
        "values": {one.name: value for one, value in zip(ledger.objectives, trial.values, strict=False)},
        "config": trial.config,
        "metrics": {name: trial.curve.last(name) for name in trial.curve.metric_names},
        "step": trial.curve.last_step,
        "seconds": trial.seconds,
        "seed": trial.seed,
        "origin": trial.origin,
        "violation": trial.violation,
        "forecast": trial.forecast,
        "forecast_spread": trial.forecast_spread,
        "reason": trial.reason,
        "trained": trial.trained,
        "parent": trial.parent,
        "branched_at": trial.branched_at,
        "decisions": [dataclasses.asdict(decision) for decision in trial.decisions],
        "tags": dict(trial.tags),
    }
