"""The seven relative actions, each of which adds to a control's level."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from foretune.records.curve import Floats
from foretune.space.levels import Control

Actions = NDArray[np.int64]

FACTORS = (0.5, 0.8, 1 / 1.05, 1.0, 1.05, 1.25, 2.0)  # 1/1.05 cancels 1.05; the paper's 0.95 does not
MOVES = np.log(FACTORS)
HOLD = FACTORS.index(1.0)


def limits_of(controls: Sequence[Control]) -> Floats:
    """(2, controls): the lowest levels and the highest."""
    return np.stack([control.limits for control in controls], -1)


def move(levels: Floats, actions: Actions, limits: Floats) -> Floats:
    return np.clip(levels + MOVES[actions], *limits)


def choose(logits: Floats, uniform: Floats, temperature: float) -> Actions:
    """An action for each row of logits, by the inverse CDF. Temperature 0 takes the likeliest."""
    if temperature == 0:
        return logits.argmax(-1)
    cumulative = np.exp((logits - logits.max(-1, keepdims=True)) / temperature).cumsum(-1)
    return (cumulative[..., :-1] <= uniform[..., None] * cumulative[..., -1:]).sum(-1)
