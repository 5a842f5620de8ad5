"""Carries slopes where autograd leaves them out: through running statistics, and weight norm's lengths."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode


@dataclass(frozen=True)
class _Call:
    """The arguments of `batch_norm`, or of `instance_norm`, which has another name for `training`."""

    input: Tensor
    running_mean: Tensor
    running_var: Tensor
    weight: Tensor | None = None
    bias: Tensor | None = None
    training: bool = False
    momentum: float = 0.1
    eps: float = 1e-5
    use_input_stats: bool = False

    @property
    def axes(self) -> list[int]:
        return [*([] if self.use_input_stats else [0]), *range(2, self.input.ndim)]

    def spread(self, channels: Tensor) -> Tensor:
        return channels.view(-1, *[1] * (self.input.ndim - 2))

    def in_plain_operations(self) -> Tensor:
        mean, variance = self.spread(self.running_mean), self.spread(self.running_var)
        if self.training or self.use_input_stats:
            variance, mean = torch.var_mean(self.input, self.axes, correction=0, keepdim=True)
            count = self.input.numel() / mean.numel()
            with torch.no_grad():
                self.running_mean.lerp_(mean.mean(0).flatten(), self.momentum)
                self.running_var.lerp_(variance.mean(0).flatten() * (count / (count - 1)), self.momentum)
        output = (self.input - mean) * (variance + self.eps).rsqrt()
        output = output if self.weight is None else output * self.spread(self.weight)
        return output if self.bias is None else output + self.spread(self.bias)

    def slope_in_input(self, in_mean: Tensor, in_variance: Tensor) -> Tensor:
        values = self.input.detach()
        mean = values.mean(self.axes, keepdim=True)
        count, share = values.numel() / mean.numel(), self.momentum * values.shape[1] / values.numel()
        in_variance = in_variance * (2 * share * count / (count - 1))
        return (values - mean).mul_(self.spread(in_variance)).add_(self.spread(in_mean), alpha=share)


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    """The second derivative of PyTorch's fused kernel takes the length of `v` for a constant."""
    return v * (g / torch.norm_except_dim(v, 2, dim))


class Norms(TorchFunctionMode):
    """Notes each update of running statistics or, with `plain`, spells the norms out for autograd to see."""

    def __init__(self, plain: bool = False) -> None:
        super().__init__()
        self._plain = plain
        self._calls: list[_Call] = []

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch._weight_norm:
            return _weight_norm(*args, **(kwargs or {}))
        if func is functional.batch_norm or func is functional.instance_norm:
            call = _Call(*args, **kwargs)
            if call.running_mean is not None:
                if self._plain:
                    return call.in_plain_operations()
                if call.training or call.use_input_stats:
                    self._calls.append(call)
        return func(*args, **(kwargs or {}))

    def pull(self, slopes: Mapping[Tensor, Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Each input with the slope that it gets from `slopes`, by buffer, which go back a step in place."""
        pairs = []
        for call in reversed(self._calls):
            if call.running_mean in slopes:
                both = slopes[call.running_mean], slopes[call.running_var]
                if call.input.requires_grad:
                    pairs.append((call.input, call.slope_in_input(*both)))
                for slope in both:
                    slope.mul_(1 - call.momentum)
        return pairs
