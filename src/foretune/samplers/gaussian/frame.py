"""Points of the unit cube as a Gaussian process's inputs: numbers at unit scale, options one-hot."""

import math

import numpy as np

from foretune.records.curve import Floats
from foretune.samplers.history import History

_OPTION = 1.1  # two options then lie about as far apart as two draws of a number


class Frame:
    """An inactive number sits at the centre and an inactive choice at zero, so neither adds to the trend."""

    def __init__(self, history: History, centre: Floats | None = None, scale: Floats | None = None) -> None:
        self._history, self._numbers = history, np.flatnonzero(~history.is_choice)
        self._centre = 0.5 if centre is None else centre[self._numbers]
        self._scale = 1 / math.sqrt(12) if scale is None else scale[self._numbers]
        self.owners = np.append(self._numbers, history.option_columns)

    def __call__(self, points: Floats) -> Floats:
        numbers = (points[:, self._numbers] - self._centre) / self._scale
        numbers[np.isnan(numbers)] = 0
        if len(self._numbers) == len(self.owners):
            return numbers
        return np.hstack([numbers, _OPTION * self._history.one_hot(points)])
