"""One study replayed on recorded curves, and a summary of many."""

import functools
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

import foretune as ft
from benchmarks.estimates import Estimate
from benchmarks.stopping.tables import STEPS, Record, collections

TRIALS = 32
COLUMNS = ["Studies", "Winner lost (90% interval)", "Lost beyond noise", "Steps run"]
tables_of = functools.cache(lambda data, held_out: collections(Path(data), held_out))


def lost(best: float, winner: np.ndarray) -> tuple[bool, bool]:
    """Whether the best is worse than the curve `winner` ends, and by over two deviations of its noise."""
    noise = np.median(np.abs(np.diff(winner[-12:], 2))) / 1.65
    return bool(best > winner[-1]), bool(best > winner[-1] + 2 * noise)


def replay(stopper: str, records: list[Record]) -> tuple[bool, bool, float]:
    """Whether the winner was stopped, whether that cost more than its noise, and the share of steps run."""
    spent = []

    def train(run):
        record = records[run.number]
        for index, (step, loss) in enumerate(zip(record.steps.tolist(), record.losses.tolist(), strict=True)):
            run.report(
                loss=loss, step=step, controls=None if record.rates is None else {"lr": record.rates[index]}
            )
            if run.should_stop:
                break
        spent.append(run.step)

    study = ft.Study(
        {"x": ft.Float(0, 1)},
        minimize="loss",
        steps=STEPS,
        store=":memory:",
        sampler="random",
        stopper=stopper,
    ).optimize(train, len(records))
    winner = min(records, key=lambda record: record.losses[-1] if np.isfinite(record.losses[-1]) else np.inf)
    best = study.best.value if study.best else np.inf
    return *lost(best, winner.losses), sum(spent) / STEPS / len(records)


def one_study(
    data: str, held_out: bool, collection: str, stopper: str, seed: int
) -> tuple[bool, bool, float]:
    tables = tables_of(data, held_out)[collection]
    table = tables[seed % len(tables)]
    rows = np.random.default_rng(seed).choice(len(table), min(TRIALS, len(table)), replace=False)
    return replay(stopper, [table[row] for row in rows])


def summary(results: list) -> list[str]:
    stopped, costly, share = np.array(results).T
    bounds = binomtest(int(stopped.sum()), len(results)).proportion_ci(0.9)
    return [
        len(results),
        f"{Estimate(stopped.mean(), *bounds):.1%}",
        f"{costly.mean():.1%}",
        f"{share.mean():.0%}",
    ]
