"""A task's examples: their split, their order, their augmentation and the loss on them."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pretraining.zoo import networks, sources
from pretraining.zoo.networks import Layers, Layout
from pretraining.zoo.recipes import Recipe


def load(recipe: Recipe, path: Path, device: torch.device) -> tuple[Tensor, Tensor]:
    """All the inputs and targets of a recipe's source."""
    if recipe.goal == "next token":
        text = sources.tokens(path, recipe.source, recipe.classes, recipe.words, device)
        windows = text.unfold(0, recipe.length + 1, recipe.length)
        return windows[:, :-1], windows[:, 1:]
    if recipe.source == "teacher":
        return sources.teacher(recipe.rng(2), recipe.classes, device)
    inputs, targets = sources.examples(path, recipe.source, recipe.coarse, device)
    if recipe.goal == "classify":
        return inputs, targets % recipe.classes  # fewer classes are unions of the ten
    return inputs, targets if recipe.goal == "regress" else inputs.flatten(1)


def measure(recipe: Recipe, inputs: Tensor, targets: Tensor) -> Layout:
    layout = Layout()
    networks.forward(Layers(recipe, layout), inputs[None, :1].cpu(), recipe.classes or targets.shape[1])
    return layout


class Feed:
    """Batches in shuffled passes. Nothing here waits for the device, so a CUDA graph can capture it."""

    def __init__(self, recipe: Recipe, inputs: Tensor, targets: Tensor) -> None:
        self.recipe, self.inputs, self.targets = recipe, inputs, targets
        rng, device = recipe.rng(3), inputs.device
        rows = rng.permutation(len(inputs))
        held_out, rows = np.split(rows, [min(recipe.validation, len(rows) // 4)])
        count = min(recipe.examples, len(rows) // (2 if recipe.prelude else 1))
        self._own_rows, self._other_rows = np.split(rows, [count])
        self._validation = torch.from_numpy(held_out).to(device)
        if recipe.label_noise:
            wrong = torch.rand(len(targets), device=device) < recipe.label_noise
            self.targets = torch.where(wrong, torch.randint_like(targets, recipe.classes), targets)
        self._passes = int(np.clip(1_000_000 // count, 2, 64))
        self._order = torch.zeros(self._passes * count, dtype=torch.int64, device=device)
        # Members start at different passes, or anywhere if there are too few of those.
        starts = rng.integers(self._passes, size=recipe.population) * count
        if self._passes < 64:
            starts += rng.integers(count, size=recipe.population) * (recipe.steps * recipe.batch < count)
        starts = starts[:, None] * (not recipe.same_order) + np.arange(recipe.batch)
        self._starts = torch.from_numpy(starts).to(device) % len(self._order)
        self.position = self._starts.clone()
        self._views = _shifted_views(recipe, *inputs.shape[1:3]).to(device) if recipe.shift else None

    def restart(self, prelude: bool) -> None:
        """Begin the first pass, over the task's own examples or over the others."""
        rng = self.recipe.rng(4)
        if prelude:
            order = rng.choice(self._other_rows, len(self._order))
        else:
            order = np.concatenate([rng.permutation(self._own_rows) for _ in range(self._passes)])
        self._order.copy_(torch.from_numpy(order))
        self.position.copy_(self._starts)

    def training_scores(self, layers: Layers, mix: Tensor) -> Tensor:
        """Loss and accuracy on the next batch, (2, members). `mix` is mixup's share of a second image."""
        recipe, rows = self.recipe, self._order[self.position]
        self.position.add_(recipe.batch).remainder_(len(self._order))
        if self._views is None:
            x = self.inputs[rows]
        else:
            pixels = self._views[torch.randint_like(rows, len(self._views))]
            x = self.inputs.flatten(1, 2)[rows[..., None], pixels].unflatten(2, self.inputs.shape[1:3])
        if recipe.input_noise:
            x = x.add(torch.randn_like(x), alpha=recipe.input_noise)
        if recipe.mixup:
            x = torch.lerp(x, x.roll(1, 1), mix.view(-1, 1, 1, 1, 1))
        return self._scores(layers, x, self.targets[rows], recipe.smoothing, mix if recipe.mixup else None)

    def validation_scores(self, layers: Layers, examples: int | None = None) -> Tensor:
        rows = self._validation[:examples].expand(self.recipe.population, -1)
        return self._scores(layers, self.inputs[rows], self.targets[rows], 0, None)

    def _scores(self, layers: Layers, x: Tensor, y: Tensor, smoothing: float, mix: Tensor | None) -> Tensor:
        recipe = self.recipe
        if recipe.goal == "denoise":
            x = x + 0.7 * torch.randn_like(x)
        outputs = networks.forward(layers, x, recipe.classes or y.shape[-1])
        if not recipe.classes:
            errors = outputs - y
            loss = (errors.abs() if recipe.absolute_error else errors.square()).mean((1, 2))
            return torch.stack([loss, torch.zeros_like(loss)])
        scores, y = outputs.flatten(1, -2).log_softmax(-1), y.flatten(1)[..., None]
        likelihood = scores.gather(2, y).mean((1, 2))
        if mix is not None:
            likelihood = torch.lerp(likelihood, scores.gather(2, y.roll(1, 1)).mean((1, 2)), mix.flatten())
        if smoothing:
            likelihood = torch.lerp(likelihood, scores.mean((1, 2)), smoothing)
        right = scores.detach().argmax(2, keepdim=True) == y
        return torch.stack([-likelihood, right.float().mean((1, 2))])


def _shifted_views(recipe: Recipe, height: int, width: int) -> Tensor:
    """The pixel numbers of each shifted and mirrored view, (views, pixels). A signal is only rotated."""
    pixels = torch.arange(height * width).view(height, width)
    if height == 1:
        return torch.cat([pixels.roll(by, 1) for by in range(-3 * recipe.shift, 3 * recipe.shift + 1)])
    reach = 1 if recipe.coarse else recipe.shift
    moves = [(torch.arange(width) + by).clamp(0, width - 1) for by in range(-reach, reach + 1)]
    views = torch.stack([pixels[down][:, across] for down in moves for across in moves])
    return torch.cat([views, views.flip(2)]).flatten(1)
