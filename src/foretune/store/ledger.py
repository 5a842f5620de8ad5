"""The state of a study, as its events build it up. docs/store.md lists the events."""

import dataclasses
from collections import deque
from typing import Any

from foretune.records.curve import Curve
from foretune.records.trial import Config, Objective, State, Trial

Event = dict[str, Any]

_BUDGETED = frozenset({"sampled", "queued", "given"})
_STATES = {state.value: state for state in State}


def takes_budget(trial: Trial) -> bool:
    return trial.state is not State.INTERRUPTED and trial.origin in _BUDGETED


class Ledger:
    """Each event costs constant time. Applying one twice, as may follow a Ctrl-C, does no harm."""

    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}
        self.objectives: tuple[Objective, ...] = ()
        self.metadata: dict[str, Any] = {}
        self.trials: list[Trial] = []
        self.changes: list[int] = []
        self.queue: deque[Config] = deque()
        self.ever_queued: set[str] = set()
        self.due: dict[int, bool] = {}  # trials that are to run again, and whether they are then protected
        self.owners: dict[int, str] = {}  # of the running trials
        self.last_heard: dict[str, float] = {}
        self.spent = 0  # of the budget, running trials included
        self.results = 0  # the trials run here that ended complete or stopped
        self.longest: float = 0  # the furthest step of a complete run
        self._best: Trial | None = None
        self._ranked = 0

    def apply(self, event: Event) -> None:
        _APPLY[event["kind"]](self, event)

    def due_for_budget(self, number: int) -> bool:
        """Whether running this trial again takes one more place in the budget."""
        trial = self.trials[number]
        return trial.state is State.INTERRUPTED and trial.origin in _BUDGETED

    @property
    def best(self) -> Trial | None:
        if self._best is not None and self.trials[self._best.number] is not self._best:
            self._best, self._ranked = None, 0
        contenders = [self.trials[number] for number in self.changes[self._ranked :]]
        self._ranked = len(self.changes)
        self._best = min(
            filter(can_win, [*contenders, *filter(None, [self._best])]), key=self.rank, default=None
        )
        return self._best

    def rank(self, trial: Trial) -> tuple[float, ...]:
        """A key that sorts trials with results from the best down: by each objective in turn, then by age."""
        pairs = zip(self.objectives, trial.values, strict=True)
        return *(objective.sign * value for objective, value in pairs), trial.number

    def _put(self, trial: Trial) -> None:
        self.spent += takes_budget(trial) - takes_budget(self.trials[trial.number])
        self.trials[trial.number] = trial
        self.changes.append(trial.number)

    def _own(self, event: Event) -> None:
        self.owners[event["trial"]] = event["owner"]
        self._alive(event)

    def _settings(self, event: Event) -> None:
        self.settings = event
        self.objectives = tuple(Objective(name, maximize) for name, maximize in event["objectives"])

    def _metadata(self, event: Event) -> None:
        self.metadata.update(event["values"])

    def _alive(self, event: Event) -> None:
        self.last_heard[event["owner"]] = event["time"]

    def _queue(self, event: Event) -> None:
        self.queue.append(event["config"])
        self.ever_queued.add(repr(event["given"]))

    def _due(self, event: Event) -> None:
        self.due[event["trial"]] = event["protected"]

    def _withdraw(self, event: Event) -> None:
        self.queue = deque(config for config in self.queue if config not in event["configs"])
        for number in event["trials"]:
            self.due.pop(number, None)

    def _start(self, event: Event) -> None:
        number, origin = event["trial"], event["origin"]
        if number < len(self.trials):
            return
        if origin == "queued":
            self.queue.popleft()
        trial = Trial(
            number,
            State.RUNNING,
            event["config"],
            Curve(horizon=self.settings["steps"]),
            event["seed"],
            origin=origin,
            parent=event.get("parent"),
            tags=event.get("tags", {}),
            protected=origin == "rerun",
        )
        self.trials.append(trial)
        self.changes.append(number)
        self.spent += origin in _BUDGETED
        self._own(event)

    def _restart(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        trial.curve.horizon = self.settings["steps"]
        protected = self.due.pop(trial.number, False) or trial.protected
        self._put(
            dataclasses.replace(
                trial,
                state=State.RUNNING,
                values=(),
                violation=0.0,
                reason=None,
                traceback=None,
                protected=protected,
            )
        )
        self._own(event)

    def _rewind(self, event: Event) -> None:
        trial, step = self.trials[event["trial"]], event["step"]
        curve = Curve(horizon=trial.curve.horizon) if step is None else trial.curve.until(step)
        self.trials[trial.number] = dataclasses.replace(trial, curve=curve)

    def _points(self, event: Event) -> None:
        if self.owners.get(event["trial"]) != event["owner"]:
            return  # from a process that was taken for dead
        curve = self.trials[event["trial"]].curve
        metrics, controls = event["metrics"].items(), event["controls"].items()
        for index in range(max(len(curve) - event["row"], 0), len(event["steps"])):
            curve.append(
                event["steps"][index],
                {name: cells[index] for name, cells in metrics if cells[index] is not None},
                {name: cells[index] for name, cells in controls if cells[index] is not None},
            )

    def _end(self, event: Event) -> None:
        number, state = event["trial"], _STATES[event["state"]]
        if self.owners.pop(number, None) is None:
            return
        trial = self.trials[number]
        curve, seconds = trial.curve, event.get("seconds")
        if final := event.get("final"):
            curve.append(max(event["step"], curve.last_step), final)
        self._put(
            Trial(
                number,
                state,
                trial.config,
                curve,
                trial.seed,
                tuple(event.get("values", ())),
                event.get("violation", 0.0),
                trial.seconds if seconds is None else seconds + (trial.seconds or 0.0),
                trial.origin,
                trial.parent,
                event.get("reason"),
                event.get("forecast"),
                trial.tags,
                event.get("traceback"),
                trial.deaths + event.get("died", False),
                trial.protected,
            )
        )
        if event.get("retry"):
            self.due[number] = False
        if trial.origin != "imported" and (state is State.COMPLETE or state is State.STOPPED):
            self.results += 1
            if state is State.COMPLETE and event["step"] > self.longest:
                self.longest = event["step"]


def can_win(trial: Trial) -> bool:
    """A re-run is evidence on another trial's config, and no candidate of its own."""
    return trial.state is State.COMPLETE and not trial.violation and trial.origin != "rerun"


_APPLY = {
    "settings": Ledger._settings,
    "metadata": Ledger._metadata,
    "alive": Ledger._alive,
    "queue": Ledger._queue,
    "due": Ledger._due,
    "withdraw": Ledger._withdraw,
    "start": Ledger._start,
    "restart": Ledger._restart,
    "rewind": Ledger._rewind,
    "points": Ledger._points,
    "end": Ledger._end,
}
