"""Compares schedules on real runs with paired seeds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from foretune.learning.runs import RealRuns, Request
from foretune.records.trial import Objective, State, Trial

_MODEL_SEEDS = 6


def loss_of(trial: Trial, objective: Objective) -> float:
    """Lower is better, and a run that diverged or failed is worse than any other."""
    return objective.sign * trial.values[0] if trial.state is State.COMPLETE else math.inf


def race(runs: RealRuns, stage: str, entries: Mapping[str, Request], seeds: int) -> dict[str, list[Trial]]:
    """Each entry's runs, all on the same new seeds."""
    requests = [replace(entry, seed=seed) for seed in runs.seeds(stage, seeds) for entry in entries.values()]
    trials = runs.get(stage, requests)
    if trials and all(trial.state is State.FAILED for trial in trials):
        runs.stop_if_broken(trials)
    return {name: trials[place :: len(entries)] for place, name in enumerate(entries)}


def winner(results: Mapping[str, Sequence[Trial]], objective: Objective, leads: Mapping[str, float]) -> str:
    """The entry with the fewest bad runs, then the best mean; the earlier one on a tie.

    `leads` are what a model of the runs before expects each entry to gain. That counts as a few more seeds.
    """

    def standing(name: str) -> tuple[int, float]:
        losses = np.array([loss_of(trial, objective) for trial in results[name]])
        sound = losses[np.isfinite(losses)]
        mean = sound.mean() if len(sound) else 0.0
        return len(losses) - len(sound), mean - leads.get(name, 0) * _MODEL_SEEDS / max(len(sound), 1)

    return min(results, key=standing)
