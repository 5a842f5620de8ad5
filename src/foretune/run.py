"""The run: what a training function holds while it trains, in a study or on its own."""

import copy
import logging
import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from foretune import schedules
from foretune.errors import UsageError
from foretune.records.curve import Curve, Floats
from foretune.records.protocols import Plan, Schedule, Setup
from foretune.store import checkpoints

_GRID = 4096  # the most updates at which a plan is evaluated to find its mean or its last rate


class Link(Protocol):
    """Where a run's reports go: to a study here, to one in another process, or nowhere."""

    curve: Curve

    def report(self, step: float, metrics: dict[str, float], controls: dict[str, float]) -> str | None:
        """Add a point to the curve. Returns a reason to stop, if there is one."""

    def rewind(self, step: float) -> None:
        """Go on from a checkpoint: keep the points up to `step`, and no others."""

    def flush(self) -> None:
        """Make the reports so far durable."""

    def folder(self) -> Path: ...

    def saved(self, step: float, exact: bool) -> None:
        """A new checkpoint is in the folder. Unless `exact`, its step is only that of the last report."""

    def fetch(self) -> Path:
        """The run is about to load. Returns the folder, once any checkpoint of the run's is in it."""

    def note(self, step: float, text: str) -> None:
        """Record that the run goes on in spite of something, such as a policy that failed."""


class _Alone:
    def __init__(self, steps: int | None, folder: str | os.PathLike[str] | None) -> None:
        self.curve = Curve(horizon=steps)
        self._folder = folder

    def report(self, step: float, metrics: dict[str, float], controls: dict[str, float]) -> None:
        self.curve.append(step, metrics, controls)

    def rewind(self, step: float) -> None:
        self.curve = self.curve.until(step)

    def flush(self) -> None:
        pass

    def folder(self) -> Path:
        if not self._folder:
            self._folder = tempfile.mkdtemp(prefix="foretune-")
            logging.getLogger("foretune").warning(
                f"this run keeps its files in {self._folder}; pass folder= for a later run to find them"
            )
        return Path(self._folder)

    def saved(self, step: float, exact: bool) -> None:
        pass

    def fetch(self) -> Path:
        return self.folder()

    def note(self, step: float, text: str) -> None:
        pass


def made(folder: Path) -> Path:
    """The folder, once it exists. In the temporary folder, which all users share, it is private."""
    folder.mkdir(
        0o700 if folder.is_relative_to(tempfile.gettempdir()) else 0o777, parents=True, exist_ok=True
    )
    return folder


def as_number(value: Any) -> float | None:
    """A number, or an array or tensor with one element, as a float; None for anything else."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None


def describe(value: Any) -> str:
    """What a value is, for a message that says why it is no number."""
    if hasattr(value, "shape"):
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, str):
        return f"the string {value[:40]!r}"
    size = f" of {len(value)} items" if isinstance(value, list | tuple) else ""
    return "None" if value is None else f"a {type(value).__name__}{size}"


def as_numbers(named: Mapping[str, Any]) -> dict[str, float]:
    """Named values as floats. None means "not measured", and is left out."""
    numbers = {}
    for name, value in named.items():
        if not isinstance(name, str):
            raise UsageError(f"a metric's name must be a string, not {name!r}")
        number = value if type(value) is float else as_number(value)
        if number is not None:
            numbers[str(name)] = number
        elif value is not None:
            raise UsageError(f"{name!r} is {describe(value)}; give one number for each name")
    return numbers


class Run:
    """One execution of a training function. A study makes runs; `Run(config, ...)` makes one on its own.

    `live` names the entries of `config` that `schedule` controls.
    """

    def __init__(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        live: Sequence[str] = (),
        steps: int | None = None,
        schedule: Schedule | None = None,
        seed: int = 0,
        number: int | None = None,
        folder: str | os.PathLike[str] | None = None,
        link: Link | None = None,
    ) -> None:
        self.config = dict(config or {})
        if not _IMMUTABLE.issuperset(map(type, self.config.values())):
            self.config = copy.deepcopy(self.config)  # the function may edit its config; the record stays
        self.steps = steps
        self.seed = seed
        self.number = number
        self.schedule = schedule
        self.link: Link = link or _Alone(steps, folder)
        self._stop_reason: str | None = None
        self.stop_seen = False  # whether the function has read that it should stop
        self.binding: Any = None
        self._start = {name: self.config[name] for name in live if name in self.config}
        self._step: float = 0
        self._plan: Plan | None = None
        self._plan_read = False

    @property
    def curve(self) -> Curve:
        return self.link.curve

    @property
    def step(self) -> float:
        """The optimiser's updates so far when bound, else the step of the last report."""
        return self._step if self.binding is None else self.binding.step

    @property
    def should_stop(self) -> bool:
        """Changes only at a report, and then stays true. `stop_reason` says why."""
        return self.stop_reason is not None

    @property
    def stop_reason(self) -> str | None:
        self.stop_seen = self._stop_reason is not None
        return self._stop_reason

    @stop_reason.setter
    def stop_reason(self, reason: str | None) -> None:
        self._stop_reason = reason

    @property
    def folder(self) -> Path:
        """A folder of this run's own, made on first use. A retry gets the same one."""
        return made(self.link.folder())

    def report(
        self,
        metrics: Mapping[str, Any] | None = None,
        /,
        *,
        step: float | None = None,
        controls: Mapping[str, Any] | None = None,
        **named: Any,
    ) -> None:
        """Record metrics, given by keyword or in a dict.

        A bound run counts its own steps. An unbound one takes `step`, or else counts its reports.
        """
        if metrics is not None:
            if not isinstance(metrics, Mapping):
                raise UsageError(
                    f"report needs a name for {describe(metrics)}, as in run.report(val_loss=0.5)"
                )
            named = {**metrics, **named}
            step = named.pop("step", None) if step is None else step
        numbers = as_numbers(named)
        now = self._next_step(step) if self.binding is None else self.binding.step
        if self._plan is None and self.schedule is not None:
            self._replan()
        applied = self._planned(self._step, now) if self.binding is None else dict(self.binding.applied())
        if controls:
            applied |= as_numbers(controls)
        reason = self.link.report(now, numbers, applied)
        self._step = now
        self._stop_reason = self._stop_reason or reason
        if self.schedule is not None:  # the default depends on no report
            self._replan()

    def _next_step(self, step: Any) -> float:
        if step is None:
            return self._step + 1
        number = step if type(step) is int else as_number(step)
        if number is None or not 0 <= number < math.inf:
            raise UsageError(f"step must be a finite number, 0 or more, not {step!r}")
        if number < self._step:
            raise UsageError(
                f"steps must not decrease, but {step} follows {self._step}; "
                "count from the run's start, and after run.load() go on from where the checkpoint was saved"
            )
        return int(number) if number == int(number) else number

    def plan(self, updates: Sequence[float] | Floats) -> dict[str, Floats]:
        """The controls of each of `updates`, as now planned. Update k takes the run from step k to k + 1."""
        self._plan_read = True
        return dict((self._plan or self._replan())(np.atleast_1d(np.asarray(updates, dtype=np.float64))))

    @property
    def controls(self) -> dict[str, float]:
        """The controls of the next update, for a loop that sets them itself."""
        return {name: float(values[0]) for name, values in self.plan([self.step]).items()}

    def _planned(self, start: float, end: float) -> dict[str, float]:
        """An unbound run is taken to follow its plan only if it has looked at it."""
        if not self._plan_read or end <= start:
            return {}
        count = min(math.ceil(end - start), _GRID)
        updates = np.floor(start + (np.arange(count) + 0.5) * (end - start) / count)
        return {name: float(values.mean()) for name, values in self.plan(updates).items()}

    def _replan(self) -> Plan:
        schedule = self.schedule or self._default()
        plan = schedule.plan(self.curve, Setup(self._start, self.steps, self.seed))
        self._plan = _held_past(plan, self.steps) if self.steps else plan
        if self.binding is not None:
            self._follow()
        return self._plan

    def _follow(self) -> None:
        # A user's own scheduler takes the place of the default shape, or of the one a policy acts around.
        self.binding.follow(
            self._plan, getattr(self.schedule, "base", None) if self.schedule else self._default()
        )

    def _default(self) -> Schedule:
        return schedules.Linear() if self.steps else schedules.Constant()

    def bind(
        self,
        optimizer: Any,
        model: Any = None,
        scheduler: Any = None,
        *,
        targets: Mapping[str, Any] | None = None,
    ) -> "Run":
        """Let foretune set the live parameters on a PyTorch optimiser (and model), and count its updates.

        With `scheduler`, its shape is the base, which foretune only scales. `targets` says where a control
        lives when its name does not: a pattern of modules, or a function that sets it.
        """
        from foretune.control.binding import Binding

        self.release()
        # A schedule may bring controls of its own, which the config does not hold.
        names = self.controls | self._start
        if self.schedule is not None and not names and "lr" in self.config:
            raise UsageError(
                "the schedule has nothing to set: make 'lr' live, as in ft.Float(..., live=True)"
            )
        self.binding = Binding(
            optimizer, model, names, scheduler, int(self._step), targets=targets, steps=self.steps
        )
        self._follow()
        return self

    def release(self) -> None:
        """Take foretune's hooks off the optimiser. A study does this when the run ends."""
        if self.binding is not None:
            self._step = self.binding.step
            self.binding.release()
            self.binding = None

    def save(self, state: Any, *, step: float | None = None) -> None:
        """Keep a checkpoint: tensors, arrays and plain data, nested in dicts, lists and tuples.

        An unbound run that saves between reports says with `step` how far it has come.
        """
        now = self.step if step is None or self.binding is not None else self._next_step(step)
        self.link.flush()
        checkpoints.save(self.folder, state, now)
        self.link.saved(now, step is not None or self.binding is not None)

    def load(self) -> Any:
        """The state last saved, or None. The run's step and curve go back to where it was saved."""
        checkpoint = checkpoints.load(self.link.fetch())
        if checkpoint is None:
            return None
        state, step = checkpoint
        self.link.rewind(step)
        step = max(step, self.curve.last_step)  # a study knows if the state was reported after it was saved
        self._step, self._plan = step, None
        if self.binding is not None:
            self.binding.step = int(step)
            self.binding.applied()
            self._replan()
        return state

    def __repr__(self) -> str:
        return f"Run(number={self.number}, step={self.step}, config={self.config})"


_IMMUTABLE = frozenset({float, int, str, bool, type(None)})


def _held_past(plan: Plan, steps: int) -> Plan:
    """Past `steps`, the last controls hold, with the last rate that was not zero."""

    def controls(updates: Floats) -> Mapping[str, Floats]:
        values = plan(np.minimum(updates, steps - 1))
        if "lr" not in values or not (frozen := (updates >= steps) & (values["lr"] == 0)).any():
            return values
        coarse, fine = np.linspace(0, steps - 1, _GRID).round(), np.arange(max(steps - _GRID, 0), steps)
        rates = plan(np.union1d(coarse, fine))["lr"]
        return {**values, "lr": np.where(frozen, rates[rates > 0][-1] if rates.any() else 0.0, values["lr"])}

    return controls
