"""The step of each row: which column counts them, and which rows a resumed run has superseded."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foretune.logs.names import counters_among, counts_epochs
from foretune.records.curve import Floats

Flags = NDArray[np.bool_]

_MOST_RESTARTS = 1000


def count_steps(columns: Mapping[str, pl.Series], counter: str, held_out: pl.Series | None) -> Floats:
    """The step of each row.

    A row with no step of its own belongs to the row before. So does a validation row of MMCV, which counts
    validation batches, and one of MMEngine that counts epochs while its training rows count updates.
    """
    steps = columns[counter]
    if not steps.is_finite().all():
        steps = steps.set(~steps.is_finite().fill_null(True), None)
    if "lr" in columns and {"data_time", "iter"} & set(columns):
        if held_out is None:
            if "data_time" in columns or counter != "iter":
                behind = steps < steps.set(columns["lr"].is_null(), None).forward_fill()
                steps = steps.set(behind.fill_null(False), None)
        elif "data_time" in columns or (held_out.sum() > 1 and steps.filter(held_out).n_unique() == 1):
            steps = steps.set(held_out, None)
    epoch = _epoch_column(columns)
    if epoch not in (None, counter) and (steps.has_nulls() or not steps.is_sorted()):
        steps = _across_epochs(steps, columns[str(epoch)])
    return (steps.forward_fill().fill_null(0) if steps.has_nulls() else steps).to_numpy()


def step_after(epochs: float, steps: Floats, counter: str, columns: Mapping[str, pl.Series]) -> float | None:
    """The step at which this many epochs are over, where the log shows the length of one."""
    if counts_epochs(counter):
        return epochs - bool(steps.min() == 0)
    if (name := _epoch_column(columns)) is None:
        return None
    begun = columns[name] + (columns[name].min() == 0)
    length = (pl.Series(steps) / begun).to_numpy()
    length = length[np.isfinite(length)].max(initial=0)
    return float(np.ceil(length) * epochs) or None


def _epoch_column(names: Iterable[str]) -> str | None:
    return next(filter(counts_epochs, counters_among(names)), None)


def _across_epochs(steps: pl.Series, epochs: pl.Series) -> pl.Series:
    """Add up a counter that starts again with each epoch."""
    both = pl.DataFrame({"step": steps, "epoch": epochs}).drop_nulls()
    step, epoch = both["step"].to_numpy(), both["epoch"].to_numpy()
    if not (np.abs(epoch) < 1e9).all() or (epoch % 1).any() or not (np.abs(step) < 1e15).all():
        return steps
    turns = np.flatnonzero(np.diff(epoch) > 0)
    if not len(turns) or np.mean(step[turns + 1] <= step[turns]) < 0.9:
        return steps
    length = float(step.max() + (step.min() == 0))
    return steps + (epochs.forward_fill() - float(min(epoch.min(), 1))) * length


def counted_on(steps: Floats, losses: Floats) -> Floats:
    """Add up a counter that starts over while the loss goes on from where it was, as after a second `fit`.

    Where the loss starts over too, so did the run, and the steps stay as they are. `losses` has NaN in gaps.
    """
    rows = np.flatnonzero(np.isfinite(losses))
    own, values = steps[rows], losses[rows]
    restarts = np.flatnonzero((own[1:] < own[:-1]) & (own[1:] <= own[:1])) + 1
    if not len(restarts) or np.abs(steps).max() > 1e15 or is_unordered(steps):
        return steps
    shifts, shift = np.zeros(len(steps)), 0.0
    for restart in restarts[:_MOST_RESTARTS]:
        last = values[restart - 1]
        goes_on = restart >= 3 and abs(values[restart] - last) < (values[0] - last) / 4
        between = steps[rows[restart - 1] : rows[restart] + 1]
        row = rows[restart - 1] + 1 + int(np.argmax(between[1:] < between[:-1]))
        change = steps[row - 1] + (steps[row] == 0) * (own[1] - own[0]) if goes_on else -shift
        shifts[row], shift = change, shift + change
    return steps + np.cumsum(shifts) if shifts.any() else steps


def is_unordered(steps: Floats) -> bool:
    """Whether rows were sorted by something else, or newest first: no run resumes that often."""
    changes = np.diff(steps)
    falls, rises = np.count_nonzero(changes < 0), np.count_nonzero(changes > 0)
    return bool((falls > 1 and not rises) or falls > max(2, rises / 3))


def surviving(steps: Floats, measured: Iterable[Flags]) -> Flags:
    """Which rows stand. Where a metric's own steps go back, all earlier rows from that step on are void.

    A row that only brings new names, such as a final test logged at step 0, voids nothing.
    """
    restarts = np.full(len(steps) + 1, np.inf)
    for present in measured:
        rows = np.flatnonzero(present)
        back = rows[1:][np.diff(steps[rows]) < 0]
        restarts[back] = steps[back]
    earliest_later_restart = np.minimum.accumulate(restarts[::-1])[::-1][1:]
    # Rows at the very step of a restart stay: later cells replace theirs, name by name.
    return steps <= earliest_later_restart
