"""Numbers as fixed-precision base-k digits, and the loss that weighs the digits by significance."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from foretune.errors import UsageError


@dataclass(frozen=True)
class Digits:
    """Writes [0, 1] with `count` digits in base `base`, most significant first.

    NaN and infinity have their own symbol, `base`, in every place: a diverged run is never a number.
    """

    base: int = 32
    count: int = 2
    beta: float = 0.8

    def __post_init__(self) -> None:
        if self.base < 2 or self.count < 1 or self.base**self.count > 2**22 or not 0 < self.beta <= 1:
            raise UsageError(f"{self} cannot work: it needs 2 to 2**22 levels, and a beta in (0, 1]")

    @property
    def diverged(self) -> int:
        return self.base

    @property
    def symbols(self) -> int:
        return self.base + 1

    @property
    def levels(self) -> int:
        return self.base**self.count

    def _place_values(self, device: torch.device) -> Tensor:
        return self.base ** torch.arange(self.count - 1, -1, -1, device=device)

    def encode(self, unit: Tensor) -> Tensor:
        """(...) to (..., count). Numbers outside [0, 1] take the nearest level."""
        level = (unit.nan_to_num(0).clamp(0, 1) * self.levels).long().clamp(max=self.levels - 1)
        digits = level[..., None] // self._place_values(unit.device) % self.base
        return digits.masked_fill(~unit.isfinite()[..., None], self.diverged)

    def decode(self, digits: Tensor) -> Tensor:
        """(..., count) to (...): the middle of each level, or NaN."""
        unit = ((digits * self._place_values(digits.device)).sum(-1) + 0.5) / self.levels
        return unit.masked_fill(digits[..., 0] == self.diverged, torch.nan)

    def loss(self, logits: Tensor, digits: Tensor) -> Tensor:
        """The paper's L = sum of beta^i H(t_i, p_i), from (..., count, symbols) and (..., count) to (...)."""
        entropy = -functional.log_softmax(logits.float(), -1).gather(-1, digits[..., None])[..., 0]
        return (entropy * self.beta ** torch.arange(self.count, device=digits.device)).sum(-1)


def draw(logits: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """One symbol from each row of logits, by the inverse CDF, which on a CPU beats `torch.multinomial`."""
    cumulative = functional.softmax(logits, -1).cumsum(-1)
    level = torch.rand((*logits.shape[:-1], 1), generator=generator, device=logits.device)
    return torch.searchsorted(cumulative, level * cumulative[..., -1:], right=True)[..., 0].clamp(
        max=logits.shape[-1] - 1
    )
