"""Reads CIFAR-10 in its binary, Python and Parquet layouts."""

import io
import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from foretune.errors import UsageError, import_extra
from foretune.tasks.cache import Arrays, cached_arrays
from foretune.tasks.sources import Archive, data_files, fingerprint, matching

Images = tuple[NDArray[np.uint8], NDArray[Any]]  # (images, 32, 32, 3), and the labels

ARCHIVES = [
    Archive(
        "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        170052171,
        "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        ("data_batch_?.bin", "test_batch.bin"),
    )
]


def read_cifar(folder: Path | None, side: int) -> Arrays:
    """The images and labels of "train" and "test", with the images shrunk to `side` pixels."""
    files = data_files(folder, ARCHIVES)
    for train, test, read in (
        ("data_batch_?.bin", "test_batch.bin", _read_binary),
        ("data_batch_?", "test_batch", _read_python),
        ("train*.parquet", "test*.parquet", _read_parquet),
    ):
        splits = {"train": matching(files, train), "test": matching(files, test)}
        if all(splits.values()):
            name = f"cifar10-1-{fingerprint(splits['train'] + splits['test'], side)}"
            return cached_arrays(name, lambda: _gather(splits, read, side))  # noqa: B023 (called at once)
    raise UsageError(
        f"{folder} holds no CIFAR-10: it needs data_batch_* and test_batch (.bin or not), "
        "train*.parquet and test*.parquet, or cifar-10-binary.tar.gz"
    )


def _gather(splits: dict[str, list[Path]], read: Callable[[Path], Images], side: int) -> Arrays:
    arrays = {}
    for split, paths in splits.items():
        images, labels = zip(*(_checked(read, path) for path in paths), strict=True)
        arrays[f"{split}_images"] = _shrunk(images, side)
        arrays[f"{split}_labels"] = np.concatenate(labels).astype(np.int64)
    return arrays


def _checked(read: Callable[[Path], Images], path: Path) -> Images:
    try:
        images, labels = read(path)
        if (
            not len(labels)
            or images.shape != (len(labels), 32, 32, 3)
            or not np.isin(labels, range(10)).all()
        ):
            raise ValueError("it needs 32 x 32 colour images with labels from 0 to 9")
    except UsageError:
        raise
    except (OSError, EOFError, ValueError, TypeError, KeyError, pickle.UnpicklingError) as error:
        raise UsageError(f"cannot read {path} as CIFAR-10 ({error}): replace it") from error
    return images, labels


def _shrunk(parts: Sequence[NDArray[np.uint8]], side: int) -> NDArray[np.uint8]:
    images, stride = np.concatenate(parts), 32 // side
    if stride == 1:
        return images
    total = np.full((len(images), side, side, 3), stride**2 // 2, np.uint16)
    for row, column in np.ndindex(stride, stride):
        total += images[:, row::stride, column::stride]
    return (total // stride**2).astype(np.uint8)


def _from_planes(pixels: Any) -> NDArray[np.uint8]:
    return np.asarray(pixels, np.uint8).reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


def _read_binary(path: Path) -> Images:
    records = np.fromfile(path, np.uint8).reshape(-1, 1 + 3 * 32 * 32)
    return _from_planes(records[:, 1:]), records[:, 0]


class _ArrayUnpickler(pickle.Unpickler):
    """Builds NumPy arrays and plain values, and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "_reconstruct":
            return np.empty(0).__reduce__()[0]
        if module == "numpy" and name in ("ndarray", "dtype"):
            return getattr(np, name)
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


def _read_python(path: Path) -> Images:
    with path.open("rb") as file:
        batch = _ArrayUnpickler(file, encoding="latin1").load()
    return _from_planes(batch["data"]), np.array(batch["labels"])


def _read_parquet(path: Path) -> Images:
    import polars as pl

    pillow = import_extra("PIL.Image", "data", "CIFAR-10 in Parquet")
    try:
        table = pl.read_parquet(path, glob=False).select(pl.col("img").struct.field("bytes"), "label")
    except pl.exceptions.PolarsError as error:
        raise ValueError(str(error).splitlines()[0]) from error
    images = np.empty((len(table), 32, 32, 3), np.uint8)
    for index, content in enumerate(table["bytes"]):
        image = pillow.open(io.BytesIO(content), formats=("PNG", "JPEG"))
        if image.size != (32, 32):
            raise ValueError(f"image {index} is not 32 x 32")
        images[index] = image.convert("RGB")
    return images, table["label"].to_numpy()
