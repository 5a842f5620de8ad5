"""Applies a plan to a PyTorch optimiser and its model, and records what the updates really used."""

import json
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import numpy as np
from torch import nn
from torch.optim import Optimizer

from foretune.control.bound_rate import BoundRate, RateCells, nominal_rate, unwrapped
from foretune.control.bound_values import Dropouts, GroupValue, Setter, Target, find_dropouts
from foretune.errors import UsageError
from foretune.records.curve import Curve
from foretune.records.protocols import Plan, Schedule, Setup

_SHORTEST_CHUNK, _LONGEST_CHUNK = 32, 2048  # updates planned at a time
_STATE_KEY = "foretune"
_STATE_VERSION = 1
_BOUND: "weakref.WeakKeyDictionary[Optimizer, weakref.ref[Binding]]" = weakref.WeakKeyDictionary()


class Passenger(Protocol):
    """Something whose plain-data state is saved and loaded with the optimiser's."""

    def state(self) -> dict[str, Any]: ...

    def restore(self, state: dict[str, Any]) -> None: ...


class Binding:
    """Sets the controls in `names` before each update of `optimizer`, and counts the updates in `step`.

    `names` may map each control to its configured value. `targets` says where a control lives when its name
    does not. Past `steps`, a rate of zero gives way to the last one that was not zero.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        model: nn.Module | None,
        names: Iterable[str] | Mapping[str, float],
        scheduler: Any = None,
        step: int = 0,
        *,
        targets: Mapping[str, Target] | None = None,
        steps: float | None = None,
    ) -> None:
        self.optimizer = optimizer = checked_optimizer(optimizer)
        if model is not None and not isinstance(model, nn.Module):
            raise UsageError(f"the model must be a torch.nn.Module, not {type(model).__name__}")
        unbind(optimizer)
        configured: Mapping[str, float | None] = names if isinstance(names, Mapping) else dict.fromkeys(names)
        self.step, self._steps = step, steps
        self.passenger: Passenger | None = None
        self._in_groups, self._in_model = _locate(optimizer, model, configured, targets or {})
        self._rate = None
        if "lr" in configured and "lr" not in self._in_model:
            self._rate = BoundRate(optimizer, configured["lr"], scheduler)
        self._readers = {name: value.read for name, value in (self._in_groups | self._in_model).items()}
        if self._rate:
            self._readers["lr"] = self._rate.read
        elif "lr" not in configured and all(group.get("lr") is not None for group in optimizer.param_groups):
            cells, index = RateCells(optimizer), nominal_rate(optimizer, None, scheduler)[1]
            self._readers["lr"] = lambda: cells.read(index)

        self._plan: Plan | None = None
        self._base: Schedule | None = None
        self._chunk: dict[str, list[float]] = {}
        self._chunk_updates, self._chunk_is_flat, self._followed_at = range(0), False, step
        self._look_ahead = 0
        self._in_force: dict[str, float] = {}  # in the model
        self._last_moving: list[float] = []  # the latest rates that were not all zero
        self._pending: list[float] | None = None  # the controls of the update under way
        self._first: list[float] = []
        self._deviations: list[float] = []
        self._updates = 0
        self._adopt_state(resumed=True)
        self._hooks = [
            optimizer.register_step_pre_hook(self._before_update),
            optimizer.register_step_post_hook(self._after_update),
            optimizer.register_state_dict_post_hook(self._save_state),
            optimizer.register_load_state_dict_pre_hook(self._before_load),
            optimizer.register_load_state_dict_post_hook(self._after_load),
        ]
        _BOUND[optimizer] = weakref.ref(self)

    def follow(self, plan: Plan, base: Schedule | None = None) -> None:
        """Use `plan` from the next update on. A user's own scheduler takes the place of the shape `base`."""
        first = self._plan is None
        self._plan, self._base, self._chunk_updates = plan, base, range(0)
        # A policy pays for each update that it plans, so look only as far as the next report is likely to be.
        self._look_ahead, self._followed_at = self.step - self._followed_at + 1, self.step
        if first:
            self._set_optimizer()
            if self._rate:
                self._rate.hand_back()
        self._set_model()

    def applied(self) -> dict[str, float]:
        """The mean of each control over the updates since the last call; empty if there were none."""
        updates, self._updates = self._updates, 0
        if not updates:
            return {}
        means = (first + total / updates for first, total in zip(self._first, self._deviations, strict=True))
        return dict(zip(self._readers, means, strict=True))

    def release(self) -> None:
        """Leave the optimiser, the scheduler and the model to the user again."""
        for hook in self._hooks:
            hook.remove()
        if self._rate and self._hooks:
            self._rate.release()
        self._hooks = []

    def _planned(self, name: str) -> float | None:
        flat = self._rate is not None and self._rate.user_shaped
        if self.step not in self._chunk_updates or flat != self._chunk_is_flat:
            self._plan_chunk(flat)
        values = self._chunk.get(name)
        return values[self.step - self._chunk_updates.start] if values else None

    def _plan_chunk(self, flat: bool) -> None:
        length = min(max(self._look_ahead, _SHORTEST_CHUNK), _LONGEST_CHUNK)
        self._look_ahead = 2 * length
        updates = np.arange(self.step, self.step + length, dtype=np.float64)
        planned = dict(self._plan(updates)) if self._plan else {}
        if flat and self._base and "lr" in planned:
            shape = self._base.plan(Curve(), Setup({"lr": 1.0}, self._steps))(updates)["lr"]
            planned["lr"] = planned["lr"] / shape
        self._chunk = {}
        for name in self._readers.keys() & planned.keys():
            values = np.broadcast_to(np.asarray(planned[name], dtype=np.float64), updates.shape)
            if not np.isfinite(values).all() or (name == "lr" and values.min() < 0):
                raise UsageError(f"the schedule must keep {name!r} finite, and a rate at 0 or more")
            self._chunk[name] = values.tolist()
        self._chunk_updates, self._chunk_is_flat = range(self.step, self.step + length), flat

    def _set_optimizer(self) -> None:
        if rate := self._rate:
            rate.notice_writes()
            if (planned := self._planned("lr")) is not None:
                rate.write(planned)
            if any(rate.shown()):
                self._last_moving = list(rate.shown())
            elif self._steps is not None and self.step >= self._steps and self._last_moving:
                rate.show(self._last_moving + rate.shown()[len(self._last_moving) :])
        for name, control in self._in_groups.items():
            if (planned := self._planned(name)) is not None:
                control.write(planned)

    def _set_model(self) -> None:
        """These act in the forward pass, so they are set as soon as the update before it is done."""
        for name, control in self._in_model.items():
            planned = self._planned(name)
            if planned is not None and planned != self._in_force.get(name):
                control.write(planned)
                self._in_force[name] = planned

    def _before_update(self, *_: Any) -> None:
        self._set_optimizer()
        self._pending = [read() for read in self._readers.values()]

    def _after_update(self, optimizer: Optimizer, *_: Any) -> None:
        used, self._pending = self._pending, None
        if used is None:  # a subclass's step() that calls its parent's runs the hooks twice
            return
        if self._rate:
            self._rate.hand_back()
        # GradScaler calls a fused optimiser even when the gradients overflowed, and has it do nothing.
        if getattr(optimizer, "found_inf", None):
            return
        # Summing deviations from the first value keeps the mean of a constant exact.
        if not self._updates:
            self._first, self._deviations = used, [0.0] * len(used)
        else:
            for index, value in enumerate(used):
                self._deviations[index] += value - self._first[index]
        self._updates += 1
        self.step += 1
        self._set_model()

    def _stateful(self) -> dict[str, BoundRate | GroupValue]:
        return {**self._in_groups, **({"lr": self._rate} if self._rate else {})}

    def _save_state(self, _: Optimizer, state: dict[str, Any]) -> None:
        """Saved groups hold scaled values, so the ratios and own rates go with them, as plain text."""
        controls = {name: control.state() for name, control in self._stateful().items()}
        note = {"version": _STATE_VERSION, "controls": controls, "last_moving": self._last_moving}
        if self.passenger:
            note["passenger"] = self.passenger.state()
        state["param_groups"][0][_STATE_KEY] = json.dumps(note)

    def _before_load(self, *_: Any) -> None:
        if self._rate:
            self._rate.notice_writes()

    def _after_load(self, _: Optimizer) -> None:
        carried = loaded_passenger(self.optimizer)
        self._adopt_state(resumed=False)
        if self._rate:
            self._rate.show(self._rate.shown())  # the loaded rate is no outside write
        if self.passenger and carried:
            self.passenger.restore(carried)
        self._set_optimizer()
        if self._rate:
            self._rate.hand_back()

    def _adopt_state(self, resumed: bool) -> None:
        note = _loaded_note(self.optimizer)
        self.optimizer.param_groups[0].pop(_STATE_KEY, None)
        if not note:
            return
        self._last_moving = note["last_moving"]
        for name, control in self._stateful().items():
            state = note["controls"].get(name)
            # Once bound, the current ratios win; only the progress of the user's own shape is taken over.
            if state and (resumed or (name == "lr" and state[-1])):
                control.restore(state)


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
    note = json.loads(optimizer.param_groups[0].get(_STATE_KEY, "{}"))
    if note and note["version"] > _STATE_VERSION:
        raise UsageError("this optimiser's state was saved under a newer foretune: upgrade to go on from it")
    return note


def checked_optimizer(optimizer: Any) -> Optimizer:
    optimizer = unwrapped(optimizer)
    if not isinstance(optimizer, Optimizer):
        raise UsageError(
            f"pass a torch.optim.Optimizer first, then the model, not {type(optimizer).__name__}"
        )
    return optimizer


def _locate(
    optimizer: Optimizer,
    model: nn.Module | None,
    configured: Mapping[str, float | None],
    targets: Mapping[str, Target],
) -> tuple[dict[str, GroupValue], dict[str, Dropouts | Setter]]:
    if unknown := [name for name in targets if name not in configured]:
        raise UsageError(f"targets= names {unknown[0]!r}, which is not live; live: {list(configured)}")
    in_groups: dict[str, GroupValue] = {}
    setters: dict[str, Setter] = {}
    patterns: dict[str, list[str]] = {}
    for name, value in configured.items():
        target = targets.get(name)
        if callable(target):
            setters[name] = Setter(target)
        elif target is not None:
            patterns[name] = [target] if isinstance(target, str) else list(target)
        elif "dropout" in name:
            patterns[name] = ["*"] if name == "dropout" else [name, f"*.{name}"]
        elif name != "lr":
            in_groups[name] = GroupValue(optimizer, name, value)
    return in_groups, {**setters, **find_dropouts(model, patterns)}
