"""The small head that turns one state of the Transformer into several numbers, a digit at a time."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from foretune.forecasting.digits import Digits, draw


class DigitHead(nn.Module):
    """Each digit depends on the state and on all digits before it, so the numbers are modelled jointly.

    Earlier digits enter both as symbols and as magnitudes. The magnitudes tell a head that has seen few
    curves that neighbouring symbols are alike.
    """

    def __init__(self, digits: Digits, numbers: int, width: int, hidden: int) -> None:
        super().__init__()
        self.digits, self.numbers = digits, numbers
        places = numbers * digits.count
        self.project = nn.Linear(width, hidden)
        self.place = nn.Parameter(0.1 * torch.randn(places, hidden))
        self.symbol = nn.Parameter(0.02 * torch.randn(places, digits.symbols, hidden))
        self.magnitude = nn.Parameter(0.3 * torch.randn(places, 1, hidden))
        self.mix = nn.Linear(hidden, hidden)
        self.out_weight = nn.Parameter(0.02 * torch.randn(places, hidden, digits.symbols))
        self.out_bias = nn.Parameter(torch.zeros(places, digits.symbols))

    def _written(self) -> Tensor:
        """(places, symbols, hidden): what each symbol at each place adds to the state."""
        ramp = torch.linspace(-1, 1, self.digits.base, device=self.symbol.device)
        return self.symbol + self.magnitude * functional.pad(ramp, (0, 1))[:, None]

    def _features(self, hidden: Tensor) -> Tensor:
        return functional.silu(self.mix(functional.silu(hidden)))

    def forward(self, state: Tensor, digits: Tensor, extra: Tensor | float = 0.0) -> Tensor:
        """Logits (..., numbers, count, symbols) for digits (..., numbers, count) and state (..., width).

        `extra` (..., hidden) is anything else that the numbers depend on.
        """
        flat = digits.flatten(-2)
        offsets = torch.arange(flat.shape[-1], device=flat.device) * self.digits.symbols
        written = functional.embedding(flat + offsets, self._written().flatten(0, 1))  # (..., places, hidden)
        hidden = (self.project(state) + extra)[..., None, :] + written.cumsum(-2) - written + self.place
        logits = torch.einsum("...ph,phs->...ps", self._features(hidden), self.out_weight) + self.out_bias
        return logits.unflatten(-2, digits.shape[-2:])

    def sample(
        self,
        state: Tensor,
        generator: torch.Generator | None = None,
        extra: Tensor | float = 0.0,
        hazard: Tensor | None = None,
    ) -> Tensor:
        """Digits (batch, numbers, count) for states (batch, width), or for one state and a batch of extras.

        With `hazard` (batch,), only the first number can announce divergence, and this adds to that logit.
        """
        hidden, written, drawn = self.project(state) + extra, self._written(), []
        for place in range(len(self.place)):
            features = self._features(hidden + self.place[place])
            logits = torch.addmm(self.out_bias[place], features, self.out_weight[place])
            if hazard is not None:
                logits[:, self.digits.diverged] += -torch.inf if place else hazard
            elif place % self.digits.count:  # only a number's first digit can announce divergence
                logits[:, self.digits.diverged] = -torch.inf
            drawn.append(draw(logits, generator))
            if place + 1 < len(self.place):
                hidden = hidden + functional.embedding(drawn[-1], written[place])
        digits = torch.stack(drawn, -1).unflatten(-1, (self.numbers, self.digits.count))
        return digits.masked_fill(digits[..., :1] == self.digits.diverged, self.digits.diverged)
