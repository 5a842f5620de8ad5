"""Runs of a multivariate series on one grid of steps, from arrays or from curves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foretune.errors import UsageError
from foretune.records.curve import Curve, Floats
from foretune.records.intervals import interval_means

MAX_POINTS = 1024
MAX_COLUMNS = 32
CURVE_POINTS = 101  # curves with more steps than this are thinned to it


class SeriesData:
    """`values` (runs, points, metrics), `controls` (runs, points, controls) and `static` (runs, features).

    A control is absolute, and in force during the interval that ends at its point. A run has diverged from
    its first value that is not finite. Points past a run's entry in `lengths` are ignored; a list of runs of
    unequal lengths needs no `lengths`. A static feature that is NaN is unknown.
    """

    def __init__(
        self,
        values: Any,
        controls: Any = None,
        static: Any = None,
        lengths: Any = None,
        metric_names: Sequence[str] = (),
        control_names: Sequence[str] = (),
        steps: Any = None,
    ) -> None:
        self.values, given = _padded("values", values)
        runs, points, _ = self.values.shape
        self.lengths = given if lengths is None else np.asarray(lengths, dtype=np.int64)
        self.controls = np.zeros((runs, points, 0)) if controls is None else _padded("controls", controls)[0]
        self.static = np.zeros((runs, 0)) if static is None else numbers("static", static)
        self.steps = np.arange(points, dtype=np.float64) if steps is None else numbers("steps", steps)
        self.metric_names = _names("metric", metric_names, self.values.shape[2])
        self.control_names = _names("control", control_names, self.controls.shape[2])
        self._check_shapes(given)
        diverged = np.logical_or.accumulate(~np.isfinite(self.values).all(2), axis=1)
        self.values[diverged | (np.arange(points) >= self.lengths[:, None])] = np.nan
        unknown = ~np.isfinite(self.controls).all(2) & np.isfinite(self.values[..., 0])
        if unknown.any():
            run, point = np.argwhere(unknown)[0]
            raise UsageError(
                f"a control of run {run} is not finite at point {point}: give the value in force"
            )
        for point in range(1, points):  # a run that has ended holds its last controls
            gaps = ~np.isfinite(self.controls[:, point])
            self.controls[:, point][gaps] = self.controls[:, point - 1][gaps]

    def _check_shapes(self, given: NDArray[np.int64]) -> None:
        runs, points, metrics = self.values.shape
        if not metrics or max(metrics, self.controls.shape[2]) > MAX_COLUMNS:
            raise UsageError(
                f"a series has 1 to {MAX_COLUMNS} metrics and at most as many controls: pick some"
            )
        if self.controls.shape[:2] != (runs, points):
            raise UsageError(f"controls have shape {self.controls.shape}: give ({runs}, {points}, controls)")
        if self.static.ndim != 2 or len(self.static) != runs:
            raise UsageError(f"static has shape {self.static.shape}: give ({runs}, features)")
        if self.lengths.shape != (runs,) or ((self.lengths < 1) | (self.lengths > given)).any():
            raise UsageError(f"lengths must give each of the {runs} runs 1 to {points} of its points")
        if self.steps.shape != (points,) or not (
            np.isfinite(self.steps).all() and (np.diff(self.steps) > 0).all()
        ):
            raise UsageError(f"steps must be {points} rising numbers, one for each point")

    @classmethod
    def from_curves(
        cls,
        curves: Sequence[Curve],
        metric_names: Sequence[str] | None = None,
        control_names: Sequence[str] | None = None,
        static: Any = None,
        steps: Any = None,
    ) -> "SeriesData":
        """By default: the names that all curves share, at the steps of the curve that goes furthest."""
        if not curves:
            raise UsageError("there are no curves: give at least one")
        if metric_names is None:
            metric_names = [n for n in curves[0].metric_names if all(n in c.metric_names for c in curves)]
        if control_names is None:
            control_names = [n for n in curves[0].control_names if all(n in c.control_names for c in curves)]
        if not metric_names:
            raise UsageError("the curves share no metric: give curves that report the same names")
        grid = _grid(curves, metric_names) if steps is None else numbers("steps", steps)
        values, controls = zip(*(on_grid(c, metric_names, control_names, grid) for c in curves), strict=True)
        for number, run in enumerate(values):
            if not len(run):
                raise UsageError(
                    f"curve {number} ends before step {grid[0]:g}, the first point: leave it out"
                )
        return cls(values, controls, static, None, metric_names, control_names, grid[: max(map(len, values))])

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Any) -> "SeriesData":
        rows = np.atleast_1d(np.arange(len(self))[rows])
        arrays = (array[rows] for array in (self.values, self.controls, self.static, self.lengths))
        return self._with(*arrays, steps=self.steps)

    def __add__(self, other: "SeriesData") -> "SeriesData":
        shorter, longer = sorted((self.steps, other.steps), key=len)
        if self._columns() != other._columns() or not np.array_equal(shorter, longer[: len(shorter)]):
            raise UsageError(f"cannot join {self} and {other}: they need the same columns and steps")
        return self._with(
            [*self.values, *other.values],
            [*self.controls, *other.controls],
            np.concatenate([self.static, other.static]),
            np.concatenate([self.lengths, other.lengths]),
            steps=longer,
        )

    def _with(self, *arrays: Any, steps: Floats) -> "SeriesData":
        values, controls, static, lengths = arrays
        return SeriesData(values, controls, static, lengths, self.metric_names, self.control_names, steps)

    def _columns(self) -> tuple[Any, ...]:
        return self.metric_names, self.control_names, self.static.shape[1]

    def __repr__(self) -> str:
        return (
            f"SeriesData({len(self)} runs of {len(self.steps)} points to step {self.steps[-1]:g}, metrics="
            f"{list(self.metric_names)}, controls={list(self.control_names)}, {self.static.shape[1]} static)"
        )


def numbers(name: str, cells: Any) -> Floats:
    try:
        return np.asarray(cells, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"{name} must be a regular array of numbers: {error}") from error


def _padded(name: str, cells: Any) -> tuple[Floats, NDArray[np.int64]]:
    """(runs, points, columns), and each run's length. A run that is flat has one column."""
    runs = [numbers(name, run) for run in cells] if np.iterable(cells) else []
    runs = [run[:, None] if run.ndim == 1 else run for run in runs]
    if not runs or any(run.ndim != 2 or run.shape[1] != runs[0].shape[1] for run in runs):
        raise UsageError(f"{name} must be (runs, points) or (runs, points, columns), with at least one run")
    lengths = np.array([len(run) for run in runs], dtype=np.int64)
    if lengths.max() > MAX_POINTS:
        raise UsageError(
            f"a run has {lengths.max()} points, over the limit of {MAX_POINTS}: thin it or cut it up"
        )
    padded = np.full((len(runs), lengths.max(), runs[0].shape[1]), np.nan)
    for row, run in zip(padded, runs, strict=True):
        row[: len(run)] = run
    return padded, lengths


def _names(what: str, names: Sequence[str], count: int) -> tuple[str, ...]:
    found = tuple(names) or tuple(f"{what}_{column}" for column in range(count))
    if len(found) != count or len(set(found)) != count:
        raise UsageError(f"{what}_names is {list(found)}: give {count} different names, one for each column")
    return found


def _grid(curves: Sequence[Curve], metric_names: Sequence[str]) -> Floats:
    """The steps of the sparsest metric, in the curve that goes furthest."""
    furthest = max(curves, key=lambda curve: curve.last_step)
    steps = min((np.unique(furthest.series(name)[0]) for name in metric_names), key=len).astype(np.float64)
    if not len(steps):
        raise UsageError(f"one of {list(metric_names)} has no values: leave it out of metric_names")
    return steps[np.linspace(0, len(steps) - 1, min(len(steps), CURVE_POINTS)).round().astype(int)]


def on_grid(
    curve: Curve, metric_names: Sequence[str], control_names: Sequence[str], grid: Floats
) -> tuple[Floats, Floats]:
    """A curve's values and controls at the points of `grid` that it reaches."""
    series = [curve.series(name) for name in metric_names]
    end = min(steps[-1] if len(steps) else -np.inf for steps, _ in series)
    blown = min(np.min(steps[~np.isfinite(values)].astype(float), initial=np.inf) for steps, values in series)
    # A run that diverged between two points, and ended there, still tells of divergence at the next point.
    reach = grid[
        : max(np.searchsorted(grid, end, "right"), np.searchsorted(grid, blown) + 1 if blown < np.inf else 0)
    ]
    values, controls = np.full((len(reach), len(series)), np.nan), np.empty((len(reach), len(control_names)))
    for column, (steps, cells) in enumerate(series):
        if (sound := steps < blown).any():
            values[:, column] = np.interp(reach, steps[sound], cells[sound])
    values[reach >= blown] = np.nan
    for column, name in enumerate(control_names):
        steps, cells = curve.control(name)
        if not len(steps):
            raise UsageError(f"the control {name!r} has no values in {curve}: leave it out of control_names")
        controls[:, column] = interval_means(steps, cells, reach)
    return values, controls
