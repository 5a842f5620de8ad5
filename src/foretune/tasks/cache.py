"""The user's cache folder, for data that is slow to make or to fetch."""

import os
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


def cache_folder() -> Path:
    shared = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("FORETUNE_CACHE") or Path(shared) / "foretune")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place to write, which becomes `path` only when complete. Processes may race for one path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def cached_arrays(name: str, make: Callable[[], Arrays]) -> Arrays:
    """What `make` returns, kept under `name`, which changes whenever the content would."""
    path = cache_folder() / f"{name}.npz"
    damage = (OSError, ValueError, EOFError, zipfile.BadZipFile)
    with suppress(*damage), path.open("rb") as file, np.load(file) as stored:
        return dict(stored)
    arrays = make()
    # A cache that cannot be written only costs time.
    with suppress(OSError), replacing(path) as partial, partial.open("wb") as output:
        np.savez(output, allow_pickle=False, **arrays)
    return arrays
