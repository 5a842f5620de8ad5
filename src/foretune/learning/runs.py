"""Real runs by name: a run that the study already holds is never made again."""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from foretune.errors import UsageError
from foretune.records.protocols import Schedule
from foretune.records.trial import Config, State, Trial
from foretune.run import Run, as_number
from foretune.study.dispatch import SpaceUsedUpError
from foretune.study.study import Study

Progress = Callable[[str, int, int], None]
"""Takes the name of a stage, how much of it is done, and its size."""

_POPULATION = 32
_SAMPLED_TOGETHER = 8  # a sampler does best when it sees each result before it proposes again
_ENDED = (State.COMPLETE, State.DIVERGED, State.FAILED)
_STREAK = 6  # failures in a row that look like a broken function and not like bad settings


class _StreakError(UsageError):
    """Leaves a batch early."""


def own_trials(study: Study) -> list[Trial]:
    """The ended trials of the search in hand, without those that it has set aside."""
    metadata = study.metadata
    return [
        trial
        for trial in study.trials[metadata.get("first trial", 0) :]
        if "stage" in trial.tags
        and trial.state in _ENDED
        and trial.number not in metadata.get("set aside", ())
    ]


@dataclass(frozen=True)
class Request:
    """A run to make. The sampler picks a missing config, and the schedule defaults to linear decay."""

    config: Config | None = None
    schedule: Schedule | None = None
    seed: int | None = None


@dataclass(frozen=True)
class RealRuns:
    study: Study
    train: Callable[[Run], Any]
    population: Callable[[Sequence[Run]], Any] | None = None
    workers: int = 1
    progress: Progress = lambda stage, done, total: None
    _completed: set[int] = field(default_factory=set, init=False)  # by this object, so `train` works today

    def generator(self, stage: str) -> np.random.Generator:
        """Each stage has its own random numbers, so that a resumed search draws the same."""
        return np.random.default_rng([self.study.seed, zlib.crc32(stage.encode())])

    def seeds(self, stage: str, count: int) -> list[int]:
        return self.generator(f"{stage} seeds").integers(2**31, size=count).tolist()

    def common_seeds(self, count: int) -> list[int]:
        """For the runs that explore. A seed's luck is much the same under all schedules, and so cancels."""
        return self.seeds("common", count)

    def get(self, stage: str, requests: Sequence[Request]) -> list[Trial]:
        """A trial for each request, in order. There are fewer only if the sampler has used the space up."""
        ended = {t.tags["index"]: t for t in own_trials(self.study) if t.tags["stage"] == stage}
        streak: list[Trial] = []
        watching = True

        def keep(trial: Trial) -> None:
            if trial.state in _ENDED:
                ended[trial.tags["index"]] = trial
                self.progress(stage, len(ended), len(requests))
            if trial.state is State.COMPLETE:
                self._completed.add(trial.number)
            if trial.state is not State.FAILED:
                streak.clear()
            elif self.study.best:  # before any success, the study has its own guard
                streak.append(trial)
            if len(streak) == _STREAK and watching:
                raise _StreakError
            if complaint := flaw(self.study, trial):
                raise UsageError(f"trial {trial.number} {complaint}")

        for _ in range(4):  # a run that is cut short, as when its worker dies, is asked for again
            asks = [
                vars(request) | {"tags": {"stage": stage, "index": index}}
                for index, request in enumerate(requests)
                if index not in ended
            ]
            if asks:
                self.progress(stage, len(ended), len(requests))
                try:
                    self._make(asks, keep)
                except _StreakError:
                    self.stop_if_broken(streak)
                    watching = False
        if any(index not in ended and request.config for index, request in enumerate(requests)):
            raise UsageError(
                f"a run of '{stage}' keeps losing its worker: look for a crash or a lack of memory"
            )
        return [ended[index] for index in range(len(requests)) if index in ended]

    def stop_if_broken(self, failed: Sequence[Trial]) -> None:
        """After runs that all raised, repeat one that worked. If that raises too, the function has broken.

        The failures are then set aside, so that a full disk or a lost GPU does not burn the budget.
        """
        sound = [trial for trial in own_trials(self.study) if trial.state is State.COMPLETE]
        if not sound:
            return
        run = self.study.ask(sound[0].config, seed=sound[0].seed, tags={"repeats": sound[0].number})
        self.study.execute_all(self.train, [run], proven=True)
        if self.study.trials[-1].state is State.FAILED:
            aside = [*self.study.metadata.get("set aside", []), *(trial.number for trial in failed)]
            self.study.annotate(**{"set aside": aside})
            raise UsageError(
                f"the last {len(failed)} runs failed, as does one that worked before ({failed[-1].reason}): "
                f"they spent no budget, so mend the cause and go on with the store {self.study.store}"
            )

    def _make(self, asks: list[dict[str, Any]], keep: Callable[[Trial], None]) -> None:
        asked = self._asked(asks)
        if self.population is None or self.workers > 1:
            train = partial(_by_last_report, self.train, self.study.objectives[0].name)
            self.study.execute_all(
                train, asked, workers=self.workers, callback=keep, proven=bool(self._completed)
            )
            return
        while runs := list(islice(asked, _POPULATION if asks[0]["config"] else _SAMPLED_TOGETHER)):
            try:
                self.population(runs)
            except BaseException:
                for run in runs:
                    self.study.interrupt(run)
                raise
            for trial in [self.study.tell(run) for run in runs]:
                keep(trial)

    def _asked(self, asks: list[dict[str, Any]]) -> Iterator[Run]:
        try:
            yield from (self.study.ask(**arguments) for arguments in asks)
        except SpaceUsedUpError:
            return


def _by_last_report(train: Callable[[Run], Any], objective: str, run: Run) -> Any:
    """A policy aims at the last report, so a finite number that the function returns must not replace it."""
    returned = train(run)
    number = as_number(returned)
    diverged = number is not None and not math.isfinite(number)
    return returned if diverged or run.curve.last(objective) is None else None


def flaw(study: Study, trial: Trial) -> str | None:
    """Why a policy could learn nothing from runs like this complete one."""
    if trial.state is not State.COMPLETE:
        return None
    name, curve = study.objectives[0].name, trial.curve
    if name not in curve.metric_names or not curve.series(name)[0][-1] > 0:
        return f"did not report {name!r} during training: call run.report({{{name!r}: ...}}) once an epoch"
    if unread := [live for live in study.space.live if live in trial.config.keys() - curve.control_names]:
        return f"never applied {unread}: call run.bind(optimizer, model), or read run.controls"
    return None
