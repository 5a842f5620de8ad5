"""Applies a plan to a PyTorch optimiser and its model, and records what the updates really used."""

import json
import math
import weakref
from collections.abc import Callable, Mapping
from typing import Any, Protocol

import torch
from torch import nn
from torch.optim import Optimizer

from foretune.control.binding.clock import Clock
from foretune.control.binding.lane import Lane
from foretune.control.binding.plan import Planner
from foretune.control.binding.rate import BoundRate, WatchedRate
from foretune.control.binding.schedulers import unwrapped
from foretune.control.binding.values import Dropouts, GroupValue, Target, locate
from foretune.errors import UsageError
from foretune.records.protocols import Plan, Schedule

_STATE_KEY = "foretune"
_STATE_VERSION = 2
_BOUND: "weakref.WeakKeyDictionary[Optimizer, weakref.ref[Binding]]" = weakref.WeakKeyDictionary()

Watcher = Callable[[], object]


class Passenger(Protocol):
    """Something whose plain-data state is saved and loaded with the optimiser's."""

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


class Binding:
    """Sets the `configured` controls before each update of `optimizer`, and counts the updates in `step`.

    `targets` says where a control lives when its name does not, and so may the schedule, through `attach`.
    Past `steps`, a rate of zero gives way to the last one that was not zero.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        model: nn.Module | None,
        configured: Mapping[str, float],
        scheduler: Any = None,
        step: int = 0,
        *,
        targets: Mapping[str, Target] | None = None,
        steps: float | None = None,
        attach: Callable[[Optimizer, nn.Module | None, Any], Any] | None = None,
    ) -> None:
        self.optimizer = optimizer = checked_optimizer(optimizer)
        if model is not None and not isinstance(model, nn.Module):
            raise UsageError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
        if not isinstance(targets, Mapping | None):
            raise UsageError(f"targets= maps each control's name to a pattern or a setter, not {targets!r}")
        unbind(optimizer)
        note = _loaded_note(optimizer)
        attachment = attach(optimizer, model, scheduler) if attach else None
        targets = {**(attachment.targets if attachment else {}), **(targets or {})}
        self._clock, self._steps, self._peak = Clock(step), steps, configured.get("lr")
        self.passenger: Passenger | None = None
        self.owner: str | None = None  # names the run in a saved state
        self.on_load: Callable[[], object] | None = None
        self._in_groups, self._in_model = locate(optimizer, model, configured, targets)
        controls = self._in_groups | self._in_model
        self._readers: dict[str, Callable[[], Any]] = {name: value.read for name, value in controls.items()}
        self._rate = None
        recorded: BoundRate | WatchedRate | None = None
        if "lr" in configured and "lr" not in self._in_model:
            recorded = self._rate = BoundRate(optimizer, configured["lr"], scheduler)
        elif "lr" not in configured and all(group.get("lr") is not None for group in optimizer.param_groups):
            recorded = WatchedRate(optimizer, scheduler)
        if recorded:
            self._readers["lr"] = recorded.read
        dropouts = [name for name, control in self._in_model.items() if isinstance(control, Dropouts)]
        self.planner = Planner(list(configured), list(self._in_groups), dropouts, steps, step)

        self._in_force: dict[str, float] = {}  # in the model
        self.begun, self._unsettled = False, True
        self._cells: list[Any] = []  # the groups' rates, while a state is loaded
        self._before: list[Watcher] = []
        self._after: list[Watcher] = []
        self._wake: float = 0  # the watchers have nothing to do before this update
        self._lane = Lane(self._clock, self.planner, recorded, self._before_update, self._after_update)
        self._adopt(note, bound=False)
        self._hooks = [
            optimizer.register_step_pre_hook(self._lane.before),
            optimizer.register_step_post_hook(self._lane.after),
            optimizer.register_state_dict_post_hook(self._save_state),
            optimizer.register_load_state_dict_pre_hook(self._before_load),
            optimizer.register_load_state_dict_post_hook(self._after_load),
        ]
        _BOUND[optimizer] = weakref.ref(self)
        if attachment:
            self.keep(*attachment.begin(step))

    @property
    def step(self) -> int:
        """The updates so far. For a fused optimiser under `GradScaler`, this waits for the GPU."""
        return self._clock.done()

    @step.setter
    def step(self, step: int) -> None:
        self._clock.set(step)

    @property
    def clock(self) -> int:
        """The update of the plan that comes next. It never waits, and equals `step` after each report."""
        return self._clock.now

    def rate(self) -> float:
        """The reference group's rate, as the optimiser holds it now."""
        return float(self._readers["lr"]())

    def keep(self, *handles: Any) -> None:
        """Hooks of others that `release` removes too."""
        self._hooks += handles

    def watch(self, before: Watcher | None = None, after: Watcher | None = None) -> None:
        """Call `before` when an update's gradients and controls are in place, and `after` once it counts."""
        self._before += [before] if before else []
        self._after += [after] if after else []
        self.idle_until(0)

    def idle_until(self, clock: float) -> None:
        """The watchers need not be called while `self.clock` is below `clock`."""
        self._wake, self.planner.lane = clock, range(0)

    def unwatch(self) -> None:
        self._before, self._after = [], []

    def follow(self, plan: Plan, base: Schedule | None = None) -> None:
        """Use `plan` from the next update on. A user's own scheduler takes the place of the shape `base`."""
        self.planner.follow(plan, base, self.clock)
        if not self.begun:
            self._set_between_updates()
        self._set_model()

    def applied(self) -> dict[str, float]:
        """The mean of each control over the updates since the last call; empty if there were none."""
        return dict(zip(self._readers, self._clock.means(), strict=False))

    def own_loaded_step(self) -> int:
        """The step at which the loaded state was saved, if that was by `owner`; else 0."""
        return self._loaded["clock"][0] if self.owner and self._loaded.get("owner") == self.owner else 0

    def resume_interval(self, last_report: float) -> None:
        """Back at the step of a loaded state, take up the means that were under way there."""
        clock = None if self.begun else self._loaded.get("clock")
        if clock and clock[0] == self.step > last_report and self._loaded["names"] == list(self._readers):
            self._clock.restore(clock)

    def release(self) -> None:
        """Leave the optimiser, the scheduler and the model to the user again."""
        for hook in self._hooks:
            hook.remove()
        if self._rate and self._hooks:
            self._rate.release()
        self._hooks = []

    def _set_optimizer(self) -> None:
        now, planned = self._clock.now, self.planner.at
        if rate := self._rate:
            rate.notice_writes()
            if (value := planned(now, "flat lr" if rate.user_shaped else "lr")) is not None:
                rate.write(value)
            rate.hold_last_moving(self._steps is not None and now >= self._steps)
        for name, control in self._in_groups.items():
            if (value := planned(now, name)) is not None:
                control.write(value)

    def _set_between_updates(self) -> None:
        self._set_optimizer()
        if rate := self._rate:
            # A scheduler that is yet to be built takes its peak from the groups, so keep the warm-up out.
            if self._peak and self.planner.base and not (self.clock or rate.user_shaped):
                rate.write(self._peak)
            rate.rest()

    def _set_model(self) -> None:
        """These act in the forward pass, so they are set as soon as the update before it is done."""
        for name, control in self._in_model.items():
            planned = self.planner.at(self._clock.now, name)
            if planned is not None and planned != self._in_force.get(name):
                control.write(planned)
                self._in_force[name] = planned

    @torch.compiler.disable
    def _before_update(self, arguments: tuple, options: dict) -> tuple[tuple, dict] | None:
        closure = options.get("closure") or (arguments[1] if len(arguments) > 1 else None)
        if getattr(closure, "_foretune", False):  # a subclass's step() calls its parent's
            return None
        if options == {"closure": None} and _only_makes_state(self.optimizer):
            return None
        if self._unsettled:  # what ranks were sent while states were loaded may be out of date
            self.begun, self._unsettled = True, False
            self.planner.expire()
            if self._rate:
                self._rate.begin()
        repeated, self._lane.updating, self._lane.taken = self._lane.updating, True, None
        self.planner.lane = range(0)
        self._set_optimizer()
        if not callable(closure):
            if self._before and not repeated:
                self._call(self._before)
            return None
        wrapped = self._around(closure)
        if "closure" in options:
            return arguments, options | {"closure": wrapped}
        return (arguments[0], wrapped, *arguments[2:]), options

    def _around(self, closure: Callable[[], Any]) -> Callable[[], Any]:
        """Lightning runs the whole training step in the closure, where the user may write the rate too."""
        waiting = [True]  # L-BFGS calls it many times

        def wrapped() -> Any:
            if not waiting:
                return closure()
            waiting.clear()
            self._before_closure()
            loss = closure()
            self._after_closure()
            return loss

        wrapped._foretune = True  # type: ignore[attr-defined]
        return wrapped

    @torch.compiler.disable
    def _before_closure(self) -> None:
        if self._rate and self._rate.user_shaped:
            self._rate.rest()

    @torch.compiler.disable
    def _after_closure(self) -> None:
        self._set_optimizer()
        self._call(self._before)

    @torch.compiler.disable
    def _after_update(self, plain: bool) -> None:
        if not self._lane.updating:  # a subclass's step() that calls its parent's runs the hooks twice
            return
        self._lane.updating, self._lane.taken = False, None
        used = [read() for read in self._readers.values()]
        if self._rate and self._rate.user_shaped:
            self._rate.rest()
        if self._clock.tick(used, getattr(self.optimizer, "found_inf", None)):
            if self._after:
                self._call(self._after)
            if self._in_model:
                self._set_model()
            if plain and type(used[-1] if used else None) is float and not self.planner.lane:
                controls = (self._in_groups | self._in_model).values()
                wake = self._wake if self._before or self._after else math.inf
                self._lane.open(wake, (cell for control in controls for cell in control.cells()))

    def _call(self, watchers: list[Watcher]) -> None:
        try:
            for watcher in watchers:
                watcher()
        except Exception as error:
            self.planner.rescue(error)

    def _stateful(self) -> dict[str, BoundRate | GroupValue]:
        return {**self._in_groups, **({"lr": self._rate} if self._rate else {})}

    def _save_state(self, _: Optimizer, state: dict[str, Any]) -> None:
        """Saved groups hold scaled values, so the ratios and own rates go with them, as plain text."""
        self.planner.lane = range(0)  # saving may notice a new writer of the rate
        note = {
            "version": _STATE_VERSION,
            "controls": {name: control.state() for name, control in self._stateful().items()},
            "last_moving": self._rate.last_moving if self._rate else [],
            "owner": self.owner,
            "names": list(self._readers),
            "clock": self._clock.state(),
        }
        if self.passenger:
            note["passenger"] = self.passenger.state()
        state["param_groups"][0][_STATE_KEY] = json.dumps(note)

    def _before_load(self, _: Optimizer, state: dict[str, Any]) -> None:
        # A newer one is refused before anything is overwritten.
        read_note(state["param_groups"][0].get(_STATE_KEY), _STATE_VERSION)
        if self._rate:
            self._rate.notice_writes()
        self._cells = [group.get("lr") for group in self.optimizer.param_groups]

    def _after_load(self, optimizer: Optimizer) -> None:
        note = _loaded_note(optimizer)
        self._adopt(note, bound=True)
        if self._rate:
            if not note:
                self._rate.note_unbound_state()
            for group, cell in zip(optimizer.param_groups, self._cells, strict=True):
                group["lr"] = cell  # a compiled step holds on to a tensor
            self._rate.show(self._rate.shown)  # the loaded rate is no outside write
        if self.passenger and "passenger" in note:
            self.passenger.restore(note["passenger"])
        if self.on_load:
            self.on_load()
        self._unsettled = True
        self.planner.expire()
        self._set_between_updates()
        self._set_model()

    def _adopt(self, note: dict[str, Any], bound: bool) -> None:
        self.optimizer.param_groups[0].pop(_STATE_KEY, None)
        self._loaded = {} if self.begun else note
        if not note:
            return
        if self._rate and "lr" in note["controls"]:
            self._rate.last_moving = note["last_moving"]
            self._rate.restore(note["controls"]["lr"], bound)
        for name, control in self._in_groups.items():
            if name in note["controls"] and not bound:  # once bound, the current ratios win
                control.restore(note["controls"][name])


def _only_makes_state(optimizer: Optimizer) -> bool:
    """`torch.distributed.checkpoint` gives a new optimiser its state by a step at a rate of zero."""
    return not optimizer.state and not any(group.get("lr", 1) for group in optimizer.param_groups)


def unbind(optimizer: Optimizer) -> None:
    """End any earlier binding, so that the rate which it had decayed is not mistaken for the user's peak."""
    if optimizer in _BOUND and (earlier := _BOUND.pop(optimizer)()):
        earlier.release()
        if earlier._rate:
            earlier._rate.undo()


def loaded_passenger(optimizer: Optimizer) -> dict[str, Any] | None:
    """What a passenger saved, if the optimiser's state was loaded and no binding has taken it over yet."""
    return _loaded_note(optimizer).get("passenger")


def _loaded_note(optimizer: Optimizer) -> dict[str, Any]:
    return read_note(optimizer.param_groups[0].get(_STATE_KEY), _STATE_VERSION)


def read_note(text: str | None, version: int) -> dict[str, Any]:
    """What was saved as text in an optimiser's first group, in format `version` or older."""
    note = json.loads(text or "{}")
    if note and note["version"] > version:
        raise UsageError("this optimiser's state was saved under a newer foretune: upgrade to go on from it")
    return note


def checked_optimizer(optimizer: Any) -> Optimizer:
    optimizer = unwrapped(optimizer)
    kind = type(optimizer).__name__
    if not isinstance(optimizer, Optimizer):
        raise UsageError(f"pass a torch.optim.Optimizer first, then the model, not {kind}")
    if not hasattr(optimizer, "_optimizer_step_pre_hooks"):
        raise UsageError(
            f"{kind} never called Optimizer.__init__, so it takes no hooks: pass the optimiser inside it"
        )
    return optimizer
