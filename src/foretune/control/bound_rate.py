"""The learning rate of a bound optimiser, which foretune shares with the user's own scheduler.

Each group has its *own* rate: what it would be without foretune. The rate applied is that times
`planned / nominal`, where the nominal rate is the peak that the user's code was built around.
"""

import gc
import math
import warnings
from collections.abc import Iterator, MutableMapping
from typing import Any

from torch import Tensor
from torch.optim import Optimizer, Rprop
from torch.optim.lr_scheduler import LRScheduler

from foretune.control.bound_values import reference_group
from foretune.errors import UsageError


class RateCells:
    """Reads and writes each group's rate. One held in a tensor is fetched only after a change."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._known: dict[int, tuple[Tensor, int, float]] = {}

    def read(self, index: int) -> float:
        cell = self._optimizer.param_groups[index]["lr"]
        if not isinstance(cell, Tensor):
            return cell
        known = self._known.get(index)
        if known is None or known[0] is not cell or known[1] != cell._version:
            known = self._known[index] = cell, cell._version, cell.item()
        return known[2]

    def write(self, index: int, value: float) -> None:
        group = self._optimizer.param_groups[index]
        cell = group["lr"]
        if not isinstance(cell, Tensor):
            group["lr"] = value
            return
        cell.fill_(value)  # in place: a compiled step holds on to this tensor
        for other, each in enumerate(self._optimizer.param_groups):
            if each["lr"] is cell:
                self._known[other] = cell, cell._version, value


class BoundRate:
    def __init__(self, optimizer: Optimizer, configured: float | None, scheduler: Any) -> None:
        self._optimizer, self._configured, self._cells = optimizer, configured, RateCells(optimizer)
        if isinstance(optimizer, Rprop) or any(group.get("lr") is None for group in optimizer.param_groups):
            raise UsageError(
                f"the live parameter 'lr' is bound to nothing: this {type(optimizer).__name__} picks its own "
                "rate. Use one that follows lr=, or make 'lr' not live"
            )
        self.own = self._read_all()
        self._shown = list(self.own)  # what foretune last left in the groups
        self._scale = 1.0
        self.user_shaped = scheduler is not None
        if scheduler is not None and not hasattr(scheduler, "step"):
            raise UsageError(f"scheduler= takes the scheduler whose step() you call, not {scheduler!r}")
        declared = list(_nested(scheduler))
        self._declared = bool(declared)
        if any(unwrapped(each.optimizer) is not optimizer for each in declared):
            raise UsageError("scheduler= drives another optimiser: pass the one that it was built with")
        self.nominal, self._reference = nominal_rate(optimizer, configured, scheduler)
        if not self.nominal:  # a placeholder: the user left the rate to foretune
            self.nominal, self.own = 1.0, [1.0] * len(self.own)
        self._take_over(declared)
        if not self.user_shaped and _has_scheduler(optimizer):
            self._announce()

    def _take_over(self, schedulers: list[Any]) -> None:
        """They go on working with the own rates, and the groups are free to show the applied ones."""
        self._schedulers, self._originals = schedulers, [each.optimizer for each in schedulers]
        for each in schedulers:
            each.optimizer = _OwnRates(self._optimizer, self)

    def notice_writes(self) -> None:
        """Take any rate that someone else has written as that group's own."""
        rates = self._read_all()
        if len(rates) > len(self.own):  # add_param_group
            self._shown += rates[len(self.own) :]
            self.own += rates[len(self.own) :]
        if not self.user_shaped and (_has_scheduler(self._optimizer) or rates != self._shown):
            self.nominal = self._nominal_of_writer(rates)
            self.own = rates
            self._announce()
        elif rates != self._shown:
            scale = self._scale if self._schedulers and self._scale else 1.0
            for index, (rate, shown) in enumerate(zip(rates, self._shown, strict=True)):
                if rate != shown:
                    self.own[index] = rate / scale
            if self._schedulers and not self._declared:  # it is not the only writer after all
                self.release()
                return
        self._shown = rates

    def write(self, planned: float) -> None:
        self._scale = planned / self.nominal
        # In this order, a group at the nominal rate gets the planned one to the last bit.
        self.show([planned * (own / self.nominal) for own in self.own])

    def hand_back(self) -> None:
        """Between updates, any other writer sees its own rates, or else `lr *= x` would compound."""
        if self.user_shaped and not self._schedulers:
            self.show(list(self.own))

    def set_own(self, index: int, rate: float) -> None:
        self.own[index] = rate
        self._shown[index] = rate * self._scale
        self._cells.write(index, self._shown[index])

    def read(self) -> float:
        return self._cells.read(self._reference)

    def shown(self) -> list[float]:
        return self._shown

    def show(self, rates: list[float]) -> None:
        for index, rate in enumerate(rates):
            self._cells.write(index, rate)
        self._shown = rates

    def state(self) -> list[Any]:
        self.notice_writes()
        return [self._reference, self.nominal, self.own, self.user_shaped]

    def restore(self, state: list[Any]) -> None:
        self._reference, self.nominal, self.own, user_shaped = state
        self.user_shaped |= user_shaped

    def release(self) -> None:
        for each, original in zip(self._schedulers, self._originals, strict=True):
            each.optimizer = original
        self._take_over([])
        self.hand_back()

    def undo(self) -> None:
        """Put the user's own rates back, unless they have set others since."""
        if self._read_all() == self._shown:
            self.show(list(self.own))

    def _read_all(self) -> list[float]:
        return [self._cells.read(index) for index in range(len(self._optimizer.param_groups))]

    def _nominal_of_writer(self, rates: list[float]) -> float:
        """The peak that an undeclared writer works from. It may have read a rate that foretune had set."""
        written, shown, own = (values[self._reference] for values in (rates, self._shown, self.own))
        if _has_scheduler(self._optimizer):  # built after binding
            if float(self._optimizer.param_groups[self._reference]["initial_lr"]) == shown and shown:
                return self.nominal * shown / own
            return nominal_rate(self._optimizer, self._configured, None)[0] or self.nominal
        if not (written > 0 and shown and self._configured):
            return self.nominal
        # Code writes a round multiple of the number that it starts from, or failing that, one near it.
        source = min(
            (self.nominal, self._configured, shown),
            key=lambda rate: (not _is_round(written / rate), abs(math.log(written / rate))),
        )
        return self.nominal if source == self.nominal else self._configured

    def _announce(self) -> None:
        self.user_shaped = True
        self._take_over(_schedulers_of(self._optimizer))
        warnings.warn(
            "something besides foretune sets the learning rate, so its shape is now the base, which foretune "
            "only scales. Pass it as scheduler=, or remove it to get foretune's own shape",
            stacklevel=2,
        )


def nominal_rate(optimizer: Optimizer, configured: float | None, scheduler: Any) -> tuple[float, int]:
    """The peak rate that the user's code was built around, and the group that it belongs to."""
    groups = optimizer.param_groups
    starts = [float(group.get("initial_lr", group["lr"])) for group in groups]
    peaks = [float(group.get("max_lr", start)) for group, start in zip(groups, starts, strict=True)]
    peaks = [float(peak) for peak in getattr(scheduler, "max_lrs", peaks)]  # CyclicLR
    default = optimizer.defaults.get("lr")
    index = reference_group(peaks, configured, default and float(default))
    if configured:  # if the user's code has applied it already, it must not be applied again
        sources = [peaks[index], starts[index], *([default] if default and _has_scheduler(optimizer) else [])]
        if any(math.isclose(rate, configured, rel_tol=1e-6) for rate in sources):
            return configured, index
    return peaks[index], index


def unwrapped(optimizer: Any) -> Any:
    """The optimiser that does the updates, inside wrappers such as Lightning's and Accelerate's."""
    while isinstance(getattr(optimizer, "optimizer", None), Optimizer):
        optimizer = optimizer.optimizer
    return optimizer


def _has_scheduler(optimizer: Optimizer) -> bool:
    return hasattr(optimizer.step, "_wrapped_by_lr_sched") and "initial_lr" in optimizer.param_groups[0]


def _schedulers_of(optimizer: Optimizer) -> list[Any]:
    """An optimiser keeps no list of its schedulers, so only the collector can tell who refers to it."""
    holders = gc.get_referrers(optimizer)
    if attributes := [each for each in holders if type(each) is dict and each.get("optimizer") is optimizer]:
        holders += gc.get_referrers(*attributes)
    return [each for each in holders if issubclass(type(each), LRScheduler) and each.optimizer is optimizer]


def _is_round(factor: float) -> bool:
    return any(math.isclose(value, float(f"{value:.3g}")) for value in (factor, 1 / factor))


def _nested(scheduler: Any) -> Iterator[Any]:
    """A PyTorch scheduler and those inside it. Any other kind is treated as a write by hand is."""
    if isinstance(scheduler, LRScheduler):
        yield scheduler
        for inner in getattr(scheduler, "_schedulers", ()):
            yield from _nested(inner)


class _OwnRates:
    """The optimiser as a declared scheduler sees it: all is real but the rates, which are unscaled."""

    def __init__(self, optimizer: Optimizer, rate: BoundRate) -> None:
        self.optimizer, self._rate = optimizer, rate

    @property
    def param_groups(self) -> list["_OwnGroup"]:
        self._rate.notice_writes()
        return [_OwnGroup(group, self._rate, i) for i, group in enumerate(self.optimizer.param_groups)]

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "optimizer"), name)


class _OwnGroup(MutableMapping[str, Any]):
    def __init__(self, group: dict[str, Any], rate: BoundRate, index: int) -> None:
        self._group, self._rate, self._index = group, rate, index

    def __getitem__(self, key: str) -> Any:
        return self._rate.own[self._index] if key == "lr" else self._group[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key == "lr":
            self._rate.set_own(self._index, float(value))
        else:
            self._group[key] = value

    def __delitem__(self, key: str) -> None:
        del self._group[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._group)

    def __len__(self) -> int:
        return len(self._group)
