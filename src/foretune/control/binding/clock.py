"""Counts a bound optimiser's updates and averages their controls, without waiting for a device."""

from typing import Any

import torch
from torch import Tensor


class Clock:
    """`now` is the next update of the plan.

    `GradScaler` calls a fused optimiser even when the gradients overflowed, and has it do nothing. The flag
    that says so stays on the GPU, so `now` runs ahead by such updates until `means` sets it back.
    """

    def __init__(self, now: int) -> None:
        self.now = now
        # Of updates not yet summed, whose other controls are those of the last tick.
        self.rates: list[float] = []
        self._last: list[Any] = []
        self._ahead = 0  # by skipped updates whose flags have been read
        self._first: list[Any] = []
        self._sums: list[Any] = []  # of deviations from the first value, so a constant's mean is exact
        self._updates = 0
        self._skipped: list[Any] = []  # on the device: their number, then their part of each sum

    def tick(self, used: list[Any], overflow: Tensor | None) -> bool:
        """Count an update that used these controls, the rate last, unless it is known to be skipped."""
        if overflow is not None and overflow.is_cpu and overflow:  # host memory: there is nothing to wait for
            return False
        self._add_rates()
        self._add(used)
        self._last = used
        if overflow is not None and not overflow.is_cpu:
            flag = overflow.clamp(max=1)  # it is a sum over devices
            parts = [flag, *(flag * (value - first) for value, first in zip(used, self._first, strict=True))]
            self._skipped = list(map(torch.add, self._skipped, parts)) if self._skipped else parts
        self.now += 1
        return True

    def _add(self, used: list[Any]) -> None:
        if self._updates:
            sums, first = self._sums, self._first
            for index, value in enumerate(used):
                sums[index] += value - first[index]
        else:
            self._first, self._sums = used, [0.0] * len(used)
        self._updates += 1

    def _add_rates(self) -> None:
        others = self._last[:-1]
        for rate in self.rates:
            self._add([*others, rate])
        self.rates.clear()

    def done(self) -> int:
        """The updates that took place. Asking does not move the plan."""
        if self._skipped:
            count, *parts = map(float, self._skipped)
            self._sums = [total - part for total, part in zip(self._sums, parts, strict=True)]
            self._updates, self._ahead = self._updates - round(count), self._ahead + round(count)
            self._skipped = []
        return self.now - self._ahead

    def means(self) -> list[float]:
        """The mean of each control over the updates since the last call; empty if there were none."""
        self.set(self.done())
        self._add_rates()
        updates, self._updates = self._updates, 0
        pairs = zip(self._first, self._sums, strict=True)
        return [float(first + total / updates) for first, total in pairs] if updates else []

    def set(self, now: int) -> None:
        self.done()
        self.now, self._ahead = now, 0

    def state(self) -> list[Any]:
        done = self.done()
        self._add_rates()
        return [done, self._ahead, self._updates, list(map(float, self._first)), list(map(float, self._sums))]

    def restore(self, state: list[Any]) -> None:
        """Take up the interval that was under way, so that its report is the same as without a break."""
        done, self._ahead, self._updates, self._first, self._sums = state
        self.now, self._skipped = done + self._ahead, []
