"""`ft.steer`: sets the controls of one training run, with no study."""

import logging
import os
from collections.abc import Mapping
from numbers import Integral
from typing import TYPE_CHECKING, Any

from foretune.control.binding import checked_optimizer, loaded_passenger, unbind
from foretune.control.bound_rate import nominal_rate
from foretune.control.bound_values import Target
from foretune.control.frame import OwnShape
from foretune.errors import UsageError
from foretune.records.trial import Objective
from foretune.run import Run
from foretune.stoppers.divergence import Divergence

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer

    from foretune.control.policy import Policy

_log = logging.getLogger("foretune")


def steer(
    optimizer: "Optimizer",
    model: "nn.Module | None" = None,
    *,
    steps: int,
    policy: "Policy | str | os.PathLike[str] | None" = None,
    scheduler: Any = None,
    minimize: str | None = None,
    maximize: str | None = None,
    targets: Mapping[str, Target] | None = None,
    seed: int = 0,
    folder: str | os.PathLike[str] | None = None,
) -> "SteeredRun":
    """Bind `optimizer` (and `model`, for dropout) for a run of `steps` updates. Call `report` on the result.

    A `policy`, or the folder that one was saved to, brings its own controls and starting values. With none,
    the optimiser's rate is the peak of a short warm-up and a linear decay. With `scheduler`, its shape is the
    base instead. The run's progress is saved with the optimiser's state, so loading that state resumes it.
    """
    optimizer = checked_optimizer(optimizer)
    if isinstance(steps, bool) or not isinstance(steps, Integral) or steps < 1:
        raise UsageError(f"steps is the whole number of optimiser updates in the run, not {steps!r}")
    learned = None if policy is None else _checked_policy(policy)
    objective = _objective(minimize, maximize, learned)
    unbind(optimizer)
    saved = loaded_passenger(optimizer)
    start = learned.start if learned else {"lr": _peak(optimizer, scheduler, saved)}
    run = SteeredRun(start, objective, steps=int(steps), schedule=learned, seed=seed, folder=folder)
    try:
        run.bind(optimizer, model, scheduler, targets=targets)
    except UsageError as error:
        if learned is None:
            raise
        raise UsageError(f"the policy sets {', '.join(start)}, and does not fit: {error}") from error
    if scheduler is None and isinstance(getattr(learned, "base", None), OwnShape):
        _log.warning(
            "the policy was learned under a scheduler of the function's own, and replays its mean rates "
            "between reports: pass that scheduler as scheduler= for the exact shape"
        )
    run.binding.passenger = run
    if saved:
        run.restore(saved)
    return run


class SteeredRun(Run):
    """A bound run on its own. `should_stop` turns true when its objective diverges."""

    def __init__(self, start: Mapping[str, float], objective: Objective | None, **options: Any) -> None:
        super().__init__(start, live=list(start), **options)
        self._objective, self._warned = objective, False
        self._watch = Divergence(self.objective, self.steps)

    @property
    def objective(self) -> Objective:
        """The one that was named, or the policy's, or val_loss if it has been reported, or train_loss."""
        if self._objective:
            return self._objective
        return Objective("train_loss" if self.curve.last("val_loss") is None else "val_loss")

    def report(self, metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        super().report(metrics, **named)
        objective = self.objective
        name, value = objective.name, self.curve.last(objective.name)
        if value is not None and {**(metrics or {}), **named}.get(name) is not None:
            if self._watch.objective != objective:
                self._watch = Divergence(objective, self.steps)
            self._watch.see(self.step, value)
            if self._watch.hopeless:
                self._stop_reason = self._stop_reason or self._watch.trouble
        elif value is None and self._objective and not self._warned and self.step >= (self.steps or 0):
            self._warned = True
            _log.warning("%r was never reported; seen: %s", name, ", ".join(self.curve.metric_names))

    def state(self) -> dict[str, Any]:
        # Only a policy needs the curve to go on in the same way.
        points = [[p.step, p.metrics, p.controls] for p in self.curve] if self.schedule else []
        shown = _rates(self.binding.optimizer)
        return {
            "steps": self.steps,
            "step": self.step,
            "start": self._start,
            "shown": shown,
            "points": points,
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a saved run if this one has not begun, is as long, and sets the same controls."""
        step = state["step"]
        if not step or self.step not in (0, step) or self.curve.last_step:
            return
        if state["steps"] != self.steps or state["start"].keys() != self._start.keys():
            _log.warning("the optimiser's state is from a run of other steps or controls: starting at step 0")
            return
        _log.warning("going on from step %d of %d, where the optimiser's state was saved", step, self.steps)
        self.link.rewind(-1)
        for point in state["points"]:
            self.link.report(*point)
        self._step = self.binding.step = step
        self._replan()


def _checked_policy(policy: Any) -> "Policy":
    if isinstance(policy, str | os.PathLike):
        from foretune.control.policy import Policy

        return Policy.load(policy)
    if not (hasattr(policy, "plan") and hasattr(policy, "start")):
        raise UsageError(
            f"policy= takes a Policy (ft.learn(...).policy) or its folder, not {type(policy).__name__}"
        )
    return policy


def _objective(minimize: str | None, maximize: str | None, policy: "Policy | None") -> Objective | None:
    names = [name for name in (minimize, maximize) if name is not None]
    if len(names) > 1 or not all(isinstance(name, str) and name for name in names):
        raise UsageError("steer aims at one metric: give its name as either minimize= or maximize=")
    named = Objective(names[0], maximize is not None) if names else None
    learned = getattr(policy, "objective", None)
    if named and learned and named != learned:
        aims = [f"{'maximize' if aim.maximize else 'minimize'} {aim.name!r}" for aim in (learned, named)]
        raise UsageError(
            f"the policy learned to {aims[0]}, not to {aims[1]}: leave that out, or learn another"
        )
    return named or learned


def _rates(optimizer: "Optimizer") -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups if group.get("lr") is not None]


def _peak(optimizer: "Optimizer", scheduler: Any, saved: dict[str, Any] | None) -> float:
    rates = _rates(optimizer)
    if saved and "lr" in saved["start"] and saved["shown"] == rates:  # decayed, and not set anew since
        return saved["start"]["lr"]
    if not (rates and (peak := nominal_rate(optimizer, None, scheduler)[0])):
        raise UsageError("the optimiser has no rate to take as the peak: build it with lr= above 0")
    return peak
