"""What the runs so far say about all designs: a Gaussian process that expects noise and the luck of seeds."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from foretune.learning.cube import Cube
from foretune.learning.designs import Design
from foretune.records.curve import Curve, Floats
from foretune.records.trial import Objective
from foretune.samplers.blas import one_blas_thread
from foretune.samplers.gaussian.kernel import axis_basis
from foretune.samplers.gaussian.process import Evidence, Posterior

Mask = NDArray[np.bool_]

# Means and deviations of logarithms. Seeds make far more noise than a sampler expects, and a sharp warp near
# the best loss would magnify it.
_NOISE, _WARP_OFFSET = (-2.5, 0.8), (0.2, 0.5)
_LUCK = 0.5  # the variance of a group's offset, over that of the noise
_CAUTION = 1.0  # deviations
_MEMORY = 160  # the most runs in a model
_CANDIDATES, _CONTENDERS = 240, 100
_NEAREST, _FURTHEST = 0.04, 0.28  # the spreads of candidates for a run, as shares of each range
_SURPRISES = ndtri((np.arange(8) + 0.5) / 8)
_TAIL, _FEWEST_IN_TAIL = 0.1, 5


@dataclass(frozen=True)
class Outcome:
    design: Design
    loss: float  # lower is better; infinite for a run that diverged or failed
    group: Hashable  # runs of one group share their luck: a seed, or a source of earlier runs


def final_loss(curve: Curve, objective: Objective) -> float:
    """Where reports are dense, the end of a line through the last ones: it has less noise than the last."""
    steps, values = curve.series(objective.name)
    if not np.isfinite(values[-1]):
        return math.inf
    tail = (steps > (1 - _TAIL) * steps[-1]) & np.isfinite(values)
    if len(np.unique(steps[tail])) < _FEWEST_IN_TAIL:
        return objective.sign * float(values[-1])
    return objective.sign * float(np.polyfit(steps[tail] / steps[-1] - 1, values[tail], 1)[1])


class Surface:
    """Of `cubes`, it takes the one in which the runs make most sense. One of them must be sound."""

    @one_blas_thread()
    def __init__(
        self, cubes: Sequence[Cube], outcomes: Sequence[Outcome], generator: np.random.Generator
    ) -> None:
        points = np.array([cubes[0].point(outcome.design) for outcome in outcomes])
        losses = _bounded([outcome.loss for outcome in outcomes])
        rows = _surroundings(cubes[0].inputs(points), losses)
        points, losses, groups = points[rows], losses[rows], [outcomes[row].group for row in rows]
        members = np.array([[one == group for group in dict.fromkeys(groups)] for one in groups], dtype=float)

        evidences = [
            Evidence(cube.inputs(points), cube.owners, losses, noise=_NOISE, offset=_WARP_OFFSET)
            for cube in cubes
        ]
        chosen = int(np.argmin([one.energy(np.zeros(one.size), gradient=False)[0] for one in evidences]))
        self._cube, self._losses, self._posteriors = cubes[chosen], losses, []
        inputs = self._cube.inputs(points)
        for hyper in evidences[chosen].fit(generator, 3 if len(rows) < 64 else 2):
            targets = hyper.targets(losses)
            luck = _luck(Posterior(hyper, inputs, np.c_[targets, members, 0 * targets]), members)
            self._posteriors.append(Posterior(hyper, inputs, (targets - members @ luck)[:, None]))
        fitted = np.mean([posterior.fitted[:, 0] for posterior in self._posteriors], axis=0)
        self._leaders = points[np.argsort(fitted, kind="stable")[:5]]

    @one_blas_thread()
    def best(self, free: Mask, fixed: Design, generator: np.random.Generator) -> Design:
        """The design with the best expected result, less a margin for doubt. It may never have been run.

        Columns that are not `free` are those of `fixed`.
        """
        return self._cube.design(self._climb(free, fixed, generator)[0])

    @one_blas_thread()
    def promising(
        self, free: Mask, fixed: Design, pending: Sequence[Design], generator: np.random.Generator
    ) -> Design:
        """The design whose result is expected to improve the answer most: the knowledge gradient.

        Under noise, expected improvement huddles around the best run, where differences cannot be measured.
        """
        cube, posteriors = self._cube, self._posteriors
        if pending:  # as if they had turned out as expected
            inputs = cube.inputs(np.array([cube.point(design) for design in pending]))
            posteriors = [one.given(inputs, one.predict(inputs)[0]) for one in posteriors]
        spreads = np.exp(generator.uniform(math.log(_NEAREST), math.log(_FURTHEST), (_CANDIDATES, 1)))
        points = cube.around(self._climb(free, fixed, generator)[:1], spreads, free, generator)
        gains = sum(_knowledge_gradient(posterior, cube.inputs(points)) for posterior in posteriors)
        return cube.design(points[np.argmax(gains)])

    @one_blas_thread()
    def expected(self, designs: Sequence[Design]) -> Floats:
        """Their losses. Beyond the range of those that were seen, the nearest end of it."""
        means = self._predict(np.array([self._cube.point(design) for design in designs]))[0]
        losses = np.sort(self._losses)
        return np.interp(means, np.mean([one.hyper.targets(losses) for one in self._posteriors], 0), losses)

    def _predict(self, points: Floats) -> tuple[Floats, Floats]:
        inputs = self._cube.inputs(points)
        means, deviations = np.array([one.predict(inputs) for one in self._posteriors])[..., 0].swapaxes(0, 1)
        return means.mean(0), np.sqrt(means.var(0) + (deviations**2).mean(0))

    def _climb(self, free: Mask, fixed: Design, generator: np.random.Generator) -> Floats:
        """The best few points after ever smaller moves, the first of them from the leading runs."""
        cube, held = self._cube, self._cube.point(fixed)
        leaders = cube.allowed(np.vstack([np.where(free, self._leaders, held), held]))
        for spread in (0.15, 0.06, 0.02):
            points = cube.around(leaders, np.full((_CANDIDATES, 1), spread), free, generator)
            means, deviations = self._predict(points)
            leaders = points[np.argsort(means + _CAUTION * deviations, kind="stable")[:5]]
        return leaders


def _knowledge_gradient(posterior: Posterior, inputs: Floats) -> Floats:
    """For a run at each input, how far the lowest mean among them is expected to fall (Frazier, 2009)."""
    means, deviations = (column[:, 0] for column in posterior.predict(inputs))
    contenders = np.argsort(means - 1.5 * deviations)[:_CONTENDERS]
    hyper, known = posterior.hyper, posterior.known
    points, rivals = (hyper.kernel.embed(part, axis_basis(part)) for part in (inputs, inputs[contenders]))
    gram = hyper.kernel.covariance(known, known) + hyper.noise * np.eye(len(known.inputs))
    explained = hyper.kernel.covariance(points, known) @ np.linalg.solve(
        gram, hyper.kernel.covariance(known, rivals)
    )
    slopes = (hyper.kernel.covariance(points, rivals) - explained) / np.sqrt(deviations**2 + hyper.noise)[
        :, None
    ]
    after = means[contenders] + slopes[:, None] * _SURPRISES[:, None]
    return means[contenders].min() - after.min(2).mean(1)


def _bounded(losses: Sequence[float]) -> Floats:
    """A bad run counts as a little worse than the worst sound one, and a wild one as merely very bad."""
    values = np.array(losses)
    sound = values[np.isfinite(values)]
    best, middle = sound.min(), np.median(sound)
    worst = min(sound.max(), best + 20 * (middle - best)) if middle > best else sound.max()
    return np.where(np.isfinite(values), np.minimum(values, worst), worst + ((worst - best) / 4 or 1))


def _surroundings(inputs: Floats, losses: Floats) -> NDArray[np.intp]:
    """Of too many runs, those that are nearest to the best quarter, as that quarter is spread."""
    good = inputs[np.argsort(losses, kind="stable")[: max(len(losses) // 4, 2)]]
    distances = (((inputs - good.mean(0)) / (good.std(0) + 0.1)) ** 2).sum(1)
    return np.sort(np.argsort(distances, kind="stable")[:_MEMORY])


def _luck(posterior: Posterior, members: Floats) -> Floats:
    """Each group's offset, by generalised least squares with a normal prior.

    The posterior's columns are the targets, the groups' indicators, and zeros, which take out the prior mean.
    """
    residuals = posterior.targets - posterior.fitted  # the noise times the inverse covariance times a column
    gram = members.T @ (residuals[:, 1:-1] - residuals[:, -1:])
    return np.linalg.inv(gram + np.eye(len(gram)) / _LUCK) @ members.T @ residuals[:, 0]
