"""From a history to an acquisition function: which trials are modelled, and as what."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foretune.records.curve import Floats
from foretune.samplers.gaussian.acquisition import (
    Chance,
    FrontImprovement,
    Improvement,
    Speed,
    log_mean,
    non_dominated,
)
from foretune.samplers.gaussian.belief import Belief
from foretune.samplers.gaussian.frame import Frame
from foretune.samplers.gaussian.kernel import axis_basis
from foretune.samplers.gaussian.process import Evidence, Posterior
from foretune.samplers.history import COMPLETE, FAILED, INFEASIBLE, PENDING, STOPPED, History, Rows

Term = Callable[[Floats, Floats], Floats]

_FANTASIES = 16
_UNSHARED = 0.5  # of a forecast's spread: the rest is common to like runs, and cancels in comparing them
_MOST_PENDING = 64


@dataclass(frozen=True)
class View:
    """The trials that a model is given. Hyperparameters are fitted to the rows below `settled` only."""

    name: str
    history: History
    frame: Frame
    rows: Rows
    settled: int
    samples: int
    belief: Belief

    def regress(
        self, what: str, rows: Rows, values: Callable[[Rows], Floats], losses: bool = False
    ) -> list[Posterior]:
        """One posterior for each sample of the hyperparameters."""
        early = rows[rows < self.settled]
        early = early if len(early) > 1 else rows
        inputs, known = self.frame(self.history.points[early]), values(early)
        spreads = _UNSHARED * self.history.spreads
        is_doubted = losses and bool(spreads[rows].any())

        def fit() -> list:
            rng = np.random.default_rng([self.history.seed, len(early), 5])
            evidence = Evidence(
                inputs,
                self.frame.owners,
                known,
                losses=losses,
                spreads=spreads[early] if is_doubted else None,
                noise=self.belief.noise,
                offset=self.belief.offset,
                bowl=self.belief.bowl,
            )
            return evidence.fit(rng, self.samples if losses else 1)

        version = inputs.tobytes(), known.tobytes(), spreads[early].tobytes(), self.samples
        hypers = self.history.cached((self.name, what), fit, version)
        inputs, known = self.frame(self.history.points[rows]), values(rows)
        return [
            Posterior(
                hyper,
                inputs,
                hyper.targets(known)[:, None],
                hyper.doubts(known, spreads[rows]) if is_doubted else None,
            )
            for hyper in hypers
        ]

    @property
    def measured(self) -> Rows:
        return self.rows[self.history.tiers[self.rows] <= INFEASIBLE]

    def is_informative(self) -> bool:
        return len(self.measured) > 1 and bool(self.history.inside[self.measured].any())


class Scoring:
    """The log acquisition: improvement, times the chances of success and feasibility, over cost."""

    def __init__(self, view: View, rng: np.random.Generator, per_second: bool) -> None:
        history = self._history = view.history
        self._frame, self._rng, self._face = view.frame, rng, view.belief.face
        self._wide = ~history.is_choice & (history.sizes > 3)
        tiers = history.tiers
        self._pending = view.frame(
            history.points[np.flatnonzero((tiers == PENDING) & history.inside)[-_MOST_PENDING:]]
        )
        self._failed = view.frame(history.points[view.rows[tiers[view.rows] == FAILED]])
        rows = view.measured
        # The trials that set the mark to beat: those of the best tier that today's space holds.
        standings = np.where(history.inside[rows], tiers[rows], FAILED)
        self._counted = standings == standings.min()
        self._factors: list[Term] = []
        if standings.min() == INFEASIBLE:  # nothing is feasible yet, so the violation is the loss
            self._improve(view, rows, lambda rows: history.violations[rows])
        else:
            if len(history.signs) == 1:
                self._improve(view, rows, self._losses)
            else:
                self._widen_front(view, rows)
            if (tiers[rows] == INFEASIBLE).any():
                self._factors.append(_chance(view, "feasible", rows, self._violations))
        if len(self._failed):
            self._factors.append(
                _chance(view, "success", view.rows, lambda rows: (tiers[rows] == FAILED) - 0.5)
            )
        timed = view.rows[history.seconds[view.rows] > 0]
        if per_second and len(timed) > 1:
            (cost,) = view.regress("cost", timed, lambda rows: np.log(history.seconds[rows]))
            self._factors.append(Speed(cost, np.log(history.seconds[timed]).std()))

    def _losses(self, rows: Rows, objective: int = 0) -> Floats:
        """A stopped trial with no spread is never taken as better than the best complete one."""
        losses, tiers = self._history.losses[rows, objective], self._history.tiers[rows]
        floor = losses[tiers == COMPLETE].min() if (tiers == COMPLETE).any() else -math.inf
        return np.where(tiers == STOPPED, np.maximum(losses, floor), losses)

    def _violations(self, rows: Rows) -> Floats:
        violations = self._history.violations[rows].clip(0, 1e100)
        typical = np.median(violations[violations > 0]) if violations.any() else 1.0
        return np.where(violations > 0, 0.5 + np.log1p(violations / typical) / 2, -0.5)

    def _fantasised(self, posterior: Posterior) -> tuple[Posterior, Floats]:
        """The posterior after failed and running trials, and the outcomes that count in each column."""
        outcomes = posterior.fitted[self._counted]
        if len(self._failed):
            # A failure says nothing of the loss nearby, except that there is no gain to be had from it.
            gainless = np.maximum(posterior.predict(self._failed)[0], outcomes.min())
            posterior = posterior.given(self._failed, gainless)
        if len(self._pending):
            posterior = posterior.given(self._pending, posterior.draw(self._pending, _FANTASIES, self._rng))
            outcomes = np.vstack(
                [outcomes.repeat(_FANTASIES, axis=1), posterior.fitted[-len(self._pending) :]]
            )
        return posterior, outcomes

    def _improve(self, view: View, rows: Rows, losses: Callable[[Rows], Floats]) -> None:
        posteriors = view.regress("loss", rows, losses, losses=True)
        self.metric = posteriors[0].hyper.kernel.metric
        self.leaders = rows[self._counted][np.argsort(posteriors[0].fitted[self._counted, 0])]
        fantasised = map(self._fantasised, posteriors)
        self._gains: list[Term] = [
            Improvement(posterior, outcomes.min(axis=0)) for posterior, outcomes in fantasised
        ]

    def _widen_front(self, view: View, rows: Rows) -> None:
        leaders = rows[self._counted]
        leaders = leaders[non_dominated(self._history.losses[leaders])]

        def softened(objective: int) -> Callable[[Rows], Floats]:
            """Linear, so that hypervolume keeps its meaning, but logarithmic in the worst quarter."""

            def values(rows: Rows) -> Floats:
                losses = self._losses(rows, objective)
                knee = np.quantile(losses, 0.75)
                scale = max(knee - losses.min(), 1e-100)
                return np.minimum(losses, knee) + scale * np.log1p(np.maximum(losses - knee, 0) / scale)

            return values

        posteriors = [
            view.regress(f"loss {i}", rows, softened(i))[0] for i in range(len(self._history.signs))
        ]
        self.leaders = self._rng.permutation(leaders)
        fantasised, outcomes = zip(*map(self._fantasised, posteriors), strict=True)
        self._gains = [FrontImprovement(fantasised, np.stack(outcomes, axis=2), self._rng)]

    def _score(self, points: Floats, gains: list[Term]) -> Floats:
        inputs = self._frame(points)
        basis = axis_basis(inputs)
        gain = log_mean(np.array([term(inputs, basis) for term in gains]).T)
        # A model is least sure at the faces of the cube, and would spend its trials there. This costs a
        # factor for each face, which a real slope towards one soon outweighs.
        outwardness = (2 * points[:, self._wide] - 1) ** 2
        gain -= self._face * np.fmax(outwardness * outwardness, 0).sum(axis=1)
        return sum((factor(inputs, basis) for factor in self._factors), gain)

    def integrated(self, points: Floats) -> Floats:
        return self._score(points, self._gains)

    def at_mode(self, points: Floats) -> Floats:
        return self._score(points, self._gains[:1])


def _chance(view: View, what: str, rows: Rows, labels: Callable[[Rows], Floats]) -> Chance:
    """The chance of a label below zero, from regression on the labels."""
    (posterior,) = view.regress(what, rows, labels)
    values = labels(rows)
    return Chance(posterior, -values.mean() / (values.std() or 1.0))
