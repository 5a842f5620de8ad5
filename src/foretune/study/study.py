"""The public face of a study."""

import copy
import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foretune.errors import UnknownNameError, UsageError
from foretune.records.curve import Curve
from foretune.records.protocols import Sampler, Schedule, Stopper
from foretune.records.trial import Config, State, Trial
from foretune.run import Run, as_number, made
from foretune.samplers import make_sampler
from foretune.space import Parameter, Space, pack, unpack
from foretune.stoppers import make_stopper
from foretune.store import checkpoints
from foretune.store.book import Book, locate
from foretune.store.ledger import Event
from foretune.study import outcome, places, results, settings
from foretune.study.attempt import Attempt
from foretune.study.dispatch import Dispatcher, log, trial_seed
from foretune.study.loop import Loop, Source, length_advice, wrong_length
from foretune.study.settings import Limits, Names, whole
from foretune.study.supply import Supply, reruns_of
from foretune.study.worker import Function, Work

if TYPE_CHECKING:
    import polars as pl


class Study:
    """Trials of one function over one space. docs/studies.md describes each argument.

    `Study(store=...)`, with no space, opens a stored study as it is.
    """

    def __init__(
        self,
        space: Mapping[str, Parameter] | Space | None = None,
        *,
        minimize: Names = None,
        maximize: Names = None,
        steps: int | None = None,
        store: places.Store = None,
        name: str | None = None,
        seed: int | None = None,
        sampler: str | Sampler = "auto",
        stopper: str | Stopper | None = "auto",
        schedule: Schedule | None = None,
        constraints: Iterable[Callable[[Config], bool]] | Callable[[Config], bool] = (),
        limits: Limits | None = None,
        extend: bool = False,
        retries: int = 2,
        folder: str | os.PathLike[str] | None = None,
    ) -> None:
        # Whatever can be refused is refused before a file is made.
        space = None if space is None else Space(space, constraints)
        objectives = settings.read_objectives(minimize, maximize)
        ranges = None if limits is None else settings.read_limits(limits)
        steps = None if steps is None else whole("steps", steps, 1)
        seed = None if seed is None else whole("seed", seed, 0)
        retries = whole("retries", retries, 0)
        self.schedule = _checked_schedule(schedule)
        self.stopper = make_stopper(stopper)
        if name is not None and not (isinstance(name, str) and name):
            raise UsageError(f"name= takes a string that is not empty, not {name!r}")
        if space is not None:
            sampler = make_sampler(sampler, space, objectives or settings.read_objectives(True, None))
        elif locate(store) is None:
            raise UsageError("a study needs a space, as in Study({'x': ft.Float(0, 1)}), or a store= to open")
        is_unasked = store is None and steps is not None
        location = locate(places.new_store() if is_unasked else store)
        self._book = book = Book(location, name, create=space is not None)
        self.store = None if book.journal is None else book.journal.database.label  # with no password
        self._ledger = ledger = book.ledger
        self.name = name if book.journal is None else book.journal.name
        if is_unasked:
            log.warning(f"foretune keeps this study in {self.store}; pass that as store= to resume it")
        if space is None and not ledger.settings:
            raise UsageError(f"the study {self.name!r} was never set up; pass its space")

        def changes() -> list[Event]:
            wanted = settings.reconcile(ledger, space, objectives, ranges, steps, seed, extend)
            return [] if repr(wanted) == repr(ledger.settings) else [wanted]

        steps_before = ledger.settings.get("steps")
        if changes():
            with book.writing(sync=True) as events:
                events.extend(changes())
        self.space = Space(Space.from_json(ledger.settings["space"]), constraints) if space is None else space
        self.objectives = ledger.objectives
        self.steps: int | None = ledger.settings["steps"]
        self.seed: int = ledger.settings["seed"]
        self.sampler = make_sampler(sampler, self.space, self.objectives)
        self._folder = places.folder_of(self.store, ledger.settings["token"], folder)
        self._dispatcher = Dispatcher(book, self.space, self.sampler, self.stopper, self._folder, retries)
        self._dispatcher.patrol()
        self._dispatcher.withdraw_misfits()
        if extend and self.steps != steps_before:
            self._dispatcher.recall(lambda: [trial.number for trial in ledger.trials if self._extends(trial)])

    def _extends(self, trial: Trial) -> bool:
        return (
            trial.state is State.COMPLETE and (self._folder / str(trial.number) / checkpoints.FILE).exists()
        )

    @property
    def trials(self) -> list[Trial]:
        """Every trial so far, by number, those of other processes included."""
        self._dispatcher.patrol()
        return list(self._ledger.trials)

    @property
    def best(self) -> Trial | None:
        """The best complete trial within the limits, by the first objective; None until there is one."""
        self._book.refresh()
        best = self._ledger.best
        # People edit this config on the way to their final run, and the record must not change with it.
        return best and dataclasses.replace(best, config=copy.deepcopy(best.config))

    @property
    def front(self) -> list[Trial]:
        """The Pareto front: complete trials within the limits that no other beats on every objective."""
        self._book.refresh()
        return results.front(self._ledger)

    def importance(self, objective: str | None = None) -> dict[str, float]:
        """Each parameter's share of the variation in an objective, by default the first, largest first."""
        from foretune.study.importance import importance

        names = self._dispatcher.names
        if objective is not None and objective not in names:
            raise UnknownNameError(f"{objective!r} is not an objective of this study; choose from {names}")
        index = names.index(objective or names[0])
        return importance(self.space, self.trials, index, self.objectives[index].sign)

    def to_frame(self, *, curves: bool = False) -> "pl.DataFrame":
        """A Polars table with a row for each trial, or with `curves` for each point of each curve."""
        trials = self.trials
        return results.point_table(trials) if curves else results.trial_table(self._ledger)

    @property
    def folder(self) -> Path:
        """The study's own folder, made on first use. Trial n keeps its files in `folder / str(n)`."""
        return made(self._folder)

    @property
    def metadata(self) -> dict[str, Any]:
        """A copy of what `annotate` has stored."""
        self._book.refresh()
        return unpack(pack(self._ledger.metadata))

    def annotate(self, **values: Any) -> None:
        """Store a little plain data with the study."""
        self._book.write({"kind": "metadata", "values": unpack(pack(values))})

    def ask(
        self,
        config: Mapping[str, Any] | None = None,
        schedule: Schedule | None = None,
        seed: int | None = None,
        tags: Mapping[str, Any] | None = None,
    ) -> Run:
        """Start a run, for `tell` to end. With any argument it is a new trial, and is never retried."""
        if config is None and schedule is None and seed is None and tags is None:
            attempt = self._dispatcher.start_next()
        else:
            schedule = _checked_schedule(schedule)
            seed = None if seed is None else whole("seed", seed, 0)
            tags = unpack(pack(dict(tags or {})))
            if config is None:
                attempt = self._dispatcher.start_next(None, seed, tags)
            else:
                attempt = self._dispatcher.start(self.space.check(config), "given", seed, tags)
        assert attempt is not None  # there is no budget here
        attempt.schedule = schedule
        return self._make_run(attempt)

    def _make_run(self, attempt: Attempt) -> Run:
        trial = self._ledger.trials[attempt.number]
        return Run(
            trial.config,
            live=self.space.live,
            steps=self.steps,
            schedule=attempt.schedule or self.schedule,
            seed=trial.seed,
            number=trial.number,
            link=attempt,
        )

    def tell(self, run: Run, value: Any = None, *, error: BaseException | str | None = None) -> Trial:
        """End a run with a result, with its last report, or as failed. A refused result leaves it open."""
        attempt, longest = self._attempt_of(run), self._ledger.longest
        if error is None:
            ending = outcome.Ending(run.step, run.stop_seen, outcome.read_result(value, self.objectives))
        else:
            ending = outcome.raised(run, error)
        trial = self._dispatcher.finish(attempt, ending)
        run.release()
        if complaint := wrong_length(self._dispatcher, trial, longest):
            log.warning(complaint)
        return trial

    def interrupt(self, run: Run, reason: str = "it was interrupted") -> Trial:
        """End a run with no result. It spends no budget and is no evidence against its config."""
        trial = self._dispatcher.interrupt(self._attempt_of(run), reason)
        run.release()
        return trial

    def execute(self, function: Function, run: Run) -> Trial:
        """Call `function` on an asked run and tell the study. Errors and Ctrl-C act as in `optimize`."""
        attempt = self._attempt_of(run)
        Loop(self._dispatcher, self._work(function)).run_here(iter([attempt, None]).__next__, lambda _: run)
        return self._ledger.trials[attempt.number]

    def execute_all(
        self,
        function: Function,
        runs: Iterable[Run],
        *,
        workers: int = 1,
        callback: Callable[[Trial], Any] | None = None,
        proven: bool = False,
    ) -> None:
        """`execute` for many runs. Each is taken from `runs` when a worker is free, so ask in a generator.

        With `proven`, the function is known to work, and failures of the first runs do not stop the rest.
        """
        attempts = map(self._attempt_of, runs)
        self._drive(function, lambda: next(attempts, None), workers, callback, proven)

    def _attempt_of(self, run: Run) -> Attempt:
        attempt = getattr(run, "link", None)
        if not isinstance(attempt, Attempt) or attempt.dispatcher is not self._dispatcher:
            raise UsageError(f"{run!r} did not come from this study; pass the run that its ask() returned")
        if not attempt.open:
            raise UsageError(f"trial {attempt.number} has ended already; tell each run once")
        return attempt

    def enqueue(self, config: Mapping[str, Any], *, again: bool = False) -> None:
        """Have `config` tried before the sampler's. Parameters that it leaves out are drawn at random.

        A config that was queued before is passed over unless `again`, so a script can be run twice.
        """
        given = self.space.check(config, partial=True)
        with self._book.writing(sync=True) as events:
            if again or repr(given) not in self._ledger.ever_queued:
                seed = trial_seed(self.seed, -2 - len(self._ledger.ever_queued))
                events.append({"kind": "queue", "given": given, "config": self.space.complete(given, seed)})

    def add(self, config: Mapping[str, Any], value: Any = None, *, curve: Curve | None = None) -> Trial:
        """Record a result from elsewhere: a value as for `tell`, a curve, or both. It spends no budget."""
        return self._dispatcher.add(
            self.space.check(config), outcome.read_result(value, self.objectives), curve
        )

    def resume(self, *trials: Trial | int) -> None:
        """Have ended trials run again, safe from the stopper: from their checkpoints, if they saved any."""
        with self._book.writing(sync=True) as events:
            for trial in map(self._trial, trials):
                if trial.state is State.RUNNING or trial.origin == "imported":
                    raise UsageError(
                        f"trial {trial.number} is running or imported; only one that ended here resumes"
                    )
                self.space.check(trial.config)
                events.append({"kind": "due", "trial": trial.number, "protected": True})

    def checkpoint(self, trial: Trial | int) -> Any:
        """What the trial last passed to `run.save`, or None."""
        saved = checkpoints.load(self._folder / str(self._trial(trial).number))
        return None if saved is None else saved[0]

    def _trial(self, trial: Trial | int) -> Trial:
        number = whole("a trial's number", trial.number if isinstance(trial, Trial) else trial, 0)
        if number >= len(self._ledger.trials):
            raise UsageError(
                f"there is no trial {number}; the study has {len(self._ledger.trials)}, counted from 0"
            )
        return self._ledger.trials[number]

    def optimize(
        self,
        function: Function,
        trials: int | None = None,
        *,
        more: int | None = None,
        seconds: float | None = None,
        workers: int = 1,
        callback: Callable[[Trial], Any] | None = None,
    ) -> "Study":
        """Run `function` until the study has `trials` trials in all, or `more` than now, or `seconds` are up.

        When the time is up, running trials finish and no more start. `callback` gets each trial as it ends.
        """
        dispatcher, ledger = self._dispatcher, self._ledger
        dispatcher.patrol()
        budget = None if trials is None else whole("trials", trials, 0)
        if more is not None:
            budget = max(budget or 0, ledger.spent) + whole("more", more, 0)
        limit = math.inf if seconds is None else as_number(seconds)
        if limit is None or not limit >= 0:
            raise UsageError(f"seconds must be a number, 0 or more, not {seconds!r}")
        is_finite = all(parameter.size < math.inf for parameter in self.space.parameters.values())
        if budget is None and seconds is None and not is_finite:
            raise UsageError("optimize needs a budget: pass trials=, more= or seconds=")
        if (
            ledger.longest
            and self.steps
            and not settings.is_near(ledger.longest, self.steps)
            and not ledger.due
        ):
            log.warning(length_advice("the longest complete run", ledger.longest, self.steps))
        dispatcher.plan_for(budget)
        supply = Supply(dispatcher, budget, time.monotonic() + limit)
        self._drive(function, supply, workers, callback)
        if not supply.started and budget is not None and ledger.spent >= budget:
            log.warning(
                f"the budget of {budget} trials is already spent (the study has {ledger.spent}, "
                f"{len(ledger.owners)} still running); "
                "pass more= or a larger trials= to go on"
            )
        return self

    def rerun(
        self, function: Function, top: int = 3, seeds: int = 5, *, workers: int = 1
    ) -> list[results.Reruns]:
        """Run the `top` configs to the end on the same `seeds` fresh seeds. The best mean comes first.

        Re-runs spend no budget, and those that exist are not repeated.
        """
        self._dispatcher.patrol()
        leaders = results.ranked(self._ledger)[: whole("top", top, 1)]
        if not leaders:
            raise UsageError("no trial is complete, so there is nothing to re-run; call optimize first")
        self._drive(function, reruns_of(self._dispatcher, leaders, whole("seeds", seeds, 1)), workers, None)
        numbers = {trial.number for trial in leaders}
        return [summary for summary in results.reruns(self._ledger) if summary.trial.number in numbers]

    def _work(self, function: Function) -> Work:
        return Work(function, self.objectives, self.space.live, self.steps, self.schedule)

    def _drive(
        self,
        function: Function,
        source: Source,
        workers: int,
        callback: Callable[[Trial], Any] | None,
        proven: bool = False,
    ) -> None:
        loop = Loop(self._dispatcher, self._work(function), callback, proven)
        if whole("workers", workers, 1) == 1:
            loop.run_here(source, self._make_run)
        else:
            loop.run_in_workers(source, int(workers))
        if self._book.journal is not None:
            self._book.journal.settle()

    def close(self) -> None:
        """Let go of the store. This also happens when the study is dropped."""
        if self._book.journal is not None:
            self._book.journal.close()

    def __enter__(self) -> "Study":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a Study stays in its process; open it in another with Study(store=...)")

    def __repr__(self) -> str:
        aim, count = settings.in_words(self.objectives), len(self._ledger.trials)
        return f"Study({aim}, {count} trials in {self.store or 'memory'})"


def _checked_schedule(schedule: Schedule | None) -> Schedule | None:
    if schedule is not None and (isinstance(schedule, type) or not hasattr(schedule, "plan")):
        raise UsageError(f"schedule= takes a schedule, such as ft.schedules.Cosine(), not {schedule!r}")
    return schedule
