"""Where each control but the rate lives: in the optimiser's groups, in the model, or behind a setter."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

from torch import nn, zeros_like
from torch.nn.modules.dropout import _DropoutNd
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer, RMSprop

from foretune.errors import UsageError

Target = str | Sequence[str] | Callable[[float], object]
"""Patterns for the names of a model's dropouts, or a function that is called with each new value."""

Cell = tuple[dict[str, Any], str]
"""A place where a control's value is kept."""

_BETAS = {"momentum": 0, "beta1": 0, "beta2": 1}
_DROPOUT_ATTRIBUTE = re.compile(r"(\w+_)?(dropout(_p|_prob|_rate)?|pdrop)")


def reference_group(values: Sequence[float], *wanted: float | None) -> int:
    """The group that a control's value stands for: the first to hold a wanted value, or anything but zero."""
    for target in filter(None, wanted):
        for index, value in enumerate(values):
            if math.isclose(value, target, rel_tol=1e-6):
                return index
    return next((index for index, value in enumerate(values) if value), 0)


class GroupValue:
    """A number in each parameter group. Groups keep their ratios, and a group with none gets none."""

    def __init__(self, optimizer: Optimizer, name: str, configured: float) -> None:
        self._optimizer, self._name = optimizer, name
        values = [self._get(group) for group in optimizer.param_groups]
        if all(value is None for value in values):
            raise UsageError(
                f"the live parameter {name!r} is bound to nothing: {type(optimizer).__name__} has no such "
                f"setting. Pass targets={{{name!r}: setter or pattern}}, or make it not live"
            )
        self._reference = reference_group(
            [value or 0 for value in values], configured, self._get(optimizer.defaults)
        )
        if values[self._reference] is None:
            self._reference = values.index(0)
        self._nominal = values[self._reference] or 0
        self._shares = [self._share(value) for value in values]

    def write(self, value: float) -> None:
        groups = self._optimizer.param_groups
        if len(groups) > len(self._shares):
            self._shares += [self._share(self._get(group)) for group in groups[len(self._shares) :]]
        for group, share in zip(groups, self._shares, strict=True):
            if share is None:
                continue
            if self._name in group:
                if self._name == "momentum" and value and not group["momentum"]:
                    self._start_momentum(group)
                group[self._name] = value * share
            else:
                betas = list(group["betas"])
                betas[_BETAS[self._name]] = value * share
                group["betas"] = tuple(betas)

    def read(self) -> float:
        return self._get(self._optimizer.param_groups[self._reference]) or 0.0

    def cells(self) -> list[Cell]:
        groups = zip(self._optimizer.param_groups, self._shares, strict=False)
        return [
            (group, self._name if self._name in group else "betas")
            for group, share in groups
            if share is not None
        ]

    def state(self) -> list[Any]:
        return [self._reference, self._nominal, self._shares]

    def restore(self, state: list[Any]) -> None:
        self._reference, self._nominal, self._shares = state

    def _start_momentum(self, group: Mapping[str, Any]) -> None:
        """RMSprop makes its buffers at the first update only, and none if the momentum was zero then."""
        for weight in group["params"] if isinstance(self._optimizer, RMSprop) else ():
            if state := self._optimizer.state.get(weight):
                state.setdefault("momentum_buffer", zeros_like(weight))

    def _share(self, value: float | None) -> float | None:
        if value is None or not self._nominal:  # none anywhere: the user left the setting to foretune
            return None if value is None else 1.0
        # A multiple of a momentum could pass 1.
        return float(value != 0) if self._name in _BETAS else value / self._nominal

    def _get(self, group: Mapping[str, Any]) -> float | None:
        if self._name not in group and self._name in _BETAS and "betas" in group:
            return float(group["betas"][_BETAS[self._name]])
        value = group.get(self._name)
        return value if isinstance(value, float | int) and not isinstance(value, bool) else None


class Dropouts:
    """Some dropout probabilities of a model, all set to one value."""

    def __init__(self, sites: list[tuple[nn.Module, str]]) -> None:
        self._sites = sites

    def write(self, value: float) -> None:
        for module, attribute in self._sites:
            setattr(module, attribute, value)

    def read(self) -> float:
        return getattr(*self._sites[0])

    def cells(self) -> list[Cell]:
        return [(vars(self._sites[0][0]), self._sites[0][1])]


class Setter:
    """A value that only the user's function knows how to set."""

    def __init__(self, function: Callable[[float], object], whole: bool) -> None:
        self._function, self._whole, self._value = function, whole, math.nan

    def write(self, value: float) -> None:
        self._function(int(value) if self._whole and value.is_integer() else value)
        self._value = value

    def read(self) -> float:
        return self._value

    def cells(self) -> list[Cell]:
        return []


def _dropout_sites(model: nn.Module) -> dict[str, tuple[nn.Module, str]]:
    """Each dropout by its dotted name: the modules, and plain numbers such as attention's."""
    sites: dict[str, tuple[nn.Module, str]] = {}
    for path, module in model.named_modules():
        path = path.replace("_orig_mod.", "")  # torch.compile's wrapper
        if isinstance(module, _DropoutNd):
            sites[path] = module, "p"
        elif not (isinstance(module, nn.RNNBase) and module.num_layers == 1):  # it has nothing to drop
            for attribute, value in vars(module).items():
                if type(value) in (int, float) and _DROPOUT_ATTRIBUTE.fullmatch(attribute):
                    sites[f"{path}.{attribute}".lstrip(".")] = module, attribute
    return sites


def _find_dropouts(model: nn.Module | None, patterns: Mapping[str, Sequence[str]]) -> dict[str, Dropouts]:
    """Share a model's dropouts among controls. A pattern names a dropout, or any module that holds it."""
    sites = {} if model is None or not patterns else _dropout_sites(model)
    owners: dict[str, str] = {}
    found = {}
    for name in sorted(patterns, key=lambda name: "*" in patterns[name]):  # a catch-all takes what is left
        globs = [glob for pattern in patterns[name] for glob in (pattern, f"{pattern}.*")]
        if isinstance(getattr(model, "_orig_mod", model), nn.DataParallel | DistributedDataParallel):
            globs += [f"module.{glob}" for glob in globs]
        paths = [path for path in sites if any(fnmatchcase(path, glob) for glob in globs)]
        if "*" in globs:
            paths = [path for path in paths if path not in owners]
        if not paths:
            cause = (
                "pass the model after the optimiser"
                if model is None
                else f"no free dropout matches {list(patterns[name])} among {list(sites)[:8]}; "
                f"pass targets={{{name!r}: pattern or setter}}, or make it not live"
            )
            raise UsageError(f"the live parameter {name!r} is bound to nothing: {cause}")
        for path in paths:
            if owners.setdefault(path, name) != name:
                raise UsageError(f"{owners[path]!r} and {name!r} both set {path!r}: narrow their patterns")
        found[name] = Dropouts([sites[path] for path in paths])
    return found


def locate(
    optimizer: Optimizer,
    model: nn.Module | None,
    configured: Mapping[str, float],
    targets: Mapping[str, Target],
) -> tuple[dict[str, GroupValue], dict[str, Dropouts | Setter]]:
    """The controls in the optimiser's groups, and those that act in the forward pass."""
    if unknown := [name for name in targets if name not in configured]:
        raise UsageError(f"targets= names {unknown[0]!r}, which is not live; live: {list(configured)}")
    in_groups: dict[str, GroupValue] = {}
    setters: dict[str, Setter] = {}
    patterns: dict[str, list[str]] = {}
    for name, value in configured.items():
        target = targets.get(name)
        if callable(target) and not isinstance(target, nn.Module):
            setters[name] = Setter(target, whole=type(value) is int)
        elif target is not None:
            patterns[name] = list(target) if isinstance(target, list | tuple | set) else [target]  # type: ignore[list-item]
            if not all(isinstance(pattern, str) for pattern in patterns[name]):
                raise UsageError(
                    f"targets= takes patterns of module names or a function for {name!r}, not {target!r}"
                )
        elif "dropout" in name:
            patterns[name] = ["*"] if name == "dropout" else [name, f"*.{name}"]
        elif name != "lr":
            in_groups[name] = GroupValue(optimizer, name, value)
    return in_groups, {**setters, **_find_dropouts(model, patterns)}
