"""Finds the user's schedulers, and has each of their steps go through the bound rate."""

import copyreg
import functools
import gc
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from foretune.errors import UsageError


class Driver(Protocol):
    def drive(self, step: Callable[..., Any], arguments: tuple, options: dict) -> Any:
        """Call a scheduler's step, with the groups holding the rates that it expects to find."""


_STEPS = ("step", "step_update")  # the second is timm's
_WRAPPED = ("optimizer", "base_optimizer")  # Lightning's, Accelerate's and Lookahead; SAM
# By id, since a scheduler may define equality, and nothing may join its attributes: they are its state.
_DRIVERS: dict[int, "weakref.ref[Driver]"] = {}


def unwrapped(optimizer: Any) -> Any:
    """The optimiser that does the updates, inside any wrappers."""
    for name in _WRAPPED:
        if isinstance(inner := getattr(optimizer, name, None), Optimizer):
            return unwrapped(inner)
    return optimizer


def declared(scheduler: Any, optimizer: Optimizer) -> list[Any]:
    """The schedulers in a `scheduler=` argument, and those inside them."""
    found = list(_nested(scheduler))
    for each in found:
        if not any(hasattr(each, name) for name in _STEPS):
            raise UsageError(f"scheduler= takes the scheduler whose step() you call, not {each!r}")
        if unwrapped(getattr(each, "optimizer", optimizer)) is not optimizer:
            raise UsageError("scheduler= drives another optimiser: pass the one that it was built with")
    return found


def _nested(scheduler: Any) -> Iterator[Any]:
    if isinstance(scheduler, list | tuple):
        for each in scheduler:
            yield from _nested(each)
    elif scheduler is not None:
        yield scheduler
        yield from _nested(getattr(scheduler, "_schedulers", None))
        if isinstance(inner := getattr(scheduler, "scheduler", None), LRScheduler):  # Accelerate's wrapper
            yield from _nested(inner)


def has_scheduler(optimizer: Optimizer) -> bool:
    """Whether a PyTorch scheduler has left its marks. `ReduceLROnPlateau` leaves none."""
    return "initial_lr" in optimizer.param_groups[0] and hasattr(optimizer.step, "_wrapped_by_lr_sched")


def schedulers_of(optimizer: Optimizer) -> list[Any]:
    """An optimiser keeps no list of its schedulers, so only the collector can tell who refers to it."""
    holders = gc.get_referrers(optimizer)
    if attributes := [each for each in holders if type(each) is dict and each.get("optimizer") is optimizer]:
        holders += gc.get_referrers(*attributes)
    return [each for each in holders if issubclass(type(each), LRScheduler) and each.optimizer is optimizer]


def position(schedulers: list[Any]) -> int | None:
    """How far the furthest of them has stepped, if there are any."""
    return max((getattr(each, "last_epoch", 0) for each in schedulers), default=None)


def take_over(scheduler: Any, driver: Driver) -> None:
    if isinstance(rates := getattr(scheduler, "base_lrs", None), list):
        scheduler.base_lrs = [float(rate) for rate in rates]  # from tensors, each step would wait for the GPU
    give_back(scheduler)
    try:
        scheduler.__class__ = _driven(type(scheduler))  # type: ignore[arg-type]
    except TypeError:  # a built-in type: its writes count as written by hand
        return
    _DRIVERS[id(scheduler)] = weakref.ref(driver)


def give_back(scheduler: Any) -> None:
    _DRIVERS.pop(id(scheduler), None)
    if kind := vars(type(scheduler)).get("_foretune_kind"):
        scheduler.__class__ = kind


@functools.cache
def _driven(kind: type) -> type:
    """A subclass that differs in its steps alone, and is copied and pickled as `kind` itself."""

    def through_driver(name: str) -> Callable[..., Any]:
        original = getattr(kind, name)

        @functools.wraps(original)
        def step(*arguments: Any, **options: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                return uncompiled(*arguments, **options)
            known = _DRIVERS.get(id(arguments[0]))
            driver = known and known()
            return driver.drive(original, arguments, options) if driver else original(*arguments, **options)

        uncompiled = torch.compiler.disable(step)
        return step

    def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
        return copyreg._reconstructor, (kind, object, None), self.__getstate__()  # type: ignore[attr-defined]

    steps = {name: through_driver(name) for name in _STEPS if hasattr(kind, name)}
    members = {
        "__slots__": (),
        "__module__": kind.__module__,
        "__reduce_ex__": reduce,
        "_foretune_kind": kind,
    }
    return type(kind.__name__, (kind,), members | steps)
