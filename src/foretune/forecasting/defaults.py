"""Shields foretune's own networks from the global PyTorch settings of the user's program."""

import functools
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext

import torch
from threadpoolctl import ThreadpoolController

_WIDE = 128  # from this width on, a network's operations are long enough to gain from threads


@contextmanager
def torch_defaults() -> Iterator[None]:
    """New tensors are float32 and on the CPU, with no autocast there. It is also a decorator.

    Only a setting that differs is touched: the dtype is shared by all threads, and a device slows each call.
    """
    with ExitStack() as stack:
        if (dtype := torch.get_default_dtype()) != torch.float32:
            torch.set_default_dtype(torch.float32)
            stack.callback(torch.set_default_dtype, dtype)
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        if torch.is_autocast_enabled("cpu"):
            stack.enter_context(torch.autocast("cpu", enabled=False))
        yield


@functools.cache
def _openmp() -> ThreadpoolController:
    """Not Microsoft's, which scikit-learn brings on Windows: its limit would hold for the whole process."""
    return ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])


@contextmanager
def one_thread() -> Iterator[None]:
    """For many small operations. PyTorch's threads meet after each, and wait long if the cores are busy.

    OpenMP's limit holds for the calling thread alone, where `torch.set_num_threads` would reach the others.
    """
    # Asking also has PyTorch set its count, which it does once in each thread and would undo the limit.
    with _openmp().limit(limits=1) if torch.get_num_threads() > 1 else nullcontext():
        yield


def threads_for(width: int) -> AbstractContextManager[None]:
    """One thread for a narrow network, and the program's own number for a wide one."""
    return one_thread() if width < _WIDE else nullcontext()
