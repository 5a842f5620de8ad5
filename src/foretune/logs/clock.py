"""The step of each row: which column counts them, and which rows a resumed run has superseded."""

from collections.abc import Iterable, Mapping

import numpy as np
import polars as pl
from numpy.typing import NDArray

from foretune.logs.names import split_run, words_of
from foretune.records.curve import Floats

Flags = NDArray[np.bool_]

_EPOCHS = ("epoch", "epochs", "train epoch", "current epoch")
# In order of preference. Names are compared as words, so "_step", "Step" and "STEP" are one.
_COUNTERS = (
    *("global step", "globalstep", "trainer global step", "train global step", "step", "steps"),
    *("train step", "training step", "iter", "iters", "iteration", "iterations", "iter num"),
    *("update", "updates", "num updates", *_EPOCHS, "training iteration", "round", "batch"),
    *("timestep", "timesteps", "time total timesteps", "episode", "tokens"),
)


def counters_among(names: Iterable[str]) -> list[str]:
    """The columns that count progress, the best first."""
    spelt = {name: " ".join(words_of(name)) for name in names if split_run(name)[0] is None}
    return sorted(
        (name for name in spelt if spelt[name] in _COUNTERS), key=lambda n: _COUNTERS.index(spelt[n])
    )


def counts_epochs(name: str) -> bool:
    return " ".join(words_of(name)) in _EPOCHS


def count_steps(
    columns: Mapping[str, pl.Series], counter: str, held_out: pl.Series | None
) -> tuple[Floats, float | None]:
    """The step of each row, and the length of an epoch where the log shows it.

    A row with no step of its own belongs to the row before. So does a validation row of MMCV, which counts
    validation batches, and one of MMEngine that counts epochs while its training rows count updates.
    """
    steps = columns[counter]
    if not steps.is_finite().all():
        steps = steps.set(~steps.is_finite().fill_null(True), None)
    if "data_time" in columns and "lr" in columns:
        if held_out is not None:
            steps = steps.set(held_out, None)
        else:
            trained = steps.set(columns["lr"].is_null(), None).forward_fill()
            steps = steps.set((steps < trained).fill_null(False), None)
    length = None
    epoch = next((name for name in counters_among(columns) if counts_epochs(name)), counter)
    if epoch != counter and not (steps.is_sorted() and not steps.has_nulls()):
        steps, length = _across_epochs(steps, columns[epoch])
    return steps.forward_fill().fill_null(0).to_numpy(), length


def _across_epochs(steps: pl.Series, epochs: pl.Series) -> tuple[pl.Series, float | None]:
    """Add up a counter that starts again with each epoch."""
    both = pl.DataFrame({"step": steps, "epoch": epochs.fill_nan(None)}).drop_nulls()
    step, epoch = both["step"].to_numpy(), both["epoch"].to_numpy()
    turns = np.flatnonzero(np.diff(epoch) > 0)
    if not len(turns) or not np.isfinite(epoch).all() or np.mean(step[turns + 1] <= step[turns]) < 0.9:
        return steps, None
    if (epoch % 1).any():
        return steps, None
    length = float(step.max() + (step.min() == 0))
    return steps + (epochs.fill_nan(None).forward_fill() - min(epoch.min(), 1)) * length, length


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
