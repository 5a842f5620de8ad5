"""What a trial at each input is worth, as a logarithm, so that tiny values still have a slope."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import erfcx, log_ndtr

from foretune.records.curve import Floats
from foretune.samplers.gaussian.process import Posterior

_DIRECTIONS = 128
_WALL = 30.0


def log_improvement(gain: Floats, deviation: Floats) -> Floats:
    """log E[max(N(gain, deviation²), 0)], without underflow (Ament et al., 2023)."""
    score = gain / deviation
    # Above 6 deviations the expectation is the gain; below -1000, the bracket has no digits left.
    bounded = score.clip(-1e3, 6)
    bracket = 1 / math.sqrt(2 * math.pi) + bounded / 2 * erfcx(bounded * -math.sqrt(0.5))
    return np.log(deviation * bracket * np.maximum(score / 6, 1)) - np.minimum(score, 6) ** 2 / 2


def log_mean(logs: Floats) -> Floats:
    """The logarithm of the mean of exp(logs) along each row."""
    if logs.shape[1] == 1:
        return logs[:, 0]
    peak = logs.max(axis=1)
    return peak + np.log(np.exp(logs - peak[:, None]).mean(axis=1))


@dataclass(frozen=True, slots=True)
class Improvement:
    """Expected improvement, averaged over the fantasies in the posterior's columns."""

    posterior: Posterior
    incumbents: Floats  # for each fantasy, the value to beat

    def __call__(self, inputs: Floats, basis: Floats) -> Floats:
        means, deviation = self.posterior.predict(inputs, basis)
        return log_mean(log_improvement(self.incumbents - means, deviation))


class FrontImprovement:
    """Expected hypervolume improvement, for any number of objectives.

    It is the integral, over what the front does not yet dominate, of the chance that a trial dominates that
    spot. The spots lie on rays from the reference point, most of them just past the front.
    """

    def __init__(self, posteriors: Sequence[Posterior], outcomes: Floats, rng: np.random.Generator) -> None:
        """`outcomes` (trials, fantasies, objectives) are those that count towards the front."""
        self._posteriors, objectives = posteriors, len(posteriors)
        front = outcomes[non_dominated(outcomes.mean(axis=1))].mean(axis=1)
        self.reference = front.max(axis=0) + 0.1 * np.ptp(front, axis=0) + 0.1
        extent = self.reference - front.min(axis=0)
        rays = np.abs(rng.standard_normal((_DIRECTIONS, objectives))) + 1e-9
        rays *= extent / np.linalg.norm(rays, axis=1, keepdims=True)
        fantasies = np.arange(_DIRECTIONS) % outcomes.shape[1]
        reached = ((self.reference - outcomes[:, fantasies]) / rays).min(axis=2).max(axis=0).clip(0)
        span = math.log(3 / 1e-3)  # three spots a ray, log-uniform from 0.001 to 3 past the front
        beyond = 1e-3 * np.exp(span * (np.arange(3)[:, None] + rng.random((3, _DIRECTIONS))) / 3)
        self._spots = (self.reference - (reached + beyond)[..., None] * rays).reshape(-1, objectives).T
        self._fantasies = np.tile(fantasies, 3)
        self._log_volumes = (np.log(beyond) + (objectives - 1) * np.log(reached + beyond)).ravel()

    def __call__(self, inputs: Floats, basis: Floats) -> Floats:
        logs = self._log_volumes
        for posterior, spots in zip(self._posteriors, self._spots, strict=True):
            means, deviation = posterior.predict(inputs, basis)
            logs = logs + log_ndtr((spots - means[:, self._fantasies]) / deviation)
        return log_mean(logs)


def non_dominated(losses: Floats) -> np.ndarray:
    no_worse = (losses[:, None] <= losses).all(axis=2)
    return np.count_nonzero(no_worse & ~no_worse.T, axis=0) == 0


@dataclass(frozen=True, slots=True)
class Chance:
    """The chance that a trial measures less than `threshold`."""

    posterior: Posterior
    threshold: float

    def __call__(self, inputs: Floats, basis: Floats) -> Floats:
        means, deviation = self.posterior.predict(inputs, basis)
        margins = (self.threshold - means) / np.sqrt(deviation**2 + self.posterior.hyper.noise)
        # Late in a search the improvement to be had is so small that any doubt would draw trials past the
        # boundary. So where trouble is likelier than not, and than on average, the score falls steeply.
        return (log_ndtr(margins) - _WALL * np.maximum(means - max(self.threshold, 0), 0))[:, 0]


@dataclass(frozen=True, slots=True)
class Speed:
    """The expected inverse of a trial's seconds, up to a factor, from a model of their logarithm."""

    posterior: Posterior
    scale: float  # the deviation of the logarithms

    def __call__(self, inputs: Floats, basis: Floats) -> Floats:
        means, deviation = self.posterior.predict(inputs, basis)
        return (-self.scale * means + (self.scale * deviation) ** 2 / 2)[:, 0]
