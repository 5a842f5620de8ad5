"""The curve: the metrics measured along a run, and the controls that were in force between them."""

import struct
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foretune.errors import UnknownNameError, UsageError

Floats = NDArray[np.float64]
_Cells = Mapping[str, Sequence[Any]]


@dataclass(frozen=True, slots=True)
class Point:
    """One point of a curve. A control is its mean over the updates since the point before."""

    step: float
    metrics: Mapping[str, float]
    controls: Mapping[str, float]


class _Column:
    """The cells of one name that hold a value. NaN is a value (a diverged run), unlike an empty cell."""

    __slots__ = ("rows", "values")

    def __init__(self, rows: Any = None, values: Any = None) -> None:
        # NumPy's arrays, so that reading a large log copies nothing, until `Curve.append` needs them to grow.
        self.rows = array("q") if rows is None else rows
        self.values = array("d") if values is None else values

    def growable(self) -> "_Column":
        return _Column(array("q", self.rows.tobytes()), array("d", self.values.tobytes()))

    @classmethod
    def of(cls, name: str, cells: Any, every_row: NDArray[np.int64]) -> "_Column":
        values, present = _cells(name, cells)
        _require_length(name, len(values), len(every_row))
        if present.all():
            return cls(every_row, values.copy() if values.flags.writeable else values)
        rows = np.flatnonzero(present).astype(np.int64, copy=False)
        return cls(rows, values[rows])

    def aligned(self, length: int) -> np.ma.MaskedArray:
        cells = np.ma.masked_array(np.full(length, np.nan), mask=True)
        cells[np.asarray(self.rows)] = self.values
        return cells


def _require_order(steps: Floats) -> None:
    if len(falls := np.flatnonzero(steps[1:] < steps[:-1])):
        before, after = steps[falls[0] : falls[0] + 2]
        raise UsageError(f"steps must not decrease, but {after:g} follows {before:g}")


def _require_length(name: str, values: int, steps: int) -> None:
    if values != steps:
        raise UsageError(f"{name!r} has {values} values for {steps} steps: give one for each step")


def _doubles(cells: Sequence[Any]) -> "array[float]":
    return array("d", struct.pack(f"{len(cells)}d", *cells))  # three times as fast as from the list


def _growing(columns: dict[str, _Column], name: str) -> _Column:
    column = columns.get(name) or _Column()
    columns[name] = column if type(column.values) is array else column.growable()
    return columns[name]


def _cells(name: str, cells: Any) -> tuple[Floats, NDArray[np.bool_]]:
    """The numbers in a sequence, and which of them are not None or masked."""
    try:
        raw = np.asarray(cells)
        if raw.ndim != 1:
            raise TypeError(f"it has {raw.ndim} dimensions")
        values = raw.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name!r} must be a flat sequence of numbers: {error}") from error
    if raw.dtype == object:
        return values, np.array([cell is not None for cell in raw], dtype=bool)
    return values, ~np.ma.getmaskarray(cells if np.ma.isMaskedArray(cells) else raw)


class Curve:
    """An append-only table with a row for each step.

    `metrics` and `controls` map names to one value for each step. None, or a masked cell, means "not measured
    here"; NaN and infinity are measurements. `horizon` is the step at which the run is planned to end.
    """

    __slots__ = ("_controls", "_metrics", "_steps", "counter", "horizon", "name")

    def __init__(
        self,
        steps: Any = (),
        metrics: Mapping[str, Any] | None = None,
        controls: Mapping[str, Any] | None = None,
        *,
        horizon: float | None = None,
        name: str | None = None,
    ) -> None:
        self._steps = array("d")
        if len(steps):
            values, present = _cells("steps", steps)
            if not (present.all() and np.isfinite(values).all()):
                raise UsageError("steps must be finite numbers, with no gaps")
            _require_order(values)
            self._steps.frombytes(np.ascontiguousarray(values).data.cast("B"))
        rows = np.arange(len(self), dtype=np.int64)
        self._metrics = {key: _Column.of(key, cells, rows) for key, cells in (metrics or {}).items()}
        self._controls = {key: _Column.of(key, cells, rows) for key, cells in (controls or {}).items()}
        self.counter: str | None = None  # what a log calls its steps; `series` knows that name too
        self.horizon = horizon
        self.name = name

    def append(
        self, step: float, metrics: Mapping[str, float], controls: Mapping[str, float] | None = None
    ) -> None:
        """Add a point, in constant time."""
        row = len(self._steps)
        if row and step < self._steps[-1]:
            raise UsageError(f"steps must not decrease, but {step:g} follows {self._steps[-1]:g}")
        self._steps.append(step)
        for columns, cells in ((self._metrics, metrics), (self._controls, controls or {})):
            for name, value in cells.items():
                column = columns.get(name)
                if column is None or type(column.values) is not array:
                    column = _growing(columns, name)
                column.values.append(value)
                column.rows.append(row)

    def extend(self, steps: Sequence[float], metrics: _Cells, controls: _Cells, skip: int = 0) -> None:
        """Add points, but for the first `skip`, from columns with None for no value."""
        first, added = len(self._steps), _doubles(steps[skip:])
        if (order := [*self._steps[-1:], *steps[skip:]]) != sorted(order):
            _require_order(np.array(order))
        for name, cells in (*metrics.items(), *controls.items()):
            _require_length(name, len(cells), len(steps))
        every_row, parts = array("q", np.arange(first, first + len(added), dtype=np.int64).tobytes()), []
        for columns, named in ((self._metrics, metrics), (self._controls, controls)):
            for name, cells in named.items():
                try:
                    rows, values = every_row, _doubles(cells[skip:])
                except struct.error:  # some are None
                    rows = array("q", (row for row in every_row if cells[skip + row - first] is not None))
                    values = array("d", (cell for cell in cells[skip:] if cell is not None))
                if rows:
                    parts.append((_growing(columns, name), rows, values))
        self._steps.extend(added)
        for column, rows, values in parts:
            column.values.extend(values)
            column.rows.extend(rows)

    @property
    def steps(self) -> NDArray[Any]:
        """Integers, unless some step is fractional."""
        return _whole_if_possible(np.array(self._steps))

    @property
    def last_step(self) -> float:
        step = self._steps[-1] if self._steps else 0.0
        return int(step) if step.is_integer() else step

    @property
    def metric_names(self) -> list[str]:
        return list(self._metrics)

    @property
    def control_names(self) -> list[str]:
        return list(self._controls)

    @property
    def metrics(self) -> dict[str, np.ma.MaskedArray]:
        """A value for each step, masked where the metric was not measured."""
        return {name: column.aligned(len(self)) for name, column in self._metrics.items()}

    @property
    def controls(self) -> dict[str, np.ma.MaskedArray]:
        return {name: column.aligned(len(self)) for name, column in self._controls.items()}

    def series(self, name: str) -> tuple[NDArray[Any], Floats]:
        """The steps at which a metric (or else a control) has a value, and those values."""
        if name == self.counter and self.last(name) is None:
            return self.steps, np.array(self._steps)
        return self._series(self._column(name))

    def control(self, name: str) -> tuple[NDArray[Any], Floats]:
        """As `series`, for a control even where a metric has the same name."""
        return self._series(self._controls.get(name) or self._column(name))

    def last(self, name: str) -> float | None:
        """The latest value of a metric or control, in constant time; None if it has none."""
        column = self._metrics.get(name) or self._controls.get(name)
        return float(column.values[-1]) if column and len(column.values) else None

    def until(self, step: float) -> "Curve":
        """A copy that holds the points up to and including `step`."""
        end = int(np.searchsorted(np.array(self._steps), step, side="right"))
        metrics, controls = (
            {name: cells[:end] for name, cells in columns.items()}
            for columns in (self.metrics, self.controls)
        )
        return Curve(self._steps[:end], metrics, controls, horizon=self.horizon, name=self.name)

    def _column(self, name: str) -> _Column:
        column = self._metrics.get(name) or self._controls.get(name)
        if column is None:
            found = ", ".join(dict.fromkeys([*self._metrics, *self._controls])) or "none"
            raise UnknownNameError(f"there is no metric {name!r}; found: {found}")
        return column

    def _series(self, column: _Column) -> tuple[NDArray[Any], Floats]:
        return _whole_if_possible(np.array(self._steps)[np.array(column.rows)]), np.array(column.values)

    def __len__(self) -> int:
        return len(self._steps)

    def __iter__(self) -> Iterator[Point]:
        rows: list[tuple[dict[str, float], dict[str, float]]] = [({}, {}) for _ in self._steps]
        for side, columns in enumerate((self._metrics, self._controls)):
            for name, column in columns.items():
                for row, value in zip(column.rows.tolist(), column.values.tolist(), strict=True):
                    rows[row][side][name] = value
        return (Point(step, *cells) for step, cells in zip(self.steps.tolist(), rows, strict=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Curve) and self._content() == other._content()

    def _content(self) -> tuple[Any, ...]:
        """Text, so that NaN equals NaN."""
        return self._steps, *(
            {name: (column.rows.tolist(), repr(column.values.tolist())) for name, column in columns.items()}
            for columns in (self._metrics, self._controls)
        )

    def __repr__(self) -> str:
        return (
            f"Curve({len(self)} points to step {self.last_step}, "
            f"metrics={self.metric_names}, controls={self.control_names})"
        )


def _whole_if_possible(steps: Floats) -> NDArray[Any]:
    if np.abs(steps).max(initial=0) < 2**62 and np.array_equal(whole := steps.astype(np.int64), steps):
        return whole
    return steps
