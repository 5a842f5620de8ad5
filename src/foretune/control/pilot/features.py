"""What the pilot's forecaster reads at a tick. No input holds the rate itself, only what the rate has done.

Every function takes any leading dimensions, so that training and steering share this code.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foretune.control.pilot import moments
from foretune.records.curve import Floats

BINS = 20  # equal parts of a run; the reports within one are averaged
AIMS = ("held-out loss", "held-out error", "training loss")
_TINY = 1e-60
_ENDS = 11  # how many of the ratios are also read for the first matrix, the last, and where each is largest


@dataclass(frozen=True)
class Traits:
    """What is known of a run before it starts."""

    steps: int
    adaptive: bool
    momentum: float
    decay: float  # the share by which an update at level 0 shrinks the weights
    sizes: Floats  # of the sampled matrices
    weights: float  # in all matrices


@dataclass(frozen=True)
class History:
    """A run up to its latest tick. A level is the peak rate in decades, from any origin."""

    ticks: Floats  # (ticks,) their steps
    shape: Floats  # (ticks,) the rate over the peak, just before each
    own_shape: bool  # whether that follows the user's scheduler
    levels: Floats  # (..., ticks), in force up to each
    moments: NDArray[np.floating]  # (..., ticks, matrices, moments.NAMES)
    held_out: Floats  # (..., BINS), above zero, or NaN where there was no report
    training: Floats  # likewise
    aim: Floats  # (...), an index into AIMS


def error_rate(accuracy: Floats) -> Floats:
    """Never zero, so that it has a logarithm."""
    return 1.005 - accuracy


@np.errstate(all="ignore")
def features(traits: Traits, history: History) -> Floats:
    """(..., features) for the latest tick."""
    step, steps, levels = history.ticks[-1], traits.steps, history.levels
    spans = np.diff(history.ticks, prepend=0)
    shares = traits.sizes / traits.sizes.sum()
    picked = history.moments[..., [0, max(len(spans) - 2, 0), -1], :, :].astype(np.float64)
    picked = np.concatenate([picked, (shares @ picked)[..., None, :]], -2)  # the last "matrix" pools them
    start, before, now = np.moveaxis(picked, (-3, -1), (0, 1))
    ratios = _ratios(start, before, now, spans[-1])
    chief = ratios[:_ENDS, ..., :-1]
    views = [ratios[..., :-1].mean(-1), ratios[..., -1], chief[..., 0], chief[..., -1], chief.max(-1)]

    # The fall of the loss that the gradients promise: for the latest update, and for all of them so far.
    promised = np.abs(history.moments[..., moments.NAMES.index("gu")] @ shares) * traits.weights
    power, work = _log(promised[..., -1]), _log(promised @ spans)
    held_out, training = _trend(history.held_out, step / steps), _trend(history.training, step / steps)
    is_error, both = history.aim == 1, held_out[0] * training[0]
    has_loss = np.maximum(training[0], held_out[0] * ~is_error)
    loss = np.where(training[0] > 0, training[1], held_out[1])
    level, area = levels[..., -1], spans * history.shape
    others = [
        np.log10(step / steps),
        step / steps,
        np.log10(step),
        np.log10(steps),
        np.log10(traits.weights),
        len(shares),
        traits.adaptive,
        traits.momentum,
        np.log10(traits.decay * 10**level * steps + 0.01),
        history.own_shape,
        np.log10(history.shape[-1] + 0.01),
        level - levels[..., max(len(spans) - 2, 0)],
        level - levels.max(-1),
        level - _log(10**levels @ area / (area.sum() + _TINY)),
        is_error,
        history.aim == 2,
        power,
        power - _log(promised.min(-1)),
        power - _log(promised.max(-1)),
        _log(10**level * history.shape[-1]) - _log((10**levels * history.shape).max(-1)),
        work,
        has_loss * (power - loss),
        has_loss * (work - loss),
        both * ~is_error * np.arcsinh(30 * (held_out[1] - training[1])),
        both * np.arcsinh(held_out[2] - training[2]),
        *held_out,
        *training,
    ]
    columns = np.empty((len(others), *level.shape))
    for row, value in enumerate(others):
        columns[row] = value
    return np.moveaxis(np.concatenate([*views, columns]), 0, -1)


def _ratios(first: Floats, previous: Floats, latest: Floats, span: float) -> Floats:
    """(ratios, ..., matrices) from three ticks' moments, each (moments.NAMES, ..., matrices)."""
    now, start, before = (dict(zip(moments.NAMES, each, strict=True)) for each in (latest, first, previous))
    gg, uu, ww, dd = (now[name] + _TINY for name in ("gg", "uu", "ww", "dd"))

    def size(square: Floats, other: Floats) -> Floats:
        return np.clip(_log(square / (other + _TINY)) / 2, -7, 4)

    def cosine(name: str, square: Floats, other: Floats) -> Floats:
        return np.arcsinh(10 * now[name] / np.sqrt(square * other + _TINY))

    return np.array(
        [
            size(uu, ww),
            size(now["tt"], ww),
            size(dd, uu * span**2),
            now["gg1"] / gg,
            cosine("gu1", gg, uu),
            np.arcsinh(2 * np.clip(now["gu1"] / (np.abs(now["gu"]) + _TINY), -5, 5)),  # a step's overshoot
            cosine("ddp", dd, now["dpdp"]),
            cosine("gd", gg, dd),
            size(gg, start["gg"]),
            now["dead"],
            np.arcsinh(30 * size(ww, now["origin"])),
            size(dd, ww),
            now["gg2"] / gg,
            now["GG"] / gg,
            np.log10(1.001 - np.minimum(now["uu1"] / uu, 1)),
            now["UU"] / uu,
            now["gu"] / np.sqrt(gg * uu),
            cosine("gt", gg, now["tt"]),
            cosine("gw", gg, ww),
            cosine("GGp", gg, before["gg"]),
            now["absolute"] / np.sqrt(gg),
            size(now["spike"], gg),
            np.arcsinh(100 * size(ww, before["ww"])),
            size(gg, before["gg"]),
            now["dead"] - start["dead"],
        ]
    )


def _trend(values: Floats, time: float) -> Floats:
    """Whether there are reports, the latest one's logarithm, and how they have moved; (9, ...)."""
    logs, places = np.log10(values), np.arange(BINS)
    seen = ~np.isnan(logs)
    last = (seen * places).max(-1)
    earlier = seen & (places < last[..., None])

    def at(place: NDArray[Any]) -> Floats:
        return np.take_along_axis(logs, place[..., None], -1)[..., 0]

    def fall_since(among: Floats) -> Floats:
        return np.arcsinh(100 * (at((among * places).max(-1)) - latest)) * among.any(-1)

    latest, best = at(last), np.where(seen, logs, np.inf).argmin(-1)
    rows = [
        np.ones_like(latest),
        latest,
        np.arcsinh(100 * (at(seen.argmax(-1)) - latest)),
        fall_since(earlier),
        fall_since(earlier & (places <= last[..., None] * 0.6)),
        np.arcsinh(100 * (latest - at(best))),
        (last - best) / BINS,
        time - (last + 1) / BINS,
        earlier.any(-1),
    ]
    return np.nan_to_num(np.array(rows)) * seen.any(-1)


def _log(values: Floats) -> Floats:
    return np.log10(values + _TINY)
