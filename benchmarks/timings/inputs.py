"""The spaces, curves, logs, studies and training functions that the cases share. None costs any training."""

import functools
import math
import zlib
from pathlib import Path

import numpy as np
import polars as pl

import foretune as ft
from benchmarks.search.tuners import peer_study

REPORTS, STEPS = 25, 5000
LIVE = {
    "lr": ft.Float(1e-5, 0.3, log=True, live=True),
    "weight_decay": ft.Float(1e-4, 1, log=True, live=True),
}


def branching_space(count: int = 12) -> ft.Space:
    """Blocks of four parameters: a kind of layer, its width, a number for all kinds, and one for some."""
    parameters = {}
    for block in range(count // 4):
        kind = f"kind{block}"
        parameters |= {
            kind: ft.Choice(["conv", "attention", "mixer", "skip"]),
            f"width{block}": ft.Int(8, 2048, log=True, when={kind: ["conv", "attention", "mixer"]}),
            f"scale{block}": ft.Float(1e-3, 10, log=True),
            f"drop{block}": ft.Float(0, 0.6, when={kind: "attention"}),
        }
    return ft.Space(parameters)


def flat_space() -> ft.Space:
    return ft.Space({f"scale{index}": ft.Float(1e-3, 10, log=True) for index in range(12)})


@functools.cache
def _liking(text: str) -> float:
    return zlib.crc32(text.encode()) / 2**32


def loss_of(config: dict) -> float:
    terms = [
        _liking(name + value) if isinstance(value, str) else (math.log(value + 1e-3) / 8 + _liking(name)) ** 2
        for name, value in config.items()
    ]
    return 0.3 + sum(terms) / len(terms)


def black_box(run: ft.Run) -> float:
    return loss_of(run.config)


def losses(floor: float, points: int, seed: int) -> np.ndarray:
    """A noisy stretched exponential, unlike the power laws of the other benchmarks."""
    progress = np.arange(1, points + 1) / points
    noise = np.random.default_rng(seed).normal(0, 0.006, points)
    return floor * (1 + 2.5 * np.exp(-5 * progress**0.6) + noise)


def reporting(run: ft.Run, reports: int = REPORTS) -> None:
    for index, loss in enumerate(losses(loss_of(run.config), reports, run.seed).tolist(), 1):
        run.report(val_loss=loss, train_loss=0.8 * loss, step=index * STEPS // reports)
        if run.should_stop:
            break


def controlled(run: ft.Run, reports: int = 10) -> None:
    """A noisy quadratic in closed form, which follows its controls and can be paused."""
    state = run.load() or {"bias": 2.0, "heat": 0.0}
    noise = np.random.default_rng([run.seed, int(run.step)])
    while run.step < run.steps and not run.should_stop:
        controls = run.config | run.controls
        rate, decay = controls["lr"], controls["weight_decay"]
        state["bias"] *= math.exp(-min(300 * rate, 6) / reports)
        state["heat"] += 0.5 * (4 * rate - state["heat"])
        loss = 0.5 + state["bias"] + state["heat"] + 0.01 * math.log(decay / 0.02) ** 2
        run.report(val_loss=loss + noise.normal(0, 0.003), step=run.step + run.steps // reports)
        if run.config.get("saves"):
            run.save(state)


def log_table(rows: int, metrics: int = 6, seed: int = 0) -> pl.DataFrame:
    """Half of a run under a cosine. It validates at every fifth row, and logs a norm for each layer."""
    steps, loss = 8 * np.arange(1, rows + 1), losses(1.2 + 0.01 * (seed % 17), 2 * rows, seed)[:rows]
    norms = np.random.default_rng(seed).lognormal(size=(metrics - 2, rows)).round(5)
    rates = 3e-3 * (1 + np.cos(np.pi * steps / (2 * steps[-1]))) / 2
    columns = {"step": steps, "lr": rates, "train_loss": 0.9 * loss, "val_loss": loss}
    table = pl.DataFrame(columns | {f"norm/layer{index}": norm for index, norm in enumerate(norms)})
    return table.with_columns(pl.when(pl.col("step") % 40 == 0).then("val_loss"))


def curve(rows: int, metrics: int = 6, seed: int = 0) -> ft.Curve:
    table = log_table(rows, metrics, seed)
    columns = {name: np.ma.masked_invalid(table[name].to_numpy()) for name in table.columns[2:]}
    return ft.Curve(table["step"].to_numpy(), columns, {"lr": table["lr"].to_numpy()}, horizon=16 * rows)


def log_folder(runs: int) -> str:
    for run in range(runs):
        folder = Path("logs", f"sweep{run % 7}", f"version_{run}")
        folder.mkdir(parents=True)
        log_table(200, seed=run).write_csv(folder / "metrics.csv")
    return "logs"


def configs(space: ft.Space, count: int) -> list[dict]:
    return [space.decode(point) for point in np.random.default_rng(count).random((count, len(space)))]


def ended_trials(space: ft.Space, count: int) -> list[ft.Trial]:
    """Trials with three objectives that pull apart, and curves."""
    steps, trials = np.arange(1, REPORTS + 1) * STEPS // REPORTS, []
    costs = np.random.default_rng(0).lognormal(size=(count, 2)).tolist()
    for number, (config, (latency, memory)) in enumerate(zip(configs(space, count), costs, strict=True)):
        loss = losses(loss_of(config), REPORTS, number)
        record = ft.Curve(
            steps, {"val_loss": loss, "train_loss": 0.8 * loss}, {"lr": 1 - steps / (STEPS + 1)}
        )
        values = (float(loss[-1]), latency / loss[-1] ** 2, memory / latency)
        trials.append(ft.Trial(number, ft.State.COMPLETE, config, record, number, values))
    return trials


def stored_study(trials: int, parameters: int = 12) -> ft.Study:
    space = branching_space(parameters)
    study = ft.Study(space, minimize=["val_loss", "latency", "memory"], steps=STEPS, store="runs.db", seed=0)
    study.add_all(ended_trials(space, trials))
    return study


def optuna_copy(space: ft.Space, trials: list[ft.Trial]):
    """An Optuna study of the same trials, on their first objective."""
    import optuna

    study = peer_study("optuna random", 0)
    kinds = optuna.distributions
    ranges = {
        name: kinds.CategoricalDistribution(one.options)
        if isinstance(one, ft.Choice)
        else (kinds.IntDistribution if isinstance(one, ft.Int) else kinds.FloatDistribution)(
            one.low, one.high, log=one.log
        )
        for name, one in space.parameters.items()
    }
    for trial in trials:
        steps, values = trial.curve.series("val_loss")
        study.add_trial(
            optuna.trial.create_trial(
                params=trial.config,
                distributions={name: ranges[name] for name in trial.config},
                value=trial.value,
                intermediate_values=dict(zip(steps.tolist(), values.tolist(), strict=True)),
            )
        )
    return study


def heated(runs: int, points: int, metrics: int) -> "ft.SeriesData":
    """Rooms in a row, each warmed by the one before it."""
    generator = np.random.default_rng(0)
    heat, values = generator.random((runs, points)), np.full((runs, points, metrics), 10.0)
    for point in range(1, points):
        inflow = np.column_stack([10 + 20 * heat[:, point], values[:, point - 1, :-1]])
        values[:, point] = 0.7 * values[:, point - 1] + 0.3 * inflow + generator.normal(0, 0.1, inflow.shape)
    names = {"metric_names": [f"room{index}" for index in range(metrics)], "control_names": ["heat"]}
    return ft.SeriesData(values, heat, **names)
