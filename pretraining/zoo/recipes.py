"""A recipe: everything that the runs of one task share, drawn at random from the task's number."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeVar

import numpy as np

from pretraining.corpus import Split
from pretraining.zoo.sources import TEXTS

Size = Literal["small", "large"]  # for a CPU core, or for a GPU
SIZES: tuple[Size, ...] = ("small", "large")
Option = TypeVar("Option")

FAMILIES: dict[Size, dict[str, float]] = {
    "small": {"mlp": 50, "autoencoder": 12, "convnet": 16, "language": 12, "patches": 4, "recurrent": 6},
    "large": {"mlp": 4, "autoencoder": 3, "convnet": 38, "language": 30, "patches": 19, "recurrent": 6},
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    size: Size
    number: int
    family: str
    # The data.
    source: str
    goal: str = "classify"  # or "regress", "reconstruct", "denoise", "next token"
    classes: int = 10  # the vocabulary of a text; 0 where targets are real numbers
    words: bool = False
    length: int = 16  # of a text's windows
    coarse: bool = False  # halves the side of an image
    examples: int = 10**9  # at most
    validation: int = 1000
    label_noise: float = 0
    same_order: bool = False  # whether all runs see the same batches
    # What keeps it from overfitting.
    shift: int = 0
    input_noise: float = 0
    mixup: float = 0
    smoothing: float = 0
    dropout: bool = False
    # The network. No width is 64, which keeps the built-in MNIST-1D network out.
    width: int = 32
    depth: int = 2
    norm: str = "none"
    residual: bool = False
    activation: str = "relu"
    gain: float = 1
    embedding_spread: float = 0.3  # times the gain
    norm_last: bool = False  # whether a Transformer normalises after each block, as the first ones did
    # The optimiser.
    optimizer: str = "adamw"
    beta2: float = 0.999
    clip: float = 0
    averaging: float = 0  # the share of the run that a moving average of the weights spans, for validation
    absolute_error: bool = False
    batch: int = 32
    reports: int = 50
    interval: int = 20
    prelude: int = 0  # unlogged intervals on other examples first: the run is then a fine-tuning
    population: int = 8

    @property
    def steps(self) -> int:
        return self.reports * self.interval

    @property
    def is_adaptive(self) -> bool:
        return self.optimizer in ("rmsprop", "adam", "adamw")

    @property
    def is_bold(self) -> bool:
        """Tasks of an odd thousand try higher rates, where noise and divergence matter, and branch more."""
        return self.number // 1000 % 2 == 1

    @property
    def task(self) -> str:
        return f"zoo/{self.size}-{self.number:06d}-{self.family}-{self.source}-{self.optimizer}"

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([SIZES.index(self.size), self.number, purpose])


def split_of(task: str) -> Split:
    """A tenth of the tasks each is held out for "test" and "dev", by the last digit of their number."""
    held_out: dict[int, Split] = {0: "test", 1: "dev"}
    return held_out.get(int(task.split("-")[1]) % 10, "train")


def pick(rng: np.random.Generator, weights: Mapping[Option, float]) -> Option:
    shares = np.array(list(weights.values()))
    return list(weights)[rng.choice(len(shares), p=shares / shares.sum())]


def one_of(rng: np.random.Generator, *options: Option) -> Option:
    return options[rng.integers(len(options))]


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def draw(size: Size, number: int) -> Recipe:
    rng = np.random.default_rng([SIZES.index(size), number])
    family, large = pick(rng, FAMILIES[size]), size == "large"
    data = _data(rng, family, large)
    recipe = Recipe(size=size, number=number, family=family, **data, **_network(rng, family, large))
    adaptive = 4 if family in ("language", "patches", "recurrent") else 1
    reports = int(rng.integers(48, 101))
    batches = (8, 16, 16, 32) if recipe.goal == "next token" else (16, 32, 32, 64, 64, 128)
    recipe = replace(
        recipe,
        optimizer=pick(
            rng, {"sgd": 1, "momentum": 2, "nesterov": 1, "rmsprop": 0.8, "adam": 2, "adamw": 3 * adaptive}
        ),
        beta2=one_of(rng, 0.95, 0.99, 0.999, 0.999),
        clip=one_of(rng, 0, 0, 1, 5) if adaptive == 1 else one_of(rng, 0, 1, 1),
        averaging=log_uniform(rng, 0.005, 0.05) if rng.random() < 0.12 else 0,
        batch=one_of(rng, *batches),
        reports=reports,
        interval=int(log_uniform(rng, 1200 if large else 600, 10_000) / reports),
        prelude=int(reports * rng.uniform(0.2, 0.5)) if rng.random() < 0.12 else 0,
        validation=one_of(rng, 500, 1000, 2000, 4000),
        same_order=rng.random() < 0.3,
        dropout=rng.random() < 0.35,
    )
    return replace(recipe, **_regime(rng, recipe))


def _data(rng: np.random.Generator, family: str, large: bool) -> dict[str, Any]:
    if family == "language" or (family == "recurrent" and rng.random() < 0.6):
        words = rng.random() < (0.4 if large else 0.15)
        return {
            "source": one_of(rng, *TEXTS),
            "goal": "next token",
            "words": words,
            "classes": (one_of(rng, 256, 512, 1024) if large else 128) if words else one_of(rng, 32, 48, 72),
            "length": one_of(rng, 8, 12) if family == "recurrent" or not large else one_of(rng, 16, 24, 32),
        }
    images = {"cifar10": 5 if large else 1.5, "fashion": 2, "mnist1d": 1 if large else 3}
    tables = {"teacher": 3.5, "digits": 0.4, "cancer": 0.15, "diabetes": 0.15}
    source = pick(rng, images | tables if family == "mlp" else images)
    coarse = source in ("cifar10", "fashion") and (not large or rng.random() < 0.15)
    data = {"source": source, "coarse": coarse}
    if family == "autoencoder":
        return data | {"goal": one_of(rng, "reconstruct", "reconstruct", "denoise"), "classes": 0}
    if source == "diabetes" or (source == "teacher" and rng.random() < 0.55):
        return data | {"goal": "regress", "classes": 0, "absolute_error": rng.random() < 0.25}
    if source == "teacher":
        return data | {"classes": one_of(rng, 2, 5, 20, 100)}
    return data | {"classes": 2 if source == "cancer" else pick(rng, {10: 8, 5: 1, 2: 1})}


def _network(rng: np.random.Generator, family: str, large: bool) -> dict[str, Any]:
    widths: tuple[int, ...]
    depths: tuple[int, ...]
    if family in ("mlp", "autoencoder"):
        widths, depths = ((96, 128, 192), (2, 3, 4, 6)) if large else ((16, 24, 32, 48, 80), (1, 2, 2, 3, 4))
        norm = pick(rng, {"none": 3, "batch": 1, "layer": 1})
    elif family == "convnet":
        widths, depths = ((8, 16, 16, 24), (2, 3, 4, 6)) if large else ((8, 12, 16), (1, 2, 2, 3))
        norm = pick(rng, {"none": 1, "batch": 3, "layer": 0.7})
    else:
        widths, depths = ((32, 32, 48, 80), (1, 2, 2, 3)) if large else ((16, 24, 32), (1, 1, 2))
        norm = pick(rng, {"none": 1, "layer": 9})
    return {
        "width": one_of(rng, *widths),
        "depth": one_of(rng, *depths),
        "norm": norm,
        "residual": rng.random() < (0.55 if family == "convnet" else 0.25),
        "activation": pick(rng, {"relu": 5, "gelu": 3, "silu": 1, "tanh": 0.7}),
        "gain": one_of(rng, 0.3, 0.58, 0.58, 1, 1.41),  # 0.58 is PyTorch's default, 1.41 is He's
    }


def _regime(rng: np.random.Generator, recipe: Recipe) -> dict[str, Any]:
    """Scarce data that overfits, all the data, or all of it under heavy augmentation."""
    pictures = recipe.goal == "classify" and recipe.source in ("cifar10", "fashion", "mnist1d")
    regime = pick(rng, {"scarce": 2.2, "plenty": 5 - 2.5 * pictures, "augmented": 5 * pictures})
    if regime == "augmented":
        return {
            "shift": one_of(rng, 1, 2),
            "mixup": one_of(rng, 0, 0.2, 0.8, 0.8),
            "smoothing": one_of(rng, 0, 0.1, 0.1),
            "input_noise": one_of(rng, 0, 0, 0.2),
            "examples": one_of(rng, 4000, 10_000, 10**9, 10**9),
        }
    settings: dict[str, Any] = {"shift": int(pictures and rng.random() < 0.3)}
    if regime == "scarce":
        settings["examples"] = int(log_uniform(rng, 500, 12_000))
    if recipe.classes:
        settings["smoothing"] = pick(rng, {0.0: 6, 0.1: 1})
    if recipe.goal == "classify":
        settings["label_noise"] = pick(rng, {0.0: 8, 0.05: 1, 0.2: 1})
    return settings
