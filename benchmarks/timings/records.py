"""Cases for spaces, curves, schedules and logs."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import foretune as ft
from benchmarks.timings import inputs
from benchmarks.timings.measuring import Row, case, fresh
from foretune.records.protocols import Setup


@case(20, "parameters", small=4)
def spaces(count):
    def use():
        for point in space.snap(points)[:100]:
            config = space.check(space.decode(point))
            space.allows(config), space.encode(config), space.is_active("drop0", config)

    def round_trip():
        ft.Space.from_json(inputs.branching_space(count).to_json()).complete({"kind0": "conv"})

    space, points = inputs.branching_space(count), np.random.default_rng(0).random((100, count))
    yield Row("`Space`, `Space.to_json`, `Space.from_json`, `Space.complete`", round_trip)
    yield Row(
        "`Space.snap`, `Space.decode`, `Space.check`, `Space.allows`, `Space.encode`, `Space.is_active`: "
        "100 configs",
        use,
    )


@case(100, "levels", small=5)
def parameters(levels):
    def use(make):
        parameter = make()
        parameter.validate()
        for unit in parameter.snap(np.linspace(0.01, 0.99, 100)).tolist():
            parameter.encode(parameter.check(parameter.decode(unit)))

    options = [f"option{index}" for index in range(levels)]
    for label, make in {
        "`Float`": partial(ft.Float, 0, 1, step=1 / levels),
        "`Int`": partial(ft.Int, 1, levels, log=True),
        "`Choice`": partial(ft.Choice, options),
        "`Normal`": partial(ft.Normal, 0, levels),
        "`LogNormal`": partial(ft.LogNormal, 0, 1 / levels),
    }.items():
        yield Row(f"{label}: 100 values, decoded, checked and encoded", partial(use, make))


@case(5000, "points of 20 metrics", small=50)
def curves(points):
    def append():
        grown = ft.Curve()
        for step in range(points):
            grown.append(step, cells)

    def read():
        named = [(curve.series(name), curve.last(name)) for name in curve.metric_names]
        return named, [curve.control(name) for name in curve.control_names], curve.steps, curve.last_step

    curve = inputs.curve(points, 20)
    steps, metrics, cells = curve.steps, curve.metrics, dict.fromkeys(curve.metric_names, 0.5)
    yield Row("`Curve`", partial(ft.Curve, steps, metrics))
    yield Row("`Curve.append` for each", append)
    columns = {name: values.tolist() for name, values in metrics.items()}
    yield Row("`Curve.extend`", partial(lambda steps: ft.Curve().extend(steps, columns, {}), steps.tolist()))
    yield Row(
        "`Curve.series`, `Curve.last`, `Curve.control`, `Curve.metric_names`, `Curve.control_names`, "
        "`Curve.steps`, `Curve.last_step`",
        read,
    )
    yield Row("`Curve.metrics`, `Curve.controls`", lambda: (curve.metrics, curve.controls))
    yield Row("`Curve.until`", partial(curve.until, steps[points // 10]))


@case(1000, "trials", small=10)
def trials(count):
    def make():
        made = [ft.Trial(number, ft.State("complete"), {}, ft.Curve(), 0, (1.0,)) for number in range(count)]
        return [ft.UsageError(trial.value) for trial in made]

    yield Row("`Trial`, `Trial.value`, `State`, `UsageError`", make)


@case(100_000, "updates", small=1000)
def schedules(steps):
    updates, setup = np.arange(steps, dtype=float), Setup({"lr": 0.01}, steps)
    knots = updates[::100]
    for label, make in {
        "`schedules.Constant`": ft.schedules.Constant,
        "`schedules.Linear`": ft.schedules.Linear,
        "`schedules.Cosine`": ft.schedules.Cosine,
        "`schedules.WSD`": ft.schedules.WSD,
        "`schedules.InverseSqrt`": ft.schedules.InverseSqrt,
        "`schedules.Step`": ft.schedules.Step,
        "`schedules.Table`, a knot for 100 updates": partial(ft.schedules.Table, knots, lr=1 / (1 + knots)),
    }.items():
        yield Row(label, lambda make=make: make().plan(ft.Curve(), setup)(updates))


@case(100, "columns, 2,000 rows", small=5)
def wide_logs(columns):
    table = inputs.log_table(2000, columns)
    table.write_csv("wide.csv")
    table.write_ndjson("wide.jsonl")
    long = table.head(200).unpivot(index="step", variable_name="key").drop_nulls().sort("step")
    long.write_csv("long.csv")
    nested = table.select("step", "lr", "val_loss", norm=pl.struct(pl.selectors.starts_with("norm")))
    nested.write_ndjson("nested.jsonl")
    for label, path, parse in (
        ("`read_log`, CSV", "wide.csv", pl.read_csv),
        ("JSON Lines", "wide.jsonl", pl.read_ndjson),
        ("JSON Lines, nested", "nested.jsonl", pl.read_ndjson),
        ("`key` and `value` CSV, 200 steps", "long.csv", pl.read_csv),
    ):
        yield Row(label, partial(ft.read_log, path), "Polars", partial(parse, path))


@case(2000, "steps", small=50)
def framework_logs(steps):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    rows = inputs.log_table(steps, 3).to_dicts()
    history = [{name: value for name, value in row.items() if value is not None} for row in rows]
    history[1]["train_loss"] = float("nan")
    Path("trainer_state.json").write_text(json.dumps({"log_history": history}, indent=2))
    with SummaryWriter("events", max_queue=10 * steps) as writer:
        for row in history:
            for name in ("lr", "train_loss"):
                writer.add_scalar(name, row[name], row["step"])
    yield Row(
        "`trainer_state.json` with a NaN",
        partial(ft.read_log, "trainer_state.json"),
        "`json.loads`",
        lambda: json.loads(Path("trainer_state.json").read_text()),
    )
    Path("train.log").write_text(
        "".join(f"INFO step {r['step']} | loss {r['train_loss']:.4f}\n" for r in rows)
    )
    yield Row("Printed output", partial(ft.read_log, "train.log"))
    yield Row(
        "An event file",
        partial(ft.read_log, "events"),
        "TensorBoard",
        lambda: EventAccumulator("events", {"scalars": 0}).Reload(),
    )


@case(50, "runs of 200 rows", small=3)
def many_logs(runs):
    folder = inputs.log_folder(runs)
    yield Row(
        "`read_logs`, a folder",
        partial(ft.read_logs, folder),
        "Polars",
        lambda: [pl.read_csv(path) for path in Path(folder).rglob("*.csv")],
    )
    curves = ft.read_logs(folder)
    yield Row("`write_pool`", lambda: ft.write_pool(curves, fresh("pool.parquet")))
    ft.write_pool(curves, "pool.parquet")
    yield Row(
        "`read_logs`, a pool",
        partial(ft.read_logs, "pool.parquet"),
        "Polars",
        lambda: pl.read_parquet("pool.parquet").partition_by("run"),
    )
