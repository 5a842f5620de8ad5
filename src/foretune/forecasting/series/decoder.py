"""What a layout must do besides encoding: score known points, read a prefix, and draw the next point."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from foretune.forecasting.series.encoder import Encoder, Memory


class Decoder(nn.Module, ABC):
    """All values are raw. The first symbol of a point, and no other, may say that the run has diverged."""

    prior_hazard: Tensor

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.register_buffer("prior_hazard", torch.zeros(()))

    def expect_divergence(self, odds: float) -> None:
        """Start from these odds for each point, so that a rare event need not be unlearnt first."""
        self.prior_hazard.fill_(math.log(odds * self.encoder.digits.base))

    @abstractmethod
    def loss(self, values: Tensor, controls: Tensor, static: Tensor) -> Tensor:
        """(batch, points). Controls carry no loss."""

    @abstractmethod
    def read(self, values: Tensor, controls: Tensor, static: Tensor | None, memory: Memory) -> None:
        """Put the first points of a run into an empty memory."""

    @abstractmethod
    def draw(
        self,
        previous: Tensor,
        controls: Tensor,
        static: Tensor | None,
        memory: Memory,
        noise: torch.Generator,
    ) -> Tensor:
        """The next point (batch, metrics), with a NaN in each row that diverges."""

    def _digit_loss(self, logits: Tensor, written: Tensor, hazard: Tensor | float = 0.0) -> Tensor:
        """From (..., metrics, digits, symbols). A diverged point is charged for its first symbol alone."""
        digits = self.encoder.digits
        shift = torch.zeros_like(logits)
        shift[..., digits.diverged] = -1e4
        shift[..., 0, 0, digits.diverged] = self.prior_hazard + hazard
        logits = logits + shift
        return torch.where(
            written[..., 0, 0] == digits.diverged,
            -logits[..., 0, 0, :].log_softmax(-1)[..., digits.diverged],
            digits.loss(logits, written).sum(-1),
        )
