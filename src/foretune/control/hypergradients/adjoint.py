"""One optimiser update in reverse: from the loss's slopes after it, to those before it.

The updates are those in the documentation of torch.optim. With gradient g, weight w and penalty p, both start
from the direction d = g + p w, except that AdamW takes d = g and shrinks w by the factor 1 - rate * p.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

Moments = Mapping[str, Tensor]  # the optimiser's state of one weight
Penalty = Tensor | float


def dot(first: Tensor, second: Tensor) -> Tensor:
    return first.flatten().dot(second.flatten())


class Slopes:
    """The slopes of the validation loss in one weight tensor, in its moments, and in its penalties."""

    def __init__(self, weight: Tensor, algorithm: str, penalty: Tensor | None) -> None:
        self.weight, self.algorithm, self._penalty = weight, algorithm, penalty
        self.first = torch.zeros_like(weight)  # in the velocity, or Adam's first moment
        self.second: Tensor | None = None
        self.greatest: Tensor | None = None  # in the running maximum of AMSGrad
        self.penalty = None if penalty is None else torch.zeros_like(weight)

    def shrink(self, factor: float) -> None:
        for slope in (self.weight, self.first, self.second, self.greatest):
            if slope is not None:
                slope.mul_(factor)

    def undo(
        self, settings: Mapping[str, Any], weight: Tensor, gradient: Tensor, before: Moments, after: Moments
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The slopes in the update's gradient, rate and momentum. The first has yet to reach the weights."""
        penalty = settings["weight_decay"] if self._penalty is None else self._penalty
        penalised = self._penalty is not None or penalty != 0
        if self.algorithm == "SGD":
            needed = settings["nesterov"] and penalised
            slopes = self._sgd(settings, gradient + penalty * weight if needed else gradient, before, after)
        elif self.algorithm == "Adam":
            slopes = self._adam(
                settings, gradient + penalty * weight if penalised else gradient, before, after
            )
        else:
            direction, rate, momentum = self._adam(settings, gradient, before, after)
            if penalised:
                rate = rate - dot(self.weight, penalty * weight)
                self._through_penalty(self.weight, weight, penalty, -settings["lr"])
            return direction, rate, momentum
        if penalised:
            self._through_penalty(slopes[0], weight, penalty, 1.0)
        return slopes

    def _through_penalty(self, slope: Tensor, weight: Tensor, penalty: Penalty, factor: float) -> None:
        """For the term `factor * penalty * weight` of a sum whose slope is `slope`."""
        if isinstance(penalty, Tensor):
            assert self.penalty is not None
            self.penalty.addcmul_(slope, weight, value=factor)
            self.weight.addcmul_(slope, penalty, value=factor)
        else:
            self.weight.add_(slope, alpha=factor * penalty)

    def _sgd(
        self, settings: Mapping[str, Any], direction: Tensor, before: Moments, after: Moments
    ) -> tuple[Tensor, Tensor, Tensor]:
        # v' = momentum v + (1 - dampening) d, or d at first
        # w' = w - rate v', or with Nesterov's momentum w - rate (d + momentum v')
        rate, momentum, nesterov = settings["lr"], settings["momentum"], settings["nesterov"]
        along = dot(self.weight, after["momentum_buffer"].to_dense())
        self.first.add_(self.weight, alpha=-rate * (momentum if nesterov else 1))
        if before:
            in_momentum = dot(self.first, before["momentum_buffer"].to_dense())
        else:
            in_momentum = torch.zeros_like(along)
        in_direction, self.first = self.first, self.first * momentum
        if before and settings["dampening"]:
            in_direction.mul_(1 - settings["dampening"])
        if not nesterov:
            return in_direction, -along, in_momentum
        in_rate = -dot(self.weight, direction) - momentum * along
        return in_direction.add_(self.weight, alpha=-rate), in_rate, in_momentum - rate * along

    def _adam(
        self, settings: Mapping[str, Any], direction: Tensor, before: Moments, after: Moments
    ) -> tuple[Tensor, Tensor, Tensor]:
        # m' = b1 m + (1 - b1) d; v' = b2 v + (1 - b2) d^2; w' = w - rate / c1 * m' / (sqrt(v' / c2) + eps)
        rate, (beta1, beta2), count = settings["lr"], map(float, settings["betas"]), float(after["step"])
        bias1, bias2 = 1 - beta1**count, math.sqrt(1 - beta2**count)
        root = after["max_exp_avg_sq" if settings["amsgrad"] else "exp_avg_sq"].sqrt()
        divisor = root.div(bias2).add_(settings["eps"])
        quotient = self.weight / divisor
        along = dot(quotient, after["exp_avg"])
        self.first.add_(quotient, alpha=-rate / bias1)
        # A weight whose gradients have all been zero has no slope here, though the root's own is infinite.
        in_square = (after["exp_avg"] / root).nan_to_num_(0, 0, 0).mul_(quotient).div_(divisor)
        in_square.mul_(rate / bias1 / bias2 / 2)
        if settings["amsgrad"]:
            greatest = in_square if self.greatest is None else self.greatest + in_square
            in_square = greatest * (after["exp_avg_sq"] == after["max_exp_avg_sq"])
            self.greatest = greatest - in_square
        self.second = in_square if self.second is None else in_square.add_(self.second, alpha=beta2)
        in_momentum = -rate * count * beta1 ** (count - 1) / bias1**2 * along - dot(self.first, direction)
        if before:
            in_momentum += dot(self.first, before["exp_avg"])
        in_direction = (self.first * (1 - beta1)).addcmul_(self.second, direction, value=2 * (1 - beta2))
        self.first.mul_(beta1)
        return in_direction, along / -bias1, in_momentum


def clip_factor(gradients: list[Tensor], limit: float) -> tuple[float, float]:
    """The factor by which `clip_grad_norm_` scales the gradients, and their norm."""
    norm = float(torch.nn.utils.get_total_norm(gradients))
    return min(limit / (norm + 1e-6), 1.0), norm


def through_clip(slopes: list[Tensor], gradients: list[Tensor], factor: float, norm: float) -> None:
    """Turn slopes in the clipped gradients into slopes in the raw ones."""
    if factor < 1:
        along = float(sum(map(dot, slopes, gradients))) / (norm * (norm + 1e-6))
        for slope, gradient in zip(slopes, gradients, strict=True):
            slope.sub_(gradient, alpha=along).mul_(factor)
