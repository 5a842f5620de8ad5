"""Carries out a request: checks all of it, opens its study, and runs the program for each trial."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from foretune.errors import UsageError
from foretune.executors import workers_from
from foretune.guided import Guided
from foretune.messages import log
from foretune.records.trial import State, Trial
from foretune.stoppers import make_stopper
from foretune.store.addresses import MEMORY
from foretune.store.journal import DEFAULT_NAME
from foretune.store.reading import read_study
from foretune.study import Study
from foretune.study.dispatch import SpaceUsedUpError
from foretune.study.settings import read_objectives
from foretune.tuning import identity
from foretune.tuning.command import Call
from foretune.tuning.length import WithLength
from foretune.tuning.metrics import Aim
from foretune.tuning.program import Program
from foretune.tuning.request import Request
from foretune.tuning.secrets import secrets_in

_STAND_IN = Path("FOLDER")  # for a trial's folder, before there is one


class Tuning:
    """Making one refuses whatever can be refused, and writes nothing."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.space = request.space()
        self.store = identity.default_store(request) if request.store is None else request.store
        self.secrets = secrets_in([self.store, *request.command, *map(str, request.env.values())])
        self.secrets += filter(None, [str(request.env.get("PGPASSWORD", ""))])
        self._command = command = request.template()
        command.check(self.space, _STAND_IN)
        self._start = self.space.check(request.start, partial=True) if request.start else None
        # In a process even where there is one worker: it ends the program if this process is killed.
        self._workers = workers_from(
            request.workers, ray=request.ray, threads=request.threads, gpus=request.gpus
        )
        is_parallel = (request.workers or 1) > 1 or (request.ray and request.workers is None)
        if is_parallel and command.shares_log(self.space, reruns=bool(request.rerun)):
            raise UsageError(
                f"trials that run together could all write {request.log}; have the program write into "
                "{folder}, or run it there with --cwd {folder}, or use one worker"
            )
        if self.store == MEMORY:
            raise UsageError("a program's trials are always kept; give --store a file, or leave it out")
        self._aim = Aim(
            read_objectives(request.minimize, request.maximize), list(request.limit_ranges()), request.counter
        )
        self._stopper = _stopper(request)

    def _study(self, store: str, **options: Any) -> Study:
        request = self.request
        return Study(
            self.space,
            minimize=request.minimize,
            maximize=request.maximize,
            steps=request.steps,
            store=store,
            seed=request.seed,
            sampler=request.sampler,
            stopper=self._stopper,
            limits=request.limit_ranges(),
            retries=request.retries,
            **options,
        )

    def preview(self, count: int) -> list[Call]:
        """What the first trials of a new study would start."""
        study, calls = self._study(MEMORY), []
        if self._start:
            study.enqueue(self._start)
        with suppress(SpaceUsedUpError):
            for number in range(count):
                run = study.ask()
                calls.append(self._command.for_trial(run.config, number, run.seed, _STAND_IN))
        return calls

    def open(self) -> Study:
        request = self.request
        ends = request.trials, request.more, request.budget, request.time
        if not self.space.is_finite and all(end is None for end in ends):
            raise UsageError("the search needs an end; pass --trials 40, or --budget or --time")
        # A study takes the space that it is opened with, so another command's is refused before that.
        stored = None
        with suppress(UsageError):  # there is none yet, or opening it will say what is wrong
            stored = read_study(self.store, request.name or DEFAULT_NAME)
        record = identity.record_of(request, self.secrets)
        if stored is not None:
            identity.compare(stored, record, request)
        study = self._study(self.store, name=request.name)
        if study.metadata.get(identity.KEY) != record:
            study.annotate(**{identity.KEY: record})
        return study

    def run(self, study: Study, callback: Callable[[Trial], Any]) -> None:
        request, trials = self.request, study.trials
        if not identity.has_results(trials):
            # Nothing has worked yet, so the fault was the program's: its failures say nothing of the configs.
            for trial in trials:
                if trial.state is State.FAILED:
                    with suppress(UsageError):  # it no longer fits the space
                        study.resume(trial)
        if self._start:
            study.enqueue(self._start)
        program = Program(
            study.folder, self._command, self._aim, self.space.live, request.grace, self.secrets
        )
        study.optimize(
            program,
            request.trials,
            more=request.more,
            budget=request.budget,
            seconds=request.time,
            workers=self._workers,
            trial_seconds=request.trial_time,
            callback=callback,
        )
        if request.rerun and study.best:
            log.warning(f"running the best configs again, on {request.rerun} fresh seeds each")
            study.rerun(program, seeds=request.rerun, workers=self._workers, trial_seconds=request.trial_time)


def _stopper(request: Request) -> Any:
    if request.stopper == "auto" and request.sampler == "pbt":
        return "auto"  # it is its own stopper
    if request.stopper in ("auto", "guided"):
        return WithLength(Guided() if request.false_stops is None else Guided(request.false_stops))
    if request.false_stops is not None:
        raise UsageError(f"--false-stops does not apply to --stopper {request.stopper}; leave one out")
    return make_stopper(request.stopper)
