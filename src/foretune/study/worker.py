"""Calls the user's function on a run, in the study's own process or in a worker."""

import errno
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foretune.executors.folders import Folder
from foretune.records.curve import Curve
from foretune.records.protocols import Schedule
from foretune.records.trial import Config, Objective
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


@dataclass(frozen=True)
class Work:
    """All that a worker needs to run any trial of a study. It never opens the store."""

    function: Function
    objectives: Sequence[Objective]
    live: Sequence[str]
    steps: int | None
    schedule: Schedule | None
    ranges: Mapping[str, tuple[float, float]] | None = None

    def __call__(self, job: Job, folder: Folder, call_driver: Callable[[Any], Any]) -> Ending | Outage:
        link = _Remote(Curve(horizon=self.steps), folder, call_driver)
        run = Run(
            job.config,
            live=self.live,
            ranges=self.ranges,
            steps=self.steps,
            schedule=job.schedule or self.schedule,
            seed=job.seed,
            number=job.number,
            link=link,
        )
        return call(self.function, run, self.objectives)


@dataclass
class _Remote:
    """A `Link` that passes each call on to the trial's `Attempt` in the driver, and mirrors the curve."""

    curve: Curve
    files: Folder
    call_driver: Callable[[Any], Any]

    def report(self, step: float, metrics: dict[str, float], controls: dict[str, float]) -> str | None:
        self.curve.append(step, metrics, controls)
        return self.call_driver(("report", step, metrics, controls))

    def rewind(self, step: float) -> None:
        self.curve = self.call_driver(("rewind", step))

    def flush(self) -> None:
        self.call_driver(("flush",))

    def folder(self) -> Path:
        return self.files.path

    def saved(self, step: float, exact: bool) -> None:
        self.files.send()
        self.call_driver(("saved", step, exact))

    def note(self, step: float, text: str) -> None:
        self.call_driver(("note", step, text))

    def fetch(self) -> Path:
        self.call_driver(("fetch",))
        return self.files.path
