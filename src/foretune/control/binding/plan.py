"""Evaluates a plan for many updates at a time, and checks that its controls can be applied."""

import bisect
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from foretune.errors import OutOfRangeError
from foretune.records.curve import Curve
from foretune.records.protocols import Plan, Schedule, Setup

_SHORTEST_CHUNK, _LONGEST_CHUNK = 32, 2048  # updates planned at a time
_BELOW_ONE = math.nextafter(1, 0), "at 0 or more, and below 1"
_NOT_NEGATIVE = math.inf, "at 0 or more"
_LIMITS = {
    "weight_decay": _NOT_NEGATIVE,
    "momentum": (1, "between 0 and 1"),
    "beta1": _BELOW_ONE,
    "beta2": _BELOW_ONE,
}


def _raise(error: Exception) -> None:
    raise error


class Planner:
    """The controls of each update. "flat lr" is the rate without the shape that a user's own replaces.

    `rescue` gets any failure of the plan, and either raises or has another plan followed.
    With `ranks`, the first rank plans for all, up to the step that `next_decision` names.
    """

    def __init__(
        self,
        names: Sequence[str],
        in_groups: Sequence[str],
        dropouts: Sequence[str],
        steps: float | None,
        now: int,
    ) -> None:
        self._names, self._steps = names, steps
        self._limits = {name: _LIMITS[name] for name in in_groups if name in _LIMITS}
        self._limits |= {"lr": _NOT_NEGATIVE} | dict.fromkeys(dropouts, (1, "between 0 and 1"))
        self.rescue: Callable[[Exception], None] = _raise
        self.ranks: Any = None
        self.next_decision: Callable[[int], int] | None = None
        self.base: Schedule | None = None
        self.plan: Plan | None = None
        self._chunk: dict[str, list[float]] = {}
        self._start = self._stop = 0
        self.lane = range(0)  # updates that the binding has found to differ in nothing but the rate
        self._followed_at, self._look_ahead = now, 0

    def follow(self, plan: Plan, base: Schedule | None, now: int) -> None:
        self.plan, self.base = plan, base
        # A policy pays for each update that it plans, so look only as far as the next report is likely to be.
        self._look_ahead, self._followed_at = now - self._followed_at + 1, now
        if self.ranks is None:  # ranks drop what they hold only when all of them do
            self.expire()

    def expire(self) -> None:
        self._start = self._stop = 0
        self.lane = range(0)

    def steady(self, now: int, name: str) -> tuple[int, list[float] | None]:
        """The next update after `now - 1` at which a control but the rate changes, and `name` up to there."""
        if not self._start < now < self._stop:
            return now, None
        changes, index, values = self._chunk["changes"], now - self._start, self._chunk.get(name)
        stop = int(changes[bisect.bisect_left(changes, index)])
        return self._start + stop, values and values[index:stop]

    def at(self, now: int, name: str) -> float | None:
        if not self._start <= now < self._stop:
            if self.ranks is None:
                length, chunk = self._next_chunk(now)
            else:
                length, chunk = self.ranks.decide("update", now, lambda: self._next_chunk(now))
            self._chunk, self._start, self._stop = chunk, now, now + length
        values = self._chunk.get(name)
        return values[now - self._start] if values else None

    def _next_chunk(self, now: int) -> tuple[int, dict[str, list[float]]]:
        try:
            return self._evaluate(now)
        except Exception as error:
            ranks, self.ranks = self.ranks, None  # the others are waiting for this very chunk
            try:
                self.rescue(error)
            finally:
                self.ranks = ranks
            return self._evaluate(now)

    def _evaluate(self, now: int) -> tuple[int, dict[str, list[float]]]:
        length = min(max(self._look_ahead, _SHORTEST_CHUNK), _LONGEST_CHUNK)
        self._look_ahead = 2 * length
        if self.next_decision:
            length = int(min(length, max(self.next_decision(now) - now, 1)))
        updates = np.arange(now, now + length, dtype=np.float64)
        planned = self.plan(updates) if self.plan else {}
        chunk = {}
        for name in planned.keys() & self._names:
            values = chunk[name] = np.asarray(planned[name], dtype=np.float64) + np.zeros(length)
            low, high = values.min(), values.max()
            if not math.isfinite(low + high):
                raise OutOfRangeError(f"the schedule must keep {name!r} finite")
            if name in self._limits and not 0 <= low <= high <= self._limits[name][0]:
                wrong = low if low < 0 else high
                raise OutOfRangeError(
                    f"the schedule must keep {name!r} {self._limits[name][1]}, not {wrong:g}"
                )
        moves = [np.flatnonzero(np.diff(values)) + 1 for name, values in chunk.items() if name != "lr"]
        chunk["changes"] = np.sort(np.concatenate([*moves, [length]]))
        if "lr" in chunk:
            shape = (
                self.base.plan(Curve(), Setup({"lr": 1.0}, self._steps))(updates)["lr"] if self.base else 1
            )
            chunk["flat lr"] = np.divide(
                chunk["lr"], shape, out=np.zeros(length), where=np.asarray(shape) > 0
            )
        return length, {name: values.tolist() for name, values in chunk.items()}
