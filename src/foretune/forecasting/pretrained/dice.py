"""Seeded random tensors of one shape, for drawing simulated tasks and training examples in batches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Dice:
    generator: torch.Generator
    shape: tuple[int, ...] = ()

    @classmethod
    def seeded(cls, seed: int, device: torch.device | str = "cpu") -> "Dice":
        return cls(torch.Generator(device).manual_seed(seed))

    @property
    def device(self) -> torch.device:
        return self.generator.device

    def of(self, *shape: int) -> "Dice":
        return Dice(self.generator, shape)

    def uniform(self, low: float = 0.0, high: float = 1.0) -> Tensor:
        return low + (high - low) * torch.rand(self.shape, generator=self.generator, device=self.device)

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def normal(self) -> Tensor:
        return torch.randn(self.shape, generator=self.generator, device=self.device)

    def chance(self, probability: Tensor | float) -> Tensor:
        return self.uniform() < probability

    def index(self, weights: Sequence[float]) -> Tensor:
        edges = torch.tensor(weights, dtype=torch.float32, device=self.device).cumsum(0)
        return torch.searchsorted(edges[:-1], self.uniform() * edges[-1], right=True)

    def pick(self, *options: tuple[float, Tensor | float]) -> Tensor:
        """One of several (weight, value) options for each cell. The values broadcast."""
        index = self.index([weight for weight, _ in options])
        result = torch.zeros(self.shape, device=self.device)
        for number, (_, value) in enumerate(options):
            result = torch.where(index == number, value, result)
        return result
