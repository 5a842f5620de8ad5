"""Gives each call of a study its pool of workers: a new one, or one that was kept from the call before."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from foretune.executors import Processes, Ray
from foretune.study.worker import Work

if TYPE_CHECKING:
    from foretune.executors.pool import Pool


@dataclass(frozen=True)
class _Kept:
    pool: "Pool"
    work: Work
    limits: tuple[Processes | Ray, float]


class Pools:
    def __init__(self) -> None:
        self._keepers = 0
        self._kept: _Kept | None = None

    @contextmanager
    def keeping(self) -> Iterator[None]:
        self._keepers += 1
        try:
            yield
        finally:
            self._keepers -= 1
            if not self._keepers:
                self._dismiss()

    @contextmanager
    def open(self, workers: Processes | Ray, work: Work, seconds: float) -> Iterator["Pool"]:
        """After an error the pool is always closed, since its workers may be in the middle of trials."""
        from foretune.executors.pool import Pool

        kept, limits = self._kept, (workers, seconds)
        if kept and kept.work.function is work.function and kept.limits == limits:
            self._kept = None
        else:
            self._dismiss()
            kept = _Kept(Pool(workers, work, seconds), work, limits)
        try:
            list(kept.pool.receive(0))  # to learn of workers that have died meanwhile
            yield kept.pool
            if self._keepers and self._kept is None:
                self._kept = kept
        finally:
            if self._kept is not kept:
                kept.pool.close()

    def _dismiss(self) -> None:
        kept, self._kept = self._kept, None
        if kept:
            kept.pool.close()
