"""The networks of the live tasks. Each builder takes the dropout rate."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from benchmarks.live.data import ALPHABET, CONTEXT


def mlp(dropout: float, sizes: tuple[int, ...]) -> nn.Module:
    hidden = [
        layer for inputs, outputs in pairwise(sizes[:-1]) for layer in (nn.Linear(inputs, outputs), nn.ReLU())
    ]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Dropout(dropout), nn.Linear(*sizes[-2:]))


def image_convolution(dropout: float) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, 2), nn.BatchNorm2d(32), nn.ReLU()),
        mlp(dropout, (32 * 9, 64, 10)),
    )


def signal_convolution(dropout: float) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv1d(1, 16, 5, 2), nn.ReLU(), nn.Conv1d(16, 16, 3, 2), nn.ReLU()), mlp(dropout, (16 * 8, 10))
    )


class TextConvolution(nn.Module):
    def __init__(self, dropout: float, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(ALPHABET, 16)
        self.layers = nn.Sequential(
            *(nn.ConstantPad1d((3, 0), 0), nn.Conv1d(16, width, 4), nn.ReLU()),
            *(nn.ConstantPad1d((2, 0), 0), nn.Conv1d(width, width, 3), nn.ReLU(), nn.Dropout(dropout)),
        )
        self.head = nn.Linear(width, ALPHABET)

    def forward(self, symbols: Tensor) -> Tensor:
        return self.head(self.layers(self.embedding(symbols).mT).mT)


class TextTransformer(nn.Module):
    def __init__(self, dropout: float, width: int, depth: int) -> None:
        super().__init__()
        self.embedding, self.places = nn.Embedding(ALPHABET, width), nn.Embedding(CONTEXT, width)
        for table in (self.embedding, self.places):
            nn.init.normal_(table.weight, std=0.2)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, batch_first=True, norm_first=True)
            for _ in range(depth)
        )
        for layer in self.layers:  # one dropout for the whole network keeps a step cheap
            layer.dropout = layer.dropout1 = layer.dropout2 = nn.Identity()
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Dropout(dropout), nn.Linear(width, ALPHABET))
        self.mask = torch.full((CONTEXT, CONTEXT), -torch.inf).triu(1)

    def forward(self, symbols: Tensor) -> Tensor:
        hidden = self.embedding(symbols) + self.places.weight
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        return self.head(hidden)
