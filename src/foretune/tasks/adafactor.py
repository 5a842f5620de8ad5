"""Adafactor (Shazeer and Stern 2018), for the language model at the paper's size.

PyTorch's own caps the rate at 1 / sqrt(step), which would override a schedule unseen, and waits for the
device twice for each parameter. This one does neither, and otherwise computes the same.
"""

from typing import Any

import torch
from torch import Tensor

_EPSILON = torch.finfo(torch.float32).eps
_SMALLEST_SCALE = 1e-3  # lets a parameter that starts at zero move


class Adafactor(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], lr: float) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                update = weight.grad * self._variance(weight).clamp(min=_EPSILON**2).rsqrt_()
                scale = _rms(weight).clamp_(min=_SMALLEST_SCALE) / _rms(update).clamp_(min=1)
                weight.mul_(1 - group["lr"] * group["weight_decay"]).addcmul_(
                    update, scale, value=-group["lr"]
                )

    def _variance(self, weight: Any) -> Tensor:
        """The running mean of the squared gradient. A matrix keeps only its row and column means."""
        squares, state = weight.grad.square(), self.state[weight]
        latest = [squares.mean(1, keepdim=True), squares.mean(0)] if weight.ndim == 2 else [squares]
        state["step"] = state.get("step", 0) + 1
        means = state.setdefault("means", latest)
        for mean, value in zip(means, latest, strict=True):
            mean.lerp_(value, state["step"] ** -0.8)
        return means[0] / means[0].mean().clamp_(min=_EPSILON) * means[1] if weight.ndim == 2 else means[0]


def _rms(tensor: Tensor) -> Tensor:
    return tensor.norm() / tensor.numel() ** 0.5
