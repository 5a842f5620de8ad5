"""Networks that run a whole population at once: a tensor is (members, batch, ..., channels)."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from pretraining.zoo.recipes import Recipe


@dataclass
class Layout:
    """What one forward pass asked for, in order."""

    weights: list[tuple[int, float, float]] = field(default_factory=list)  # size, initial mean and spread
    # The offset of each, its rows, its columns, and the columns that are used.
    matrices: list[tuple[int, int, int, int]] = field(default_factory=list)
    statistics: list[int] = field(default_factory=list)  # channels of each batch normalisation
    work: float = 0  # for one example, in activations written; a guide to the time that a pass takes

    @property
    def size(self) -> int:
        return sum(size for size, _, _ in self.weights)

    def update_work(self, batch: int) -> float:
        return 1.25 * batch * self.work + 1.5 * self.size


class Layers:
    """One forward pass. Layers take their weights in turn from the rows of one matrix, a row for each member.

    Without `weights`, the pass only fills in `layout`. `dropout` holds a rate for each member.
    """

    def __init__(
        self,
        recipe: Recipe,
        layout: Layout,
        weights: Tensor | None = None,
        statistics: list[Tensor] | None = None,
        dropout: Tensor | None = None,
    ) -> None:
        self.recipe, self.layout, self.rate = recipe, layout, dropout
        self.activate = getattr(functional, recipe.activation)
        self._statistics = iter(statistics or [])
        self._weights: Iterator[Tensor] | None = None
        if weights is not None:
            self._weights = iter(weights.split([size for size, _, _ in layout.weights], dim=1))

    def weight(self, *shape: int, mean: float = 0, spread: float = 0, used: int = 0) -> Tensor:
        if self._weights is None:
            if spread:
                offset, columns = self.layout.size, shape[-1]
                self.layout.matrices.append((offset, math.prod(shape[:-1]), columns, used or columns))
            self.layout.weights.append((math.prod(shape), mean, spread))
            return torch.zeros(1, *shape)
        return next(self._weights).unflatten(1, shape)

    def linear(self, x: Tensor, outputs: int, gain: float = 1) -> Tensor:
        inputs = x.shape[-1]
        padded = -(-outputs // 4) * 4  # tensor cores want every matrix aligned to 16 bytes
        weight = self.weight(inputs, padded, spread=gain * self.recipe.gain / inputs**0.5, used=outputs)
        y = torch.baddbmm(self.weight(1, padded), x.flatten(1, -2), weight).unflatten(1, x.shape[1:-1])
        if self._weights is None:
            self.layout.work += 0.4 * x.numel() + y.numel()
        return y if padded == outputs else y[..., :outputs]

    def convolution(self, x: Tensor, outputs: int, stride: int = 1) -> Tensor:
        """3 x 3 on (members, batch, height, width, channels), or 5 wide where the height is 1."""
        height, width = (3, 3) if x.shape[2] > 1 else (1, 5)
        x = functional.pad(x, (0, 0, width // 2, width // 2, height // 2, height // 2))
        windows = x.unfold(2, height, stride).unfold(3, width, stride)
        return self.linear(windows.movedim(4, -1).flatten(4), outputs)

    def embedding(self, symbols: Tensor, width: int) -> Tensor:
        recipe = self.recipe
        table = self.weight(recipe.classes, width, spread=recipe.embedding_spread * recipe.gain)
        rows = symbols.flatten(1)[..., None].expand(-1, -1, width)
        return table.gather(1, rows).view(*symbols.shape, width)

    def norm(self, x: Tensor) -> Tensor:
        if self.recipe.norm == "none":
            return x
        channels = x.shape[-1]
        scale, shift = self.weight(1, channels, mean=1), self.weight(1, channels)
        rows = x.flatten(1, -2)
        if self._weights is None:
            self.layout.work += x.numel()
            self.layout.statistics += [channels] * (self.recipe.norm == "batch")
        elif self.recipe.norm == "layer":
            rows = torch.addcmul(shift, functional.layer_norm(rows, (channels,)), scale)
        else:
            mean, variance = next(self._statistics).flatten(), next(self._statistics).flatten()
            columns = rows.transpose(0, 1).flatten(1)  # each member's channels count as further channels
            training = torch.is_grad_enabled()
            columns = functional.batch_norm(
                columns, mean, variance, scale.flatten(), shift.flatten(), training
            )
            rows = columns.unflatten(1, (-1, channels)).transpose(0, 1)
        return rows.unflatten(1, x.shape[1:-1])

    def dropout(self, x: Tensor) -> Tensor:
        if self.rate is None:
            return x
        rate = self.rate.view(-1, *[1] * (x.dim() - 1))
        return x * torch.rand_like(x).ge_(rate).div_(1 - rate)

    def attention(self, x: Tensor, causal: bool) -> Tensor:
        length, width = x.shape[2:]
        heads = max(width // 16, 1)
        parts = self.linear(x, 3 * width).unflatten(-1, (3, heads, -1)).permute(3, 0, 1, 4, 2, 5)
        queries, keys, values = parts.reshape(3, -1, length, width // heads)
        mask = x.new_full((length, length), -1e9).triu(1) if causal else x.new_zeros(1)
        scores = torch.baddbmm(mask, queries, keys.mT, alpha=(width // heads) ** -0.5)
        if self._weights is None:
            self.layout.work += scores.numel()
        mixed = (scores.softmax(-1) @ values).view(*x.shape[:2], heads, length, -1)
        return self.linear(mixed.transpose(2, 3).flatten(3), width, gain=0.5)


def forward(layers: Layers, x: Tensor, outputs: int) -> Tensor:
    body = {
        "mlp": _mlp,
        "autoencoder": _autoencoder,
        "convnet": _convnet,
        "language": _transformer,
        "patches": _transformer,
        "recurrent": _recurrent,
    }[layers.recipe.family]
    return layers.linear(body(layers, x), outputs)


def _mlp(layers: Layers, x: Tensor) -> Tensor:
    recipe, x = layers.recipe, x.flatten(2)
    for index in range(recipe.depth):
        y = layers.dropout(layers.activate(layers.norm(layers.linear(x, recipe.width))))
        x = x + y if recipe.residual and index else y
    return x


def _autoencoder(layers: Layers, x: Tensor) -> Tensor:
    x = _mlp(layers, x)
    if layers.recipe.goal == "denoise":
        return x
    return layers.activate(layers.linear(layers.linear(x, layers.recipe.width // 4), layers.recipe.width))


def _patches(x: Tensor, side: int) -> Tensor:
    height = min(side, x.shape[2])
    return x.unfold(2, height, height).unfold(3, side, side).flatten(4)


def _convnet(layers: Layers, x: Tensor) -> Tensor:
    recipe = layers.recipe
    width = recipe.width
    x = layers.activate(layers.norm(layers.convolution(x, width, stride=2)))
    for index in range(recipe.depth):
        if index == recipe.depth // 3:
            width *= 2
            x = layers.activate(layers.norm(layers.convolution(x, width, stride=2)))
        else:
            y = layers.activate(layers.norm(layers.convolution(x, width)))
            x = x + layers.linear(y, width, gain=0.5) if recipe.residual else y
    pooled = recipe.depth > 2 and x.shape[2] * x.shape[3] > 4
    return layers.dropout(x.mean((2, 3)) if pooled else x.flatten(2))


def _sequence(layers: Layers, x: Tensor) -> Tensor:
    """Tokens or patches, as (members, batch, length, width)."""
    if layers.recipe.goal == "next token":
        return layers.embedding(x, layers.recipe.width)
    return layers.linear(_patches(x, 4).flatten(2, 3), layers.recipe.width)


def _transformer(layers: Layers, x: Tensor) -> Tensor:
    recipe, causal = layers.recipe, layers.recipe.goal == "next token"
    x = _sequence(layers, x)
    x = x + layers.weight(1, *x.shape[2:], spread=0.1)

    def feed_forward(x: Tensor) -> Tensor:
        return layers.linear(layers.activate(layers.linear(x, 2 * recipe.width)), recipe.width, gain=0.5)

    for block in [partial(layers.attention, causal=causal), feed_forward] * recipe.depth:
        if recipe.norm_last:
            x = layers.norm(x + layers.dropout(block(x)))
        else:
            x = x + layers.dropout(block(layers.norm(x)))
    return layers.norm(x if causal else x.mean(2))


def _recurrent(layers: Layers, x: Tensor) -> Tensor:
    """One layer: a gated unit, or for a `residual` recipe Elman's plain one."""
    width, gates = layers.recipe.width, 1 if layers.recipe.residual else 2
    drives = layers.linear(_sequence(layers, x), gates * width)
    weight = layers.weight(width, gates * width, spread=0.7 / width**0.5)
    states = [drives.new_zeros(*drives.shape[:2], width)]
    for drive in drives.unbind(2):
        parts = torch.baddbmm(drive, states[-1], weight).chunk(gates, -1)
        proposal = parts[0].tanh()
        states.append(proposal if gates == 1 else torch.lerp(states[-1], proposal, parts[1].sigmoid()))
    return layers.dropout(torch.stack(states[1:], 2) if layers.recipe.goal == "next token" else states[-1])
