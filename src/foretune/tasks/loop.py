"""The plain PyTorch training loop that every task shares."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from foretune.tasks.task import METRICS, Options, Task

if TYPE_CHECKING:
    from foretune.run import Run

Batch = tuple[Tensor, ...]


@dataclass(frozen=True)
class Training(ABC):
    """How one task trains. It holds no data, so that it is cheap to send to a worker."""

    options: Options
    steps: int
    intervals: int

    @abstractmethod
    def build(self, config: Mapping[str, Any]) -> tuple[nn.Module, torch.optim.Optimizer]:
        """A fresh model on the device, drawn from PyTorch's seeded generator, and its optimiser."""

    @abstractmethod
    def batches(self, seed: int) -> Iterator[Batch]:
        """Training batches, without end."""

    @abstractmethod
    def fixed_batches(self, split: str) -> Iterator[Batch]:
        """What the metrics of "train", "val" or "test" are measured on: the same for every run."""

    def predict(self, model: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        """Logits (examples, classes) and labels (examples,)."""
        return model(batch[0]), batch[1]

    def targets(self) -> dict[str, str] | None:
        """Where the controls live, for those that `bind` cannot find by name."""
        return None

    def task(self, **settings: Any) -> Task:
        """The task that trains in this way, with the `settings` that only it knows."""
        return Task(
            name=self.options.name,
            size=self.options.size,
            steps=self.steps,
            intervals=self.intervals,
            train=self.train,
            train_resumably=self.train_resumably,
            test=self.test,
            test_curve=self.test_curve,
            **settings,
        )

    def train(self, run: "Run") -> None:
        self._fit(run)

    def train_resumably(self, run: "Run") -> None:
        self._fit(run, saves=True)

    def test(self, run: "Run") -> float:
        model = self._fit(run)
        return math.nan if model is None else self.measure(model, "test")[1]

    def test_curve(self, run: "Run") -> list[float]:
        accuracies: list[float] = []
        self._fit(run, after_report=lambda model: accuracies.append(self.measure(model, "test")[1]))
        return accuracies

    @torch.no_grad()
    def measure(self, model: nn.Module, split: str) -> tuple[float, float]:
        """Mean loss and accuracy."""
        model.eval()
        totals, count = torch.zeros(2, dtype=torch.float64, device=self.options.device), 0
        for batch in self.fixed_batches(split):
            logits, labels = self._forward(model, batch)
            totals[0] += functional.cross_entropy(logits, labels, reduction="sum")
            totals[1] += (logits.argmax(1) == labels).sum()
            count += len(labels)
        model.train()
        loss, accuracy = (totals / count).tolist()
        return loss, accuracy

    def _forward(self, model: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
        if not self.options.bfloat16:
            return self.predict(model, batch)
        with torch.autocast(torch.device(self.options.device).type, torch.bfloat16):
            logits, labels = self.predict(model, batch)
        return logits.float(), labels

    def _fit(
        self, run: "Run", saves: bool = False, after_report: Callable[[nn.Module], None] = lambda model: None
    ) -> nn.Module | None:
        """The trained model, or None if it diverged."""
        gpus = [] if self.options.device == "cpu" else [self.options.device]
        length = self.steps // self.intervals
        with torch.random.fork_rng(gpus, device_type="cuda"):  # the caller's random numbers are left alone
            torch.default_generator.manual_seed(run.seed)
            for gpu in gpus:
                with torch.cuda.device(gpu):
                    torch.cuda.manual_seed(run.seed)
            model, optimizer = self.build(run.config)
            run.bind(optimizer, model, targets=self.targets())
            batches = self.batches(run.seed)
            if saves and (state := run.load()):
                deque(islice(batches, int(run.step)), maxlen=0)
                _restore(state, model, optimizer, gpus)
            for interval in range(int(run.step) // length + bool(run.step), self.intervals + 1):
                for _ in range(length if interval else 0):
                    optimizer.zero_grad()
                    functional.cross_entropy(*self._forward(model, next(batches))).backward()
                    optimizer.step()
                if saves and interval:
                    run.save(_state(model, optimizer, gpus))
                if not report(run, [*self.measure(model, "train"), *self.measure(model, "val")]):
                    return None
                after_report(model)
                if run.should_stop:
                    break
        return model


def _state(model: nn.Module, optimizer: torch.optim.Optimizer, gpus: Sequence[str]) -> dict[str, Any]:
    generators = [torch.get_rng_state(), *map(torch.cuda.get_rng_state, gpus)]
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "generators": generators}


def _restore(
    state: Mapping[str, Any], model: nn.Module, optimizer: torch.optim.Optimizer, gpus: Sequence[str]
) -> None:
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    torch.set_rng_state(state["generators"][0])
    for gpu, generator in zip(gpus, state["generators"][1:], strict=False):  # none, if saved on a CPU
        torch.cuda.set_rng_state(generator, gpu)


def report(run: "Run", values: Sequence[float], step: int | None = None) -> bool:
    """Report the four metrics, and say whether they were finite. If one is not, all are NaN."""
    finite = math.isfinite(sum(values))
    run.report(dict(zip(METRICS, values if finite else [math.nan] * 4, strict=True)), step=step)
    return finite


def shuffled_rows(seed: int, examples: int, count: int) -> Iterator[NDArray[np.int64]]:
    """`count` row numbers at a time, from one shuffle of the examples after another."""
    generator, rows = np.random.default_rng(seed), np.empty(0, np.int64)
    while True:
        while len(rows) < count:
            rows = np.concatenate([rows, generator.permutation(examples)])
        yield rows[:count]
        rows = rows[count:]
