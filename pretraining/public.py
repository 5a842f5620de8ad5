"""Public collections of training curves as corpora, split by whole tasks.

python -m pretraining.public --data CURVES_FOLDER
"""

import argparse
import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from foretune.records.curve import Curve, Floats
from pretraining import algoperf_rates, corpus
from pretraining.corpus import Record, Split

# A task is in the split of the first entry that its name starts with, and otherwise in "train".
HELD_OUT: dict[str, Split] = {
    "llama/slimpajama": "test",
    "llama/openwebtext2-llama_norm-12x640": "dev",
    "multipowerlaw/": "test",
    "taskset/imdb_patch32_GRU": "test",
    "taskset/imdb_patch32_IRNN": "test",
    "taskset/imdb_patch32_LSTM128_bs128": "dev",
    "taskset/imdb_patch32_VRNN64_relu": "dev",
    "deepobs/cifar100_allcnnc": "test",
    "deepobs/fmnist_2c2d": "test",
    "deepobs/tolstoi_char_rnn": "test",
    "deepobs/cifar10_3c3d": "dev",
    "algoperf/wmt": "test",
    "algoperf/ogbg": "test",
    "algoperf/imagenet_vit": "dev",
    "algoperf/librispeech_deepspeech": "dev",
}
# DeepOBS logs epochs. These sizes of its training sets (Tolstoi's is approximate) turn them into updates.
DEEPOBS_EXAMPLES = {
    "cifar10": 50_000,
    "cifar100": 50_000,
    "fmnist": 60_000,
    "mnist": 60_000,
    "quadratic": 1_000,
    "svhn": 64_000,  # DeepOBS takes only so many of the images
    "tolstoi": 52_000,
}
ALGOPERF_LOSSES = ("loss", "ctc_loss")
ALGOPERF_SCORES = ("accuracy", "ssim", "wer")
FEWEST_POINTS = 8
MOST_POINTS = 256


def split_of(task: str) -> Split:
    return next((split for start, split in HELD_OUT.items() if task.startswith(start)), "train")


def load(folder: Path, split: Split, collection: str | None = None, *, thin: bool = True) -> list[Record]:
    """The runs of a split, from one collection or all. With `thin`, a metric keeps about 256 points."""
    names = [collection] if collection else list(COLLECTIONS)
    records = corpus.join(COLLECTIONS[name](Path(folder), split) for name in names)
    return [replace(run, curve=_thinned(run.curve)) for run in records] if thin else records


def _thinned(curve: Curve) -> Curve:
    """Every nth validation row and the last row: single measurements, and the mean of each control."""
    steps, metrics = curve.steps, curve.metrics
    if len(steps) <= MOST_POINTS:
        return curve
    measured = np.flatnonzero(~np.ma.getmaskarray(metrics["val_loss"]))
    stride = math.ceil(len(measured) / MOST_POINTS)
    rows = np.unique(np.r_[: measured[0], measured[::stride], measured[-1], len(steps) - 1])
    controls = {}
    for name, cells in curve.controls.items():
        total = np.cumsum(cells.data * np.diff(steps, prepend=steps[0]))[rows]
        controls[name] = np.r_[cells.data[0], np.diff(total) / np.diff(steps[rows])]
    metrics = {name: cells[rows] for name, cells in metrics.items()}
    return Curve(steps[rows], metrics, controls, horizon=curve.horizon, name=curve.name)


def _curve(name: Any, steps: Floats, metrics: Mapping[str, Any], **controls: Any) -> Curve:
    columns = {key: np.broadcast_to(value, len(steps)) for key, value in controls.items()}
    return Curve(steps, metrics, columns, horizon=float(steps[-1]), name=str(name))


def _interval_means(rates: Floats) -> Floats:
    """A curve holds the mean rate since the point before, where these sources log the rate at the point."""
    return np.r_[rates[0], (rates[1:] + rates[:-1]) / 2]


def _runs(
    folder: Path, split: Split, task_of: Callable[[dict[str, Any]], str]
) -> Iterator[tuple[str, dict[str, Any], pl.DataFrame]]:
    rows = pl.read_parquet(folder / "curves.parquet").partition_by("run", as_dict=True)
    for run in pl.read_csv(folder / "runs.csv", infer_schema_length=None).iter_rows(named=True):
        if split_of(task := task_of(run)) == split and (run["run"],) in rows:
            yield task, run, rows[run["run"],]


def _llama(folder: Path, split: Split) -> list[Record]:
    """The table already repeats a parent's prefix in each of its branches."""
    pattern = "llama/{dataset}-{model}-{n_layer}x{n_embd}"
    runs = list(_runs(folder / "llama_schedules", split, pattern.format_map))
    index = {run["run"]: number for number, (_, run, _) in enumerate(runs)}
    records = []
    for task, run, rows in runs:
        steps, logged = rows["step"].to_numpy(), rows.drop_nulls("lr")[:-1]  # the last is 0 in any schedule
        rates = np.interp(steps, np.r_[0, logged["step"]], np.r_[0, logged["lr"]])
        metrics = {name: rows[name].to_list() for name in ("train_loss", "val_loss")}
        curve = _curve(
            run["run"], steps, metrics, lr=_interval_means(rates), weight_decay=run["weight_decay"]
        )
        parent = index.get(run["parent_run"])
        records.append(Record(task, curve, parent, None if parent is None else run["own_first_step"]))
    return records


def _multipowerlaw(folder: Path, split: Split) -> list[Record]:
    warmup_steps, peak = 2160, 3e-4
    records = []
    for path in sorted(folder.glob("multipowerlaw/csv_*/*.csv")):
        if split_of(task := f"multipowerlaw/{path.parent.name.removeprefix('csv_')}M") == split:
            rows = pl.read_csv(path, infer_schema_length=None)
            warmup = np.linspace(0, warmup_steps, 17)
            warmup = warmup[warmup < rows["step"][0]]
            rates = _interval_means(np.r_[peak * warmup / warmup_steps, rows["lr"]])
            losses = [None] * len(warmup) + rows["loss"].to_list()
            curve = _curve(path.stem, np.r_[warmup, rows["step"]], {"val_loss": losses}, lr=rates)
            records.append(Record(task, curve))
    return records


def _taskset(folder: Path, split: Split) -> list[Record]:
    """TaskSet's `adam8p`: 10,000 updates, a linear times an exponential decay, and l2 |w|^2 in the loss."""
    steps = np.linspace(0, 10_000, 51)
    records = []
    for path in sorted(folder.glob("taskset/*.npz")):
        if split_of(task := f"taskset/{path.stem}") != split:
            continue
        with np.load(path) as file:
            names, settings, train, valid = (file[key] for key in ("hp_names", "hp", "train", "valid"))
        for number, row in enumerate(settings):
            setting = dict(zip(names, row, strict=True))
            decay = np.maximum(1 - setting["linear_decay"] * steps, 0)
            decay *= np.exp(-setting["exponential_decay"] * steps)
            curve = _curve(
                number,
                steps,
                {"train_loss": train[number], "val_loss": valid[number]},
                lr=_interval_means(setting["learning_rate"] * decay),
                weight_decay=2 * setting["l2"],
                momentum=setting["beta1"],
            )
            records.append(Record(task, curve))
    return records


def _deepobs(folder: Path, split: Split) -> list[Record]:
    """An empty loss is a diverged one, and becomes NaN."""
    records = []
    for task, run, rows in _runs(folder / "deepobs", split, "deepobs/{testproblem}".format_map):
        metrics = {}
        for ours, theirs in (("train", "train"), ("val", "test")):
            metrics[f"{ours}_loss"] = rows[f"{theirs}_losses"].to_numpy()
            if rows[f"{theirs}_accuracies"].count():
                metrics[f"{ours}_accuracy"] = rows[f"{theirs}_accuracies"].to_numpy()
        updates = DEEPOBS_EXAMPLES[run["testproblem"].partition("_")[0]] // run["batch_size"]
        settings = json.loads(run["hyperparams"])
        momentum = settings.get("momentum", settings.get("beta1", 0))
        steps = rows["epoch"].to_numpy() * updates
        curve = _curve(run["run"], steps, metrics, lr=run["learning_rate"], momentum=momentum)
        records.append(Record(task, curve))
    return records


def _algoperf(folder: Path, split: Split) -> list[Record]:
    """The table holds no rate, so most runs have no controls."""

    def task_of(run: dict[str, Any]) -> str:
        return "algoperf/" + run["workload"].removesuffix("_jax").removesuffix("_pytorch")

    records = []
    for task, run, rows in _runs(folder / "algoperf", split, task_of):
        metrics = {}
        for ours, theirs in (("train", "train"), ("val", "validation")):
            for kind, sources in (("loss", ALGOPERF_LOSSES), ("accuracy", ALGOPERF_SCORES)):
                if source := next((name for name in sources if rows[f"{theirs}/{name}"].count()), None):
                    values = rows[f"{theirs}/{source}"].to_numpy()
                    values = 1 - values if source == "wer" else values
                    metrics[f"{ours}_{kind}"] = values if kind == "loss" else values.clip(0, 1)
        if len(rows) >= FEWEST_POINTS and "val_loss" in metrics:
            steps, name = rows["global_step"].to_numpy(), f"{run['submission']}-{run['run']}"
            records.append(Record(task, _curve(name, steps, metrics, **algoperf_rates.controls(run, steps))))
    return records


COLLECTIONS = {
    "llama": _llama,
    "multipowerlaw": _multipowerlaw,
    "deepobs": _deepobs,
    "taskset": _taskset,
    "algoperf": _algoperf,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds a folder for each collection")
    parser.add_argument("--out", type=Path, default=corpus.FOLDER)
    options = parser.parse_args()
    for split in ("train", "dev"):
        corpus.save_split(load(options.data, split), options.out / f"public-{split}.npz", bits=16)


if __name__ == "__main__":
    main()
