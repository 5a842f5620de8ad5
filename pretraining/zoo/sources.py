"""The zoo's data sets: shrunk into one small file, and read back as tensors.

python -m pretraining.zoo.sources --data DATASETS_FOLDER --fashion FASHION_MNIST_FOLDER
"""

import argparse
import gzip
import io
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

DEFAULT_PATH = Path("work/zoo-sources.npz")
TEXTS = ("ptb", "lm1b", "german")
CIFAR_IMAGES = 36_000
TEACHER_EXAMPLES = 60_000


def prepare(datasets: Path, fashion: Path, path: Path) -> None:
    """Only training parts are read, so that the built-in tasks' test data stays unseen."""
    import polars as pl
    import treebank
    from mnist1d.data import get_dataset_args, make_dataset
    from PIL import Image
    from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits

    def unzipped(*paths: Path, skip: int = 0) -> NDArray[np.uint8]:
        return np.frombuffer(b"".join(gzip.decompress(path.read_bytes()) for path in paths), np.uint8)[skip:]

    def shrunk(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Half the side and 16 levels."""
        return (_halved(images) // 16).astype(np.uint8)

    cifar = pl.read_parquet(datasets / "cifar10/train.parquet").head(CIFAR_IMAGES)
    pictures = [Image.open(io.BytesIO(data)).convert("RGB") for data in cifar["img"].struct.field("bytes")]
    settings = get_dataset_args()
    settings.num_samples, settings.train_split, settings.seed = 20_000, 1.0, 7
    signals, digits = make_dataset(settings), load_digits()
    cancer, diabetes = load_breast_cancer(), load_diabetes()
    arrays: dict[str, Any] = {
        "cifar10": shrunk(np.stack([np.asarray(picture) for picture in pictures])),
        "cifar10.targets": cifar["label"].to_numpy().astype(np.uint8),
        "fashion": shrunk(unzipped(fashion / "train-images-idx3-ubyte.gz", skip=16).reshape(-1, 28, 28, 1)),
        "fashion.targets": unzipped(fashion / "train-labels-idx1-ubyte.gz", skip=8),
        "mnist1d": (signals["x"] * 24 + 128).clip(0, 255).astype(np.uint8).reshape(-1, 1, 40, 1),
        "mnist1d.targets": signals["y"].astype(np.uint8),
        "digits": digits.images.astype(np.uint8)[..., None],
        "digits.targets": digits.target.astype(np.uint8),
        "cancer": _standard(cancer.data, axis=0),
        "cancer.targets": cancer.target.astype(np.uint8),
        "diabetes": _standard(diabetes.data, axis=0),
        "diabetes.targets": _standard(diabetes.target[:, None]),
        "ptb": np.frombuffer(treebank.penn["train"].encode(), np.uint8),
        "lm1b": unzipped(*sorted(datasets.glob("lm1b/*.txt.gz"))),
        "german": unzipped(datasets / "en_de/de.txt.gz"),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez_compressed(path, **arrays)


@cache
def examples(path: Path, name: str, coarse: bool, device: torch.device) -> tuple[Tensor, Tensor]:
    """Standardised images (n, height, width, channels) or rows (n, features), and their targets."""
    with np.load(path) as file:
        inputs, targets = file[name], torch.from_numpy(file[f"{name}.targets"])
    if name == "fashion":
        inputs = np.pad(inputs, [(0, 0), (1, 1), (1, 1), (0, 0)])  # to 16 x 16, which patches divide
    inputs = torch.from_numpy(_standard(_halved(inputs) if coarse else inputs))
    return inputs.to(device), (targets if targets.is_floating_point() else targets.long()).to(device)


@cache
def tokens(path: Path, name: str, vocabulary: int, words: bool, device: torch.device) -> Tensor:
    """A text as the ranks of its bytes or words. All the rare ones share the last rank."""
    return torch.from_numpy(np.minimum(_ranks(path, name, words), vocabulary - 1)).to(device)


def teacher(rng: np.random.Generator, classes: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Correlated features, with targets from a random noisy network. No `classes` means regression."""
    features, hidden = int(rng.choice([8, 16, 32, 48])), int(rng.choice([8, 32, 96]))
    spectrum = np.arange(1, features + 1) ** -rng.uniform(0, 1)
    rows = rng.standard_normal((TEACHER_EXAMPLES, features), dtype=np.float32)
    inputs = signal = torch.from_numpy(_standard(rows * spectrum.astype(np.float32)))
    for outputs in [hidden] * rng.integers(1, 3) + [classes or int(rng.choice([1, 4]))]:
        weights = rng.standard_normal((signal.shape[1], outputs), dtype=np.float32) / signal.shape[1] ** 0.5
        signal = (signal if signal is inputs else torch.tanh(1.5 * signal)) @ torch.from_numpy(weights)
    noise = float(10 ** rng.uniform(-2, -0.2)) * rng.standard_normal(signal.shape, dtype=np.float32)
    targets = torch.from_numpy(_standard(signal.numpy(), axis=0) + noise)
    return inputs.to(device), (targets.argmax(1) if classes else targets).to(device)


@cache
def _ranks(path: Path, name: str, words: bool) -> NDArray[np.int64]:
    with np.load(path) as file:
        text = file[name]
    if not words:
        return np.argsort(np.argsort(-np.bincount(text)))[text]
    symbols = text.tobytes().lower().split()
    ranks = {symbol: rank for rank, (symbol, _) in enumerate(Counter(symbols).most_common())}
    return np.array([ranks[symbol] for symbol in symbols])


def _halved(images: NDArray[Any]) -> NDArray[np.float32]:
    corners = [images[:, row::2, column::2] for row in (0, 1) for column in (0, 1)]
    return np.mean(corners, axis=0, dtype=np.float32)


def _standard(values: NDArray[Any], axis: int | None = None) -> NDArray[np.float32]:
    values = values.astype(np.float32)
    return (values - values.mean(axis)) / values.std(axis)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="holds cifar10/, lm1b/ and en_de/")
    parser.add_argument("--fashion", type=Path, required=True, help="holds Fashion-MNIST's idx files")
    parser.add_argument("--out", type=Path, default=DEFAULT_PATH)
    options = parser.parse_args()
    prepare(options.data, options.fashion, options.out)


if __name__ == "__main__":
    main()
