"""Reads results out of trials: the Pareto front, re-runs with their spread, and tables."""

import dataclasses
import json
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from foretune.records.trial import SET_ASIDE, UNFINISHED, Config, State, Trial
from foretune.space import pack
from foretune.store.ledger import Ledger, can_win
from foretune.store.meter import BUDGETED

if TYPE_CHECKING:
    import polars as pl

RERUN_OF = "rerun_of"
_CUT_SHORT = (*SET_ASIDE, State.DIVERGED)


def ranked(ledger: Ledger) -> list[Trial]:
    """The trials that could be the best, from the best down."""
    return sorted(filter(can_win, ledger.trials), key=ledger.rank)


def front(ledger: Ledger) -> list[Trial]:
    """The trials that no other beats on one objective without losing on another, by the first objective."""
    trials = ranked(ledger)
    losses = np.array([ledger.rank(trial)[:-1] for trial in trials]).reshape(
        len(trials), len(ledger.objectives)
    )
    # In this order, only an earlier trial can dominate a later one, and equal results are neighbours.
    is_new = np.concatenate([[True], (losses[1:] != losses[:-1]).any(axis=1)])[: len(trials)]
    distinct = losses[is_new]
    if losses.shape[1] == 2:
        kept = distinct[:, 1] < np.minimum.accumulate(np.concatenate([[np.inf], distinct[:-1, 1]]))
    else:
        kept, left = np.zeros(len(distinct), dtype=bool), np.arange(len(distinct))
        while len(left):
            kept[left[0]] = True
            left = left[(distinct[left] < distinct[left[0]]).any(axis=1)]
    return [trial for trial, keep in zip(trials, kept[np.cumsum(is_new) - 1], strict=True) if keep]


@dataclass(frozen=True)
class Reruns:
    """The first objective of one trial's config on fresh seeds. The score that picked it is left out."""

    trial: Trial
    values: tuple[float, ...]
    lost: int  # re-runs that diverged, failed or broke a limit

    @property
    def config(self) -> Config:
        return self.trial.config

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values) if self.values else math.nan

    @property
    def std(self) -> float:
        return statistics.stdev(self.values) if len(self.values) > 1 else math.nan

    def __repr__(self) -> str:
        return (
            f"Reruns(trial {self.trial.number}: {self.mean:.4g} +- {self.std:.2g} "
            f"on {len(self.values)} seeds, {self.lost} lost)"
        )


def reruns(ledger: Ledger) -> list[Reruns]:
    """For each trial that was re-run: the most reliable first, and among those the best mean."""
    groups: dict[int, list[Trial]] = {}
    for trial in ledger.trials:
        if trial.origin == "rerun" and trial.state not in UNFINISHED:
            groups.setdefault(trial.tags[RERUN_OF], []).append(trial)
    summaries = []
    for number, group in groups.items():
        values = tuple(
            trial.values[0] for trial in group if trial.state is State.COMPLETE and not trial.violation
        )
        summaries.append(Reruns(ledger.trials[number], values, len(group) - len(values)))
    sign = ledger.objectives[0].sign
    return sorted(summaries, key=lambda one: (one.lost / (one.lost + len(one.values)), sign * one.mean))


def compute(ledger: Ledger) -> dict[str, float] | None:
    """The full runs used, and those saved against running each trial from its start to its end."""
    if not ledger.length:
        return None
    saved = sum(steps_saved(ledger, trial) or 0 for trial in ledger.trials)
    return {"used": ledger.used, "saved": saved / ledger.length}


def steps_saved(ledger: Ledger, trial: Trial) -> float | None:
    """A trial's part in `compute`; None for one that has no part in it."""
    if not ledger.length or trial.origin not in BUDGETED:
        return None
    if trial.state is State.COMPLETE:
        return (trial.curve.last_step or ledger.length) - trial.trained
    return ledger.length - trial.trained if trial.state in _CUT_SHORT else None


def as_data(ledger: Ledger, trial: Trial) -> dict[str, Any]:
    """A trial without its curve, as plain data."""
    return {
        "number": trial.number,
        "state": trial.state.value,
        "value": trial.value,
        "values": {one.name: value for one, value in zip(ledger.objectives, trial.values, strict=False)},
        "config": trial.config,
        "metrics": {name: trial.curve.last(name) for name in trial.curve.metric_names},
        "step": trial.curve.last_step,
        "seconds": trial.seconds,
        "seed": trial.seed,
        "origin": trial.origin,
        "violation": trial.violation,
        "forecast": trial.forecast,
        "forecast_spread": trial.forecast_spread,
        "reason": trial.reason,
        "trained": trial.trained,
        "parent": trial.parent,
        "branched_at": trial.branched_at,
        "decisions": [dataclasses.asdict(decision) for decision in trial.decisions],
        "tags": dict(trial.tags),
    }


def trial_table(ledger: Ledger) -> "pl.DataFrame":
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


def point_table(trials: Sequence[Trial]) -> "pl.DataFrame":
    """A row for each point of each curve. A cell is null where nothing was measured."""
    import polars as pl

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


def _frame(columns: dict[str, list[Any]]) -> "pl.DataFrame":
    """A column of one type keeps it. One of mixed types, or of lists, becomes JSON text."""
    import polars as pl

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
