"""Calls the user's function on a run, in the study's own process or in a worker."""

import errno
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from foretune.executors.folders import Folder
from foretune.links.link import Link, Remote
from foretune.records.curve import Curve
from foretune.records.protocols import Schedule
from foretune.records.trial import Config, Objective, Trial
from foretune.run import Run
from foretune.store.addresses import StoreError, masked
from foretune.study.outcome import Ending, raised, returned

Function = Callable[[Run], Any]


@dataclass(frozen=True)
class Outage:
    """A run could not write to the disk or the store. That says nothing of its config."""

    cause: str


def call(function: Function, run: Run, objectives: Sequence[Objective]) -> Ending | Outage:
    try:
        return returned(run, function(run), objectives)
    except Exception as error:
        return _outage(error) or _outage(error.__cause__ or error.__context__) or raised(run, error)
    finally:
        run.release()


def _outage(error: BaseException | None) -> Outage | None:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Outage(f"the disk is full ({masked(str(error))}); make room")
    return Outage(str(error)) if isinstance(error, StoreError) else None


@dataclass(frozen=True)
class Job:
    number: int
    config: Config
    seed: int
    schedule: Schedule | None = None  # in place of the study's


@dataclass(frozen=True, slots=True)
class Blueprint:
    """What all runs of a study share. Unlike the space, it holds no constraint that might not pickle."""

    live: Sequence[str]
    ranges: Mapping[str, tuple[float, float]]
    steps: int | None
    schedule: Schedule | None

    def run(self, trial: Job | Trial, schedule: Schedule | None, link: Link) -> Run:
        return Run(
            trial.config,
            live=self.live,
            ranges=self.ranges,
            steps=self.steps,
            schedule=schedule or self.schedule,
            seed=trial.seed,
            number=trial.number,
            link=link,
        )


@dataclass(frozen=True)
class Work:
    """All that a worker needs to run any trial of a study. It never opens the store."""

    function: Function
    objectives: Sequence[Objective]
    blueprint: Blueprint

    def __call__(self, job: Job, folder: Folder, call_driver: Callable[[Any], Any]) -> Ending | Outage:
        link = _ToDriver(Curve(horizon=self.blueprint.steps), folder, call_driver)
        return call(self.function, self.blueprint.run(job, job.schedule, link), self.objectives)


class _ToDriver(Remote):
    """Passes each call on to the trial's `Attempt` in the driver."""

    def __init__(self, curve: Curve, files: Folder, call_driver: Callable[[Any], Any]) -> None:
        super().__init__(curve, files.path)
        self._files, self._call_driver = files, call_driver

    def _call(self, *request: Any) -> Any:
        return self._call_driver(request)

    def saved(self, step: float, exact: bool) -> None:
        self._files.send()
        super().saved(step, exact)
