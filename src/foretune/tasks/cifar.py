"""A Wide ResNet (Zagoruyko and Komodakis) on CIFAR-10, trained by SGD with Nesterov momentum."""

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from foretune.errors import UsageError
from foretune.space import Float
from foretune.tasks.cifar_files import read_cifar
from foretune.tasks.loop import Batch, Training, shuffled_rows
from foretune.tasks.plateau import Plateau
from foretune.tasks.task import Options, Task


@dataclass(frozen=True)
class _Size:
    depth: int
    widening: int
    side: int  # of the images, in pixels
    batch: int
    shift: int  # the largest random shift of a training image, which may be mirrored too; 0 for neither
    measured: tuple[int, int | None]  # the images of train and val that the metrics use


_SMALL = _Size(10, 1, 16, 64, 0, (256, 1000))
_PAPER = _Size(28, 10, 32, 256, 4, (2500, None))


def make_task(options: Options) -> Task:
    small = options.size == "small"
    steps, intervals = options.length(600, 20) if small else options.length(10_000, 100)
    training = ResNetTraining(options, steps, intervals, _SMALL if small else _PAPER)
    training.splits()
    return training.task(
        space={
            "lr": Float(1e-3, 2 if small else 10, log=True, live=True),
            "weight_decay": Float(1e-6, 0.1, log=True, live=True),
            "momentum": Float(0, 0.99, live=True),
        },
        start={"lr": 0.1, "weight_decay": 1e-4, "momentum": 0.9},
        human_config={"lr": 0.1 if small else 0.5, "weight_decay": 1e-4, "momentum": 0.9},
        human_schedule=Plateau(patience=1 if small else 5),
    )


@dataclass(frozen=True)
class ResNetTraining(Training):
    size: _Size

    def splits(self) -> dict[str, Batch]:
        return _splits(self.options, self.size.side)

    def build(self, config: Mapping[str, Any]) -> tuple[nn.Module, torch.optim.Optimizer]:
        model = wide_resnet(self.size.depth, self.size.widening)
        model.to(self.options.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        # SGD refuses to be built with Nesterov and no momentum, yet runs well when binding then sets it to 0.
        optimizer = torch.optim.SGD(
            model.parameters(),
            config["lr"],
            config["momentum"] or 0.9,
            0,
            config["weight_decay"],
            nesterov=True,
        )
        optimizer.param_groups[0]["momentum"] = config["momentum"]
        return model, optimizer

    def batches(self, seed: int) -> Iterator[Batch]:
        images, labels = self.splits()["train"]
        for rows in shuffled_rows(seed, len(labels), self.size.batch):
            index = torch.from_numpy(rows).to(labels.device)
            chosen = images.index_select(0, index)
            yield _scaled(_jittered(chosen, self.size.shift) if self.size.shift else chosen), labels[index]

    def fixed_batches(self, split: str) -> Iterator[Batch]:
        count = dict(zip(("train", "val"), self.size.measured, strict=True)).get(split)
        images, labels = (tensor[:count].split(2 * self.size.batch) for tensor in self.splits()[split])
        return zip(map(_scaled, images), labels, strict=True)


def wide_resnet(depth: int, widening: int) -> nn.Module:
    layers: list[nn.Module] = [nn.Conv2d(3, 16, 3, padding=1, bias=False)]
    channels = 16
    for group in range(3):
        for block in range((depth - 4) // 6):
            layers.append(
                _Block(channels, channels := 16 * widening << group, 2 if group and not block else 1)
            )
    ending = [
        nn.BatchNorm2d(channels),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(channels, 10),
    ]
    return nn.Sequential(*layers, *ending)


class _Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.residual = nn.Sequential(
            nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False),
            nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
            nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False),
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False) if inputs != outputs else None

    def forward(self, features: Tensor) -> Tensor:
        activated = self.activate(features)
        return self.residual(activated) + (features if self.shortcut is None else self.shortcut(activated))


def _scaled(images: Tensor) -> Tensor:
    """Bytes (images, rows, columns, 3) to numbers of about unit spread, indexed as convolutions expect."""
    return images.float().sub_(120).div_(64).permute(0, 3, 1, 2)


def _jittered(images: Tensor, shift: int) -> Tensor:
    """Each image moved by up to `shift` pixels each way, and mirrored half of the time."""
    count, side, device = len(images), images.shape[1], images.device
    rows, columns = torch.randint(2 * shift + 1, (2, count, 1), device=device) + torch.arange(
        side, device=device
    )
    columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns.flip(1), columns)
    padded = functional.pad(images, (0, 0, shift, shift, shift, shift), value=120)
    return padded[torch.arange(count, device=device)[:, None, None], rows[:, :, None], columns[:, None, :]]


@functools.lru_cache(maxsize=1)
def _splits(options: Options, side: int) -> dict[str, Batch]:
    arrays = read_cifar(options.data, side)
    order = np.random.default_rng(0).permutation(len(arrays["train_labels"]))  # a file may be sorted by label
    held = math.ceil((options.holdout or 0.05) * len(order))
    if held == len(order):
        raise UsageError(f"{options.data} holds too few training images to set any aside: give more")
    every = np.arange(len(arrays["test_labels"]))
    parts = {"train": ("train", order[held:]), "val": ("train", order[:held]), "test": ("test", every)}
    return {
        split: tuple(
            torch.from_numpy(arrays[f"{file}_{kind}"][rows]).to(options.device)
            for kind in ("images", "labels")
        )
        for split, (file, rows) in parts.items()
    }
