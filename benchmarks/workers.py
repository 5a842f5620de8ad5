"""What a trial costs on Ray beside Ray Tune, and how many workers one driver can feed.

python -m benchmarks.workers

It runs itself again where Ray can reach nothing but loopback.
"""

import logging
import math
import os
import random
import sys
import tempfile
import time
from pathlib import Path

import foretune as ft
from benchmarks import harness
from benchmarks.services import sealed

WARM_UP = 10  # trials that are not timed: they start the actors and load the forecaster
EPOCHS = 30
RUN_SECONDS = 300


class Clock:
    """Reads the time and this process's CPU time at the end of each trial."""

    def __init__(self) -> None:
        self.readings: list[tuple[float, float]] = []
        self.reports: list[int] = []

    def __call__(self, trial: ft.Trial | None = None) -> None:
        self.readings.append((time.perf_counter(), time.process_time()))
        self.reports.append(len(trial.curve) if trial else 0)

    def each(self) -> tuple[float, float]:
        first, last, count = self.readings[WARM_UP - 1], self.readings[-1], len(self.readings) - WARM_UP
        return (last[0] - first[0]) / count, (last[1] - first[1]) / count


def ours(folder: Path, reports: int, trials: int) -> float:
    def train(run):
        for _ in range(reports):
            run.report(value=run.config["x"])

    store, clock = folder / f"overhead-{reports}.db", Clock()
    with ft.Study({"x": ft.Float(0, 1)}, store=store, sampler="random", stopper="none") as study:
        study.optimize(train, WARM_UP + trials, workers=ft.Ray(), callback=clock)
    return clock.each()[0]


def theirs(folder: Path, reports: int, trials: int, as_class: bool) -> float:
    from ray import tune

    def function(config):
        for _ in range(reports):
            tune.report({"value": config["x"]})

    class Trainable(tune.Trainable):
        def step(self):
            return {"value": self.config["x"], "done": self.iteration + 1 >= reports}

        def reset_config(self, config):
            return True

    class Timer(tune.Callback):
        def on_trial_complete(self, **_):
            clock()

    clock = Clock()
    results = tune.Tuner(
        Trainable if as_class else function,
        param_space={"x": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig(num_samples=WARM_UP + trials, reuse_actors=True),
        run_config=tune.RunConfig(
            storage_path=str(folder),
            verbose=0,
            callbacks=[Timer()],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
    assert len({result.metrics["pid"] for result in results}) <= 2, "Tune did not reuse its actors"
    return clock.each()[0]


def driver_cost(store: Path, workers: ft.Ray | int, trials: int, **options: str) -> tuple[float, float]:
    """The driver's CPU seconds and the reports for each trial, whose curve is made up and takes no time."""

    def train(run):
        noise, floor = random.Random(run.seed), 0.3 + sum((x - 0.4) ** 2 for x in run.config.values())
        for epoch in range(1, EPOCHS + 1):
            run.report(val_loss=(floor + 1 / math.sqrt(epoch)) * noise.gauss(1, 0.01), step=100 * epoch)
            if run.should_stop:
                break

    space, clock = {f"x{index}": ft.Float(0, 1) for index in range(4)}, Clock()
    with ft.Study(space, minimize="val_loss", steps=100 * EPOCHS, store=store, seed=0, **options) as study:
        study.optimize(train, WARM_UP + trials, workers=workers, callback=clock)
    return clock.each()[1], sum(clock.reports[WARM_UP:]) / len(clock.reports[WARM_UP:])


def overhead_table(folder: Path) -> str:
    rows = []
    for reports in (1, 10):
        seconds = [ours(folder, reports, 100), *(theirs(folder, reports, 20, kind) for kind in (False, True))]
        ratio = seconds[0] / min(seconds[1:])
        rows.append([reports, *(f"{1e3 * one:.1f} ms" for one in seconds), f"{ratio:.2f}"])
    return harness.table(
        ["Reports a trial", "foretune", "Tune, a function", "Tune, a class", "Ours over Tune's best"], rows
    )


def feeding_table(folder: Path) -> str:
    searches = {"Random, no stopper": {"sampler": "random", "stopper": "none"}, "The defaults": {}}
    rows = []
    for search, options in searches.items():
        for kind, workers in {"Processes": 2, "Ray": ft.Ray()}.items():
            cost, reports = driver_cost(folder / f"feeding-{len(rows)}.db", workers, 30, **options)
            fed = 0.5 * (RUN_SECONDS * reports / EPOCHS) / cost
            rows.append(
                [search, kind, f"{reports:.0f}", f"{1e3 * cost:.1f} ms", f"{float(f'{fed:.2g}'):,.0f}"]
            )
    return harness.table(
        ["Search", "Workers", "Reports a trial", "Driver's CPU a trial", "Workers fed"], rows
    )


def main() -> None:
    harness.parser(__doc__).parse_args()
    if not sealed.is_sealed():
        sys.exit(sealed.run([sys.executable, "-m", "benchmarks.workers"]).returncode)
    import ray

    harness.WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=harness.WORK) as name, sealed.two_nodes(num_cpus=1) as cluster:
        ray.init(cluster.address, logging_level=logging.ERROR)
        overhead, feeding = overhead_table(Path(name)), feeding_table(Path(name))
        ray.shutdown()
    where = (
        f"Measured on {harness.machine()}, with Ray {ray.__version__}, at a load of {os.getloadavg()[0]:.0f}."
    )
    harness.write_section("workers-overhead", f"{overhead}\n\n{where}")
    harness.write_section("workers-feeding", feeding)


if __name__ == "__main__":
    main()
