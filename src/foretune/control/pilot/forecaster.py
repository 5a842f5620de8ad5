"""Forecasts, for each peak rate, how far from the task's best a run with that peak would end.

A regret is a share of the *gap*: what a rate ten times off costs on this task. For each of a few regrets, the
peaks that stay below it form an interval, and a small recurrent network gives a logistic distribution for
each of its ends. It runs in NumPy, since a step takes a few products of small matrices.
"""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from foretune.forecasting import files
from foretune.records.curve import Floats

KIND, FORMAT = "pilot", 1
SHIPPED = Path(__file__).with_name("weights")
REGRETS = np.array([0.04, 0.15, 0.45, 1.3])
LEAST_SPREAD = 0.04  # of an interval's end, in decades


@dataclass(frozen=True)
class Outlook:
    """The intervals' ends, each (networks, REGRETS), in decades from the peak now in force."""

    low: Floats
    high: Floats
    low_spread: Floats
    high_spread: Floats
    spent: float  # the chance that the held-out metric will only be worse than it is now
    strangeness: float  # the share of the inputs that lie outside all that training saw

    def chances(self, moves: Floats) -> Floats:
        """(moves, REGRETS): the chance that the regret is below each."""
        at = moves[:, None, None]
        inside = _sigmoid((at - self.low) / self.low_spread) * _sigmoid((self.high - at) / self.high_spread)
        return inside.mean(1)

    def dangers(self, moves: Floats) -> Floats:
        """The chance that each move is so high that its regret is past the last of REGRETS."""
        return _sigmoid((moves[:, None] - self.high[:, -1]) / self.high_spread[:, -1]).mean(1)


@dataclass(frozen=True, eq=False, repr=False)
class RateForecaster:
    """An ensemble. `tensors` holds the inputs' ranges, and each layer with a first dimension of networks."""

    tensors: Mapping[str, Floats]

    @staticmethod
    @functools.cache
    def shipped() -> "RateForecaster":
        return RateForecaster.load(SHIPPED)

    @classmethod
    def load(cls, folder: files.Folder) -> "RateForecaster":
        tensors, _ = files.load(folder, kind=KIND, version=FORMAT)
        return cls({name: tensor.double().numpy() for name, tensor in tensors.items()})

    def save(self, folder: files.Folder) -> Path:
        tensors = {name: torch.from_numpy(values).float() for name, values in self.tensors.items()}
        return files.save(folder, kind=KIND, version=FORMAT, tensors=tensors, description={})

    def blank_memory(self) -> Floats:
        return np.zeros(self.tensors["recall.weight"].shape[::2])

    def step(self, memory: Floats, features: Floats) -> tuple[Floats, Outlook]:
        """The memory after one more tick, and the forecast. The recurrence is that of `torch.nn.GRU`."""
        tensors = self.tensors

        def layer(name: str, inputs: Floats) -> Floats:
            return (tensors[f"{name}.weight"] @ inputs[..., None])[..., 0] + tensors[f"{name}.bias"]

        known = np.clip(features, tensors["least"], tensors["most"])
        inputs = (known - tensors["centre"]) / tensors["scale"]
        hidden = np.maximum(layer("read", inputs), 0)
        new, old = (
            gates.reshape(len(memory), 3, -1) for gates in (layer("write", hidden), layer("recall", memory))
        )
        reset, keep = _sigmoid(new[:, :2] + old[:, :2]).swapaxes(0, 1)
        memory = keep * memory + (1 - keep) * np.tanh(new[:, 2] + reset * old[:, 2])
        outputs = layer("answer", np.c_[memory, hidden]) + layer("shortcut", inputs)
        sizes = np.logaddexp(0, outputs[:, 2:]).reshape(len(memory), 4, -1).swapaxes(0, 1)
        below, above = sizes[:2].cumsum(-1)
        strange = np.abs(features - known) > 0.25 * tensors["scale"]
        centre, spent = outputs[:, :1], float(_sigmoid(outputs[:, 1]).mean())
        low_spread, high_spread = sizes[2:] + LEAST_SPREAD
        return memory, Outlook(
            centre - below, centre + above, low_spread, high_spread, spent, float(strange.mean())
        )


def _sigmoid(values: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(values / 2)
