"""The paper's layout: a position for each symbol, in the order start, controls, digits, controls, digits..."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from foretune.forecasting.digits import draw
from foretune.forecasting.series.encoder import Encoder, Memory, Shape


class PaperEncoder(Encoder):
    def __init__(self, shape: Shape) -> None:
        self.places = shape.metrics * shape.digits
        super().__init__(shape, positions=shape.controls + self.places)
        self.symbol = nn.Parameter(0.1 * torch.randn(self.positions, self.digits.symbols, shape.width))
        self.magnitude = nn.Parameter(torch.randn(self.positions, shape.width))
        self.slot = nn.Parameter(0.3 * torch.randn(self.positions, shape.width))

    def spell(self, values: Tensor) -> Tensor:
        """Raw (..., metrics) to (..., places)."""
        return self.digits.encode(self.metric_scale.to_unit(values)).flatten(-2)

    def name(self, controls: Tensor) -> Tensor:
        """Raw (..., controls) to one symbol for each."""
        return self.digits.encode(self.control_scale.to_unit(controls))[..., 0]

    def stream(self, values: Tensor, controls: Tensor) -> tuple[Tensor, Tensor]:
        """The symbols of whole points, less the last, and the digits (batch, points, places) among them."""
        written = self.spell(values)
        symbols = torch.cat([self.name(controls), written], -1).flatten(1)
        return functional.pad(symbols[:, :-1], (1, 0), value=self.digits.diverged), written

    def read(self, symbols: Tensor, static: Tensor | None, memory: Memory | None) -> Tensor:
        """(batch, length) to (batch, length, width). Slot 0 of a point holds the last digit of the one before."""
        start = memory.cache.length if memory else 0
        index = torch.arange(start, start + symbols.shape[1], device=symbols.device)
        slot, base = index % self.positions, self.digits.base
        size = (symbols * (4 / base) - 2).masked_fill(symbols == base, 0)
        x = functional.embedding(slot * self.digits.symbols + symbols, self.symbol.flatten(0, 1))
        x = (
            x
            + size[..., None] * self.magnitude[slot]
            + (self.slot[slot] + 10 * self.point[index // self.positions])
        )
        return self.transformer(x + self._embed_static(static), memory.cache if memory else None)

    def forward(
        self, previous: Tensor, controls: Tensor, static: Tensor | None = None, memory: Memory | None = None
    ) -> Tensor:
        start = self._advance(memory, previous.shape[1])
        symbols = torch.cat([self.spell(previous), self.name(controls)], -1).flatten(1)
        if start:
            return self.read(symbols, static, memory)[:, self.positions - 1 :: self.positions]
        symbols = functional.pad(symbols[:, self.places :], (1, 0), value=self.digits.diverged)
        return self.read(symbols, static, memory)[:, self.shape.controls :: self.positions]


class PaperModel(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.encoder = PaperEncoder(shape)
        digits, places = self.encoder.digits, self.encoder.places
        self.out_weight = nn.Parameter(torch.zeros(places, shape.width, digits.symbols))
        self.out_bias = nn.Parameter(torch.zeros(places, digits.symbols))
        self.out_bias.data[:, digits.diverged] = -30.0

    def expect_divergence(self, odds: float) -> None:
        digits = self.encoder.digits
        self.out_bias.data[0, digits.diverged] = math.log(odds * digits.base)

    def loss(self, values: Tensor, controls: Tensor, static: Tensor) -> Tensor:
        """(batch, points). The symbols of controls carry no loss."""
        shape, digits = self.encoder.shape, self.encoder.digits
        symbols, written = self.encoder.stream(values, controls)
        states = self.encoder.read(symbols, static, None).unflatten(1, (values.shape[1], -1))
        logits = (
            torch.einsum("btpw,pws->btps", states[:, :, shape.controls :], self.out_weight) + self.out_bias
        )
        split = (shape.metrics, shape.digits)
        return torch.where(
            written[..., 0] == digits.diverged,
            -functional.log_softmax(logits[..., 0, :], -1)[..., digits.diverged],
            digits.loss(logits.unflatten(2, split), written.unflatten(2, split)).sum(-1),
        )

    def read(self, values: Tensor, controls: Tensor, static: Tensor | None, memory: Memory) -> None:
        self.encoder._advance(memory, values.shape[1])
        symbols, written = self.encoder.stream(values, controls)
        self.encoder.read(symbols, static, memory)
        memory.carry["unread"] = written[:, -1, -1:]

    def draw(
        self,
        previous: Tensor,
        controls: Tensor,
        static: Tensor | None,
        memory: Memory,
        noise: torch.Generator,
    ) -> Tensor:
        encoder, digits = self.encoder, self.encoder.digits
        if not encoder._advance(memory, 1):
            memory.carry["unread"] = torch.full((len(previous), 1), digits.diverged, device=previous.device)
        symbols, written = torch.cat([memory.carry["unread"], encoder.name(controls)], -1), []
        for place in range(encoder.places):
            state = encoder.read(symbols, static, memory)[:, -1]
            symbols = draw(torch.addmm(self.out_bias[place], state, self.out_weight[place]), noise)[:, None]
            written.append(symbols)
        memory.carry["unread"] = symbols
        return encoder.metric_scale.from_unit(
            digits.decode(torch.cat(written, -1).unflatten(-1, (-1, digits.count)))
        )
