"""How much each parameter matters: total Sobol indices of a forest of extremely randomised trees.

A parameter's total index is the share of the objective's variance over the space that would go if it were
held still, interactions included. The trees follow Geurts et al. (2006), the estimator Jansen (1999).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from foretune.errors import UsageError
from foretune.records.curve import Floats
from foretune.records.trial import State, Trial
from foretune.space import Choice, Space

Indices = NDArray[np.intp]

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
    features = _features(space, points)
    forest = _Trees.joined([_grow(features, targets, rng) for _ in range(_TREES)])
    totals = _total_effects(space, forest, rng)
    shares = totals / (totals.sum() or 1)
    return {space.names[column]: float(shares[column]) for column in np.argsort(-shares, kind="stable")}


def _total_effects(space: Space, forest: "_Trees", rng: np.random.Generator) -> Floats:
    """For each parameter, the mean squared change of the prediction when it alone is drawn again."""
    first, second = rng.random((2, _PROBES, len(space)))
    features = _features(space, space.snap(first))
    roots, probes = np.repeat(forest.roots, _PROBES), np.tile(np.arange(_PROBES), _TREES)
    *path, leaves = forest.descend(roots, features, probes)
    # A prediction changes only where a changed feature is asked on the way, which is rare among many.
    asks = np.zeros((features.shape[1], len(roots)), dtype=bool)
    for nodes in path:
        asks[forest.feature[nodes], np.arange(len(roots))] = True
    totals = []
    for column in range(len(space)):
        swapped = _features(space, space.snap(np.where(np.arange(len(space)) == column, second, first)))
        again = np.flatnonzero(asks[(swapped != features).any(axis=0)].any(axis=0))
        *_, moved = forest.descend(roots[again], swapped, probes[again])
        changes = np.bincount(probes[again], forest.value[moved] - forest.value[leaves[again]], _PROBES)
        totals.append(np.mean((changes / _TREES) ** 2))
    return np.array(totals)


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
class _Trees:
    """Node n sends a row to `left[n]`, or the node after it if the row is above the cut. A leaf keeps it."""

    feature: Indices
    cut: Floats
    left: Indices
    value: Floats
    roots: Sequence[int] = (0,)

    @classmethod
    def joined(cls, trees: Sequence["_Trees"]) -> "_Trees":
        roots = np.cumsum([0, *(len(tree.left) for tree in trees[:-1])]).tolist()
        parts = [(t.feature, t.cut, t.left + root, t.value) for t, root in zip(trees, roots, strict=True)]
        feature, cut, left, value = map(np.concatenate, zip(*parts, strict=True))
        return cls(feature, cut, left, value, roots)

    def descend(self, nodes: Indices, features: Floats, rows: Indices) -> Iterator[Indices]:
        """The nodes that the rows pass, from `nodes` down to their leaves."""
        yield nodes
        for _ in range(_DEPTH):
            yield (nodes := self.left[nodes] + (features[rows, self.feature[nodes]] > self.cut[nodes]))


def _grow(features: Floats, targets: Floats, rng: np.random.Generator) -> _Trees:
    """Grows all nodes of a level at once. Each tries one random cut of every feature, and takes the best."""
    size = 2 * len(targets)
    tree = _Trees(np.zeros(size, dtype=np.intp), np.full(size, np.inf), np.arange(size), np.zeros(size))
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
