"""The searches that ours are compared with, all under linear decay. Results are kept under work/live.

python -m benchmarks.live.peers
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
import optuna
import torch

import foretune as ft
from benchmarks import harness
from benchmarks.live.tasks import INTERVALS, LEARN_TASKS, TASKS, TEST, VALIDATION
from benchmarks.search.tuners import peer_study, suggest

Config = dict[str, Any]
Training = Callable[[Config, int], Iterator[float]]
"""From a config and a seed, the validation loss after each interval."""

CACHE = harness.WORK / "live" / "peers.jsonl"
PEERS = ("tpe-hyperband", "tpe-median", "gp", "discarding")
BUDGET, LONG_BUDGET = 32, 128
SEARCHES = (0, 1, 2)
FRESH_SEEDS = (9001, 9002, 9003, 9004)
_SCREENED, _FINALISTS = 0.1, 3  # discarding: the share of a run that all get, and how many are finished


def _study(peer: str, seed: int) -> optuna.Study:
    sampler, pruner = {
        "tpe-hyperband": ("tpe", optuna.pruners.HyperbandPruner),
        "tpe-median": ("tpe", optuna.pruners.MedianPruner),
        "tpe": ("tpe", optuna.pruners.NopPruner),
        "gp": ("gp", optuna.pruners.NopPruner),
        "discarding": ("random", optuna.pruners.NopPruner),
    }[peer]
    return peer_study(f"optuna {sampler}", seed, pruner=pruner())


def search(
    peer: str,
    space: Mapping[str, Any],
    train: Training,
    intervals: int,
    budget: float,
    seed: int,
    ceiling: float,
) -> list[tuple[float, float, Config]]:
    """Each finished run that was the best so far: the full runs' worth spent by then, its loss, its config.

    Optuna learns nothing from NaN, so it is told `ceiling`, an untrained loss, for any worse result. The run
    that crosses the budget may finish.
    """
    study, spent, bests = _study(peer, seed), 0, []

    def finished(loss: float, config: Config) -> None:
        if loss < (bests[-1][1] if bests else math.inf):
            bests.append((spent / intervals, loss, config))

    if peer == "discarding":
        early = max(round(_SCREENED * intervals), 1)
        leaders: list[tuple[float, int, Config, Iterator[float]]] = []
        while spent + early + _FINALISTS * (intervals - early) <= budget * intervals:
            trial = study.ask()
            config = suggest(trial, ft.Space(space))
            training = train(config, 1000 * seed + trial.number)
            losses = list(islice(training, early))
            spent += len(losses)
            if math.isfinite(losses[-1]):
                leaders = sorted([*leaders, (losses[-1], trial.number, config, training)])[:_FINALISTS]
        for *_, config, training in leaders:
            losses = list(training)
            spent += len(losses)
            finished(losses[-1], config)
        return bests

    while spent < budget * intervals:
        trial = study.ask()
        config = suggest(trial, ft.Space(space))
        for interval, loss in enumerate(train(config, 1000 * seed + trial.number), 1):
            spent += 1
            trial.report(loss if loss < ceiling else ceiling, interval)
            if interval == intervals or not math.isfinite(loss):
                study.tell(trial, loss if loss < ceiling else ceiling)
                finished(loss, config)
                break
            if trial.should_prune():
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                break
    return bests


def live_search(name: str, peer: str, budget: int, seed: int) -> dict[str, Any]:
    """A peer's search on a live task, and its winner's test loss on each of the fresh seeds."""
    torch.set_num_threads(1)
    task = TASKS[name]

    def train(config: Config, seed: int) -> Iterator[float]:
        return (metrics["val_loss"] for metrics in task.plain(config, seed)[1])

    untrained = task.untrained_loss(VALIDATION)
    bests = search(peer, task.space, train, INTERVALS, budget, seed, untrained)
    fresh = [task.plain_test(bests[-1][2], seed) for seed in FRESH_SEEDS]
    return {"bests": bests, "test": fresh, "untrained": untrained}


def score(losses: Iterable[float], untrained: float) -> float:
    """The mean over fresh seeds. A run that diverged counts as an untrained network."""
    return float(np.fmin(list(losses), untrained).mean())


def cases() -> list[tuple[str, str, int, int]]:
    """Search by search, so that an unfinished benchmark has covered every task."""
    return [
        case
        for seed in SEARCHES
        for case in [(name, peer, BUDGET, seed) for name in TEST for peer in PEERS]
        + [(name, "tpe", LONG_BUDGET, seed) for name in LEARN_TASKS]
    ]


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    harness.run_cached(live_search, cases(), CACHE, parser.parse_args().jobs)


if __name__ == "__main__":
    main()
