"""An MLP on MNIST-1D (Greydanus and Kobak), with the rate, decay and momentum of SGD under control."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from foretune.control.luck import Luck
from foretune.errors import UsageError
from foretune.forecasting.defaults import one_thread
from foretune.space import Float
from foretune.tasks.cache import Arrays, cached_arrays
from foretune.tasks.loop import Batch, Training, shuffled_rows
from foretune.tasks.plateau import Plateau
from foretune.tasks.population import Examples, train_together
from foretune.tasks.task import Options, Task

if TYPE_CHECKING:
    from foretune.run import Run

_BATCH = 64
_MEASURED = 512  # the training examples that the training metrics are measured on
_SPACE = {
    "lr": Float(1e-3, 2, log=True, live=True),
    "weight_decay": Float(1e-5, 0.1, log=True, live=True),
    "momentum": Float(0, 0.99, live=True),
}


def make_task(options: Options) -> Task:
    if options.data is not None:
        raise UsageError("mnist1d is generated and reads no folder: leave out the data option")
    if options.bfloat16:
        raise UsageError("mnist1d is too small to gain from bfloat16: leave that option out")
    small = options.size == "small"
    steps, intervals = options.length(800, 20) if small else options.length(10_000, 100)
    training = MLPTraining(options, steps, intervals, (40, 64, 64, 10) if small else (40, 100, 100, 10))
    training.examples()
    return training.task(
        space=dict(_SPACE),
        start={"lr": 0.1, "weight_decay": 1e-4, "momentum": 0.9},
        human_config={"lr": 0.2, "weight_decay": 1e-4, "momentum": 0.9},
        human_schedule=Plateau(patience=1 if small else 5),
        train_population=training.train_population,
        test_population=training.test_population,
    )


@dataclass(frozen=True)
class MLPTraining(Training):
    widths: tuple[int, ...]

    def examples(self) -> Examples:
        return _examples(self.options.holdout, self.options.device)

    def build(self, config: Mapping[str, Any]) -> tuple[nn.Module, torch.optim.Optimizer]:
        layers: list[nn.Module] = []
        for weight, bias in self._initial_layers(torch.default_generator):
            layer = nn.Linear(weight.shape[1], len(weight), device="meta")
            layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias)
            layers += [layer, nn.ReLU()]
        model = nn.Sequential(*layers[:-1]).to(self.options.device)
        return model, torch.optim.SGD(model.parameters(), **{name: config[name] for name in _SPACE})

    def batches(self, seed: int) -> Iterator[Batch]:
        inputs, labels = self.examples()["all"]
        for rows in shuffled_rows(seed, len(labels), _BATCH):
            index = torch.from_numpy(rows).to(labels.device)
            yield inputs.index_select(0, index), labels.index_select(0, index)

    def fixed_batches(self, split: str) -> Iterator[Batch]:
        yield self.examples()[split]

    def train_population(self, runs: Sequence["Run"]) -> None:
        self._together(runs, test=False)

    def test_population(self, runs: Sequence["Run"]) -> list[float]:
        return self._together(runs, test=True)

    @one_thread()  # on busy cores, more threads make so small a network many times slower
    def _fit(self, run: "Run", *arguments: Any, **options: Any) -> nn.Module | None:
        return super()._fit(run, *arguments, **options)

    @one_thread()
    def _together(self, runs: Sequence["Run"], test: bool) -> list[float]:
        layers = [self._initial_layers(torch.Generator().manual_seed(run.seed)) for run in runs]
        return train_together(runs, layers, self.examples(), self.steps, self.intervals, _BATCH, test)

    def _initial_layers(self, generator: torch.Generator) -> list[tuple[Tensor, Tensor]]:
        """PyTorch's default distribution, drawn here so that both loops start from the same weights."""

        def uniform(*shape: int, fan_in: int) -> Tensor:
            return torch.empty(shape).uniform_(-1, 1, generator=generator) / math.sqrt(fan_in)

        return [(uniform(to, of, fan_in=of), uniform(to, fan_in=of)) for of, to in pairwise(self.widths)]


@functools.cache
def _examples(holdout: float | None, device: str) -> Examples:
    arrays = {
        name: torch.from_numpy(a).to(device) for name, a in cached_arrays("mnist1d-1", _generate).items()
    }
    (inputs, labels), val, test = (
        (arrays[f"{s}_inputs"], arrays[f"{s}_labels"]) for s in ("all", "val", "test")
    )
    if holdout is not None:
        cut = len(labels) - math.ceil(holdout * len(labels))
        val, inputs, labels = (inputs[cut:], labels[cut:]), inputs[:cut], labels[:cut]
    return {
        "all": (inputs, labels),
        "train": (inputs[:_MEASURED], labels[:_MEASURED]),
        "val": val,
        "test": test,
    }


def _generate() -> Arrays:
    """The standard 4,000 training and 1,000 test examples, and 1,000 from another seed to validate on."""
    from mnist1d.data import get_dataset_args, make_dataset

    extra = get_dataset_args()
    extra.seed, extra.num_samples, extra.train_split = 43, 1000, 1.0
    luck = Luck()
    try:
        standard, val = make_dataset(), make_dataset(extra)
    finally:  # the package reseeds the global generators
        luck.restore()
    arrays = {}
    for split, source, suffix in (("all", standard, ""), ("val", val, ""), ("test", standard, "_test")):
        arrays[f"{split}_inputs"] = source[f"x{suffix}"].astype(np.float32)
        arrays[f"{split}_labels"] = source[f"y{suffix}"].astype(np.int64)
    return arrays
