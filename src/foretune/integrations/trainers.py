"""What the callbacks for Lightning and Transformers share: starting a run, and reporting to it."""

import inspect
from collections.abc import Mapping
from typing import Any

from foretune.errors import UsageError
from foretune.logs.names import by_interest, is_validation, kind_of
from foretune.records.numbers import as_number
from foretune.run import Run
from foretune.steering import steer


class Reporter:
    """Binds a trial's `run`, or else calls `ft.steer` with `options` each time that training starts."""

    def __init__(self, run: Run | None, options: Mapping[str, Any]) -> None:
        if not isinstance(run, Run | None):
            raise UsageError(f"pass the trial's run to the callback, or nothing to steer, not {run!r}")
        known = inspect.signature(steer).parameters.keys() - {"optimizer", "model", "scheduler"}
        for name in options:
            if run is not None and name != "targets":
                raise UsageError(f"in a trial the study sets {name}: leave {name}= out of the callback")
            if name not in known:
                raise UsageError(f"the callback has no option {name!r}; choose from {sorted(known)}")
        self.run: Any = run
        self.in_trial = run is not None
        self._options = dict(options)
        self._held: dict[str, float] = {}
        self._validation_loss: str | None = None
        self._evaluated_at: float | None = None

    def begin(self, optimizer: Any, model: Any, scheduler: Any, steps: float, done: int) -> None:
        """The trainer plans `steps` updates in all, and has loaded any checkpoint, after `done` of them."""
        if self.in_trial:
            self.run.require_ranks()
            self.run.bind(optimizer, model, scheduler, **self._options)
        elif "steps" not in self._options and not 0 < steps < float("inf"):
            raise UsageError(
                "the trainer does not know the run's length: give it max_steps=, or the callback steps="
            )
        else:
            options: dict[str, Any] = {"steps": self._options.get("steps") or int(steps)} | self._options
            self.run = steer(optimizer, model, scheduler=scheduler, **options)
        if done and not self.run.step:  # the checkpoint is from another run, or from before foretune
            self.run.resume(done)
        self._held = {}

    @property
    def lacks_evaluation(self) -> bool:
        """Whether a trial's training has ended with none, so that one made afterwards is its result."""
        return self.in_trial and self.run.binding is not None and self._evaluated_at != self.run.step

    def on_rank_0(self, holds: bool) -> bool:
        """Whether something holds there. Metrics may be logged on it alone, yet all must report together."""
        ranks = self.run.ranks()
        return holds if ranks is None else ranks.decide("look at the metrics", self.run.step, lambda: holds)

    def hold(self, metrics: Mapping[str, Any]) -> None:
        """Keep the single numbers among these for the next report."""
        self._held |= {name: one for name, value in metrics.items() if (one := as_number(value)) is not None}

    def report(self, metrics: Mapping[str, Any], evaluated: bool) -> bool:
        """Whether to stop. The validation loss, under whatever name, is reported as `val_loss` too."""
        self.hold(metrics)
        read = getattr(self.run.schedule, "metrics", None)
        is_first = not (evaluated or self.run.curve.metric_names)
        if read and is_first and self.on_rank_0(self._held.keys().isdisjoint(read)):
            return False  # a policy would take it that its own metrics never come
        numbers, self._held = self._held, {}
        losses = (name for name in by_interest(numbers) if is_validation(name) and kind_of(name) == "loss")
        self._validation_loss = self._validation_loss or (
            "val_loss" if "val_loss" in numbers else next(losses, None)
        )
        if self._validation_loss in numbers:
            numbers.setdefault("val_loss", numbers[self._validation_loss])
        self.run.report(numbers)
        if evaluated:
            self._evaluated_at = self.run.step
        return self.run.should_stop
