"""Pre-train the forecaster on the simulator and on corpora of real runs. An interrupted run resumes.

python -m pretraining.train work/corpus/*-train.npz --out work/model --seconds 7200
"""

import argparse
import json
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from foretune.forecasting.fitting import Training, train
from foretune.forecasting.pretrained.dice import Dice
from foretune.forecasting.pretrained.examples import Family, Library
from foretune.forecasting.pretrained.model import PretrainedForecaster
from foretune.forecasting.pretrained.network import Network, Size
from foretune.forecasting.pretrained.training import held_out_loss, mixed_loss
from foretune.records.curve import Curve
from pretraining import corpus

# Shares of the real examples. Within a group, every task has the same share. AlgoPerf's ImageNet runs are a
# group of their own: they are the only long, strongly regularised ones, which many users' runs resemble.
GROUPS = {"zoo": 0.4, "imagenet": 0.27, "algoperf": 0.1, "deepobs": 0.07, "taskset": 0.06, "llama": 0.1}
METRICS = {"val_loss": 0.55, "train_loss": 0.23, "val_accuracy": 0.18, "train_accuracy": 0.04}
CHECKPOINT_SECONDS = 60


def as_augmented(curve: Curve, rng: np.random.Generator) -> Curve:
    """The run as most vision code would log it, or else with its validation metrics alone.

    AlgoPerf measures the training loss on clean images. A mean over mixed-up batches is smooth, and stays far
    above the validation loss. A model that has seen only the first kind learns to know such runs by it.
    """
    metrics = {name: cells for name, cells in curve.metrics.items() if name.startswith("val")}
    if "val_loss" in metrics and rng.random() < 0.7:
        loss = metrics["val_loss"].filled(np.nan)
        lag = rng.integers(1, 6)
        smooth = np.convolve(np.pad(loss, (lag, 0), "edge"), np.ones(lag + 1) / (lag + 1), "valid")
        metrics["train_loss"] = smooth + rng.uniform(0.1, 0.42) * (loss[0] - smooth)
    return Curve(curve.steps, metrics, curve.controls)


def library_of(records: Sequence[corpus.Record], device: str) -> Library:
    tasks, rng = defaultdict(list), np.random.default_rng(0)
    for record in records:
        group = "imagenet" if "imagenet" in record.task else record.collection
        tasks[group, record.task].append(record.curve)
        if group == "imagenet":
            tasks[group, f"{record.task}, augmented"].append(as_augmented(record.curve, rng))
    sizes = Counter(group for group, _ in tasks)
    return Library(
        [
            Family(curves, metric, GROUPS[group] / sizes[group] * share)
            for (group, _), curves in tasks.items()
            for metric, share in METRICS.items()
        ],
        device,
    )


def read(paths: Sequence[Path]) -> list[corpus.Record]:
    return [record for path in paths for record in corpus.load(path)]


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpora", nargs="*", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--dev", nargs="*", type=Path, default=[], help="corpora whose loss is printed")
    parser.add_argument("--start", type=Path, help="a saved forecaster to go on from")
    parser.add_argument("--seconds", type=float, default=7200)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--rate", type=float, default=1e-3)
    parser.add_argument("--real-share", type=float, default=0.4)
    parser.add_argument(
        "--widening", type=float, default=1.25, help="of the intervals; choose it on dev tasks"
    )
    parser.add_argument("--size", type=int, nargs=3, default=[], metavar=("LAYERS", "WIDTH", "HEADS"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--float32", action="store_true", help="for a processor that lacks bfloat16")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    return parser.parse_args()


def main() -> None:
    options = parse()
    torch.manual_seed(options.seed)
    state = options.out / "progress.json"
    spent = json.loads(state.read_text())["seconds"] if state.exists() else 0.0
    if spent >= options.seconds:
        print(f"{options.out} is already trained for {spent:.0f} seconds")
        return
    source = options.out / "weights" if spent else options.start
    network = PretrainedForecaster.load(source).network if source else Network(Size(*options.size))
    network.to(options.device)
    dice = Dice.seeded(options.seed + round(spent), options.device)
    library = library_of(read(options.corpora), options.device)
    loss = mixed_loss(network, library, dice, options.batch, options.real_share, half=not options.float32)
    dev = read(options.dev)
    checks = {
        name: held_out_loss(
            network,
            library_of([r for r in dev if r.collection == name], options.device),
            dice,
            options.batch,
            4,
        )
        for name in sorted({record.collection for record in dev})
    }
    if options.compile:
        for block in network.transformer.blocks:
            block.compile(dynamic=False)
        for update in range(3):  # every shape is compiled before the clock starts
            loss(update).backward()
    began = saved = time.monotonic()

    def checkpoint(seconds: float) -> None:
        PretrainedForecaster(network, options.widening).save(options.out / "weights")
        state.write_text(json.dumps({"seconds": seconds}))
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            print(f"{seconds:.0f} s", {name: round(check(), 4) for name, check in checks.items()}, flush=True)

    def progress(done: int, planned: int) -> None:
        nonlocal saved
        if time.monotonic() - saved > CHECKPOINT_SECONDS:
            checkpoint(spent + time.monotonic() - began)
            saved = time.monotonic()

    # A resumed run takes up the linear decay where it was left.
    left = options.seconds - spent
    training = Training(10**9, seconds=left, rate=options.rate * left / options.seconds, warmup=0.04)
    losses = train(network, loss, training, progress=progress).losses
    checkpoint(options.seconds)
    tenths = [round(float(np.nanmean(part)), 3) for part in np.array_split(losses, 10)]
    print(f"{len(losses)} updates of {options.batch}, {np.isnan(losses).sum()} not finite; losses: {tenths}")


if __name__ == "__main__":
    main()
