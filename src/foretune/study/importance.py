"""How much each parameter matters: total Sobol indices of a forest of extremely randomised trees.

A parameter's total index is the share of the objective's variance over the space that would go if it were
held still, interactions included. The trees follow Geurts et al. (2006), the estimator Jansen (1999).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foretune.errors import UsageError
from foretune.records.curve import Floats
from foretune.records.trial import State, Trial
from foretune.space import Choice, Space

_TREES = 48
_DEPTH = 14
_MOST_TRIALS = 2000
_PROBES = 1024
_FEWEST_TRIALS = 5


def importance(space: Space, trials: Sequence[Trial], objective: int, sign: float) -> dict[str, float]:
    """Shares that sum to 1, largest first; all 0 if the objective never varies.

    Stopped and diverged trials count too: leaving them out would hide the parameters that cause them.
    """
    ended = [trial for trial in trials if trial.state in (State.COMPLETE, State.STOPPED) and trial.values]
    if len(ended) < _FEWEST_TRIALS:
        raise UsageError(
            f"importance needs {_FEWEST_TRIALS} trials with a result, not {len(ended)}; run more"
        )
    losses = [sign * trial.values[objective] for trial in ended]
    diverged = [trial for trial in trials if trial.state is State.DIVERGED]
    rng = np.random.default_rng(0)
    # The far tail is clipped, or a few bad trials would hold all of the variance.
    low, quartile, high = np.quantile(losses, [0.25, 0.75, 1])
    ceiling = min(high, quartile + 5 * (quartile - low)) if quartile > low else high
    targets = np.minimum([*losses, *[ceiling] * len(diverged)], ceiling)
    chosen = rng.permutation(len(targets))[:_MOST_TRIALS]
    ended += diverged
    points = np.array([space.encode(ended[index].config) for index in chosen])
    if not len(space) or np.ptp(targets[chosen]) == 0:
        return dict.fromkeys(space.names, 0.0)
    targets = (targets[chosen] - targets.min()) / np.ptp(targets)
    forest = [_grow(_features(space, points), targets, rng) for _ in range(_TREES)]

    def predict(units: Floats) -> Floats:
        features = _features(space, space.snap(units))
        return np.mean([tree.predict(features) for tree in forest], axis=0)

    first, second = rng.random((2, _PROBES, len(space)))
    base = predict(first)
    swaps = (np.where(np.arange(len(space)) == column, second, first) for column in range(len(space)))
    totals = np.array([np.mean((predict(swapped) - base) ** 2) for swapped in swaps])
    shares = totals / (totals.sum() or 1)
    return {space.names[column]: float(shares[column]) for column in np.argsort(-shares, kind="stable")}


def _features(space: Space, points: Floats) -> Floats:
    """A column for each number and for each option of a choice. An inactive number lies below its range."""
    columns = []
    for parameter, units in zip(space.parameters.values(), points.T, strict=True):
        if isinstance(parameter, Choice):
            columns.extend(np.floor(units * parameter.size) == np.arange(parameter.size)[:, None])
        else:
            columns.append(np.nan_to_num(units, nan=-1.0))
    return np.array(columns, dtype=np.float64).T


@dataclass(frozen=True)
class _Tree:
    """Node n sends a row to `left[n]`, or the node after it if the row is above the cut. A leaf keeps it."""

    feature: NDArray[np.intp]
    cut: Floats
    left: NDArray[np.intp]
    value: Floats

    def predict(self, features: Floats) -> Floats:
        rows, nodes = np.arange(len(features)), np.zeros(len(features), dtype=np.intp)
        for _ in range(_DEPTH):
            nodes = self.left[nodes] + (features[rows, self.feature[nodes]] > self.cut[nodes])
        return self.value[nodes]


def _grow(features: Floats, targets: Floats, rng: np.random.Generator) -> _Tree:
    """Grows all nodes of a level at once. Each tries one random cut of every feature, and takes the best."""
    size = 2 * len(targets)
    tree = _Tree(np.zeros(size, dtype=np.intp), np.full(size, np.inf), np.arange(size), np.zeros(size))
    nodes, used = np.zeros(len(targets), dtype=np.intp), 1
    for depth in range(_DEPTH + 1):
        order = np.argsort(nodes, kind="stable")
        features, targets = features[order], targets[order]
        level, starts, group, counts = np.unique(
            nodes[order], return_index=True, return_inverse=True, return_counts=True
        )
        tree.value[level] = means = np.add.reduceat(targets, starts) / counts
        low, high = np.minimum.reduceat(features, starts), np.maximum.reduceat(features, starts)
        cuts = rng.uniform(low, high)  # (nodes, features)
        above = features > cuts[group]
        moved = np.add.reduceat(above.astype(np.float64), starts)
        excess = np.add.reduceat(above * (targets - means[group])[:, None], starts)
        gains = excess**2 / np.maximum(moved * (counts[:, None] - moved), 1)
        best = gains.argmax(axis=1)
        splits = (gains.max(axis=1) > 1e-18) & (counts >= 4)
        if depth == _DEPTH or not splits.any():
            break
        parents = level[splits]
        tree.feature[parents], tree.cut[parents] = best[splits], cuts[splits, best[splits]]
        tree.left[parents] = used + 2 * np.arange(len(parents))
        used += 2 * len(parents)
        going = splits[group]
        nodes = (tree.left[level][group] + above[np.arange(len(group)), best[group]])[going]
        features, targets = features[going], targets[going]
    return tree
