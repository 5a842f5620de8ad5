"""Curves for sharing: a table of numbers with no config, run name, path or time in it."""

from collections.abc import Collection, Iterable
from os import PathLike
from pathlib import Path

import numpy as np

from foretune.errors import UnknownNameError, UsageError
from foretune.logs.names import CONTROLS, anonymous, by_interest
from foretune.logs.spreadsheet import as_csv
from foretune.messages import listed
from foretune.records.curve import Curve

VERSION = "foretune-pool/1"


def write_pool(curves: Iterable[Curve], path: str | PathLike[str], keep: Collection[str] = ()) -> int:
    """Write a .parquet or .csv file that `read_logs` reads back, and return the number of runs in it.

    Runs are numbered. Metrics are renamed by split and kind, as "val_loss", since their own names may tell of
    a data set or a customer. Where several would share a name, the main one is kept. Other columns are left
    out, but for those in `keep`, which also keep their names.
    """
    import polars as pl

    path = Path(path)
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise UsageError(f"{path}: a pool of curves is a .parquet or .csv file")
    tables: list[pl.DataFrame] = []
    curves = list(curves)
    found = dict.fromkeys(name for curve in curves for name in curve.metric_names)
    if unknown := [name for name in keep if name not in found]:
        raise UnknownNameError(
            f"no run has a metric {unknown[0]!r} to keep; found: {listed(found) or 'none'}"
        )
    for curve in curves:
        metrics, controls = curve.metrics, curve.controls
        columns = {anonymous(name): metrics[name] for name in reversed(by_interest(metrics))}
        columns |= {name: metrics[name] for name in keep if name in metrics}
        if not len(curve) or not columns:
            continue
        columns = dict(sorted(columns.items())) | {
            name: controls[name] for name in CONTROLS if name in controls
        }
        table = pl.DataFrame({"format": VERSION, "run": len(tables), "step": curve.steps.astype(np.float64)})
        cells = [
            pl.Series(name, c.data).set(pl.Series(np.ma.getmaskarray(c)), None) for name, c in columns.items()
        ]
        tables.append(table.with_columns(*cells, horizon=pl.lit(curve.horizon, pl.Float64)))
    if not tables:
        raise UsageError(
            "no curve has a loss, perplexity, accuracy or error to pool: name metrics like val_loss"
        )
    pool = pl.concat(tables, how="diagonal")
    if path.suffix.lower() == ".csv":
        path.write_text(as_csv(pool), encoding="utf-8", newline="")
    else:
        pool.write_parquet(path)
    return len(tables)
