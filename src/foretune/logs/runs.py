"""One run as read from a log, and how to tell apart several runs that share a table's rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from foretune.logs.names import control_of, is_band, split_run, words_of
from foretune.records.curve import Curve, Floats

Series = tuple[Floats, Floats]  # steps and values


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
                start = round(float(values[0]) / (float(np.quantile(values, 0.5)) or 1), 3)
                candidates.setdefault(control, []).append((len(words_of(name)), start, name))
    return {control: min(found, key=lambda c: c[:2])[2] for control, found in candidates.items()}


def runs_side_by_side(curve: Curve) -> list[str]:
    """The runs named in columns of the form "RUN - METRIC"."""
    return list(dict.fromkeys(run for name in curve.metric_names if (run := split_run(name)[0])))


def narrow(log: Log, run: str) -> Log:
    """One of the runs that stand side by side, with its metrics under their plain names."""
    curve = log.curve
    names = [name for name in curve.metric_names if split_run(name)[0] == run and not is_band(name)]
    metrics = {split_run(name)[1]: curve.series(name) for name in names}
    sources = controls_among({name: values for name, (_, values) in metrics.items()})
    controls = {name: curve.control(name) for name in curve.control_names}
    controls |= {control: metrics[source] for control, source in sources.items()}
    narrowed = curve_of(metrics, controls, curve.horizon, run)
    narrowed.counter = log.counter
    return replace(log, curve=narrowed, sources=sources)


def curve_of(
    metrics: Mapping[str, Series], controls: Mapping[str, Series], horizon: float | None, name: str | None
) -> Curve:
    """A curve from series that each have steps of their own."""
    steps = all_steps(own for own, _ in (*metrics.values(), *controls.values()))
    return Curve(steps, aligned(metrics, steps), aligned(controls, steps), horizon=horizon, name=name)


def all_steps(parts: Iterable[Floats]) -> Floats:
    steps = np.sort(np.concatenate([[], *parts]), kind="stable")  # on sorted parts, far quicker than `unique`
    return steps[np.diff(steps, append=np.inf) > 0]


def aligned(series: Mapping[str, Series], steps: Floats) -> dict[str, Floats]:
    return {
        name: placed(len(steps), np.searchsorted(steps, own), cells) for name, (own, cells) in series.items()
    }


def placed(length: int, places: NDArray[np.integer], values: Floats) -> Floats:
    """A column that is empty but for these places. Of values that share one, the last stays."""
    cells, empty = np.empty(length), np.ones(length, dtype=bool)
    cells[places], empty[places] = values, False
    cells.flags.writeable = False  # so that the curve need not copy it
    return np.ma.masked_array(cells, empty)
