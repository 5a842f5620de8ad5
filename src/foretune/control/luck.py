"""Saves, seeds and restores the global random number generators that a user's training draws from."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


class Luck:
    """The global generators of PyTorch, NumPy and Python as they are now, and some of a loader's own."""

    def __init__(self, generators: Sequence[torch.Generator] = ()) -> None:
        gpus = torch.cuda.default_generators  # empty until CUDA is in use
        self._torch = [(one, one.get_state()) for one in (torch.default_generator, *gpus, *generators)]
        self._numpy, self._python = np.random.get_state(), random.getstate()

    def restore(self) -> None:
        for generator, state in self._torch:
            generator.set_state(state)
        np.random.set_state(self._numpy)
        random.setstate(self._python)


@contextmanager
def seeded(seed: int, generators: Sequence[torch.Generator] = ()) -> Iterator[None]:
    """Afterwards the caller's own random numbers go on as if nothing had been drawn."""
    before = Luck(generators)
    try:
        for generator in generators:
            generator.manual_seed(seed)
        torch.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(seed)
        with torch.enable_grad():
            yield
    finally:
        before.restore()
