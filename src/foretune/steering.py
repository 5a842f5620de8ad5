"""`ft.steer`: sets the controls of one training run, with no study."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from torch import nn
from torch.optim import Optimizer

from foretune.control.binding import Target, checked_optimizer, loaded_passenger, nominal_rate, unbind
from foretune.control.frame import OwnShape
from foretune.control.pilot.flight import Flight
from foretune.control.pilot.navigator import Adjustment
from foretune.control.pilot.schedule import Pilot
from foretune.errors import UsageError
from foretune.messages import log
from foretune.records.numbers import whole
from foretune.records.trial import Objective
from foretune.run import Run
from foretune.stoppers.divergence import Divergence
from foretune.tuning.joining import joined_trial

if TYPE_CHECKING:
    from foretune.control.policy import Policy

_OVERDUE = 1.2  # times `steps`: more than a miscounted last batch or epoch explains


def steer(
    optimizer: Optimizer,
    model: nn.Module | None = None,
    *,
    steps: int,
    policy: "Pilot | Policy | str | os.PathLike[str] | None" = None,
    scheduler: Any = None,
    minimize: str | None = None,
    maximize: str | None = None,
    bounds: tuple[float, float] | None = None,
    advise: bool = False,
    adapt: bool = True,
    targets: Mapping[str, Target] | None = None,
    seed: int = 0,
    folder: str | os.PathLike[str] | None = None,
    distributed: bool = True,
) -> "SteeredRun":
    """Bind `optimizer` (and `model`, for dropout) for a run of `steps` updates. Call `report` on the result.

    The optimiser's rate is a first guess at the peak of a short warm-up and a linear decay, and the shipped
    pilot corrects it, within `bounds` times that rate. With `scheduler`, its shape is the base instead.
    `advise` leaves the rates alone and only records decisions; `adapt=False` keeps the peak as it is.
    A learned `policy`, or the folder that one was saved to, brings its own controls and starting values.
    The run's progress is saved with the optimiser's state, so loading that state resumes it.
    """
    optimizer = checked_optimizer(optimizer)
    steps = whole("steps (the run's optimiser updates)", steps, 1)
    learned = None if policy is None or isinstance(policy, Pilot) else _checked_policy(policy)
    if not adapt and policy is not None:
        raise UsageError("adapt=False is the plain schedule, with no policy: leave out one of the two")
    if (learned or not adapt) and (advise or bounds is not None):
        raise UsageError("advise= and bounds= are for the shipped pilot: leave out policy= and adapt=")
    pilot, trial = policy if isinstance(policy, Pilot) else Pilot(), joined_trial()
    objective = _objective(Pilot(minimize=minimize, maximize=maximize).objective, learned)
    objective = objective or pilot.objective or (trial.objective if trial else None)
    pilot = replace(
        pilot.aimed_at(objective),
        bounds=pilot.bounds if bounds is None else bounds,
        advise=advise or pilot.advise,
    )
    unbind(optimizer)
    saved = loaded_passenger(optimizer)
    start = learned.start if learned else {} if pilot.advise else {"lr": _peak(optimizer, scheduler, saved)}
    options: dict[str, Any] = {"seed": seed, "folder": folder, "distributed": distributed}
    if trial:
        start = {**start, **trial.live}
        options |= {
            "ranges": trial.ranges,
            "seed": trial.seed,
            "folder": trial.folder,
            "number": trial.number,
            "link": trial.link(steps),
        }
    run = SteeredRun(start, objective, steps=steps, schedule=learned or (pilot if adapt else None), **options)
    try:
        run.bind(optimizer, model, scheduler, targets=targets)
    except UsageError as error:
        if learned is None:
            raise
        raise UsageError(f"the policy sets {', '.join(start)}, and does not fit: {error}") from error
    if trial:
        run.config |= trial.config
    if scheduler is None and isinstance(getattr(learned, "base", None), OwnShape):
        log.warning(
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
        self._objective, self._warned, self._is_overdue = objective, False, False
        self._watch = Divergence(self.objective, self.steps)

    @property
    def objective(self) -> Objective:
        """The one that was named, or the policy's, or val_loss if it has been reported, or train_loss."""
        if self._objective:
            return self._objective
        return Objective("train_loss" if self.curve.last("val_loss") is None else "val_loss")

    @property
    def decisions(self) -> list[Adjustment]:
        """What the pilot has done, or with `advise` would have done, and why. Empty under another policy."""
        return self.schedule.decisions if isinstance(self.schedule, Flight) else []

    def _judge(self, metrics: dict[str, float]) -> str | None:
        self._warn_if_overdue()
        objective = self.objective
        name = objective.name
        if name in metrics:
            if self._watch.objective != objective:
                self._watch = Divergence(objective, self.steps)
            self._watch.see(self.step, metrics[name])
            return self._watch.trouble if self._watch.hopeless else None
        ended = self.step >= (self.steps or 0)
        if self._objective and ended and not self._warned and self.curve.last(name) is None:
            self._warned = True
            log.warning("%r was never reported; seen: %s", name, ", ".join(self.curve.metric_names))
        return None

    def _warn_if_overdue(self) -> None:
        if self.steps and self.step > _OVERDUE * self.steps and not self._is_overdue:
            self._is_overdue = True
            log.warning(
                f"the run is at update {self.step}, past steps={self.steps}, so its schedule is over and the "
                "last rate holds: make steps= the number of optimiser updates, as in epochs * len(loader)"
            )

    def state(self) -> dict[str, Any]:
        # Only a learned policy needs the curve to go on in the same way: the pilot keeps a digest of its own.
        needs_curve = self.schedule is not None and not isinstance(self.schedule, Flight)
        return {
            "steps": self.steps,
            "step": self.step,
            "start": self._start,
            "shown": _rates(self.binding.optimizer),
            "points": [[p.step, p.metrics, p.controls] for p in self.curve] if needs_curve else [],
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a saved run if this one has not begun, is as long, and sets the same controls."""
        step = state["step"]
        if not step or self.step not in (0, step) or self.curve.last_step:
            return
        if state["steps"] != self.steps or state["start"].keys() != self._start.keys():
            log.warning("the optimiser's state is from a run of other steps or controls: starting at step 0")
            return
        log.warning("going on from step %d of %d, where the optimiser's state was saved", step, self.steps)
        self.link.rewind(-1)
        for point in state["points"]:
            self.link.report(*point)
        self._step = self.binding.step = step
        self._replan_together()


def _checked_policy(policy: Any) -> "Policy":
    if isinstance(policy, str | os.PathLike):
        from foretune.control.policy import Policy

        return Policy.load(policy)
    if not (hasattr(policy, "plan") and hasattr(policy, "start")):
        raise UsageError(
            f"policy= takes a Policy (from ft.learn), its folder or a Pilot, not {type(policy).__name__}"
        )
    return policy


def _objective(named: Objective | None, policy: "Policy | None") -> Objective | None:
    learned = getattr(policy, "objective", None)
    if named and learned and named != learned:
        aims = [f"{'maximize' if aim.maximize else 'minimize'} {aim.name!r}" for aim in (learned, named)]
        raise UsageError(
            f"the policy learned to {aims[0]}, not to {aims[1]}: leave that out, or learn another"
        )
    return named or learned


def _rates(optimizer: Optimizer) -> list[float]:
    return [float(group["lr"]) for group in optimizer.param_groups if group.get("lr") is not None]


def _peak(optimizer: Optimizer, scheduler: Any, saved: dict[str, Any] | None) -> float:
    rates = _rates(optimizer)
    if saved and "lr" in saved["start"] and saved["shown"] == rates:  # decayed, and not set anew since
        return saved["start"]["lr"]
    if not (rates and (peak := nominal_rate(optimizer, None, scheduler)[0])):
        raise UsageError("the optimiser has no rate to take as the peak: build it with lr= above 0")
    return peak
