"""Keeps the linear algebra of a search on one thread."""

import functools
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@functools.cache
def _libraries(has_scipy: bool) -> Any:
    """Those that are loaded now. SciPy brings a BLAS of its own, so they are looked up again after it."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The matrices are small, and while training keeps the cores busy, threads mostly wait for each other."""
    with _libraries("scipy.linalg" in sys.modules).limit(limits=1):
        yield
