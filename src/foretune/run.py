"""The run: what a training function holds while it trains, in a study or on its own."""

import copy
import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foretune.control.course import Course
from foretune.errors import UsageError
from foretune.links.link import Alone, Link
from foretune.links.peers import Peers
from foretune.links.ranks import Ranks, world_size
from foretune.records.curve import Curve, Floats
from foretune.records.numbers import as_number, as_numbers, describe
from foretune.records.protocols import Schedule, Setup
from foretune.store import checkpoints
from foretune.store.places import made

_IMMUTABLE = frozenset({float, int, str, bool, type(None)})


class Run:
    """One execution of a training function. A study makes runs; `Run(config, ...)` makes one on its own.

    `live` names the entries of `config` that `schedule` controls, and `ranges` gives the least and the most
    that the space allows for them. If the run is `distributed`, each rank of `torch.distributed` holds one,
    and rank 0 decides for all.
    """

    def __init__(
        self,
        config: Mapping[str, Any] | None = None,
        *,
        live: Sequence[str] = (),
        ranges: Mapping[str, tuple[float, float]] | None = None,
        steps: int | None = None,
        schedule: Schedule | None = None,
        seed: int = 0,
        number: int | None = None,
        folder: str | os.PathLike[str] | None = None,
        link: Link | None = None,
        distributed: bool = False,
    ) -> None:
        self.config = dict(config or {})
        if not _IMMUTABLE.issuperset(map(type, self.config.values())):
            self.config = copy.deepcopy(self.config)  # the function may edit its config; the record stays
        self.ranges = ranges or {}
        self.steps = steps
        self.seed = seed
        self.number = number
        self._course = Course(schedule)
        self.peers = Peers(link or Alone(steps, folder), distributed)
        self._stop_reason: str | None = None
        self.stop_seen = False  # whether the function has read that it should stop
        self.binding: Any = None
        self._start = {name: self.config[name] for name in live if name in self.config}
        self._step: float = 0
        self._plan_read = False
        self._reported = False  # since the run was made
        self.has_loaded = False  # whether `load` has been called

    @property
    def link(self) -> Link:
        return self.peers.link

    @property
    def curve(self) -> Curve:
        return self.peers.link.curve

    @property
    def schedule(self) -> Any:
        return self._course.schedule

    @schedule.setter
    def schedule(self, schedule: Schedule | None) -> None:
        self._course.schedule, self._course.plan = schedule, None

    @property
    def setup(self) -> Setup:
        return Setup(self._start, self.steps, self.seed)

    @property
    def errors(self) -> list[str]:
        """Why the schedule gave way to its base schedule, if it did."""
        return self._course.errors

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
        if self._stop_reason is not None and not self.stop_seen:
            self.stop_seen = True
            getattr(self.link, "stop_seen", bool)()  # the process that started this rank needs to know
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
        self.ranks()
        now = self._next_step(step) if self.binding is None else self.binding.step
        course = self._course
        if course.plan is None and course.schedule is not None:
            self.replan(refuse=not self._reported)
        applied = self._planned(self._step, now) if self.binding is None else self.binding.applied()
        if controls:
            applied |= as_numbers(controls)
        self._step = now
        reason = self.peers.report(now, numbers, applied, self._judge)
        self._stop_reason = self._stop_reason or reason
        if course.schedule is not None:  # the default depends on no report
            self._replan_together(refuse=not self._reported)
        self._reported = True

    def _judge(self, metrics: dict[str, float]) -> str | None:
        """A reason of the run's own to stop, now that these metrics have joined the curve."""
        return None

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
        asked = np.atleast_1d(np.asarray(updates, dtype=np.float64))
        planned = self._course.controls(self, asked, refuse=not (self._reported or self.step))
        self._follow()
        return planned

    @property
    def controls(self) -> dict[str, float]:
        """The controls of the next update, for a loop that sets them itself."""
        return {name: float(values[0]) for name, values in self.plan([self.step]).items()}

    def _planned(self, start: float, end: float) -> dict[str, float]:
        """An unbound run is taken to follow its plan only if it has looked at it."""
        return self._course.means(self, start, end) if self._plan_read and end > start else {}

    def replan(self, *, refuse: bool = False) -> None:
        """Ask the schedule again. With `refuse`, little is lost yet, and one that does not fit raises."""
        self._course.renew(self, refuse)
        self._follow()

    def _replan_together(self, refuse: bool = False) -> None:
        """Every rank comes here at the same step, so all can drop the controls that they were sent."""
        if self.peers.ranks is not None and self.binding is not None:
            self.binding.planner.expire()
            self.binding.planner.plan = None
        self.replan(refuse=refuse)

    def _follow(self) -> None:
        course, binding = self._course, self.binding
        if binding is None:
            return
        binding.resume_interval(self.curve.last_step)
        if binding.planner.plan is not course.plan:
            binding.planner.next_decision = getattr(course.active, "next_decision", None)
            binding.follow(course.plan, course.shape(self.steps))

    def note_failure(self, cause: str) -> str:
        text = f"the schedule failed at step {self.step:g} ({cause}); the run goes on under its base schedule"
        self.link.note(self.step, text)
        if self.binding is not None:
            self.binding.unwatch()
        return text

    def _rescue(self, error: Exception) -> None:
        self._course.fall_back(self, error, refuse=not (self.binding.begun or self._reported))
        self.replan()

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

        self._unbind()
        is_parallel = type(getattr(model, "_orig_mod", model)).__name__ == "DistributedDataParallel"
        if self.ranks() is None and is_parallel:
            self.require_ranks()
        # A schedule may bring controls of its own, which the config does not hold.
        names = self.controls | self._start
        if self.schedule is not None and not names and "lr" in self.config:
            raise UsageError(
                "the schedule has nothing to set: make 'lr' live, as in ft.Float(..., live=True)"
            )
        attach = getattr(self.schedule, "attach", None)
        self.binding = binding = Binding(
            optimizer,
            model,
            names,
            scheduler,
            int(self._step),
            targets=targets,
            steps=self.steps,
            attach=attach,
        )
        try:
            binding.planner.ranks, binding.planner.rescue = self.peers.ranks, self._rescue
            if self.number is not None:
                binding.owner = hashlib.sha256(f"{self.link.folder()} {self.seed}".encode()).hexdigest()[:16]
            binding.on_load = self._on_load
            if hasattr(self._course.active, "engage"):
                try:
                    self.schedule = self.schedule.engage(self)
                except Exception as error:
                    self._course.fall_back(self, error, refuse=True)
            self.replan(refuse=True)
            self._on_load()
        except BaseException:
            self._unbind()
            raise
        return self

    def _on_load(self) -> None:
        """A trial that loads an optimiser's state of its own, from whatever file, goes on from there."""
        step = self.binding.own_loaded_step()
        if step and not (self.step or self._reported):
            self.resume(step)
        self.binding.resume_interval(self.curve.last_step)

    def _unbind(self) -> None:
        if self.binding is not None:
            self._step = self.binding.step
            self.binding.release()
            self.binding = None

    def release(self) -> None:
        """Take foretune's hooks off the optimiser. A study does this when the run ends."""
        self._unbind()
        self.peers.close()

    def save(self, state: Any, *, step: float | None = None) -> None:
        """Keep a checkpoint: tensors, arrays and plain data, nested in dicts, lists and tuples.

        An unbound run that saves between reports says with `step` how far it has come. Of several ranks,
        only rank 0 writes.
        """
        now = self.step if step is None or self.binding is not None else self._next_step(step)
        if (ranks := self.ranks()) is not None and ranks.rank:
            return
        self.link.flush()
        checkpoints.save(self.folder, state, now)
        self.link.saved(now, step is not None or self.binding is not None)

    def load(self) -> Any:
        """The state last saved, or None. The run's step and curve go back to where it was saved."""
        self.ranks()
        self.has_loaded = True
        if (checkpoint := self.peers.load()) is None:
            return None
        self.resume(checkpoint[1])
        return checkpoint[0]

    def resume(self, step: float) -> None:
        """Go on from a checkpoint that you keep yourself, saved after `step` updates."""
        self.ranks()
        self.peers.rewind(step)
        # A study knows if the state was reported after it was saved.
        self._step, self._course.plan = max(step, self.curve.last_step), None
        if self.binding is not None:
            self.binding.step = int(self._step)
            self.binding.applied()
            self._replan_together()

    def ranks(self) -> Ranks | None:
        """The stream among the ranks of a distributed run, once their process group exists; else None."""
        return self.peers.join(self.steps, None if self.number is None else self.config)

    def require_ranks(self) -> None:
        """Refuse to train one model on several ranks of which each has a trial of its own."""
        if self.ranks() is None and self.number is not None and world_size() > 1:
            raise UsageError(
                "each rank has started a trial of its own, yet they train one model: "
                "call ft.optimize_on_ranks(study, train, ...) in place of study.optimize"
            )

    def share(self) -> "Run":
        """Let processes that are forked from this one hold the run as ranks. Pickling does it too."""
        self.peers.distributed = True
        self.listen()
        return self

    def listen(self) -> None:
        """Be ready for reports from a child process, until the run ends."""
        self.peers.listen(self._answer)

    def _answer(self, request: str, *arguments: Any) -> Any:
        if request == "stop_seen":
            return self.should_stop
        result = getattr(self.link, request)(*arguments)
        if request == "report":
            self._step, self._stop_reason = arguments[0], self._stop_reason or result
        elif request == "fetch":
            self.has_loaded = True
        elif request == "rewind":
            self._step = max(arguments[0], self.curve.last_step)
            return self.curve
        return result

    def __getstate__(self) -> dict[str, Any]:
        """A copy is unbound. That of a trial reports through this process."""
        self.listen()
        return vars(self) | {"peers": self.peers.for_child(), "binding": None, "_step": self.step}

    def __repr__(self) -> str:
        return f"Run(number={self.number}, step={self.step}, config={self.config})"
