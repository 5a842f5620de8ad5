"""A population's weights and optimiser: one update and one validation for all its members at once."""

from collections.abc import Callable, Mapping

import numpy as np
import torch

from foretune.records.curve import Floats
from pretraining.zoo.feed import Feed
from pretraining.zoo.networks import Layers, Layout
from pretraining.zoo.recipes import Recipe

EPSILON = 1e-8


class Population:
    """`update` and `validate` work in place on fixed tensors and never wait: CUDA graphs replay them."""

    def __init__(self, recipe: Recipe, layout: Layout, feed: Feed) -> None:
        self.recipe, self.layout, self.feed = recipe, layout, feed
        members, device = recipe.population, feed.inputs.device
        self.weights = torch.zeros(members, layout.size, device=device)
        self.first, self.second, self.average = (torch.zeros_like(self.weights) for _ in range(3))
        # The running mean and variance of each batch normalisation, in turn.
        self.statistics = [
            torch.zeros(members, channels, device=device) for channels in layout.statistics for _ in range(2)
        ]
        self.scores = torch.zeros(2, 2, members, device=device)  # (training, validation), (loss, accuracy)
        self._coefficients = torch.zeros(recipe.interval, 6, members, 1, device=device)
        self._row = torch.zeros(1, dtype=torch.int64, device=device)
        self._rng = recipe.rng(5)

    def initialise(self) -> None:
        sizes, means, spreads = zip(*self.layout.weights, strict=True)
        mean, spread = (torch.from_numpy(np.repeat(part, sizes)).float() for part in (means, spreads))
        self.weights.normal_().mul_(spread.to(self.weights.device)).add_(mean.to(self.weights.device))
        for index, statistic in enumerate(self.statistics):
            statistic.fill_(index % 2)
        self.restart(prelude=self.recipe.prelude > 0)

    def restart(self, prelude: bool = False) -> None:
        """A fresh optimiser and a fresh pass over the data, for the weights as they are."""
        self.first.zero_()
        self.second.zero_()
        self.average.copy_(self.weights)
        self.feed.restart(prelude)

    def copy_members(self, sources: list[int]) -> None:
        """Member i goes on from the state of member `sources[i]`."""
        rows = torch.tensor(sources, device=self.weights.device)
        for state in (
            self.weights,
            self.first,
            self.second,
            self.average,
            self.feed.position,
            *self.statistics,
        ):
            state.copy_(state[rows])

    def begin_interval(self, step: int, controls: Mapping[str, Floats]) -> None:
        """Set the controls of the coming updates, each as (updates, members), after `step` updates."""
        recipe, rate, momentum = self.recipe, controls["lr"], controls["momentum"]
        decay = controls["weight_decay"] * (rate if recipe.optimizer == "adamw" else 1)
        count, correction = step + 1 + np.arange(len(rate))[:, None], np.ones(1)
        if recipe.optimizer.startswith("adam"):  # its two bias corrections, folded into the rate and epsilon
            correction = np.sqrt(1 - recipe.beta2**count)
            rate = rate * correction / (1 - momentum**count)
        mix = self._rng.beta(recipe.mixup, recipe.mixup, rate.shape) if recipe.mixup else 0
        columns = np.broadcast_arrays(rate, decay, momentum, controls["dropout"], EPSILON * correction, mix)
        self._coefficients[: len(rate)].copy_(
            torch.from_numpy(np.stack(columns, 1).astype(np.float32))[..., None]
        )
        self._row.zero_()
        self.scores.zero_()

    def update(self, watch: Callable[[torch.Tensor, torch.Tensor], None] | None = None) -> None:
        """The arithmetic of torch.optim's SGD, RMSprop, Adam and AdamW, with controls that differ by row.

        `watch` is shown the batch's losses, and the gradients as an optimiser would get them.
        """
        recipe, weights, first, second = self.recipe, self.weights, self.first, self.second
        rate, decay, momentum, dropout, epsilon, mix = self._coefficients.index_select(0, self._row)[0]
        self._row.add_(1)
        leaf = weights.detach().requires_grad_()
        layers = Layers(recipe, self.layout, leaf, self.statistics, dropout if recipe.dropout else None)
        scores = self.feed.training_scores(layers, mix)
        (gradient,) = torch.autograd.grad(scores[0].sum(), leaf)
        self.scores[0].add_(scores.detach(), alpha=1 / recipe.interval)
        if recipe.clip:
            gradient.div_((gradient.norm(dim=1, keepdim=True) / recipe.clip).clamp_(min=1))
        if watch:
            watch(scores[0].detach(), gradient)
        if recipe.optimizer == "adamw":
            weights.addcmul_(weights, decay, value=-1)
        else:
            gradient.addcmul_(weights, decay)
        if not recipe.is_adaptive:
            direction = torch.addcmul(gradient, first, momentum, out=first)
            if recipe.optimizer == "nesterov":
                direction = gradient.addcmul_(first, momentum)
        else:
            second.mul_(recipe.beta2).addcmul_(gradient, gradient, value=1 - recipe.beta2)
            adam = recipe.optimizer != "rmsprop"
            smoothed = first.lerp_(gradient, 1 - momentum) if adam else gradient
            direction = smoothed / second.sqrt().add_(epsilon)
        weights.addcmul_(direction, rate, value=-1)
        if recipe.averaging:
            self.average.lerp_(weights, min(1 / (recipe.averaging * recipe.steps), 1))

    @torch.no_grad()
    def validate(self, examples: int | None = None) -> None:
        weights = self.average if self.recipe.averaging else self.weights
        layers = Layers(self.recipe, self.layout, weights, self.statistics)
        self.scores[1].copy_(self.feed.validation_scores(layers, examples))
