"""One run as read from a log, and how to tell apart several runs that share a table's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from foretune.logs.names import control_of, is_band, split_run, words_of
from foretune.records.curve import Curve, Floats


@dataclass(frozen=True)
class Log:
    """A curve, and how it was read."""

    curve: Curve
    format: str = ""
    counter: str | None = None  # the column that counts the steps; with none, rows are numbered from 1
    sources: Mapping[str, str] = field(default_factory=dict)  # the column that each control came from
    notes: tuple[str, ...] = ()


def controls_among(columns: Mapping[str, Floats]) -> dict[str, str]:
    """The column for each control. Columns of several runs side by side give none."""
    if len({split_run(name)[0] for name in columns} - {None}) > 1:
        return {}
    candidates: dict[str, list[tuple[int, float, str]]] = {}
    for name, cells in columns.items():
        if control := control_of(name):
            values = np.ma.compressed(cells[:10_000] if np.ma.count(cells[:10_000]) else cells)
            values = values[np.isfinite(values)]
            if len(values) and values.min() >= 0 and (control != "lr" or values.max() > 0):
                # Of several groups, take one that warms up from below: YOLO's biases start high.
                start = round(float(values[0] / (np.median(values) or 1)), 3)
                candidates.setdefault(control, []).append((len(words_of(name)), start, name))
    return {control: min(found, key=lambda c: c[:2])[2] for control, found in candidates.items()}


def runs_side_by_side(curve: Curve) -> list[str]:
    """The runs named in columns of the form "RUN - METRIC"."""
    return list(dict.fromkeys(run for name in curve.metric_names if (run := split_run(name)[0])))


def narrow(log: Log, run: str) -> Log:
    """One of the runs that stand side by side, with its metrics under their plain names."""
    curve = log.curve
    series = {
        split_run(name)[1]: curve.series(name)
        for name in curve.metric_names
        if split_run(name)[0] == run and not is_band(name)
    }
    steps = np.unique(np.concatenate([[], *(own for own, _ in series.values())]))
    metrics: dict[str, np.ma.MaskedArray] = {}
    for name, (own, values) in series.items():
        metrics[name] = np.ma.masked_all(len(steps))
        metrics[name][np.searchsorted(steps, own)] = values
    sources = controls_among(metrics)
    controls = {name: cells[np.searchsorted(curve.steps, steps)] for name, cells in curve.controls.items()}
    controls |= {control: metrics[source] for control, source in sources.items()}
    return replace(
        log, curve=Curve(steps, metrics, controls, horizon=curve.horizon, name=run), sources=sources
    )
