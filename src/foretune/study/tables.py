"""A study's trials and their curves as Polars tables."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from foretune.records.trial import Trial
from foretune.space import pack
from foretune.store.ledger import Ledger
from foretune.study.results import as_data


def trial_table(ledger: Ledger) -> pl.DataFrame:
    """A row for each trial: its parameters, its objectives, and the last value of every other metric."""
    rows = [as_data(ledger, trial) for trial in ledger.trials]
    declared = [entry["name"] for entry in ledger.settings["space"]["parameters"]]
    objectives = [objective.name for objective in ledger.objectives]
    own = ("step", "seconds", "seed", "origin", "violation", "forecast", "reason")
    # These give way to a parameter or metric of the same name.
    later = ("forecast_spread", "trained", "parent", "branched_at")
    columns = {name: [row[name] for row in rows] for name in ("number", "state", "value")}
    taken = {*columns, *own}
    for prefix, part, names in (
        ("config", "config", _names([declared, *(row["config"] for row in rows)])),
        ("metric", "values", [name for name in objectives if name != "value" or name != objectives[0]]),
        (
            "metric",
            "metrics",
            [name for name in _names(row["metrics"] for row in rows) if name not in objectives],
        ),
        ("tag", "tags", _names(row["tags"] for row in rows)),
    ):
        columns |= {_free(name, prefix, taken): [row[part].get(name) for row in rows] for name in names}
    columns |= {name: [row[name] for row in rows] for name in own}
    columns |= {_free(name, "trial", taken): [row[name] for row in rows] for name in later}
    columns[_free("decisions", "trial", taken)] = [
        "; ".join(f"{one.action} at {one.step:g}: {one.reason}" for one in trial.decisions) or None
        for trial in ledger.trials
    ]
    return _frame(columns)


def point_table(trials: Sequence[Trial]) -> pl.DataFrame:
    """A row for each point of each curve. A cell is null where nothing was measured."""
    lengths = [len(trial.curve) for trial in trials]
    starts = np.cumsum([0, *lengths])
    columns = [
        pl.Series("number", np.repeat([trial.number for trial in trials], lengths).astype(np.int64)),
        pl.Series("step", np.concatenate([np.zeros(0, np.int64), *(trial.curve.steps for trial in trials)])),
    ]
    taken = {"number", "step"}
    for prefix, part in (("metric", "metrics"), ("control", "controls")):
        pieces: dict[str, list[tuple[int, np.ma.MaskedArray]]] = {}
        for start, trial in zip(starts, trials, strict=False):
            for name, cells in getattr(trial.curve, part).items():
                pieces.setdefault(name, []).append((start, cells))
        for name, parts in pieces.items():
            values, empty = np.zeros(starts[-1]), np.ones(starts[-1], dtype=bool)
            for start, cells in parts:
                values[start : start + len(cells)], empty[start : start + len(cells)] = cells.data, cells.mask
            columns.append(pl.Series(_free(name, prefix, taken), values).scatter(np.flatnonzero(empty), None))
    return pl.DataFrame(columns)


def _names(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(name for group in groups for name in group))


def _free(name: str, prefix: str, taken: set[str]) -> str:
    while name in taken:
        name = f"{prefix}.{name}"
    taken.add(name)
    return name


def _frame(columns: dict[str, list[Any]]) -> pl.DataFrame:
    """A column of one type keeps it. One of mixed types, or of lists, becomes JSON text."""
    series = []
    for name, cells in columns.items():
        kinds = set(map(type, cells)) - {type(None)}
        if kinds <= {float} or kinds == {float, int}:
            series.append(pl.Series(name, cells, pl.Float64, strict=False))
        elif kinds in ({bool}, {str}) or (kinds == {int} and all(abs(cell or 0) < 2**63 for cell in cells)):
            series.append(pl.Series(name, cells))
        else:
            texts = [
                cell if cell is None or type(cell) is str else json.dumps(_listed(cell)) for cell in cells
            ]
            series.append(pl.Series(name, texts, pl.String))
    return pl.DataFrame(series)


def _listed(cell: Any) -> Any:
    return [_listed(part) for part in cell] if isinstance(cell, list | tuple) else pack(cell)
