"""The covariance: an ARD Matérn 5/2 kernel plus a quadratic trend and an additive part, all in one metric.

The metric is H = diag(relevance) + V Vᵀ, scaled to unit Frobenius norm; V lets a valley run across the axes.
With G = Z H Zᵀ and g = diag(G), the covariance of inputs Z is the sum of

    matern    (1 + r + r²/3) exp(-r), with r² = 5 reach² (gᵢ + gⱼ - 2 Gᵢⱼ)
    slope     Z H H Zᵀ, and
    bowl      g gᵀ: together, a bowl (z - c) H (z - c)ᵀ whose centre c is unknown
    smooth    a parabola along each axis, and
    wavy      a few waves along each axis, both weighted by diag(H)
    cross     G²: any other quadratic

and a constant. The trend carries what is learnt to regions, and branches of the tree, that have no trial.
"""

import math
from dataclasses import dataclass

import numpy as np

from foretune.records.curve import Floats

_CONSTANT = 4.0
_FREQUENCIES = np.array([1.8, 3.2, 5.0])[:, None]
_HEIGHTS = np.array([0.7, 0.5, 0.35])[:, None]
_WAVY = np.array([0, 0, 1, 1, 1, 1, 1, 1])


def axis_basis(inputs: Floats) -> Floats:
    """The functions of one input that the additive part is made of, as (points, functions, inputs)."""
    column = inputs[:, None, :]
    phases = column * _FREQUENCIES
    parts = [column, 0.7 * (column * column - 1), _HEIGHTS * np.cos(phases), _HEIGHTS * np.sin(phases)]
    return np.concatenate(parts, axis=1)


@dataclass(frozen=True, slots=True)
class Embedded:
    """Inputs with what a kernel derives from each alone."""

    inputs: Floats  # Z
    stretched: Floats  # Z H
    norms: Floats  # g
    features: Floats  # the slope, bowl and additive parts are features @ featuresᵀ


class Kernel:
    def __init__(self, relevance: Floats, directions: Floats, reach: float, variances: Floats) -> None:
        """`variances` are those of the matern, slope, bowl, smooth, wavy and cross parts."""
        metric = directions @ directions.T
        metric.flat[:: len(metric) + 1] += relevance
        self._norm = math.sqrt(np.vdot(metric, metric))
        self._relevance, self._directions = relevance, directions
        self.metric = metric / self._norm
        self.trace = self.metric.trace()
        self._rate = 5 * reach**2
        self._matern, self._cross = variances[0], variances[5]
        deviations = np.sqrt(variances)
        self._slope, self._bowl = deviations[1], deviations[2]
        self._axis_weights = deviations[3:5][_WAVY, None] * self.metric.diagonal()

    def embed(self, inputs: Floats, basis: Floats) -> Embedded:
        stretched = inputs @ self.metric
        norms = np.einsum("ij,ij->i", stretched, inputs)
        additive = (basis * self._axis_weights).reshape(len(inputs), -1)
        parts = [self._slope * stretched, self._bowl * (norms - self.trace)[:, None], additive]
        return Embedded(inputs, stretched, norms, np.concatenate(parts, axis=1))

    def variance(self, points: Embedded) -> Floats:
        explicit = np.einsum("ij,ij->i", points.features, points.features)
        return explicit + self._cross * points.norms**2 + (self._matern + _CONSTANT)

    def covariance(self, left: Embedded, right: Embedded) -> Floats:
        return self.parts(left, right)[0]

    def parts(self, left: Embedded, right: Embedded) -> tuple[Floats, ...]:
        """The covariance, then the steps on the way to it that `slopes` needs."""
        gram = left.stretched @ right.inputs.T
        squares = gram * (-2 * self._rate)
        squares += self._rate * left.norms[:, None]
        squares += self._rate * right.norms
        distances = np.sqrt(np.abs(squares, out=squares))
        decay = np.exp(math.log(self._matern) - distances)
        falling = np.multiply(distances + 1, decay, out=distances)
        matern = np.multiply(decay, squares, out=decay)
        matern *= 1 / 3
        matern += falling
        total = gram * gram
        total *= self._cross
        total += matern
        total += left.features @ right.features.T
        total += _CONSTANT
        return total, gram, squares, falling, matern

    def slopes(
        self, points: Embedded, parts: tuple[Floats, ...], weights: Floats, norm_weights: Floats
    ) -> tuple[Floats, Floats, float, Floats]:
        """The gradient of sum(weights * covariance) + norm_weights @ (g - trace H), for symmetric weights.

        It is by log relevance, directions, log reach and log variances.
        """
        _, gram, squares, falling, matern = parts
        count, width = points.inputs.shape
        by_features = 2 * weights @ points.features
        by_squares = weights * falling * (-1 / 6)
        weighted_gram = weights * gram
        by_norms = self._bowl * by_features[:, width] + norm_weights
        by_gram = 2 * self._cross * weighted_gram - 2 * self._rate * by_squares
        by_gram.flat[:: count + 1] += 2 * self._rate * by_squares.sum(axis=1) + by_norms
        by_scales = np.einsum("ij,ij->j", by_features, points.features)
        by_axes = by_scales[width + 1 :].reshape(-1, width)
        by_metric = points.inputs.T @ (by_gram @ points.inputs + self._slope * by_features[:, :width])
        by_metric.flat[:: width + 1] += by_axes.sum(axis=0) / self.metric.diagonal() - by_norms.sum()
        by_metric = (by_metric - self.metric * np.vdot(by_metric, self.metric)) / self._norm
        by_variances = [
            np.vdot(weights, matern),
            by_scales[:width].sum() / 2,
            by_scales[width] / 2,
            by_axes[:2].sum() / 2,
            by_axes[2:].sum() / 2,
            self._cross * np.vdot(weighted_gram, gram),
        ]
        return (
            by_metric.diagonal() * self._relevance,
            (by_metric + by_metric.T) @ self._directions,
            2 * float(np.vdot(by_squares, squares)),
            np.array(by_variances),
        )
