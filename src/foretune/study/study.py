"""The public face of a study."""

import copy
import dataclasses
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from foretune.errors import UnknownNameError, UsageError
from foretune.executors import Workers
from foretune.messages import log
from foretune.records.curve import Curve
from foretune.records.numbers import whole
from foretune.records.protocols import Sampler, Schedule, Stopper
from foretune.records.trial import Trial
from foretune.run import Run
from foretune.samplers import make_sampler
from foretune.schedules import Table
from foretune.space import Parameter, Space, pack, unpack
from foretune.space.tree import Constraint
from foretune.store import checkpoints, places
from foretune.store.ledger import Ledger
from foretune.study import ancestry, branching, importing, opening, outcome, results, settings
from foretune.study.complaints import first_complaint
from foretune.study.dispatch import Dispatcher
from foretune.study.runner import Runner
from foretune.study.settings import Limits, Names
from foretune.study.supply import Supply, reruns_of
from foretune.study.worker import Function

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from foretune.views.view import View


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
        constraints: Sequence[Constraint] | Constraint = (),
        limits: Limits | None = None,
        extend: bool = False,
        retries: int = 2,
        folder: str | os.PathLike[str] | None = None,
    ) -> None:
        # Whatever can be refused is refused before a file is made.
        space = None if space is None else Space(space, constraints)
        wanted = settings.Wanted.read(space, minimize, maximize, limits, steps, seed, extend)
        retries = whole("retries", retries, 0)
        self.schedule = settings.checked_schedule(schedule)
        self.stopper = opening.named_stopper(stopper)
        if space is not None:
            sampler = make_sampler(sampler, space, wanted.objectives or settings.read_objectives(True, None))
        self._book = book = opening.open_book(store, name, wanted)
        self.store = None if book.journal is None else book.journal.database.label  # with no password
        self.name = name if book.journal is None else book.journal.name
        self._ledger = ledger = book.ledger
        is_extended = opening.store_settings(book, wanted)
        self.space = Space(Space.from_json(ledger.settings["space"]), constraints) if space is None else space
        self.objectives = ledger.objectives
        self.steps: int | None = ledger.settings["steps"]
        self.seed: int = ledger.settings["seed"]
        self.sampler = make_sampler(sampler, self.space, self.objectives)
        branching.check(self.sampler, self.steps)
        if stopper == "auto":
            self.stopper = opening.default_stopper(self.sampler, self.steps)
        self._folder = places.folder_of(self.store, ledger.settings["token"], folder)
        if folder is None:
            book.keep_checkpoints(self._folder)
        self._dispatcher = Dispatcher(
            book, self.space, self.sampler, self.stopper, self.schedule, self._folder, retries
        )
        self._runner = Runner(self._dispatcher, self.store)
        opening.tidy(self._dispatcher, is_extended)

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

    @property
    def ledger(self) -> Ledger:
        """The study's state as last read, for foretune's own displays. It must not be changed."""
        return self._ledger

    @property
    def used(self) -> float:
        """The compute spent so far in full runs, as `budget=` counts it: steps trained over `steps`."""
        self._book.refresh()
        return self._ledger.used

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
        from foretune.study import tables

        self._dispatcher.patrol()
        return tables.point_table(list(self._ledger.trials)) if curves else tables.trial_table(self._ledger)

    def plot(
        self,
        figure: str | None = None,
        *,
        metric: str | None = None,
        objective: str | None = None,
        against: str | None = None,
        log: bool = False,
    ) -> "Figure":
        """The dashboard's figures as one Matplotlib figure, or only the one that is named.

        They are "curves" (of `metric`, on a `log` scale), "best", "stops", "controls", "parallel",
        "importance" (of `objective`) and "pareto" (of `objective` and `against`).
        """
        from foretune.views.figures import Options, plot

        return plot(self._view(), figure, Options(metric, objective, against, log))

    def report(self, path: str | os.PathLike[str]) -> Path:
        """Write the figures and the trials as one HTML file that needs no other."""
        from foretune.views.figures import Options
        from foretune.views.report import report

        path = Path(path).expanduser()
        if path.suffix.lower() not in (".html", ".htm"):
            raise UsageError(f"{path}: the name of a report ends in .html")
        if not path.parent.is_dir():
            raise UsageError(f"{path}: there is no folder {path.parent} to write it to: make it first")
        path.write_bytes(report(self._view(), Options()))
        return path

    def _view(self) -> "View":
        from foretune.store.reading import snapshot
        from foretune.views.sources import title_of
        from foretune.views.view import View

        self._dispatcher.patrol()
        with self._book.lock:
            return View(title_of(self.store, self.name), snapshot(self._ledger))

    @property
    def folder(self) -> Path:
        """The study's own folder, made on first use. Trial n keeps its files in `folder / str(n)`."""
        return places.made(self._folder)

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
            schedule = settings.checked_schedule(schedule)
            seed = None if seed is None else whole("seed", seed, 0)
            tags = unpack(pack(dict(tags or {})))
            if config is None:
                attempt = self._dispatcher.start_next(seed=seed, tags=tags)
            else:
                attempt = self._dispatcher.start(self.space.check(config), "given", seed, tags)
        assert attempt is not None  # there is no budget here
        attempt.schedule = schedule
        return self._runner.run_of(attempt)

    def tell(self, run: Run, value: Any = None, *, error: BaseException | str | None = None) -> Trial:
        """End a run with a result, with its last report, or as failed. A refused result leaves it open."""
        attempt, longest = self._runner.attempt_of(run), self._ledger.longest
        if error is None:
            ending = outcome.Ending(run.step, run.stop_seen, outcome.read_result(value, self.objectives))
        else:
            ending = outcome.raised(run, error)
        trial = self._dispatcher.finish(attempt, ending)
        run.release()
        if complaint := first_complaint(self._dispatcher, trial, longest):
            log.warning(complaint)
        return trial

    def interrupt(self, run: Run, reason: str = "it was interrupted") -> Trial:
        """End a run with no result. It spends no budget and is no evidence against its config."""
        trial = self._dispatcher.interrupt(self._runner.attempt_of(run), reason)
        run.release()
        return trial

    def execute(self, function: Function, run: Run) -> Trial:
        """Call `function` on an asked run and tell the study. Errors and Ctrl-C act as in `optimize`."""
        return self._runner.execute(function, run)

    def execute_all(
        self,
        function: Function,
        runs: Iterable[Run],
        *,
        workers: Workers = 1,
        trial_seconds: float | None = None,
        callback: Callable[[Trial], Any] | None = None,
        proven: bool = False,
    ) -> None:
        """`execute` for many runs. Each is taken from `runs` when a worker is free, so ask in a generator.

        With `proven`, the function is known to work, and failures of the first runs do not stop the rest.
        """
        attempts = map(self._runner.attempt_of, runs)
        self._runner.drive(function, lambda: next(attempts, None), workers, trial_seconds, callback, proven)

    def keeping_workers(self) -> AbstractContextManager[None]:
        """In this block, a call with the same function object and `workers` as the last takes its workers."""
        return self._runner.pools.keeping()

    def enqueue(self, config: Mapping[str, Any], *, again: bool = False) -> None:
        """Have `config` tried before the sampler's. Parameters that it leaves out are drawn at random.

        A config that was queued before is passed over unless `again`, so a script can be run twice.
        """
        self._dispatcher.enqueue(self.space.check(config, partial=True), again)

    def add(self, config: Mapping[str, Any], value: Any = None, *, curve: Curve | None = None) -> Trial:
        """Record a result from elsewhere: a value as for `tell`, a curve, or both. It spends no budget."""
        return importing.add(self._dispatcher, config, value, curve)

    def add_all(self, trials: Iterable[Trial]) -> list[Trial]:
        """Record ended trials from elsewhere with their own states, all or none. They get new numbers."""
        return importing.add_all(self._dispatcher, trials)

    def resume(self, *trials: Trial | int) -> None:
        """Have ended trials run again, safe from the stopper: from their checkpoints, if they saved any."""
        self._dispatcher.resume(map(_number, trials))

    def checkpoint(self, trial: Trial | int) -> Any:
        """What the trial last passed to `run.save`, or None."""
        saved = checkpoints.load(self._dispatcher.files_of(self._ledger.trial(_number(trial)).number))
        return None if saved is None else saved[0]

    def schedule_of(self, trial: Trial | int) -> Table:
        """The controls of a trial from step 0, through its ancestors, as a schedule for another run."""
        self._book.refresh()
        return ancestry.schedule(self._ledger, self._ledger.trial(_number(trial)), self.schedule)

    def optimize(
        self,
        function: Function,
        trials: int | None = None,
        *,
        more: int | None = None,
        budget: float | None = None,
        seconds: float | None = None,
        workers: Workers = 1,
        trial_seconds: float | None = None,
        callback: Callable[[Trial], Any] | None = None,
    ) -> "Study":
        """Run `function` until the study has `trials` trials in all, or `more` than now, or `seconds` are up.

        `budget` is the compute in all, in full runs. When the time is up, running trials finish and no more
        start. `workers` is a count, `Processes` or `Ray`. A trial that runs for `trial_seconds` is killed,
        and fails. `callback` gets each trial as it ends or is paused.
        """
        self._runner.backlog.write()
        self._dispatcher.patrol()
        supply = Supply.read(self._dispatcher, trials, more, budget, seconds)
        self._runner.drive(function, supply, workers, trial_seconds, callback)
        supply.say_if_spent()
        return self

    def rerun(
        self,
        function: Function,
        top: int = 3,
        seeds: int = 5,
        *,
        workers: Workers = 1,
        trial_seconds: float | None = None,
    ) -> list[results.Reruns]:
        """Run the `top` configs to the end on the same `seeds` fresh seeds. The best mean comes first.

        Re-runs spend no budget, and those that exist are not repeated.
        """
        self._dispatcher.patrol()
        leaders = results.ranked(self._ledger)[: whole("top", top, 1)]
        if not leaders:
            raise UsageError("no trial is complete, so there is nothing to re-run; call optimize first")
        source = reruns_of(self._dispatcher, leaders, whole("seeds", seeds, 1))
        self._runner.drive(function, source, workers, trial_seconds)
        numbers = {trial.number for trial in leaders}
        return [summary for summary in results.reruns(self._ledger) if summary.trial.number in numbers]

    def close(self) -> None:
        """Let go of the store. This also happens when the study is dropped."""
        if self._book.journal is not None:
            self._runner.backlog.write()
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


def _number(trial: Trial | int) -> int:
    return whole("a trial's number", trial.number if isinstance(trial, Trial) else trial, 0)
