"""The hooks of a bound optimiser. Most updates differ from the last in the rate alone, and take a short lane.

A training step leaves the caches cold, so each call and object that is spared here counts.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.optim import Optimizer

from foretune.control.binding.clock import Clock
from foretune.control.binding.plan import Planner
from foretune.control.binding.rate import BoundRate, WatchedRate
from foretune.control.binding.values import Cell


class Lane:
    """Every other update goes the long way, through `before` and `after`, which must not be compiled."""

    def __init__(
        self,
        clock: Clock,
        planner: Planner,
        rate: BoundRate | WatchedRate | None,
        before: Callable[[tuple, dict], Any],
        after: Callable[[bool], None],
    ) -> None:
        self._clock, self._planner, self._before, self._after = clock, planner, before, after
        self._rate: Any = rate
        self._rates: list[float] = []
        self._cells: list[tuple[dict[str, Any], str, Any]] = []
        self.taken: float | None = None  # the rate of the update under way, if it is in the lane
        self.updating = False

    def open(self, wake: float, cells: Iterable[Cell]) -> None:
        """Take the next updates, short of `wake`, for as long as nobody writes to `cells`."""
        now, rate = self._clock.now, self._rate
        is_live = isinstance(rate, BoundRate)
        stop, rates = self._planner.steady(now, "flat lr" if is_live and rate.user_shaped else "lr")
        stop = int(min(stop, wake)) - 1  # the update before a change prepares it
        if stop > now and rate and (rates or not is_live):
            self._cells = [(holder, key, holder[key]) for holder, key in cells]
            self._planner.lane, self._rates = range(now, stop), rates or [0.0] * (stop - now)

    def before(self, optimizer: Optimizer, arguments: tuple, options: dict) -> Any:
        if torch.compiler.is_dynamo_compiling() or options or len(arguments) > 1:
            return self._before(arguments, options)
        now, lane = self._clock.now, self._planner.lane
        if now in lane:
            for holder, key, value in self._cells:
                if holder[key] is not value:
                    break
            else:
                self.taken = self._rate.advance(self._rates[now - lane.start])
                if self.taken is not None:
                    self.updating = True
                    return None
        return self._before(arguments, options)

    def after(self, optimizer: Optimizer, arguments: tuple, options: dict) -> None:
        if torch.compiler.is_dynamo_compiling() or self.taken is None or hasattr(optimizer, "found_inf"):
            self._after(not options)
            return
        clock = self._clock
        clock.rates.append(self.taken)
        clock.now += 1
        self.taken, self.updating = None, False
        if self._rate.by_hand:
            self._rate.rest()
