"""A Transformer language model on Penn Treebank, LM1B, or English-German as `input # output`."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from foretune.schedules import InverseSqrt
from foretune.space import Float
from foretune.tasks.adafactor import Adafactor
from foretune.tasks.cache import Arrays
from foretune.tasks.corpora import find_corpus
from foretune.tasks.language_model import DROPOUTS, LanguageModel
from foretune.tasks.loop import Batch, Training, shuffled_rows
from foretune.tasks.task import Options, Task
from foretune.tasks.tokens import END, SEPARATOR, encode


@dataclass(frozen=True)
class _Size:
    words: int  # in the vocabulary, beside the characters
    context: int
    batch: int
    network: tuple[int, int, int, int]  # layers, width, heads, hidden width
    measured: tuple[int, int, int | None]  # the rows of train, val and test that the metrics use


_SMALL = _Size(0, 32, 16, (3, 64, 2, 128), (64, 256, 2048))
_SMALL_PAIRS = _Size(0, 64, 8, (3, 64, 2, 128), (32, 128, 1024))
_PAPER = _Size(32_000, 256, 32, (6, 512, 8, 2048), (128, 1024, None))
_PAPER_STEPS = {"ptb": 20_000, "lm1b": 50_000, "en-de": 50_000}


def make_task(options: Options) -> Task:
    small = options.size == "small"
    steps, intervals = options.length(800, 20) if small else options.length(_PAPER_STEPS[options.name], 100)
    size = (_SMALL_PAIRS if options.name == "en-de" else _SMALL) if small else _PAPER
    training = LanguageTraining(options, steps, intervals, size)
    training.tokens()
    space = {
        "lr": Float(1e-4, 0.1, log=True, live=True) if small else Float(1e-5, 1e-2, log=True, live=True),
        "weight_decay": Float(1e-4, 1, log=True, live=True),
    }
    # The paper shrinks the weights by 1e-5 a step; PyTorch multiplies the decay by the rate.
    start = {"lr": 1e-3, "weight_decay": 1e-2} | dict.fromkeys(DROPOUTS, 0.1)
    return training.task(
        space=space | dict.fromkeys(DROPOUTS, Float(0, 0.5 if small else 0.9, live=True)),
        start=start,
        # A small run sees little text twice, so dropout would only handicap the baseline.
        human_config=start | {"lr": 1e-2} | dict.fromkeys(DROPOUTS, 0.0 if small else 0.1),
        human_schedule=InverseSqrt(),
    )


@dataclass(frozen=True)
class LanguageTraining(Training):
    size: _Size

    def tokens(self) -> Arrays:
        return _tokens(self.options, self.size)

    def build(self, config: Mapping[str, Any]) -> tuple[nn.Module, torch.optim.Optimizer]:
        model = LanguageModel(int(self.tokens()["vocabulary"]), self.size.context, *self.size.network)
        model.to(self.options.device)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": config["weight_decay"]},
            {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
        ]
        if self.options.size == "paper":
            return model, Adafactor(groups, config["lr"])
        return model, torch.optim.AdamW(groups, config["lr"], betas=(0.9, 0.98), fused=True)

    def targets(self) -> dict[str, str]:
        return DROPOUTS

    def batches(self, seed: int) -> Iterator[Batch]:
        rows = self._rows("train")
        return (self._batch(rows[chosen]) for chosen in shuffled_rows(seed, len(rows), self.size.batch))

    def fixed_batches(self, split: str) -> Iterator[Batch]:
        rows = self._rows(split)
        count = min(len(rows), self.size.measured[("train", "val", "test").index(split)] or len(rows))
        chosen = np.arange(count) * len(rows) // count  # spread over the whole split
        for start in range(0, count, 2 * self.size.batch):
            yield self._batch(rows[chosen[start : start + 2 * self.size.batch]])

    def predict(self, model: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        inputs, labels, *scored = batch
        return model(inputs, *scored), labels

    def _rows(self, split: str) -> NDArray[np.uint16]:
        """(rows, context + 1). Windows of running text overlap by the one token that is only a label."""
        tokens, context = self.tokens()[split], self.size.context
        if tokens.ndim == 2:
            return tokens
        return np.lib.stride_tricks.sliding_window_view(tokens, context + 1)[::context]

    def _batch(self, rows: NDArray[np.uint16]) -> Batch:
        tokens = torch.from_numpy(rows.astype(np.int64))
        inputs, labels = tokens[:, :-1], tokens[:, 1:]
        batch: Batch = (inputs, labels.flatten())
        if self.options.name == "en-de":  # only the output counts, up to and including its END
            scored = (inputs == SEPARATOR).cumsum(1).bool() & (inputs != END)
            batch = (inputs, labels[scored], scored)
        return tuple(tensor.to(self.options.device) for tensor in batch)


@functools.lru_cache(maxsize=2)
def _tokens(options: Options, size: _Size) -> Arrays:
    corpus = find_corpus(options.name, options.data, whole=options.size == "paper", holdout=options.holdout)
    return encode(corpus, size.words, size.context)
