"""Real MNIST-1D runs with varied starting values and schedules, for the series benchmarks."""

import numpy as np

from benchmarks import harness
from foretune import schedules
from foretune.forecasting.series import SeriesData
from foretune.records.curve import Curve
from foretune.records.protocols import Setup
from foretune.run import Run
from foretune.tasks import Task, load_task

RUNS = 1040
FIRST_SEED = 60_000  # the design of the forecaster was chosen on runs with lower seeds
_SHAPES = (schedules.Linear(), schedules.Cosine(), schedules.Constant(), schedules.WSD())


def varied_run(task: Task, seed: int) -> Run:
    """One of four shapes of the rate; in two runs of three, each control also takes a random walk."""
    generator = np.random.default_rng(seed)
    rate, decay, friction = np.exp(generator.uniform(*np.log([[0.01, 1e-5, 0.03], [1, 1e-2, 0.7]])))
    config = {"lr": rate, "weight_decay": decay, "momentum": 1 - friction}
    updates = np.arange(task.steps)
    shape = _SHAPES[generator.integers(len(_SHAPES))].plan(Curve(), Setup(config, task.steps))(updates)
    moves = generator.normal(0, generator.choice([0, 0.1, 0.3]), (3, task.intervals))
    walks = np.exp(moves.cumsum(1)).repeat(task.steps // task.intervals, 1)
    wanted = {
        "lr": shape["lr"] * walks[0],
        "weight_decay": decay * walks[1],
        "momentum": 1 - friction * walks[2],
    }
    table = {name: np.clip(values, 0, task.space[name].high) for name, values in wanted.items()}
    return Run(
        config, live=list(config), steps=task.steps, schedule=schedules.Table(updates, **table), seed=seed
    )


def load_corpus() -> SeriesData:
    """Trained on first use and kept. A run that diverged keeps the controls that were planned for it."""
    file = harness.WORK / "series/corpus.npz"
    if not file.exists():
        task = load_task("mnist1d")
        runs = [varied_run(task, FIRST_SEED + number) for number in range(RUNS)]
        planned = [run.plan(np.arange(task.steps)) for run in runs]
        task.train_population(runs)
        data = SeriesData.from_curves([run.curve for run in runs], task.metrics, [])
        means = np.array([[plan[name] for name in task.space] for plan in planned])
        means = means.reshape(RUNS, len(task.space), task.intervals, -1).mean(-1)
        starts = np.array([[[run.config[name]] for name in task.space] for run in runs])
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(
            file,
            values=data.values,
            controls=np.concatenate([starts, means], -1).transpose(0, 2, 1),
            lengths=data.lengths,
            metric_names=task.metrics,
            control_names=list(task.space),
            steps=data.steps,
        )
    with np.load(file) as arrays:
        return SeriesData(**{name: array.tolist() for name, array in arrays.items()})
