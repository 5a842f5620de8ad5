"""A job's batches by position, so that any step can be run again."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from foretune.errors import UsageError

Place = tuple[Sequence[Any], int]
"""The rows of each batch in a loader's current epoch, and the step at which it began."""


class Feed:
    """The batch of a step, from a function of the step, a sequence that repeats, or a `DataLoader`."""

    def __init__(self, source: Any) -> None:
        self._source, self._is_loader = source, isinstance(source, DataLoader)
        indexed = source.dataset if self._is_loader else source
        if isinstance(indexed, IterableDataset) or not (callable(source) or hasattr(indexed, "__getitem__")):
            raise UsageError(
                f"batches must be read more than once, and this {type(indexed).__name__} only goes forward: "
                "pass a list, a function of the step, or a DataLoader over a data set with indices"
            )
        if not callable(source) and not len(source):
            raise UsageError("there are no batches: pass at least one")
        owners = (
            (source, source.sampler, getattr(source.batch_sampler, "sampler", None))
            if self._is_loader
            else ()
        )
        self.generators = list(
            dict.fromkeys(filter(None, (getattr(one, "generator", None) for one in owners)))
        )
        self.place: Place = (), 0

    def batch(self, step: int) -> Any:
        source = self._source
        if not self._is_loader:
            return source(step) if callable(source) else source[step % len(source)]
        if step >= self.place[1] + len(self.place[0]):
            # A loader of row numbers draws the random numbers that the user's own would.
            sampler = source.sampler if source.batch_sampler is None else source.batch_sampler
            epoch = DataLoader(
                _Rows(), None, sampler=sampler, collate_fn=lambda rows: rows, generator=source.generator
            )
            self.place = list(epoch), step
        rows, data = self.place[0][step - self.place[1]], source.dataset
        if source.batch_sampler is None:
            return source.collate_fn(data[rows])
        fetch = getattr(data, "__getitems__", None)
        return source.collate_fn(fetch(rows) if fetch else [data[row] for row in rows])


class _Rows(torch.utils.data.Dataset):
    def __getitem__(self, rows: Any) -> Any:
        return rows
