"""Gives each layer of an ordinary optimiser its own rate and momentum, and each weight its own penalty."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Adam, AdamW, Optimizer

from foretune.errors import UsageError

Layers = Mapping[str, Sequence[str]]
"""The names of the parameters in each layer."""

# At exactly zero SGD keeps no velocity, and the loss would jump where the momentum leaves zero.
_LEAST_MOMENTUM = 1e-30


def algorithm_of(optimizer: Optimizer) -> str:
    """One of "SGD", "Adam" and "AdamW"."""
    if type(optimizer) not in (SGD, Adam, AdamW):
        raise UsageError(
            f"hypergradients follow torch.optim's SGD, Adam and AdamW, not {type(optimizer).__name__}: "
            "use one of those"
        )
    if any(group["maximize"] for group in optimizer.param_groups):
        raise UsageError(
            "hypergradients follow an optimiser that minimises: drop maximize= and negate the loss"
        )
    if type(optimizer) is SGD:
        return "SGD"
    return "AdamW" if optimizer.defaults["decoupled_weight_decay"] else "Adam"


def groups_of(optimizer: Optimizer) -> dict[Tensor, int]:
    return {weight: index for index, group in enumerate(optimizer.param_groups) for weight in group["params"]}


def trained_weights(model: nn.Module, optimizer: Optimizer) -> dict[str, Tensor]:
    """What the optimiser moves, by name. A tied weight comes once, under its first name."""
    groups = groups_of(optimizer)
    weights: dict[str, Tensor] = {
        name.replace("_orig_mod.", ""): weight  # torch.compile's wrapper
        for name, weight in model.named_parameters()
        if weight.requires_grad and weight in groups
    }
    if not weights or len(weights) < sum(weight.requires_grad for weight in groups):
        raise UsageError(
            "the optimiser must train parameters of the model, and no others: give it model.parameters()"
        )
    for name, weight in weights.items():
        if nn.parameter.is_lazy(weight):
            raise UsageError(
                f"{name!r} has no shape yet: call the lazy model once, before its optimiser is made"
            )
        if weight.dtype not in (torch.float32, torch.float64):
            raise UsageError(f"{name!r} is {weight.dtype}: hypergradients need float32 or float64 weights")
    return weights


def find_layers(weights: Mapping[str, Tensor], optimizer: Optimizer) -> dict[str, list[str]]:
    """A layer is a module's own parameters. Where their rates or momenta differ, each is a layer itself."""
    groups = groups_of(optimizer)
    modules: dict[str, list[str]] = {}
    for name in weights:
        modules.setdefault(name.rpartition(".")[0], []).append(name)
    layers: dict[str, list[str]] = {}
    for module, names in modules.items():
        alike = len({settings_of(optimizer.param_groups[groups[weights[name]]]) for name in names}) == 1
        layers |= {module: names} if module and alike else {name: [name] for name in names}
    return layers


def settings_of(group: Mapping[str, Any]) -> tuple[float, float]:
    """The rate and the momentum, which for Adam is its first beta."""
    return float(group["lr"]), float(group["betas"][0] if "betas" in group else group["momentum"])


def matched(layers: Layers, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The weights under the names in `layers`. A wrapper, such as DDP, may have put a prefix before them."""
    wanted, found = _unprefixed(name for names in layers.values() for name in names), _unprefixed(weights)
    if odd := sorted(wanted.keys() ^ found.keys()):
        owner = "the schedule" if odd[0] in wanted else "this model"
        raise UsageError(
            f"only {owner} trains {(wanted | found)[odd[0]]!r}: use the model that the schedule was made for"
        )
    return {name: weights[found[short]] for short, name in wanted.items()}


def _unprefixed(names: Iterable[str]) -> dict[str, str]:
    short = {name: name for name in names}
    while all("." in name for name in short) and len({name.partition(".")[0] for name in short}) == 1:
        short = {name.partition(".")[2]: whole for name, whole in short.items()}
    return short


class LayerUpdates:
    """Hooks that split the optimiser's groups by layer while it steps.

    Between steps the groups are the user's own, so the optimiser's state loads with or without them.
    """

    def __init__(
        self, optimizer: Optimizer, layers: Sequence[Sequence[Tensor]], penalties: Mapping[Tensor, Tensor]
    ) -> None:
        self.rates, self.momenta = [0.0] * len(layers), [0.0] * len(layers)
        self._penalties, self._decoupled = penalties, algorithm_of(optimizer) == "AdamW"
        self._layer_of = {weight: layer for layer, weights in enumerate(layers) for weight in weights}
        self._parts: dict[tuple[int, int | None], list[Tensor]] = {}
        for weight, group in groups_of(optimizer).items():
            self._parts.setdefault((group, self._layer_of.get(weight)), []).append(weight)
        self._known = len(optimizer.param_groups)
        self._own: list[dict[str, Any]] | None = None

    def settings(self, group: dict[str, Any], layer: int) -> dict[str, Any]:
        """The options under which the weights of `layer` in the user's `group` take the next step."""
        settings = group | {"lr": self.rates[layer]}
        if self._penalties:
            settings["weight_decay"] = 0
        if "betas" in group:
            settings["betas"] = self.momenta[layer], group["betas"][1]
        else:
            settings["momentum"] = self.momenta[layer] or _LEAST_MOMENTUM
            settings["dampening"] = group["dampening"] if group["momentum"] else 0  # as SGD reads it
        return settings

    def split(self, optimizer: Optimizer, args: tuple, kwargs: dict) -> tuple[tuple, dict] | None:
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if closure:  # the penalties go on top of the gradients that it computes
            with torch.enable_grad():
                loss = closure()
        if self._penalties:
            self._penalise(optimizer)
        own = self._own = self._own or optimizer.param_groups
        optimizer.param_groups = [
            (own[group] if layer is None else self.settings(own[group], layer)) | {"params": weights}
            for (group, layer), weights in self._parts.items()
        ] + own[self._known :]
        return (args[:1], {"closure": lambda: loss}) if closure else None

    def join(self, optimizer: Optimizer, *_: Any) -> None:
        optimizer.param_groups, self._own = self._own or optimizer.param_groups, None

    @torch.no_grad()
    def _penalise(self, optimizer: Optimizer) -> None:
        # GradScaler leaves it to a fused optimiser to unscale the gradients, and to skip an overflow.
        scale, overflow = getattr(optimizer, "grad_scale", None), getattr(optimizer, "found_inf", None)
        for weight, penalty in self._penalties.items():
            if weight.grad is None:
                continue
            if self._decoupled:
                penalty = penalty if overflow is None else penalty * (overflow == 0)
                weight.addcmul_(penalty, weight, value=-self.rates[self._layer_of[weight]])
            else:
                penalty = penalty if scale is None else penalty * scale
                weight.grad = weight.grad.to_dense().addcmul(penalty, weight)
