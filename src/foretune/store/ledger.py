"""The state of a study, as its events build it up. docs/store.md lists the events."""

import dataclasses
from collections import deque
from typing import Any

from foretune.errors import UsageError
from foretune.records.curve import Curve
from foretune.records.trial import SOUND, Config, Decision, Objective, State, Trial
from foretune.store.meter import BUDGETED, Meter

Event = dict[str, Any]

_STATES = {state.value: state for state in State}


def takes_budget(trial: Trial) -> bool:
    return trial.state is not State.INTERRUPTED and trial.origin in BUDGETED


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
        self.results = 0  # the trials run here that ended complete, stopped or paused
        self.longest: float = 0  # the furthest step of a complete run
        self.meter = Meter()
        self.paused: set[int] = set()
        self.shelved: dict[int, float | None] = {}  # paused until a budget was spent, and its full runs
        self.saves_first = False  # whether the function saves a state before it reports that state's step
        self._best: Trial | None = None
        self._ranked = 0

    def apply(self, event: Event) -> None:
        _APPLY[event["kind"]](self, event)

    def trial(self, number: int) -> Trial:
        """The trial that a user names."""
        if not 0 <= number < len(self.trials):
            raise UsageError(f"there is no trial {number}; there are {len(self.trials)}, counted from 0")
        return self.trials[number]

    def due_for_budget(self, number: int) -> bool:
        """Whether running this trial again takes one more place in the budget."""
        trial = self.trials[number]
        return trial.state is State.INTERRUPTED and trial.origin in BUDGETED

    @property
    def length(self) -> float:
        """The steps of a full run: the study's, else those of its longest complete run, else 0."""
        return self.settings["steps"] or self.longest

    @property
    def used(self) -> float:
        """The full runs' worth of steps trained. While their length is unknown, each trial counts as one."""
        length = self.length
        return self.meter.total(self.trials) / length if length else float(self.spent)

    def true_step(self, trial: Trial, stamp: float) -> float:
        """The step of a checkpoint. An unbound run that saves first stamps it with the report before."""
        if not self.saves_first or trial.curve.last_step <= stamp:
            return stamp
        steps = trial.curve.steps
        return steps[steps.searchsorted(stamp, side="right")].item()

    def resumes_at(self, trial: Trial) -> float:
        """The step from which the trial would go on if it ran again."""
        return self.true_step(trial, trial.saved_at) if trial.saves and trial.saved_at is not None else 0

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
        self.shelved.pop(trial.number, None)
        (self.paused.add if trial.state is State.PAUSED else self.paused.discard)(trial.number)

    def _amend(self, number: int, **fields: Any) -> None:
        """A change that leaves the trial's state alone."""
        self.trials[number] = dataclasses.replace(self.trials[number], **fields)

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
            protected=origin == "rerun" or event.get("protected", False),
        )
        self.meter.begin(number, 0)
        if "stamp" in event:
            parent = self.trials[event["parent"]]
            step = self.true_step(parent, event["stamp"])
            trial = dataclasses.replace(
                trial, curve=parent.curve.until(step), saves=True, saved_at=event["stamp"], branched_at=step
            )
            trial.curve.horizon = self.settings["steps"]
            self.meter.begin(number, None if len(trial.curve) else 0)
        self.trials.append(trial)
        self.changes.append(number)
        self.spent += origin in BUDGETED
        self._own(event)

    def _restart(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        trial.curve.horizon = self.settings["steps"]
        protected = self.due.pop(trial.number, False) or trial.protected
        self.meter.begin(trial.number, None if len(trial.curve) else 0)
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
        self._amend(trial.number, curve=curve, trained=trial.trained + self.meter.close(trial))
        self.meter.begin(trial.number, step or 0)
        if step is None and (trial.snapshots or trial.branched_at):  # it has lost its checkpoint
            self._amend(trial.number, branched_at=trial.branched_at and 0, snapshots=())

    def _saved(self, event: Event) -> None:
        self._amend(event["trial"], saved_at=event["step"], saves=event["resumable"])

    def _snapshots(self, event: Event) -> None:
        self._amend(event["trial"], snapshots=tuple(event["steps"]))
        self.changes.append(event["trial"])

    def _decision(self, event: Event) -> None:
        trial = self.trials[event["trial"]]
        decision = Decision(
            event["action"], event["reason"], event.get("forecast"), event.get("spread"), event["step"]
        )
        # One list that grows, as the curve does.
        decisions = trial.decisions if isinstance(trial.decisions, list) else []
        if len(decisions) == event["row"]:
            decisions.append(decision)
        if decision.forecast is not None:
            self._amend(
                trial.number, decisions=decisions, forecast=decision.forecast, forecast_spread=decision.spread
            )
            if trial.state is not State.RUNNING:
                self.changes.append(trial.number)  # samplers learn from the forecasts of runs set aside
        elif decisions is not trial.decisions:
            self._amend(trial.number, decisions=decisions)

    def _shelve(self, event: Event) -> None:
        for number in event["trials"]:
            self._put(dataclasses.replace(self.trials[number], state=State.STOPPED, reason=event["reason"]))
            self.shelved[number] = event["compute"]

    def _unshelve(self, event: Event) -> None:
        for number in event["trials"]:
            trial = self.trials[number]
            reason = next(one.reason for one in reversed(trial.decisions) if one.action == "pause")
            self._put(dataclasses.replace(trial, state=State.PAUSED, reason=reason))

    def _points(self, event: Event) -> None:
        if self.owners.get(event["trial"]) != event["owner"]:
            return  # from a process that was taken for dead
        curve = self.trials[event["trial"]].curve
        curve.extend(event["steps"], event["metrics"], event["controls"], max(len(curve) - event["row"], 0))

    def _end(self, event: Event) -> None:
        number, state = event["trial"], _STATES[event["state"]]
        if self.owners.pop(number, None) is None:
            return
        trial = self.trials[number]
        curve, seconds, step = trial.curve, event.get("seconds"), event.get("step", 0)
        if not step and event.get("values") and not len(curve) and trial.origin != "imported":
            step = self.length  # it gave a result and never said how far it had come
        trained = trial.trained + self.meter.close(trial, step)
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
                event.get("forecast", trial.forecast),
                trial.tags,
                event.get("traceback"),
                trial.deaths + event.get("died", False),
                trial.protected,
                trial.forecast_spread,
                trial.decisions,
                trial.saves,
                trial.saved_at,
                trained,
                trial.snapshots,
                trial.branched_at,
            )
        )
        # Only a run that goes to its end shows the order for certain.
        if "saves_first" in event and (state is State.COMPLETE or not self.longest):
            self.saves_first = event["saves_first"]
        if event.get("retry"):
            self.due[number] = False
        if trial.origin != "imported" and state in SOUND:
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
    "saved": Ledger._saved,
    "snapshots": Ledger._snapshots,
    "decision": Ledger._decision,
    "shelve": Ledger._shelve,
    "unshelve": Ledger._unshelve,
    "end": Ledger._end,
}
