"""The values that hypergradients tune, as a schedule that binds to a real optimiser."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from foretune.control.hypergradients.layers import (
    Layers,
    LayerUpdates,
    algorithm_of,
    matched,
    trained_weights,
)
from foretune.errors import UsageError
from foretune.forecasting import files
from foretune.records.curve import Curve, Floats
from foretune.records.protocols import Plan, Setup

KIND, FORMAT = "layer schedule", 1


@dataclass(frozen=True, eq=False, repr=False)
class LayerSchedule:
    """A rate and a momentum for each update and layer, and a scale for each layer's initial weights.

    `penalties`, if any, hold a number for each weight, and take the place of the optimiser's weight decay.
    """

    algorithm: str
    layers: Layers
    rates: Floats  # (steps, layers)
    momenta: Floats  # (steps, layers); for Adam, its first beta
    scales: Floats  # (layers,)
    penalties: Mapping[str, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        table = len(self.rates), len(self.layers)
        for name, shape in {"rates": table, "momenta": table, "scales": table[1:]}.items():
            values = np.asarray(getattr(self, name), dtype=np.float64)
            if values.shape != shape or not values.size or not np.isfinite(values).all():
                raise UsageError(f"a layer schedule's {name} must be finite numbers of shape {shape}")
            object.__setattr__(self, name, values)
        if self.rates.min() < 0 or self.momenta.max() >= 1:
            raise UsageError("a layer schedule's rates must be 0 or more, and its momenta below 1")
        if self.penalties and self.penalties.keys() != set(self.names):
            raise UsageError(f"a layer schedule needs penalties for all of {self.names}, or for none")

    @property
    def steps(self) -> int:
        return len(self.rates)

    @property
    def names(self) -> list[str]:
        """Of the trained parameters, layer by layer."""
        return [name for names in self.layers.values() for name in names]

    @property
    def start(self) -> dict[str, float]:
        """The peak of the control "lr", which is the mean of the layers' rates."""
        return {"lr": float(self.rates.mean(1).max())}

    def plan(self, curve: Curve, setup: Setup) -> Plan:
        """Absolute controls, as a `Table` gives them. In a run of another length they stretch."""
        stretch = self.steps / (setup.steps or self.steps)

        def controls(updates: Floats) -> dict[str, Floats]:
            rows = np.minimum((np.asarray(updates) * stretch).astype(np.intp), self.steps - 1)
            rates, momenta = self.rates[rows], self.momenta[rows]
            planned = {name: np.full(len(rows), float(value)) for name, value in setup.start.items()}
            # The record should show what is in force, and not a configured value that has been replaced.
            planned |= dict.fromkeys(planned.keys() & {"momentum", "beta1"}, momenta.mean(1))
            if self.penalties and "weight_decay" in planned:
                planned["weight_decay"][:] = torch.cat([p.flatten() for p in self.penalties.values()]).mean()
            planned["lr"] = rates.mean(1)
            for column, layer in enumerate(self.layers):
                planned[f"lr/{layer}"], planned[f"momentum/{layer}"] = rates[:, column], momenta[:, column]
            return planned

        return controls

    def attach(self, optimizer: Optimizer, model: nn.Module | None, scheduler: Any = None) -> "Attachment":
        """What `run.bind` calls, to reach the single layers and weights."""
        if model is None:
            raise UsageError("a layer schedule finds its layers by name: pass the model after the optimiser")
        if scheduler is not None:
            raise UsageError("a layer schedule holds every rate of the run: remove the scheduler")
        if (algorithm := algorithm_of(optimizer)) != self.algorithm:
            raise UsageError(
                f"the schedule was made for {self.algorithm}, not {algorithm}: use that optimiser"
            )
        return Attachment(self, optimizer, matched(self.layers, trained_weights(model, optimizer)))

    def export(self) -> dict[str, Any]:
        """Plain lists and dicts, for JSON. Entry k of a layer's "lr" or "momentum" is for update k."""
        return {
            "format": FORMAT,
            "optimizer": self.algorithm,
            "layers": {
                layer: {
                    "parameters": list(names),
                    "lr": self.rates[:, column].tolist(),
                    "momentum": self.momenta[:, column].tolist(),
                    "scale": float(self.scales[column]),
                }
                for column, (layer, names) in enumerate(self.layers.items())
            },
            "penalties": {name: penalty.tolist() for name, penalty in self.penalties.items()},
        }

    def save(self, folder: files.Folder) -> Path:
        tensors = {name: torch.tensor(getattr(self, name)) for name in ("rates", "momenta", "scales")}
        tensors |= {f"penalty/{name}": penalty for name, penalty in self.penalties.items()}
        description = {"algorithm": self.algorithm, "layers": list(self.layers.items())}
        return files.save(folder, kind=KIND, version=FORMAT, tensors=tensors, description=description)

    @classmethod
    def load(cls, folder: files.Folder) -> "LayerSchedule":
        tensors, stored = files.load(folder, kind=KIND, version=FORMAT)
        rates, momenta, scales = (tensors.pop(name).numpy() for name in ("rates", "momenta", "scales"))
        penalties = {name.removeprefix("penalty/"): penalty for name, penalty in tensors.items()}
        return cls(stored["algorithm"], dict(stored["layers"]), rates, momenta, scales, penalties)

    def __repr__(self) -> str:
        penalties = sum(penalty.numel() for penalty in self.penalties.values())
        sizes = f"{len(self.layers)} layers, {self.steps} steps, {penalties} penalties"
        return f"LayerSchedule({self.algorithm}, {sizes})"


class Attachment:
    """A layer schedule on one optimiser. `targets` set its controls, and `begin` puts it in force."""

    def __init__(self, schedule: LayerSchedule, optimizer: Optimizer, weights: Mapping[str, Tensor]) -> None:
        for name, penalty in schedule.penalties.items():
            if penalty.shape != weights[name].shape:
                raise UsageError(
                    f"{name!r} has shape {tuple(weights[name].shape)}, and its penalties "
                    f"{tuple(penalty.shape)}: use the model that the schedule was made for"
                )
        self.weights = weights
        self.penalties = {weights[name]: one.to(weights[name]) for name, one in schedule.penalties.items()}
        layers = [[weights[name] for name in names] for names in schedule.layers.values()]
        self.updates = updates = LayerUpdates(optimizer, layers, self.penalties)
        self.targets: dict[str, Callable[[float], None]] = {
            f"{control}/{layer}": partial(values.__setitem__, column)
            for control, values in (("lr", updates.rates), ("momentum", updates.momenta))
            for column, layer in enumerate(schedule.layers)
        }
        self._optimizer, self._scales = optimizer, zip(layers, schedule.scales.tolist(), strict=True)
        self._unscaled: dict[Tensor, tuple[Tensor, int]] = {}
        # Hooks run in the order of their making, and those of the binding must see the user's own groups.
        self._join = optimizer.register_step_post_hook(updates.join)

    def begin(self, step: int = 0) -> list[Any]:
        """Scale the weights of a run that has not begun. Returns the handles that take it all off."""
        optimizer = self._optimizer
        for weights, scale in self._scales if not step and not optimizer.state else ():
            for weight in weights if scale != 1 else ():
                original = weight.detach().clone()
                weight.detach().mul_(scale)
                self._unscaled[weight] = original, weight._version
        return [
            self,
            self._join,
            optimizer.register_step_pre_hook(self.updates.split),
            optimizer.register_step_post_hook(lambda *_: self._unscaled.clear()),
            optimizer.register_load_state_dict_post_hook(
                lambda _: self.remove() if optimizer.state else None
            ),
        ]

    def remove(self) -> None:
        """Undo the scales if no update has used them: the weights may turn out to be a checkpoint's."""
        while self._unscaled:
            weight, (original, version) = self._unscaled.popitem()
            if weight._version == version:
                weight.detach().copy_(original)
