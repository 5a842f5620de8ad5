"""The paper's layout: a position for each symbol, with the controls before the digits of each point."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from foretune.forecasting.digits import draw
from foretune.forecasting.series.decoder import Decoder
from foretune.forecasting.series.encoder import Encoder, Memory, Shape


class PaperEncoder(Encoder):
    def __init__(self, shape: Shape) -> None:
        self.places = shape.metrics * shape.digits
        super().__init__(shape, positions=shape.controls + self.places)
        self.symbol = nn.Parameter(0.1 * torch.randn(self.positions, self.digits.symbols, shape.width))
        self.magnitude = nn.Parameter(torch.randn(self.positions, shape.width))
        self.slot = nn.Parameter(0.3 * torch.randn(self.positions, shape.width))
        nn.init.normal_(self.point, std=0.3)  # nothing else tells this layout the time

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
        """(batch, length) to (batch, length, width). A point's slot 0 holds the last digit before it."""
        start = memory.cache.length if memory else 0
        index = torch.arange(start, start + symbols.shape[1], device=symbols.device)
        slot, base = index % self.positions, self.digits.base
        size = (symbols * (4 / base) - 2).masked_fill(symbols == base, 0)
        x = functional.embedding(slot * self.digits.symbols + symbols, self.symbol.flatten(0, 1))
        place = self.slot[slot] + self.point[index // self.positions]
        x = x + size[..., None] * self.magnitude[slot] + place
        return self.transformer(x + self._embed_static(static), memory.cache if memory else None)

    def forward(
        self, previous: Tensor, controls: Tensor, static: Tensor | None = None, memory: Memory | None = None
    ) -> Tensor:
        start = self.advance(memory, previous.shape[1])
        symbols = torch.cat([self.spell(previous), self.name(controls)], -1).flatten(1)
        if start:
            return self.read(symbols, static, memory)[:, self.positions - 1 :: self.positions]
        symbols = functional.pad(symbols[:, self.places :], (1, 0), value=self.digits.diverged)
        return self.read(symbols, static, memory)[:, self.shape.controls :: self.positions]


class PaperModel(Decoder):
    encoder: PaperEncoder

    def __init__(self, shape: Shape) -> None:
        super().__init__(PaperEncoder(shape))
        places, symbols = self.encoder.places, self.encoder.digits.symbols
        self.out_weight = nn.Parameter(torch.zeros(places, shape.width, symbols))
        self.out_bias = nn.Parameter(torch.zeros(places, symbols))

    def loss(self, values: Tensor, controls: Tensor, static: Tensor) -> Tensor:
        shape = self.encoder.shape
        symbols, written = self.encoder.stream(values, controls)
        states = self.encoder.read(symbols, static, None).unflatten(1, (values.shape[1], -1))
        logits = torch.einsum("btpw,pws->btps", states[:, :, shape.controls :], self.out_weight)
        split = (shape.metrics, shape.digits)
        return self._digit_loss((logits + self.out_bias).unflatten(2, split), written.unflatten(2, split))

    def read(self, values: Tensor, controls: Tensor, static: Tensor | None, memory: Memory) -> None:
        self.encoder.advance(memory, values.shape[1])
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
        if not encoder.advance(memory, 1):
            memory.carry["unread"] = torch.full((len(previous), 1), digits.diverged, device=previous.device)
        symbols, written = torch.cat([memory.carry["unread"], encoder.name(controls)], -1), []
        for place in range(encoder.places):
            state = encoder.read(symbols, static, memory)[:, -1]
            logits = torch.addmm(self.out_bias[place], state, self.out_weight[place])
            logits[:, digits.diverged] += -torch.inf if place else self.prior_hazard
            symbols = draw(logits, noise)[:, None]
            written.append(symbols)
        memory.carry["unread"] = symbols
        return encoder.metric_scale.from_unit(
            digits.decode(torch.cat(written, -1).unflatten(-1, (-1, digits.count)))
        )
