"""One step of Bayesian optimisation: over the whole space, or in a trust region around the best trial."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from foretune.records.curve import Floats
from foretune.samplers.blas import one_blas_thread
from foretune.samplers.gaussian.ascent import candidates, ranked
from foretune.samplers.gaussian.belief import BLACK_BOX, TRAINING
from foretune.samplers.gaussian.frame import Frame
from foretune.samplers.gaussian.scoring import Scoring, View
from foretune.samplers.hazard import is_wary, safe_box
from foretune.samplers.history import FAILED, PENDING, History, Rows
from foretune.samplers.loop import opening

_AWAY, _ANYWHERE, _NEAR = range(3)
_CROWD = 0.03  # a radius, as a share of each range
_LONGEST_STAGE = 32


@dataclass(frozen=True, slots=True)
class Effort:
    growth: float  # hyperparameters are refitted when the results have grown by this factor
    memory: int  # the most trials in a model, besides those since the last refit
    rounds: int  # of candidates, each scattered around the best of the one before
    samples: int = 1  # of the hyperparameters
    per_second: bool = False
    startup: int | None = None


def propose_points(history: History, rng: np.random.Generator, effort: Effort) -> Iterable[Floats]:
    # Trials from an older space still teach the model, unless they lie far outside today's.
    rows = np.flatnonzero((history.tiers <= FAILED) & ~(np.abs(history.points - 0.5) > 1).any(axis=1))
    startup = effort.startup or min(len(history.space) + 2, 8)
    belief = TRAINING if history.is_training else BLACK_BOX
    if len(rows) >= startup:
        settled = rows[_stage(len(rows), effort.growth) - 1] + 1
        rows = np.append(_thinned(history, rows[rows < settled], effort.memory), rows[rows >= settled])
        view = View("whole", history, Frame(history), rows, settled, effort.samples, belief)
        if view.is_informative():
            with one_blas_thread():
                return _step(view, rng, effort)
    return opening(history, startup, rng, belief.opening)


def _step(view: View, rng: np.random.Generator, effort: Effort) -> Floats:
    """Trials take three turns: away from the others if they crowd the best, anywhere, and near the best."""
    history = view.history
    takes_turns = view.belief.refines and len(history.signs) == 1 and not history.is_choice.all()
    turn = len(history) % 3 if takes_turns else _ANYWHERE
    scoring = Scoring(view, rng, effort.per_second)
    leaders = history.points[scoring.leaders[:5]]
    box = safe_box(history) if is_wary(history) else np.repeat([[0.0], [1.0]], len(history.space), axis=1)
    if turn == _NEAR:
        near, region = _surroundings(view, scoring.leaders[0], scoring.metric)
        box = region.clip(*box)
        if len(near.rows) < len(view.rows) and near.is_informative():
            scoring = Scoring(near, rng, effort.per_second)
    points = candidates(history, leaders, box, rng)
    # A lucky run looks like a narrow peak, and would draw in all later trials.
    is_bold = history.is_training and len(history) % 2 == 0
    if is_bold or (turn == _AWAY and _is_crowded(view, leaders[0])):
        # The warp magnifies whatever is left to gain in a crowd, and would hold the search there for good. So
        # this trial keeps clear of all others, by a share of the widest gap (Regis and Shoemaker, 2005).
        taken = history.points[np.append(view.rows, np.flatnonzero(history.tiers == PENDING))]
        clearances = _distances(points, taken).min(axis=1)
        points = points[clearances >= rng.uniform(0.2, 0.8) * clearances.max()]
        return points[np.argsort(-scoring.integrated(points))]
    for _ in range(effort.rounds - 1):
        points = candidates(history, points[np.argsort(-scoring.at_mode(points))[:5]], box, rng)
    return ranked(history, points, box, scoring.integrated, scoring.at_mode)


def _distances(left: Floats, right: Floats) -> Floats:
    """Between each pair of points, the largest difference along any axis."""
    return cdist(np.nan_to_num(left, nan=0.5), np.nan_to_num(right, nan=0.5), "chebyshev")


def _is_crowded(view: View, point: Floats) -> bool:
    neighbours = np.count_nonzero(_distances(point[None], view.history.points[view.rows]) < _CROWD)
    return bool(neighbours >= 4 * np.count_nonzero(~np.isnan(point)) + 20)


def _surroundings(view: View, best: int, metric: Floats) -> tuple[View, Floats]:
    """The trials nearest to the best, at their own scale, and a trust region that the very nearest span.

    A try near the best shrinks the region, and a successful stride widens it, so it needs no state.
    """
    history, point = view.history, view.history.points[best]
    others = view.rows[view.rows != best]
    gaps = view.frame(history.points[others]) - view.frame(point[None])
    others = others[np.argsort(np.einsum("ij,ij->i", gaps @ metric, gaps))]
    active, numbers = np.count_nonzero(~np.isnan(point)), ~history.is_choice
    others = others[: 2 * active + 9]
    squares = np.nan_to_num(history.points[others] - point) ** 2
    centre, scale = np.nan_to_num(point, nan=0.5), np.sqrt(squares.mean(axis=0))
    frame = Frame(history, centre, np.maximum(scale, 0.3 * scale[numbers].mean()) + 1e-12)
    reach = np.sqrt(squares[: active + 4].mean(axis=0))
    radius = np.maximum(0.4 * (reach + reach[numbers].mean()) + 1e-9, 1.01 / history.sizes)
    radius[history.is_choice | np.isnan(point)] = 1
    near = View("near", history, frame, np.sort(np.append(others, best)), len(history), 1, view.belief)
    return near, np.array([centre - radius, centre + radius])


def _stage(count: int, growth: float) -> int:
    """The number of results at the latest refit. It depends on `count` alone, so a resumed search agrees."""
    stage = 1
    while (following := stage + min(max(int(stage * (growth - 1)), 1), _LONGEST_STAGE)) <= count:
        stage = following
    return stage


def _thinned(history: History, rows: Rows, memory: int) -> Rows:
    """At most `memory` rows: half the best, a quarter the latest, and a quarter from all along."""
    if len(rows) <= memory:
        return rows
    rng = np.random.default_rng([history.seed, len(rows), 6])
    shares = 1 if len(history.signs) == 1 else 16
    best = [row for _ in range(shares) for row in history.best(memory // 2 // shares, rng, rows[-1] + 1)]
    spread = rows[np.linspace(0, len(rows) - 1, memory // 4).astype(int)]
    return np.unique(np.concatenate([best, spread, rows[-(memory // 4) :]])).astype(np.intp)
