"""Calls the user's function on a run, in the study's own process or in a worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foretune.records.curve import Curve
from foretune.records.protocols import Schedule
from foretune.records.trial import Config, Objective
from foretune.run import Run
from foretune.study.outcome import Ending, raised, returned

Function = Callable[[Run], Any]


def call(function: Function, run: Run, objectives: Sequence[Objective]) -> Ending:
    try:
        return returned(run, function(run), objectives)
    except Exception as error:
        return raised(run, error)
    finally:
        run.release()


@dataclass(frozen=True)
class Job:
    number: int
    config: Config
    seed: int
    folder: Path
    schedule: Schedule | None = None  # in place of the study's


@dataclass(frozen=True)
class Work:
    """All that a worker needs to run any trial of a study. It never opens the store."""

    function: Function
    objectives: Sequence[Objective]
    live: Sequence[str]
    steps: int | None
    schedule: Schedule | None

    def __call__(self, job: Job, call_driver: Callable[[Any], Any]) -> Ending:
        link = _Remote(Curve(horizon=self.steps), job.folder, call_driver)
        run = Run(
            job.config,
            live=self.live,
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
    path: Path
    call_driver: Callable[[Any], Any]

    def report(self, step: float, metrics: dict[str, float], controls: dict[str, float]) -> str | None:
        self.curve.append(step, metrics, controls)
        return self.call_driver(("report", step, metrics, controls))

    def rewind(self, step: float) -> None:
        self.curve = self.call_driver(("rewind", step))

    def flush(self) -> None:
        self.call_driver(("flush",))

    def folder(self) -> Path:
        return self.path

    def saved(self, step: float, exact: bool) -> None:
        self.call_driver(("saved", step, exact))

    def note(self, step: float, text: str) -> None:
        self.call_driver(("note", step, text))

    def fetch(self) -> Path:
        self.call_driver(("fetch",))
        return self.path
