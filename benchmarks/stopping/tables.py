"""Sets of runs that compete with each other: public ones, and simulated ones with a late decay."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

import foretune as ft
from foretune.records.protocols import Setup
from pretraining.public import split_of

STEPS = 10_000


@dataclass(frozen=True)
class Record:
    steps: np.ndarray  # rescaled to end at STEPS
    losses: np.ndarray
    rates: np.ndarray | None = None


Table = list[Record]


def _record(steps, losses, rates=None) -> Record:
    return Record(np.asarray(steps) / steps[-1] * STEPS, np.asarray(losses, dtype=float), rates)


def _is_held_out(collection: str, task: str) -> bool:
    """Whether the task is one that the shipped forecaster has never seen."""
    return split_of(f"{collection}/{task}") == "test"


def taskset_files(data: Path, held_out: bool) -> list[Path]:
    paths = sorted(data.glob("taskset/*.npz"))
    return [path for path in paths if _is_held_out("taskset", path.stem) == held_out]


def _runs(folder: Path, task_column: str, held_out: bool) -> pl.DataFrame:
    runs = pl.read_csv(folder / "runs.csv", infer_schema_length=None)
    return runs.filter([_is_held_out(folder.name, task) == held_out for task in runs[task_column]])


def taskset(data: Path, held_out: bool) -> list[Table]:
    paths = taskset_files(data, held_out)
    return [[_record(np.arange(len(row)), row) for row in np.load(path)["valid"]] for path in paths]


def deepobs(folder: Path, held_out: bool) -> list[Table]:
    """The runs of each rate grid. The other seeds repeat the best rate, and would only tie with it."""
    runs = _runs(folder, "testproblem", held_out).filter(pl.col("random_seed") == 42)
    curves = pl.read_parquet(folder / "curves.parquet").partition_by("run", as_dict=True)
    return [
        [
            _record(curves[run,]["epoch"].to_numpy(), curves[run,]["test_losses"].to_numpy())
            for run in group["run"]
        ]
        for group in runs.partition_by("testproblem")
    ]


def algoperf(folder: Path, held_out: bool) -> list[Table]:
    """Runs differ in length, so each is read as a share of its own. Their schedules decay, unrecorded."""
    runs = _runs(folder, "workload", held_out).filter(pl.col("n") >= 10)
    points = pl.read_parquet(folder / "curves.parquet", columns=["run", "global_step", "validation/loss"])
    points = points.drop_nulls().sort("run", "global_step").partition_by("run", as_dict=True)
    groups = [
        [points[run,] for run in group["run"] if (run,) in points] for group in runs.partition_by("workload")
    ]
    return [
        [_record(run["global_step"].to_numpy(), run["validation/loss"].to_numpy()) for run in group]
        for group in groups
        if len(group) >= 64
    ]


def noisy_quadratic(held_out: bool) -> list[Table]:
    """The expected loss of SGD on a quadratic with gradient noise (Zhang et al. 2019), read with 1% noise.

    The best rate trails lower ones until its decay removes the noise that it carries.
    """
    rng = np.random.default_rng(100 if held_out else 0)
    curvature = 1 / np.arange(1, 101) ** 1.5
    tables = []
    for schedule in (ft.schedules.Linear(), ft.schedules.Cosine(), ft.schedules.WSD()):
        for noise in 10 ** rng.uniform(-2.5, -0.5, 10):
            shape = schedule.plan(ft.Curve(), Setup({"lr": 1.0}, 1000))(np.arange(1000.0))["lr"]
            rates = 10 ** rng.uniform(-2.5, 0.25, (200, 1)) * shape
            variance, losses = np.ones((200, 100)), []
            for rate in rates.T[..., None]:
                variance = (1 - rate * curvature) ** 2 * variance + rate**2 * noise * curvature
                losses.append(variance @ curvature)
            curves = np.array(losses).T[:, 24::25] * np.exp(0.01 * rng.normal(size=(200, 40)))
            means = rates.reshape(200, 40, 25).mean(axis=2)
            tables.append(
                [_record(np.arange(1, 41), curve, mean) for curve, mean in zip(curves, means, strict=True)]
            )
    return tables


def collections(data: Path, held_out: bool) -> dict[str, list[Table]]:
    simulated = noisy_quadratic(held_out)
    return {
        "TaskSet": taskset(data, held_out),
        "DeepOBS": deepobs(data / "deepobs", held_out),
        "AlgoPerf": algoperf(data / "algoperf", held_out),
        "Late decay, rate recorded": simulated,
        "Late decay, rate unknown": [[replace(run, rates=None) for run in table] for table in simulated],
    }
