"""Maximising an acquisition function over a box: scattered candidates, then L-BFGS-B from the best."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from foretune.records.curve import Floats
from foretune.samplers.history import History

Score = Callable[[Floats], Floats]

_NEAR, _ANYWHERE = 256, 128
_SPAN = 10.0  # L-BFGS-B's first step has length 1: a tenth of the box
_DIFFERENCE = 1e-4


def candidates(history: History, leaders: Floats, box: Floats, rng: np.random.Generator) -> Floats:
    """Moves of one, a few or all coordinates of the leaders at every scale, then points anywhere."""
    low, high = box
    columns = len(low)
    shape = (_NEAR, columns)
    bases = leaders[np.minimum(rng.geometric(0.6, _NEAR), len(leaders)) - 1]
    fresh = rng.random(shape)
    moved = rng.random(shape) < rng.choice([1 / columns, 3 / columns, 1], (_NEAR, 1))
    moved[np.arange(_NEAR), rng.integers(columns, size=_NEAR)] = True
    lengths = np.maximum((high - low) * np.exp(rng.uniform(-5, -0.7, (_NEAR, 1))), 0.5 / history.sizes)
    near = bases + (moved & ~history.is_choice) * lengths * rng.standard_normal(shape)
    redrawn = np.isnan(bases) | history.is_choice & (rng.random(shape) < 1 / columns)
    anywhere = low + (high - low) * rng.random((_ANYWHERE, columns))
    return history.space.snap(np.vstack([np.where(redrawn, fresh, near), anywhere]).clip(low, high))


def ranked(history: History, points: Floats, box: Floats, score: Score, quick: Score) -> Floats:
    """The points and their refinements, best first. `quick` is a cheaper `score`, to screen and climb."""
    space = history.space
    values = quick(points)
    if space.constraints:
        values[[not space.allows(space.decode(point)) for point in points]] = -np.inf
    order = np.argsort(-values)
    starts = points[[*order[:2], _NEAR + np.argmax(values[_NEAR:])]]
    ends = _climb(starts, np.flatnonzero(~history.is_choice & (history.sizes > 1)), box, quick)
    if space.constraints:
        ends = np.array([_retreat(history, start, end) for start, end in zip(starts, ends, strict=True)])
    finalists = np.vstack([space.snap(ends), points[order[:24]], starts[2:]])
    return np.vstack([finalists[np.argsort(-score(finalists))], points[order[24:]]])


def _climb(starts: Floats, free: np.ndarray, box: Floats, score: Score) -> Floats:
    """All starts climb as one problem, and one call scores the differences along all free coordinates."""
    if not len(free):
        return starts
    origin, unit = box[0, free], (box[1] - box[0])[free] / _SPAN
    nudges = np.zeros((len(free) + 1, starts.shape[1]))
    nudges[np.arange(1, len(free) + 1), free] = _DIFFERENCE * unit
    inactive = 0 * starts[:, free]  # NaN where it is, and so stays

    def place(position: Floats) -> Floats:
        points = starts.copy()
        points[:, free] = origin + unit * position.reshape(len(starts), -1) + inactive
        return points

    def descent(position: Floats) -> tuple[float, Floats]:
        values = score((place(position)[:, None] + nudges).reshape(-1, starts.shape[1])).reshape(
            len(starts), -1
        )
        return -values[:, 0].sum(), (values[:, :1] - values[:, 1:]).ravel() / _DIFFERENCE

    start = np.nan_to_num((starts[:, free] - origin) / unit).ravel().clip(0, _SPAN)
    bounds = np.tile([0, _SPAN], (len(start), 1))
    options = {"maxfun": 10, "ftol": 1e-4, "maxls": 6}
    return place(minimize(descent, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)


def _retreat(history: History, start: Floats, end: Floats) -> Floats:
    """`end`, or by bisection the last point on the way there that meets the constraints."""
    for _ in range(12):
        if history.space.allows(history.space.decode(end)):
            return end
        halfway = (start + end) / 2
        start, end = (
            (halfway, end) if history.space.allows(history.space.decode(halfway)) else (start, halfway)
        )
    return start
