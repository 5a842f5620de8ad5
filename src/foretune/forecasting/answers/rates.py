"""Recognising the schedule behind a log's learning rates, so as to continue it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foretune.forecasting.answers.shapes import Fit, fit, shapes
from foretune.records.curve import Floats

_SAME = 1e-6  # relative: rates pass through float32, and through means of equal numbers
_MOST_POINTS = 64
_EXACT = 3e-8  # of the peak: no other shape can fit better than this
_LOOSEST = 0.03  # of the fall so far
_CUT = 0.8  # a rate that drops below this share at once was cut, not rounded


@dataclass(frozen=True)
class Continuation:
    """With no `rate`, the shape was not recognised, and `description` says why."""

    description: str
    rate: Callable[[Floats], Floats] | None = None
    end: float | None = None  # the step at which a decay is complete


def is_warming_up(rates: Floats) -> bool:
    """Whether the rate is at its highest, and has been there no longer than on the stairs that led to it."""
    rates = rates[np.isfinite(rates)]
    if len(rates) < 2 or rates[-1] < rates.max() * (1 - _SAME):
        return False
    highest = np.maximum.accumulate(rates)
    rises = np.flatnonzero(np.diff(highest) > _SAME * highest[1:])
    stairs = np.diff(rises[-4:])
    # The shortest of them, since a rate that was raised after a long while is no warm-up. Rounding adds one.
    usual = stairs.min() + (stairs.min() > 1) if len(stairs) else 1
    return bool(len(rises) and len(rates) - 1 - rises[-1] <= usual)


def continue_rates(steps: Floats, rates: Floats, horizon: float | None = None) -> Continuation:
    """The schedule that these rates follow. `horizon` is a hint of where a decay may end."""
    known = np.isfinite(rates) & (rates >= 0)
    steps, rates = steps[known].astype(np.float64), rates[known]
    if len(rates) < 2 or rates.max() == 0 or steps[-1] <= max(steps[0], 0):
        return Continuation("the log has too few rates to show a schedule")
    if is_warming_up(rates):
        return Continuation("the rate is still warming up, to a peak that the log does not give")
    top = np.flatnonzero(rates >= rates.max() * (1 - _SAME))
    if top[-1] - top[0] + 1 == len(top) and top[-1] == len(rates) - 1:
        return _held(rates[-1], "constant at")
    steps, rates = steps[top[0] :], rates[top[0] :]
    if (rates > np.minimum.accumulate(rates) + 0.005 * rates[0]).any():
        return Continuation("the rate has risen again since its peak, as in a cycle or a restart")

    # `changes` are the last rows of each level.
    changes = np.flatnonzero(np.abs(np.diff(rates)) > _SAME * rates[:-1])
    if not len(changes):
        return _held(rates[-1], "constant at")
    if (cuts := _cuts(steps, rates, changes)) is not None:
        return cuts
    levels = np.diff([*changes, len(rates) - 1])
    if levels[-1] >= 3 and levels[-1] > 2 * levels[:-1].max(initial=0) + 1 and rates[-1] < rates[0] / 2:
        return _held(rates[-1], "a decay that has ended, at", end=steps[changes[-1] + 1])
    return _smooth(steps, rates, changes, horizon)


def _held(rate: float, words: str, end: float | None = None) -> Continuation:
    return Continuation(f"{words} {rate:.3g}", lambda at: np.full(len(at), rate), end)


def _cuts(steps: Floats, rates: Floats, changes: NDArray[np.intp]) -> Continuation | None:
    """A rate that holds between sharp cuts. It continues only if those come at regular distances."""
    # A mean over an interval that holds a cut lies between two levels: that is one cut, not two.
    alone = np.append(np.diff(changes) > 1, True)
    if changes[0] < 2 or np.count_nonzero(~alone) > np.count_nonzero(alone) or len(changes) > len(rates) / 2:
        return None
    after = changes[alone] + 1
    factors = rates[after] / np.append(rates[0], rates[after[:-1]])
    alike = len(factors) > 1 and np.allclose(factors, factors[0], rtol=1e-3)
    if factors.max() > _CUT and not alike:
        return None
    gaps, slack = np.diff(steps[after]), 1.5 * np.diff(steps).max()
    if len(gaps) < 2:
        gaps = np.append(gaps, steps[after[0]])  # two cuts are regular only if the first came as long after 0
    last, period, factor = steps[after[-1]], gaps.mean() if len(after) > 2 else gaps[0], factors[-1]
    if not alike or np.ptp(gaps) > slack or steps[-1] - last > period + slack:
        count = "once" if len(after) == 1 else f"{len(after)} times, unevenly"
        return Continuation(f"the rate was cut {count}, and the log does not tell when the next cut comes")
    return Continuation(
        f"cuts to {factor:.3g} times the rate every {period:,.0f} steps",
        lambda at: rates[-1] * factor ** np.maximum((at - last) // period, 0),
    )


def _smooth(steps: Floats, rates: Floats, changes: NDArray[np.intp], horizon: float | None) -> Continuation:
    now, peak, start = steps[-1], rates[0], steps[changes[0]]
    if len(changes) < 0.7 * (len(rates) - 1 - changes[0]):
        # Rounded, or set once an epoch: the smooth rate crosses the middle of each stair's edge.
        time, values = (steps[changes] + steps[changes + 1]) / 2, (rates[changes] + rates[changes + 1]) / 2
        start = steps[0] if start - steps[0] < 4 * np.diff(time, append=now)[0] else start
    else:
        time, values = steps[changes[0] + 1 :], rates[changes[0] + 1 :]
        start = steps[0] if changes[0] < 3 else start
    if len(time) < 3:
        return Continuation("the rate has only just begun to fall")
    if len(time) > 8:  # the first may be a mean that takes in some of the warm-up
        time, values = time[1:], values[1:]
    some = np.linspace(0, len(time) - 1, min(len(time), _MOST_POINTS)).round().astype(int)
    best = _best_fit(time[some] / now, values[some] / peak, start / now, horizon and horizon / now)
    if best is None:
        return Continuation("the rate falls in no shape that foretune knows")

    end = best.end(float(time[len(time) // 2] / now))
    stop = np.inf if end is None else end

    def rate(at: Floats) -> Floats:
        return np.clip(best(np.clip(at / now, time[0] / now, stop)), 0, 1) * peak

    words = f"{best.shape.name} decay from {peak:.3g}"
    if end is None:
        return Continuation(words, rate)
    floor = rate(np.array([end * now]))[0]
    return Continuation(
        f"{words} to {floor if floor > 1e-4 * peak else 0:.2g} at step {end * now:,.0f}", rate, end * now
    )


def _best_fit(time: Floats, rates: Floats, start: float, horizon: float | None) -> Fit | None:
    """The simplest shape that fits about as well as any."""
    fits: list[Fit] = []
    for shape in shapes(start, horizon):
        if len(time) > shape.unknowns + (shape.unknowns > 2):
            fits.append(fit(shape, time, rates))
            if fits[-1].error < _EXACT * np.ptp(rates):
                break
    least = min(found.error for found in fits)
    if least > _LOOSEST * np.ptp(rates):
        return None
    # With few points, a freer shape wins by chance more often.
    margin = 1.25 + 6 / len(time)
    close = [found for found in fits if found.error <= margin * least + _EXACT]
    fewest = min(found.shape.unknowns for found in close)
    close = [found for found in close if found.shape.unknowns == fewest]
    return next(found for found in close if found.error <= 1.15 * min(c.error for c in close) + _EXACT)
