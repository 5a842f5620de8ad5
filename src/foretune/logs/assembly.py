"""From a sheet of rows to curves: one for each run, with a row for each step and the controls named."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from foretune.errors import UsageError
from foretune.logs import clock, pool
from foretune.logs.names import (
    by_interest,
    control_of,
    counters_among,
    is_split,
    is_validation,
    kind_of,
    split_run,
    words_of,
)
from foretune.logs.runs import Log, aligned, all_steps, controls_among, placed
from foretune.logs.sheet import Sheet, as_numbers, check_size, is_blank
from foretune.records.curve import Curve, Floats

_RUN_COLUMNS = ("run", "run name", "run id", "run uuid", "trial", "trial id")
_SPLIT_COLUMNS = ("mode", "split", "phase", "stage", "subset")
_KEY_COLUMNS = ("key", "tag", "metric", "metric name", "name", "variable")
_HORIZON_COLUMNS = ("horizon", "max steps", "total steps", "max iters")
_EPOCH_HORIZON_COLUMNS = ("max epochs", "total epochs", "num epochs")


def assemble(sheet: Sheet) -> list[Log]:
    """A log for each value in the sheet's run column, or one if it has none."""
    run = _column_named(sheet.rows.columns, _RUN_COLUMNS)
    if run is None or sheet.rows[run].dtype.is_nested():
        return [_assemble_run(sheet, None)]
    rows = sheet.rows.filter(~is_blank(sheet.rows[run]))
    runs = rows.partition_by(run, as_dict=True, include_key=False)
    logs = [
        _assemble_run(replace(sheet, rows=part), f"{name:.15g}" if isinstance(name, float) else str(name))
        for (name,), part in runs.items()
        if name != run  # a repeated header
    ]
    return logs or [_assemble_run(sheet, None)]


def _column_named(names: Iterable[str], wanted: tuple[str, ...]) -> str | None:
    spelt = {" ".join(words_of(name)): name for name in names if split_run(name)[0] is None}
    return next((spelt[name] for name in wanted if name in spelt), None)


def _assemble_run(sheet: Sheet, name: str | None) -> Log:
    rows = _without_remarks(sheet.rows)
    columns = {c.name: numbers for c in rows if (numbers := as_numbers(c)) is not None and numbers.count()}
    counters = counters_among(columns)
    # A column that never moves is a setting, such as `steps`, whatever its name.
    moving = (c for c in counters if len(counters) == 1 or columns[c].min() != columns[c].max())
    counter = next(moving, counters[0] if counters else None)
    key = _column_named(set(rows.columns) - set(columns), _KEY_COLUMNS)
    value = _column_named(columns, ("value",))
    if not set(columns) - {counter}:
        raise UsageError("found no numbers besides the steps: is this a training log, with a row in it?")

    splits = _splits(rows)
    held_out = None if splits is None else splits != ""
    if counter is None:
        steps = np.arange(1.0, len(rows) + 1)
    else:
        steps = clock.count_steps(columns, counter, held_out)
        del columns[counter]
    horizon = sheet.horizon or _stated(columns, _HORIZON_COLUMNS)
    epochs = sheet.epochs or _stated(columns, _EPOCH_HORIZON_COLUMNS)
    if "format" in rows.columns and rows["format"].cast(pl.String)[0] == pool.VERSION:
        columns.pop("horizon", None)
    if horizon is None and epochs and counter:
        horizon = clock.step_after(epochs, steps, counter, columns)

    notes = sheet.notes
    if key and value:
        keys = rows[key].cast(pl.String).str.strip_chars()
        steps, metrics, superseded = _from_long(
            steps, keys if splits is None else splits + keys, columns[value]
        )
    else:
        wide = columns if splits is None else _by_split(columns, splits)
        losses = sorted(
            (n for n in by_interest(wide) if kind_of(n) == "loss"), key=lambda n: -wide[n].count()
        )
        if losses and (steps[1:] < steps[:-1]).any():
            logged, steps = steps, clock.counted_on(steps, wide[losses[0]].to_numpy())
            if steps is not logged:
                notes += (f"{counter!r} starts over while {losses[0]!r} goes on, so the steps were added up",)
        steps, metrics, superseded = _from_wide(steps, wide)
    notes += (f"{superseded} row(s) were superseded after a resume",) if superseded else ()
    notes += tuple(_unread_cells(rows, columns))
    sources = controls_among(metrics)
    controls = {control: metrics[source] for control, source in sources.items()}
    # A column under a control's own name is kept once: `Curve.series` finds controls too.
    metrics = {name: cells for name, cells in metrics.items() if sources.get(name) != name}
    horizon = int(horizon) if horizon and float(horizon).is_integer() else horizon
    curve = Curve(steps, metrics, controls, horizon=horizon, name=name)
    curve.counter = counter
    return Log(curve, sheet.format, counter, sources, notes)


def _without_remarks(rows: pl.DataFrame) -> pl.DataFrame:
    """Drop empty rows, and those with words in place of a step: a repeated header, or a line of totals."""
    counters = counters_among(rows.columns)
    if counters and rows[counters[0]].dtype == pl.String:
        cells = rows[counters[0]]
        if (numbers := as_numbers(cells)) is not None:
            rows = rows.filter(numbers.is_not_null() | is_blank(cells))
    if rows.width and all(column.has_nulls() or column.dtype == pl.String for column in rows):
        rows = rows.filter(~pl.DataFrame([is_blank(column) for column in rows]).fold(lambda a, b: a & b))
    return rows


def _unread_cells(rows: pl.DataFrame, columns: Mapping[str, pl.Series]) -> Iterator[str]:
    for name, numbers in columns.items():
        if rows[name].dtype == pl.String and numbers.null_count() > rows[name].null_count():
            words = rows[name].filter(numbers.is_null() & ~is_blank(rows[name]))
            if len(words):
                yield f"left out {len(words)} cell(s) of {name!r} that hold words, such as {words[0][:30]!r}"


def _stated(columns: Mapping[str, pl.Series], names: tuple[str, ...]) -> float | None:
    """The last value in a column of one of these names."""
    name = _column_named(columns, names)
    value = columns[name].drop_nulls()[-1] if name else None
    return value if value and 0 < value < 2**62 else None


def _splits(rows: pl.DataFrame) -> pl.Series | None:
    """For each row a prefix such as "val/", empty for training, where a column names the split."""
    name = _column_named(rows.columns, _SPLIT_COLUMNS)
    if name is None or rows[name].dtype != pl.String:
        return None
    prefixes = {
        s: f"{s.strip()}/" for s in rows[name].drop_nulls().unique() if is_split(s) and is_validation(s)
    }
    return rows[name].replace_strict(prefixes, default="").fill_null("") if prefixes else None


def _by_split(columns: Mapping[str, pl.Series], splits: pl.Series) -> dict[str, pl.Series]:
    """Give "val/loss" its own column where training and validation rows share the name "loss"."""
    elsewhere = {prefix: splits != prefix for prefix in splits.unique(maintain_order=True)}
    separate = {}
    for name, cells in columns.items():
        parts = {
            prefix: part for prefix, rows in elsewhere.items() if (part := cells.set(rows, None)).count()
        }
        if len(parts) == 1 or counters_among([name]):
            separate[name] = cells
        elif (
            control_of(name) and "" in parts
        ):  # nothing is trained in a validation row, whatever rate it shows
            separate[name] = parts[""]
        else:
            separate |= {prefix + name: part for prefix, part in parts.items()}
    return separate


def _from_wide(steps: Floats, columns: Mapping[str, pl.Series]) -> tuple[Floats, dict[str, Floats], int]:
    """A column for each metric. Rows that share a step merge, the later cell winning."""
    rises = steps[1:] > steps[:-1]
    if rises.all():
        return steps, {name: _masked(cells) for name, cells in columns.items()}, 0
    present = {name: cells.is_not_null().to_numpy() for name, cells in columns.items()}
    stands = np.ones(len(steps), dtype=bool)
    if (steps[1:] >= steps[:-1]).all():
        firsts = np.r_[True, rises]
        distinct, places = steps[np.flatnonzero(firsts)], np.cumsum(firsts, dtype=np.intp) - 1
    else:
        if not clock.is_unordered(steps):
            counters = counters_among(columns)
            stands = clock.surviving(steps, (present[name] for name in columns if name not in counters))
        distinct = all_steps([steps[stands]])
        places = np.searchsorted(distinct, steps)
    metrics = {}
    for name, cells in columns.items():
        rows, values = np.flatnonzero(present[name]), cells.drop_nulls().to_numpy()
        if not stands.all():
            rows, values = rows[stands[rows]], values[stands[rows]]
        metrics[name] = placed(len(distinct), places if len(rows) == len(steps) else places[rows], values)
    return distinct, metrics, len(steps) - int(stands.sum())


def _from_long(steps: Floats, keys: pl.Series, values: pl.Series) -> tuple[Floats, dict[str, Floats], int]:
    """A row for each value. Each metric may count in its own unit, so each resumes on its own."""
    rows = pl.DataFrame({"key": keys, "step": steps, "value": values}).drop_nulls()
    series = {}
    for (name,), part in rows.partition_by("key", as_dict=True).items():
        own = part["step"].to_numpy()
        stands = clock.surviving(own, [] if clock.is_unordered(own) else [np.ones(len(own), dtype=bool)])
        series[str(name)] = own[stands], part["value"].to_numpy()[stands]
    distinct = all_steps(own for own, _ in series.values())
    check_size(len(distinct), len(series))
    return distinct, aligned(series, distinct), len(rows) - sum(len(own) for own, _ in series.values())


def _masked(cells: pl.Series) -> Floats:
    values = cells.rechunk().to_numpy()
    return np.ma.masked_array(values, cells.is_null().to_numpy()) if cells.has_nulls() else values
