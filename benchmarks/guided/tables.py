"""Searches replayed on TaskSet's tables: a config gets the recorded curves of a row near it."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

import foretune as ft
from benchmarks.live import peers
from benchmarks.stopping.replay import lost

INTERVALS, STEPS = 50, 10_000


@dataclass(frozen=True)
class Table:
    names: list[str]
    points: np.ndarray  # (rows, parameters) in the unit cube, on the log scales that they were drawn on
    train: np.ndarray  # (rows, INTERVALS)
    valid: np.ndarray
    test: np.ndarray

    @property
    def space(self) -> dict[str, ft.Float]:
        return {name: ft.Float(0, 1) for name in self.names}

    def row(self, config: dict[str, float], taken: dict[tuple, int]) -> int:
        """The nearest row that no other config of the search has taken: real runs do not repeat."""
        point = tuple(config[name] for name in self.names)
        if point not in taken:
            distances = ((self.points - point) ** 2).sum(axis=1)
            distances[list(taken.values())] += len(point)
            taken[point] = int(distances.argmin())
        return taken[point]


@functools.cache
def load(path: str) -> Table:
    with np.load(path) as file:
        names, settings = file["hp_names"].tolist(), file["hp"].astype(float)
        curves = [file[split][:, 1:].astype(float) for split in ("train", "valid", "test")]
    logs = np.log(np.where([name.startswith("beta") for name in names], 1 - settings, settings))
    return Table(names, (logs - logs.min(axis=0)) / np.ptp(logs, axis=0), *curves)


def peer_search(path: str, peer: str, seed: int) -> dict[str, Any]:
    table, taken = load(path), {}

    def train(config: dict[str, float], seed: int) -> Any:
        return iter(table.valid[table.row(config, taken)].tolist())

    bests = peers.search(peer, table.space, train, INTERVALS, peers.BUDGET, seed, ceiling=1.05 * math.log(2))
    return {"test": table.test[table.row(bests[-1][2], taken), -1]}


def our_search(path: str, stopper: str, budget: int, saves: bool, seed: int) -> dict[str, Any]:
    table, taken = load(path), {}

    def train(run: ft.Run) -> None:
        row = table.row(run.config, taken)
        for index in range((run.load() or 0) if saves else 0, INTERVALS):
            step = (index + 1) * STEPS // INTERVALS
            run.report(train_loss=table.train[row, index], val_loss=table.valid[row, index], step=step)
            if saves and (run.should_stop or not index):
                run.save(index + 1)
            if run.should_stop:
                break

    study = ft.Study(
        table.space, minimize="val_loss", steps=STEPS, store=":memory:", seed=seed, stopper=stopper
    )
    study.optimize(train, budget=budget)
    rows = [table.row(trial.config, taken) for trial in study.trials]
    winner = table.valid[rows[int(np.nanargmin(table.valid[rows, -1]))]]
    return {
        "test": table.test[table.row(study.best.config, taken), -1],
        "trials": len(rows),
        "lost": lost(study.best.value, winner),
    }
