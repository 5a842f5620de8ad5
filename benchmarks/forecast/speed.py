"""Times reading logs, the forecast command and sampling, each beside its yardstick.

python -m benchmarks.forecast.speed [reading] [command] [sampling]
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import foretune as ft
from benchmarks import harness
from benchmarks.clocks import cost_of, medians
from benchmarks.forecast.baselines import chronos_bolt

EXAMPLE = harness.ROOT / "examples/half_a_run.csv"
ROWS = 1_000_000


def verdict(ratio: float, target: float) -> str:
    return f"{ratio:.2f}x" + (f" (misses {target:g}x)" if ratio > target else "")


def long_run() -> pl.DataFrame:
    steps, noise = np.arange(1, ROWS + 1), np.random.default_rng(0).normal(0, 0.02, (2, ROWS))
    train, validation = 2 + 8 / steps**0.3 + noise
    rates = 1e-3 * (1 - steps / (2 * ROWS))
    return pl.DataFrame({"step": steps, "lr": rates, "train_loss": train, "val_loss": validation})


def reading(folder: Path, repeats: int) -> str:
    dense, step = long_run(), pl.col("step")
    # As Lightning writes: the training and validation values of a step in rows of their own.
    sparse = dense.with_columns(
        step // 2, pl.when(step % 2 == 0).then("train_loss"), pl.when(step % 2 == 1).then("val_loss")
    )
    european = {"separator": ";", "decimal_comma": True}

    def write_state(path: Path) -> None:
        path.write_text(f'{{"log_history": {dense.write_json()}, "max_steps": {2 * ROWS}}}')

    cases = {
        "CSV": (dense.write_csv, pl.read_csv),
        "CSV, sparse rows that share steps": (sparse.write_csv, pl.read_csv),
        "CSV, semicolons and decimal commas": (
            partial(dense.write_csv, **european),
            partial(pl.read_csv, **european),
        ),
        "JSON Lines": (dense.write_ndjson, pl.read_ndjson),
        "trainer_state.json": (write_state, pl.read_json),
        "Parquet": (dense.write_parquet, pl.read_parquet),
    }
    rows = []
    for name, (write, read) in cases.items():
        write(path := folder / "log")
        ours, theirs = medians([partial(ft.read_log, path), partial(read, path)], repeats)
        size = f"{path.stat().st_size / 1e6:.0f}"
        rows.append([name, size, f"{1000 * ours:.0f}", f"{1000 * theirs:.0f}", verdict(ours / theirs, 2)])
    return harness.table(
        ["A million rows of four columns", "MB", "`read_log`, ms", "Polars, ms", "Ratio"], rows
    )


def command(folder: Path, repeats: int) -> str:
    long_run().write_csv(large := folder / "large.csv")
    forecast = [sys.executable, "-m", "foretune", "forecast"]
    cases = {
        "`import torch`": [sys.executable, "-c", "import torch"],
        "`foretune forecast`, the example log": [*forecast, EXAMPLE],
        "`foretune forecast`, a million rows": [*forecast, large],
    }
    calls = [partial(subprocess.run, line, check=True, stdout=subprocess.DEVNULL) for line in cases.values()]
    seconds, rows = medians(calls, repeats), []
    for (name, line), taken in zip(cases.items(), seconds, strict=True):
        megabytes = cost_of(line)["peak"] / 1e6
        memory = f"{megabytes:.0f}" + (" (misses 600)" if megabytes >= 600 else "")
        rows.append([name, f"{taken:.2f}", verdict(taken / seconds[0], 1.5), memory])
    return harness.table(["Process", "Seconds", "Ratio", "Peak memory, MB"], rows)


def sampling(folder: Path, repeats: int) -> str:
    import torch

    chronos, rows = chronos_bolt(), []
    dense = long_run().gather_every(ROWS // 500)
    longer = ft.Curve(
        dense["step"], {name: dense[name] for name in ("train_loss", "val_loss")}, {"lr": dense["lr"]}
    )
    for curve in (ft.read_log(EXAMPLE), longer):
        values = torch.tensor(curve.series("val_loss")[1], dtype=torch.float32)

        def ten_forecasts(values: torch.Tensor = values) -> None:
            for _ in range(10):
                chronos.predict(values, prediction_length=32)

        ours, theirs = medians([partial(ft.forecast, curve, samples=1000), ten_forecasts], 3 * repeats)
        rows.append([len(values), f"{1000 * ours:.0f}", f"{1000 * theirs:.0f}", verdict(ours / theirs, 1)])
    header = [
        "Points so far",
        "`ft.forecast`, 1,000 futures, ms",
        "Chronos-Bolt tiny, 10 forecasts, ms",
        "Ratio",
    ]
    return f"{harness.table(header, rows)}\n\nPyTorch threads: {torch.get_num_threads()}."


def main() -> None:
    parts = {part.__name__: part for part in (reading, command, sampling)}
    parser = harness.parser(__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in options.parts or parts:
            load = os.getloadavg()[0]
            result = parts[name](Path(folder), options.repeats)
            harness.write_section(
                f"forecast-{name}", f"{result}\n\n{harness.machine()}; load average {load:.1f} at the start."
            )


if __name__ == "__main__":
    main()
