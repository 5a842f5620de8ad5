"""One attempt at a trial: takes its reports, decides on stopping, and judges its end."""

import dataclasses
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from foretune.errors import UsageError
from foretune.records.curve import Curve
from foretune.records.protocols import Schedule
from foretune.records.trial import Decision
from foretune.stoppers.divergence import Divergence
from foretune.store import checkpoints
from foretune.store.ledger import Event
from foretune.study import branching
from foretune.study.decisions import StopperError, decision_event, judged_after, opinion
from foretune.study.outcome import Ending, NotReportedError, measure, violation
from foretune.study.settings import is_near

if TYPE_CHECKING:
    from foretune.study.dispatch import Dispatcher


class _Order:
    """Tells whether a run that does not count its own steps saves each state before it reports it."""

    __slots__ = ("_ahead", "_alternates", "is_inexact")

    def __init__(self) -> None:
        self.is_inexact = False
        self._ahead = False
        self._alternates = True

    def saved(self, exact: bool) -> None:
        self.is_inexact = not exact
        self._alternates, self._ahead = self._alternates and not self._ahead, True

    def reported(self) -> None:
        self._alternates, self._ahead = self._alternates and self._ahead, False

    @property
    def saves_first(self) -> bool:
        return self._alternates and not self._ahead


class Attempt:
    """The `Link` of a run in a study."""

    def __init__(self, dispatcher: "Dispatcher", number: int, curve: Curve) -> None:
        self.dispatcher = dispatcher
        self.number = number
        self.curve = curve
        self.began = time.perf_counter()
        self.open = True
        self.reason: str | None = None
        self.schedule: Schedule | None = None  # its own, where it was asked for with one
        self._watches: list[Divergence] = []  # made at the first report, which most black boxes never make
        self._pausing = False
        self._loads = False
        self._order = _Order()
        self._judged_after, self._must_save = -math.inf, False
        # A run that starts again keeps its old points until it is known whether it goes on from them.
        self.stale = bool(len(self.curve))
        if self.stale:
            self.curve = Curve(horizon=self.curve.horizon)
            trial = dispatcher.ledger.trials[number]
            self._judged_after = judged_after(trial)
            # Or else a run whose checkpoint lags could be paused, and redo the same steps, again and again.
            self._must_save = trial.saves and dispatcher.ledger.resumes_at(trial) < self._judged_after

    def folder(self) -> Path:
        return self.dispatcher.folder / str(self.number)

    def flush(self) -> None:
        if self.stale:
            self.rewind(None)
        if (journal := self.dispatcher.book.journal) is not None:
            journal.flush(sync=True)

    def fetch(self) -> Path:
        self._loads = True
        return self.folder()

    def saved(self, step: float, exact: bool) -> None:
        self._require_open()
        self._order.saved(exact)
        self._must_save = False
        dispatcher = self.dispatcher
        # A function that never loads would start afresh, and an asker's own schedule would be lost.
        resumable = self._loads and self.schedule is None
        if dispatcher.owns(self.number):
            dispatcher.book.copies.put(self.folder() / checkpoints.FILE)
        with dispatcher.book.writing() as events:
            if dispatcher.owns(self.number):
                events.append({"kind": "saved", "trial": self.number, "step": step, "resumable": resumable})
        if events and resumable:
            branching.offer(dispatcher, self.number, step)

    def rewind(self, step: float | None) -> None:
        self._require_open()
        ledger = self.dispatcher.ledger
        with self.dispatcher.book.writing() as events:
            if self.dispatcher.owns(self.number):
                step = None if step is None else ledger.true_step(ledger.trials[self.number], step)
                events.append({"kind": "rewind", "trial": self.number, "step": step})
        if events:
            self.curve = ledger.trials[self.number].curve
        self.stale = False
        self._review()

    def _review(self) -> None:
        self._watches = []
        for point in self.curve:
            self._watch(point.step, point.metrics)

    def report(self, step: float, metrics: dict[str, float], controls: dict[str, float]) -> str | None:
        self._require_open()
        if self.stale:
            self.rewind(None)
        dispatcher, book = self.dispatcher, self.dispatcher.book
        with book.lock:
            self.curve.append(step, metrics, controls)
            if book.journal is not None:
                book.journal.report((self.number, len(self.curve) - 1, step, metrics, controls))
                book.absorb()
            self._order.reported()
            ruin = self._watch(step, metrics)
            self.reason = self.reason or ruin
            if self.reason is None and dispatcher.stopper is not None and not self._at_end(step):
                self._consult(step)
        return self.reason

    def _consult(self, step: float) -> None:
        dispatcher = self.dispatcher
        trial = dispatcher.ledger.trials[self.number]
        if trial.protected or step <= self._judged_after or self._must_save:
            return
        try:
            decision = opinion(dispatcher.stopper, trial, dispatcher.search)
        except StopperError as error:
            decision, self._judged_after = Decision("go on", f"{error}; the run is left alone"), math.inf
        if decision is None:
            return
        if decision.action == "pause" and not trial.saves:
            decision = dataclasses.replace(decision, action="stop")
        self._record(decision, step)
        if decision.action != "go on":
            self.reason, self._pausing = decision.reason, decision.action == "pause"

    def note(self, step: float, text: str) -> None:
        self._record(Decision("go on", text), step)

    def _record(self, decision: Decision, step: float) -> None:
        dispatcher = self.dispatcher
        with dispatcher.book.writing() as events:
            if dispatcher.owns(self.number):
                events.append(decision_event(dispatcher.ledger.trials[self.number], decision, step))

    def _require_open(self) -> None:
        if not self.open:
            raise UsageError(f"trial {self.number} has ended already; ask the study for a new run")

    def _watch(self, step: float, metrics: Mapping[str, float]) -> str | None:
        """A reason to stop, if the run has diverged for good."""
        if not self._watches:
            search = self.dispatcher.search
            self._watches = [Divergence(objective, search.steps) for objective in search.objectives]
        ruin = None
        for watch in self._watches:
            if watch.objective.name in metrics:
                watch.see(step, metrics[watch.objective.name])
            if watch.hopeless:
                ruin = ruin or watch.trouble
        return ruin

    def _at_end(self, step: float) -> bool:
        """Runs may all end a little short of `steps`, when they count from zero or drop a partial epoch."""
        steps, usual = self.dispatcher.search.steps, self.dispatcher.ledger.longest
        if steps is None:
            return 0 < usual == step
        return step >= steps or (0 < usual <= step and is_near(usual, steps))

    def judge_import(self, curve: Curve, returned: dict[str, float]) -> Event:
        self.curve = curve
        self._review()
        return self.judge(Ending(curve.last_step, False, returned)) | {"seconds": None}

    def judge(self, ending: Ending) -> Event:
        """The event that ends the trial. Raises where the result lacks something that the study needs."""
        final, step = ending.returned, ending.step
        event: Event = {
            "kind": "end",
            "trial": self.number,
            "step": step,
            "seconds": time.perf_counter() - self.began,
        }
        trouble = None
        for watch in self._watches:
            trouble = trouble or watch.trouble
        if ending.error is not None:
            state, reason = (
                ("diverged", f"{trouble}, then {ending.error}") if trouble else ("failed", ending.error)
            )
            return event | {"state": state, "reason": reason, "traceback": ending.traceback}
        if self._order.is_inexact:
            event["saves_first"] = self._order.saves_first
        names, limits = self.dispatcher.names, self.dispatcher.ledger.settings["limits"]
        steps_known = self.dispatcher.search.steps is not None
        cut_short = self.reason is not None and (ending.stop_seen or steps_known) and not self._at_end(step)
        values: list[float] = []
        try:
            values = measure(names, self.curve, final)
            if not all(map(math.isfinite, values)):
                name, value = next(
                    pair for pair in zip(names, values, strict=True) if not math.isfinite(pair[1])
                )
                trouble = trouble or f"{name} is {value}"
            if limits and not trouble:
                event["violation"] = violation(limits, self.curve, final)
        except NotReportedError:
            if not (trouble or cut_short):  # such a run may not have got as far as measuring everything
                raise
        event["values"] = values
        if final:
            # What was returned joins the curve, unless it has a series there: it may be a best or a mean.
            reported = self.curve.metric_names
            event["final"] = (
                {name: final[name] for name in final if name not in reported} if reported else final
            )
        if trouble or cut_short:
            state = "diverged" if trouble else "paused" if self._pausing else "stopped"
            return event | {"state": state, "reason": trouble or self.reason}
        event["state"] = "complete"
        return event
