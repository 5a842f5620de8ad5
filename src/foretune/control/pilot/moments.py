"""When the pilot looks at the optimiser, and what it measures on a sample of the coordinates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]

MATRICES, COORDINATES = 8, 256  # the most weight matrices that are sampled, and the sample of each
WINDOW, SHORTEST_WINDOW = 6, 3  # the updates before a tick that are sampled
# In percent of the run. Dense in the warm-up, where a high rate does its damage; later just after the
# points at which a run with 20 reports makes them.
_TICKS = np.r_[0.5, 1, 1.5, 2, 2.75, 3.5, 4.25, 5.25, 6.25, 7.5, 9, 10.5, 12, 13.75, 15.5:30:2.5, 30.5:91:5]

# Means over a matrix's coordinates of products of: g, a gradient; u, the update made from it; w, the weights;
# t, their travel since the start; d, their drift since the last tick. A digit is a lag in updates, a capital
# is a mean over the window, and p marks the previous tick's.
NAMES = (
    *("gg", "gg1", "gg2", "GG", "uu", "uu1", "UU", "gu", "gu1", "ww", "tt", "dd", "ddp", "dpdp"),
    *("gt", "gd", "gw", "GGp", "dead", "absolute", "spike", "origin"),
)


def ticks(steps: int) -> list[int]:
    """The steps at which the pilot decides."""
    found = [0]
    for percent in _TICKS:
        found.append(max(int(np.ceil(percent * steps / 100)), found[-1] + SHORTEST_WINDOW))
    return [step for step in found[1:] if step < steps]


def chosen(matrices: int) -> list[int]:
    """Which of a model's matrices are sampled: the first, the last, and others evenly between."""
    return np.linspace(0, matrices - 1, min(matrices, MATRICES)).round().astype(int).tolist()


def coordinates(size: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """The sample of a matrix with `size` entries. A small one is repeated whole."""
    return np.resize(rng.choice(size, min(size, COORDINATES), replace=False), COORDINATES)


@dataclass(frozen=True)
class Marks:
    """What one tick leaves for the next, each (..., matrices, coordinates)."""

    origin: Samples
    weights: Samples
    drift: Samples
    gradient: Samples

    @classmethod
    def at_start(cls, weights: Samples) -> "Marks":
        return cls(weights, weights, np.zeros_like(weights), np.zeros_like(weights))


@np.errstate(all="ignore")
def measure(weights: Samples, gradients: Samples, marks: Marks) -> tuple[Samples, Marks]:
    """The moments (..., matrices, NAMES) of a window.

    `gradients` is (updates, ..., matrices, coordinates); `weights` has one row more, from before the first.
    """
    dot, count = np.vecdot, len(gradients)
    now, updates = weights[-1].copy(), weights[1:] - weights[:-1]
    gradient, update = gradients.sum(0) / count, (now - weights[0]) / count
    travel, drift = now - marks.origin, now - marks.weights
    squares, absolute = dot(gradients, gradients), np.abs(gradients).sum(0)

    def mean(left: Samples, right: Samples) -> Samples:
        return dot(left, right).sum(0) / len(left)

    # Each gradient meets only the weights from before its own update, so its noise adds no bias.
    along_drift = mean(gradients, weights[:-1] - marks.weights)
    columns = [
        squares.sum(0) / count,
        mean(gradients[1:], gradients[:-1]),
        mean(gradients[2:], gradients[:-2]),
        dot(gradient, gradient),
        mean(updates, updates),
        mean(updates[1:], updates[:-1]),
        dot(update, update),
        mean(gradients, updates),
        mean(gradients[1:], updates[:-1]),
        dot(now, now),
        dot(travel, travel),
        dot(drift, drift),
        dot(drift, marks.drift),
        dot(marks.drift, marks.drift),
        along_drift + dot(gradient, marks.weights - marks.origin),
        along_drift,
        along_drift + dot(gradient, marks.weights),
        dot(gradient, marks.gradient),
        (absolute == 0).sum(-1),
        absolute.sum(-1) / count,
        squares.max(0),
        dot(marks.origin, marks.origin),
    ]
    moments = np.stack(columns, -1, dtype=np.float32) / np.float32(weights.shape[-1])
    return moments, Marks(marks.origin, now, drift, gradient)
