"""The pre-trained network: the Transformer reads a question once, and the digit head draws many paths.

Each future position gives a centre and a spread. The digits spell the residual in units of that spread, so
one vocabulary serves sharp and vague forecasts. A path is drawn from its end backwards: the final value,
which matters most, is then one draw and not the sum of many.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from foretune.forecasting.digits import Digits
from foretune.forecasting.head import DigitHead
from foretune.forecasting.pretrained.features import CONTEXT_RUNS, FEATURES, TOKENS, WIDEST
from foretune.forecasting.transformer import Transformer

REACH = 6.0  # the digits cover residuals up to sinh(REACH) spreads
MEMORY = 0.7  # of the running mean of the residuals that are already drawn


@dataclass(frozen=True)
class Size:
    layers: int = 6
    width: int = 224
    heads: int = 7
    head_width: int = 64


class Outlook(NamedTuple):
    """For each future position: (batch, TOKENS, ...)."""

    state: Tensor
    centre: Tensor
    spread: Tensor
    place: Tensor  # two plans' residuals differ by about the distance between their places


def _surprise(distance: Tensor, spread: Tensor) -> Tensor:
    """The negative log density of a Lomax law, whose heavy tail keeps wild runs from ruling the gradient."""
    return spread.log() + 4 * torch.log1p(distance / (3 * spread))


class Network(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size, self.digits = size, Digits(base=16, count=2)
        self.embed = nn.Sequential(
            nn.Linear(FEATURES, 2 * size.width), nn.GELU(), nn.Linear(2 * size.width, size.width)
        )
        self.part = nn.Parameter(0.1 * torch.randn(CONTEXT_RUNS + 2, 1, size.width))
        self.position = nn.Parameter(0.05 * torch.randn(TOKENS, size.width))
        self.transformer = Transformer(size.layers, size.width, size.heads)
        self.summary = nn.Linear(size.width, 10)
        self.later = nn.Linear(7, size.head_width)
        self.head = DigitHead(self.digits, 1, size.width, size.head_width)
        self.summary.weight.data *= 0.1

    def forward(self, tokens: Tensor) -> Outlook:
        where = (self.part + self.position).flatten(0, 1)[-tokens.shape[1] :]
        state = self.transformer(self.embed(tokens) + where, skip=tokens.shape[1] - TOKENS)
        with torch.autocast(state.device.type, enabled=False):  # half precision would blur a sharp forecast
            summary = self.summary(state.float())
        return Outlook(state, 2 * summary[..., 0], summary[..., 1].clamp(-6, 3).exp(), summary[..., 2:])

    def _given(self, following: Tensor, running: Tensor, final: Tensor) -> Tensor:
        """What the head is told of the later residuals: the next one, their running mean, and the last."""
        numbers = torch.stack([following, running, final], -1)
        flags = [torch.ones_like(final)[..., None], numbers.isnan().float()]
        return self.later(torch.cat([numbers.nan_to_num(0), *flags], -1))

    @staticmethod
    def _run_on(running: Tensor, residual: Tensor) -> Tensor:
        return torch.lerp(residual, running.where(running.isfinite(), residual), MEMORY)

    def loss(
        self, tokens: Tensor, answers: Tensor, asked: Tensor, twins: Tensor, generator: torch.Generator
    ) -> Tensor:
        """`answers` are squashed, and infinite where diverged. `twins`: rows 2i and 2i + 1 share a past."""
        outlook = self(tokens)
        finite = asked & answers.isfinite()
        error = answers.where(finite, 0).clamp(-WIDEST, WIDEST) - outlook.centre
        placed = _surprise(error.abs(), outlook.spread) * finite

        residual = (error / outlook.spread).detach().asinh().where(finite, torch.nan)
        # The running mean of the later residuals, as one product instead of the loop that sampling runs.
        lag = torch.arange(TOKENS, device=tokens.device)
        fade = MEMORY ** (lag[:, None] - lag - 1).clamp(min=0) * (lag[:, None] > lag)
        latest = finite & ~functional.pad(finite, (-1, 1))
        with torch.autocast(tokens.device.type, enabled=False):
            running = (residual.nan_to_num(0) * torch.where(latest, 1, 1 - MEMORY)) @ fade
        following = functional.pad(residual, (-1, 1), value=torch.nan)
        given = self._given(
            following, running.where(following.isfinite(), torch.nan), residual[:, -1:].expand(-1, TOKENS)
        )
        # Some positions are trained as if they were the end, which teaches the law of a final value.
        told = (torch.rand(residual.shape, generator=generator, device=tokens.device) < 0.75) & (
            lag < TOKENS - 1
        )
        digits = self.digits.encode(residual / (2 * REACH) + 0.5)
        logits = self.head(outlook.state, digits[..., None, :], given * told[..., None])
        spelled = self.digits.loss(logits[..., 0, :, :], digits) * asked

        first, second = residual.nan_to_num(0)[0::2], residual.nan_to_num(0)[1::2]
        apart = (outlook.place[0::2] - outlook.place[1::2]).square().sum(-1).add(1e-4).sqrt()
        coupled = _surprise((first - second).abs(), apart) * (finite[0::2] & finite[1::2] & twins[:, None])

        weight = 0.5 + lag / TOKENS + 3 * (lag == TOKENS - 1)
        total = ((placed + 0.5 * spelled) * weight).sum() + 0.3 * (coupled * weight).sum()
        return total / (asked * weight).sum().clamp(min=1)

    def _draw(self, state: Tensor, given: Tensor, generator: torch.Generator) -> Tensor:
        unit = self.digits.decode(self.head.sample(state, generator, given)[:, 0])
        within = (torch.rand(unit.shape, generator=generator, device=unit.device) - 0.5) / self.digits.levels
        return (unit + within - 0.5) * 2 * REACH

    def residuals(self, states: Tensor, samples: int, generator: torch.Generator) -> Tensor:
        """(samples, positions), in spreads, from states (positions, width). NaN once diverged."""
        final = self._draw(states[-1:], states.new_zeros((samples, self.size.head_width)), generator)
        drawn, running = [final], final
        for state in states[:-1].flip(0):
            residual = self._draw(state[None], self._given(drawn[-1], running, final), generator)
            # Divergence is absorbing: a run that is alive later was alive before.
            drawn.append(residual.where(residual.isfinite() | drawn[-1].isnan(), drawn[-1]))
            running = self._run_on(running, drawn[-1])
        return torch.stack(drawn[::-1], -1).sinh()
