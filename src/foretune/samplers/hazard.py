"""Where not to go while trials keep failing.

A loss often falls right up to the rate at which training diverges, so a sampler that follows the loss would
cross that line on every other trial. After repeated failures it is held on the safe side for a while.
"""

import itertools
from collections.abc import Iterable, Iterator

import numpy as np

from foretune.records.curve import Floats
from foretune.samplers.history import FAILED, History

_RECENT, _TOO_MANY = 16, 2
_MEMORY = 512
_VETOES = 96


def is_wary(history: History, rows: list[int] | None = None) -> bool:
    """Going by all trials, or by `rows`. Every tenth is exempt, to give a region that failed another try."""
    tiers = history.tiers
    count, recent = (len(tiers), tiers[-_RECENT:]) if rows is None else (len(rows), tiers[rows[-_RECENT:]])
    return count % 10 > 0 and recent.tolist().count(FAILED) >= _TOO_MANY


def _outcomes(history: History, rows: list[int] | None) -> tuple[Floats, np.ndarray]:
    known = np.flatnonzero((history.tiers <= FAILED) & history.inside) if rows is None else rows
    latest = np.asarray(known[-_MEMORY:], np.intp)
    return history.points[latest], history.tiers[latest] == FAILED


def safe_box(history: History, rows: list[int] | None = None) -> Floats:
    """The unit cube, less each end of an axis where all trials failed, more than chance explains."""
    points, failed = _outcomes(history, rows)
    box = np.repeat([[0.0], [1.0]], len(history.space), axis=1)
    if failed.all():
        return box
    ran = points[~failed]
    ends = np.array([np.fmin.reduce(ran), np.fmax.reduce(ran)])
    beyond = np.array([(points < ends[0]).sum(axis=0), (points > ends[1]).sum(axis=0)])
    closed = (beyond >= 2) & (failed.mean() ** beyond < 0.05) & ~history.is_choice & (ends[0] < ends[1])
    box = np.where(closed, ends, box)
    # A band of failures between successes closes the axis too, on the far side from the best trial.
    known = np.flatnonzero((history.tiers < FAILED) & history.inside) if rows is None else np.array(rows)
    best = history.points[known[np.lexsort((history.amounts[known], history.tiers[known]))[0]]]
    for axis in np.flatnonzero(~history.is_choice):
        stops, lost = np.sort(ran[:, axis]), np.sort(points[failed, axis])
        counts = lost.searchsorted(stops[1:], "left") - lost.searchsorted(stops[:-1], "right")
        for gap in np.flatnonzero(~np.isnan(stops[1:]) & (failed.mean() ** counts.clip(0) * len(ran) < 0.02)):
            if box[0, axis] < stops[gap] and best[axis] <= stops[gap]:
                box[1, axis] = min(box[1, axis], stops[gap])
            elif stops[gap + 1] < box[1, axis] and best[axis] >= stops[gap + 1]:
                box[0, axis] = max(box[0, axis], stops[gap + 1])
    return box


def _is_nearer_success(history: History, point: Floats, points: Floats, failed: np.ndarray) -> bool:
    gaps = np.abs(np.nan_to_num(points - point))
    distances = np.where(history.is_choice, gaps >= 0.5 / history.sizes, gaps**2).sum(axis=1)
    return bool(distances[failed].min() > distances[~failed].min())


def is_shunned(history: History, point: Floats, rows: list[int]) -> bool:
    """Whether the results in `rows` warn against `point`, for a method that cannot take another instead."""
    if not is_wary(history, rows):
        return False
    points, failed = _outcomes(history, rows)
    low, high = safe_box(history, rows)
    beyond = ~history.is_choice & ((point < low) | (point > high))
    return not failed.all() and (beyond.any() or not _is_nearer_success(history, point, points, failed))


def screened(history: History, suggestions: Iterable[Floats]) -> Iterator[Floats]:
    """The suggestions, pulled into the safe box; those that lie nearest to a failure are put off."""
    points, failed = _outcomes(history, None)
    low, high = safe_box(history)
    suggestions = (np.where(history.is_choice, point, point.clip(low, high)) for point in suggestions)
    put_off = []
    for point in itertools.islice(suggestions, _VETOES if 0 < failed.sum() < len(failed) else 0):
        if _is_nearer_success(history, point, points, failed):
            yield point
        else:
            put_off.append(point)
    yield from put_off
    yield from suggestions
