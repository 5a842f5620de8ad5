"""Gaussian-process regression on plain arrays: the posterior, and the hyperparameters' fit and samples."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.linalg import lapack
from scipy.optimize import minimize

from foretune.records.curve import Floats
from foretune.samplers.gaussian.belief import BLACK_BOX
from foretune.samplers.gaussian.kernel import Embedded, Kernel, axis_basis
from foretune.samplers.gaussian.warp import box_cox, doubts, excess, standardise

_JITTER = 1e-8
_BOUND = 5.0  # prior deviations
_EVALUATIONS = 35
_ROTATABLE = 5  # with more inputs than this, a search is too short to learn directions across the axes


@dataclass(frozen=True, slots=True)
class Hyperparameters:
    kernel: Kernel
    noise: float  # a variance
    bowl: float  # the prior mean is bowl (g - trace H): a loss is expected to rise towards the edges
    warp: tuple[float, float] | None  # power and log offset

    def targets(self, values: Floats) -> Floats:
        return standardise(values) if self.warp is None else box_cox(excess(values), *self.warp).values

    def doubts(self, values: Floats, spreads: Floats) -> Floats:
        """The variances of the targets of values that are known only to within `spreads`."""
        return (
            spreads**2 / (values.var() or 1.0) if self.warp is None else doubts(values, spreads, *self.warp)
        )

    def mean(self, points: Embedded) -> Floats:
        return self.bowl * (points.norms - self.kernel.trace)


def _whitener(covariance: Floats, noise: Floats | float) -> Floats | None:
    """The inverse of the Cholesky factor of `covariance` plus noise. `covariance` is used up."""
    covariance.flat[:: len(covariance) + 1] += noise
    factor, failed = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    return None if failed else lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]


class Posterior:
    """The process given `targets` (points, columns). Each column is another outcome at the same inputs.

    `doubts` are variances that each point has besides the noise.
    """

    def __init__(
        self, hyper: Hyperparameters, inputs: Floats, targets: Floats, doubts: Floats | None = None
    ) -> None:
        self.hyper, self.targets = hyper, targets
        self._doubts = np.zeros(len(inputs)) if doubts is None else doubts
        self.known = hyper.kernel.embed(inputs, axis_basis(inputs))
        noise = hyper.noise + self._doubts
        while (whitener := _whitener(hyper.kernel.covariance(self.known, self.known), noise)) is None:
            noise *= 10
        self._whitener = whitener
        self._weights = whitener.T @ (whitener @ (targets - hyper.mean(self.known)[:, None]))
        self.fitted = targets - noise[:, None] * self._weights  # the mean at the known inputs

    def _project(self, inputs: Floats, basis: Floats | None) -> tuple[Embedded, Floats, Floats]:
        points = self.hyper.kernel.embed(inputs, axis_basis(inputs) if basis is None else basis)
        cross = self.hyper.kernel.covariance(points, self.known)
        return points, cross @ self._weights + self.hyper.mean(points)[:, None], cross @ self._whitener.T

    def predict(self, inputs: Floats, basis: Floats | None = None) -> tuple[Floats, Floats]:
        """The means (points, columns) and the deviation (points, 1), free of noise."""
        points, means, explained = self._project(inputs, basis)
        variance = self.hyper.kernel.variance(points) - np.einsum("ij,ij->i", explained, explained)
        return means, np.sqrt(np.maximum(variance, 1e-12))[:, None]

    def draw(self, inputs: Floats, count: int, rng: np.random.Generator) -> Floats:
        """`count` joint draws of what trials at `inputs` would measure, as (points, count)."""
        points, means, explained = self._project(inputs, None)
        spread, axes = np.linalg.eigh(self.hyper.kernel.covariance(points, points) - explained @ explained.T)
        root = (axes * np.sqrt(np.maximum(spread, 0) + self.hyper.noise)) @ axes.T
        return means + root @ rng.standard_normal((len(inputs), count))

    def given(self, inputs: Floats, targets: Floats) -> "Posterior":
        """The posterior after further observations, which may have more columns."""
        earlier = np.broadcast_to(self.targets, (len(self.targets), targets.shape[1]))
        doubts = np.append(self._doubts, np.zeros(len(inputs)))
        return Posterior(
            self.hyper, np.vstack([self.known.inputs, inputs]), np.vstack([earlier, targets]), doubts
        )


class Evidence:
    """The posterior density of the hyperparameters, over coordinates in which their prior is standard normal.

    Inputs should have unit scale. `owners` gives each the parameter whose relevance it shares. With `losses`,
    the values are warped and expected to form a bowl; otherwise they are only standardised. `spreads` are the
    deviations of values that are forecasts. The other arguments are as in `Belief`.
    """

    def __init__(
        self,
        inputs: Floats,
        owners: NDArray[np.intp],
        values: Floats,
        *,
        losses: bool = True,
        spreads: Floats | None = None,
        noise: tuple[float, float] = BLACK_BOX.noise,
        offset: tuple[float, float] = BLACK_BOX.offset,
        bowl: float = BLACK_BOX.bowl,
    ) -> None:
        self._inputs, self._basis, self._owners, self._losses = inputs, axis_basis(inputs), owners, losses
        self._bowl = bowl
        self._values = excess(values) if losses else standardise(values)
        self._parameters = parameters = int(owners.max()) + 1
        width = inputs.shape[1]
        self._rank = 2 if 1 < width <= _ROTATABLE else 0
        log_size = math.log(parameters)
        # Means and deviations, chosen on the development problems. Reach and the cross terms shrink with
        # dimension, as distances and the number of terms grow (Hvarfner et al., 2024).
        priors = [
            (0.5 - log_size / 4, 0.7),  # log reach
            *((mean, 2.0) for mean in (-1.0, -0.5, -0.5, -2.0, -4.0, -1.0 - log_size)),  # log variances
            noise,  # log noise
            (0.1, 0.6),  # warp power
            offset,  # log warp offset
            *[(0.0, 1.1)] * parameters,  # log relevance
            *[(0.0, 0.5)] * (width * self._rank),  # directions
        ]
        self._means, self._deviations = np.array(priors).T
        self.size = len(priors)
        # Under the prior's warp, so that they stay the same throughout the fit.
        self._doubts = (
            0.0 if spreads is None else self.hyperparameters(np.zeros(self.size)).doubts(values, spreads)
        )

    def hyperparameters(self, position: Floats) -> Hyperparameters:
        theta = self._means + self._deviations * position
        scales = np.exp(theta[: 10 + self._parameters])
        directions = theta[len(scales) :].reshape(len(self._owners), self._rank)
        kernel = Kernel(scales[10:][self._owners], directions, scales[0], scales[1:7])
        if self._losses:
            return Hyperparameters(kernel, scales[7] + _JITTER, self._bowl, (theta[8], theta[9]))
        return Hyperparameters(kernel, scales[7] + _JITTER, 0.0, None)

    def energy(self, position: Floats, gradient: bool = True) -> tuple[float, Floats]:
        """Minus the log density, up to a constant, and its gradient."""
        hyper = self.hyperparameters(position)
        points = hyper.kernel.embed(self._inputs, self._basis)
        parts = hyper.kernel.parts(points, points)
        whitener = _whitener(parts[0], hyper.noise + self._doubts)
        if whitener is None:
            return 1e10, position
        warped = box_cox(self._values, *hyper.warp) if hyper.warp else None
        white = whitener @ ((warped.values if warped else self._values) - hyper.mean(points))
        energy = (white @ white + position @ position) / 2 - np.log(whitener.diagonal()).sum()
        energy -= warped.log_jacobian if warped else 0
        if not gradient:
            return energy, position
        solved = white @ whitener
        weights = (whitener.T @ whitener - solved[:, None] * solved) / 2  # Rasmussen and Williams, eq. 5.9
        relevance, directions, reach, variances = hyper.kernel.slopes(
            points, parts, weights, -hyper.bowl * solved
        )
        slopes: list[ArrayLike] = [
            [reach],
            variances,
            [(hyper.noise - _JITTER) * weights.trace()],
            warped.value_slopes @ solved - warped.jacobian_slopes if warped else [0, 0],
            np.bincount(self._owners, relevance, self._parameters),
            directions.ravel(),
        ]
        return energy, np.concatenate(slopes) * self._deviations + position

    def fit(self, rng: np.random.Generator, samples: int = 1) -> list[Hyperparameters]:
        """The most probable hyperparameters, followed by `samples - 1` draws from their posterior."""
        start = np.zeros(self.size)
        # No direction is a saddle point, so they start off it.
        start[10 + self._parameters :] = 0.5 * rng.standard_normal(len(self._owners) * self._rank)
        found = minimize(
            self.energy,
            start,
            jac=True,
            method="L-BFGS-B",
            bounds=np.tile([-_BOUND, _BOUND], (len(start), 1)),
            options={"maxfun": _EVALUATIONS, "ftol": 1e-4},
        )
        positions = [found.x]
        if samples > 1:
            spread, axes = np.linalg.eigh(found.hess_inv.todense())
            root = (axes * np.sqrt(spread.clip(1e-6, 1))) @ axes.T
            positions += list(self.chain(found.x, root, 2 * (samples - 1), rng)[1::2])
        return [self.hyperparameters(position) for position in positions]

    def chain(self, mode: Floats, root: Floats, steps: int, rng: np.random.Generator) -> Floats:
        """Elliptical slice sampling (Murray et al., 2010) around the guess N(mode, root rootᵀ).

        The guess is divided out of the density again, so it sets how fast the chain mixes, not where it goes.
        """

        def log_ratio(offset: Floats) -> float:
            position = mode + root @ offset
            if np.abs(position).max() > _BOUND + 1e-9:
                return -math.inf
            return float(offset @ offset) / 2 - self.energy(position, gradient=False)[0]

        offset, visited = np.zeros(len(mode)), []
        current = log_ratio(offset)
        for _ in range(steps):
            axis, level = rng.standard_normal(len(mode)), current - rng.exponential()
            angle = high = rng.uniform(0, 2 * math.pi)
            low = high - 2 * math.pi
            while high - low > 1e-3:
                proposal = offset * math.cos(angle) + axis * math.sin(angle)
                if (value := log_ratio(proposal)) > level:
                    offset, current = proposal, value
                    break
                low, high = (angle, high) if angle < 0 else (low, angle)
                angle = rng.uniform(low, high)
            visited.append(mode + root @ offset)
        return np.array(visited)
