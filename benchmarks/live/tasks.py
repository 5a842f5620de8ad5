"""Small real training jobs. `TEST` ones take a second or two, and no shipped model has seen their data.

`DEV` ones are cheaper, and serve for choosing between approaches. Every task minimises `val_loss`, reports it
with `train_loss` after each of `INTERVALS` equal parts of the run, and is scored by its test loss.

    ft.Study(task.space, minimize="val_loss", steps=task.steps).optimize(task.train, ...)
    task.test(ft.Run(config, live=LIVE, steps=task.steps, seed=seed, schedule=...))

A loop of another kind takes `task.build`, `task.intervals` and `task.loss`, as `task.plain` does.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import foretune as ft
from benchmarks.live import data, networks

INTERVALS = 20
LIVE = ("lr", "weight_decay", "momentum", "dropout")
VALIDATION, TESTING = 1, 2


@dataclass(frozen=True)
class Task:
    data: Callable[[], data.Data]
    network: Callable[[float], nn.Module]
    optimizer: str  # "sgd" or "adamw"
    steps: int
    batch: int

    @property
    def space(self) -> dict[str, Any]:
        is_sgd = self.optimizer == "sgd"
        return {
            "lr": ft.Float(*((1e-4, 10) if is_sgd else (1e-5, 1)), log=True, live=True),
            "weight_decay": ft.Float(*((1e-6, 0.1) if is_sgd else (1e-4, 1)), log=True, live=True),
            "momentum": ft.Float(0.5, 0.99, live=True),
            "dropout": ft.Float(0, 0.5, live=True),
            "initial_scale": ft.Float(0.2, 5, log=True),
        }

    @property
    def usual(self) -> dict[str, float]:
        """What people would start from, but for the rate."""
        decay = 1e-4 if self.optimizer == "sgd" else 0.01
        return {"weight_decay": decay, "momentum": 0.9, "dropout": 0.0, "initial_scale": 1.0}

    def build(self, config: Mapping[str, float], seed: int) -> tuple[nn.Module, torch.optim.Optimizer]:
        torch.manual_seed(seed)
        model = self.network(config["dropout"])
        for weights in model.parameters():
            if weights.ndim > 1:
                weights.data *= config["initial_scale"]
        shared = {"lr": config["lr"], "weight_decay": config["weight_decay"], "fused": True}
        if self.optimizer == "sgd":
            return model, torch.optim.SGD(model.parameters(), momentum=config["momentum"], **shared)
        return model, torch.optim.AdamW(model.parameters(), betas=(config["momentum"], 0.999), **shared)

    def intervals(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        seed: int,
        scheduler: Any = None,
        start: int = 0,
    ) -> Iterator[dict[str, float]]:
        """Train from step `start`, and yield the metrics after each interval, until they are not finite."""
        (inputs, targets), length = self.data()[0], self.steps // INTERVALS
        for interval in range(start // length, INTERVALS):
            torch.manual_seed(seed * INTERVALS + interval)  # so that a resumed run is the same run
            model.train()
            getattr(optimizer, "train", lambda: None)()  # Schedule-Free has two modes
            total = 0.0
            for rows in torch.randint(len(inputs), (length, self.batch)):
                optimizer.zero_grad()
                loss = _loss(model(inputs[rows]), targets[rows])
                loss.backward()
                optimizer.step()
                if scheduler is not None:
                    scheduler.step()
                total += loss.item()
            getattr(optimizer, "eval", lambda: None)()
            metrics = {"train_loss": total / length, "val_loss": self.loss(model, VALIDATION)}
            yield metrics
            if not math.isfinite(metrics["val_loss"]):
                return

    @torch.no_grad()
    def loss(self, model: nn.Module, split: int) -> float:
        inputs, targets = self.data()[split]
        return _loss(model.eval()(inputs), targets).item()

    def untrained_loss(self, split: int) -> float:
        return self.loss(self.build(self.usual | {"lr": 1.0}, 0)[0], split)

    def linear_decay(self, optimizer: torch.optim.Optimizer) -> torch.optim.lr_scheduler.LRScheduler:
        """foretune's default shape, in plain PyTorch."""
        warmup = 0.05 * self.steps
        return torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda k: min((k + 1) / warmup, 1, (self.steps - k) / (self.steps - warmup))
        )

    def plain(self, config: Mapping[str, float], seed: int) -> tuple[nn.Module, Iterator[dict[str, float]]]:
        """The model, and its training under linear decay, with no foretune."""
        model, optimizer = self.build(config, seed)
        return model, self.intervals(model, optimizer, seed, self.linear_decay(optimizer))

    def plain_test(self, config: Mapping[str, float], seed: int) -> float:
        model, training = self.plain(config, seed)
        list(training)
        return self.loss(model, TESTING)

    def train(self, run: ft.Run, saves: bool = False) -> None:
        self._fit(run, saves)

    def test(self, run: ft.Run) -> float:
        return self.loss(self._fit(run, saves=False), TESTING)

    def _fit(self, run: ft.Run, saves: bool) -> nn.Module:
        model, optimizer = self.build(run.config, run.seed)
        dropouts = [module for module in model.modules() if isinstance(module, nn.Dropout)]
        run.bind(optimizer, targets={"dropout": lambda rate: setattr(dropouts[0], "p", rate)})
        if saves and (state := run.load()):
            model.load_state_dict(state["model"])
            optimizer.load_state_dict(state["optimizer"])
        for metrics in self.intervals(model, optimizer, run.seed, start=int(run.step)):
            if saves:
                run.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()})
            run.report(metrics)
            if run.should_stop:
                break
        return model


def _loss(outputs: Tensor, targets: Tensor) -> Tensor:
    if targets.is_floating_point():
        return functional.mse_loss(outputs, targets)
    return functional.cross_entropy(outputs.flatten(0, -2), targets.flatten())


def _mlp(*sizes: int) -> Callable[[float], nn.Module]:
    return partial(networks.mlp, sizes=sizes)


TEST = {
    "digits-mlp-sgd": Task(data.digits, _mlp(196, 128, 128, 10), "sgd", 2800, 64),
    "digits-convolution-adamw": Task(data.digits, networks.image_convolution, "adamw", 1200, 32),
    "prose-transformer-adamw": Task(
        data.prose, partial(networks.TextTransformer, width=32, depth=2), "adamw", 700, 8
    ),
    "code-convolution-sgd": Task(data.code, partial(networks.TextConvolution, width=64), "sgd", 1000, 8),
    "price-mlp-adamw": Task(partial(data.diamonds, "price"), _mlp(26, 64, 64, 64, 1), "adamw", 3600, 64),
    "cut-mlp-sgd": Task(partial(data.diamonds, "cut"), _mlp(22, 96, 96, 5), "sgd", 4000, 64),
}
DEV = {
    "signals-mlp-sgd": Task(data.signals, _mlp(40, 64, 64, 10), "sgd", 800, 64),
    "signals-convolution-adamw": Task(data.signals, networks.signal_convolution, "adamw", 400, 32),
    "news-transformer-adamw": Task(
        data.news, partial(networks.TextTransformer, width=24, depth=1), "adamw", 400, 6
    ),
    "news-convolution-sgd": Task(data.news, partial(networks.TextConvolution, width=32), "sgd", 300, 6),
    "friedman-mlp-adamw": Task(data.friedman, _mlp(16, 48, 48, 1), "adamw", 800, 32),
}
TASKS = TEST | DEV
LEARN_TASKS = ("digits-mlp-sgd", "prose-transformer-adamw", "price-mlp-adamw")
