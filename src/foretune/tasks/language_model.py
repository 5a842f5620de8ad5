"""A decoder-only Transformer with the paper's three dropouts in its first, middle and last layers."""

import math

import torch
from torch import Tensor, nn

DROPOUTS = {
    f"{kind}_dropout_{place}": f"{place}*.{kind}_dropout"
    for kind in ("attention", "hidden", "residual")
    for place in ("first", "middle", "last")
}
"""Each control, and the pattern of the modules that it sets."""


class LanguageModel(nn.Module):
    def __init__(
        self, vocabulary: int, context: int, layers: int, width: int, heads: int, hidden: int
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        self.first = _Layer(width, heads, hidden)
        self.middle = nn.ModuleList(_Layer(width, heads, hidden) for _ in range(layers - 2))
        self.last = _Layer(width, heads, hidden)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, vocabulary))
        angles = torch.arange(context)[:, None] * (4 * context) ** -torch.linspace(0, 1, width // 2)
        self.positions = nn.Buffer(torch.cat([angles.sin(), angles.cos()], 1), persistent=False)
        self.future = nn.Buffer(torch.full((context, context), -math.inf).triu(1), persistent=False)

    def forward(self, tokens: Tensor, scored: Tensor | None = None) -> Tensor:
        """Next-token logits (positions, vocabulary) for tokens (batch, context), or only where `scored`."""
        states = self.embedding(tokens) + self.positions
        for layer in (self.first, *self.middle, self.last):
            states = layer(states, self.future)
        return self.head(states.flatten(0, 1) if scored is None else states[scored])


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, hidden: int) -> None:
        super().__init__()
        self.heads = heads
        self.attention_input = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.attention_output = nn.Linear(width, width, bias=False)
        self.expand = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.ReLU())
        self.contract = nn.Linear(hidden, width)
        self.attention_dropout, self.hidden_dropout, self.residual_dropout = (_Dropout(0) for _ in range(3))

    def forward(self, states: Tensor, future: Tensor) -> Tensor:
        batch, length, width = states.shape
        parts = self.attention_input(states).view(batch, length, 3, self.heads, -1).unbind(2)
        queries, keys, values = (part.transpose(1, 2).flatten(0, 1) for part in parts)  # (batch x heads, ...)
        scores = torch.baddbmm(future, queries, keys.mT, alpha=(width // self.heads) ** -0.5)
        mixed = self.attention_dropout(scores.softmax(2)).bmm(values)
        mixed = mixed.view(batch, self.heads, length, -1).transpose(1, 2).flatten(2)
        states = states + self.attention_output(mixed)
        return states + self.residual_dropout(self.contract(self.hidden_dropout(self.expand(states))))


class _Dropout(nn.Dropout):
    """On a CPU, drawing the mask is most of the cost, so each random 64-bit word decides four units."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1 and input.is_cpu and input.numel() % 4 == 0):
            return super().forward(input)
        words = torch.empty(input.numel() // 4, dtype=torch.int64).random_(-(2**63), None)
        uniform = words.view(torch.int16).view(input.shape).to(input.dtype)
        return input * uniform.ge_(self.p * 2**16 - 2**15).div_(1 - self.p)
