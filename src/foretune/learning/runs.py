"""Real runs by name: a run that the study already holds is never made again."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np

from foretune.errors import UsageError
from foretune.executors import Workers
from foretune.records.numbers import as_number
from foretune.records.protocols import Schedule
from foretune.records.trial import Config, State, Trial
from foretune.run import Run
from foretune.study.dispatch import SpaceUsedUpError
from foretune.study.study import Study

Progress = Callable[[str, int, int], None]
"""Takes the name of a stage, how much of it is done, and its size."""

Stored = TypeVar("Stored")

CHECK = "check"  # the stage of the fresh runs that score an answer; no recipe reads them
_POPULATION = 32
_PROPOSED_TOGETHER = 8  # at most: a model does best when it sees each result before it proposes again
_ENDED = (State.COMPLETE, State.DIVERGED, State.FAILED)
_STREAK = 6  # failures in a row that look like a broken function and not like bad settings


class _StreakError(UsageError):
    """Leaves a batch early."""


def counts_updates(stage: str) -> bool:
    """Whether a stage's progress is in a network's updates, as in "round 1: policy", and not in real runs."""
    return ":" in stage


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
    tags: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class RealRuns:
    study: Study
    train: Callable[[Run], Any]
    population: Callable[[Sequence[Run]], Any] | None = None
    workers: Workers = 1
    progress: Progress = lambda stage, done, total: None
    _completed: set[int] = field(default_factory=set, init=False)  # by this object, so `train` works today

    @property
    def leg(self) -> int:
        """The trial at which the search was last given more runs; 0 if it never was."""
        return int(self.study.metadata.get("leg", 0))

    @property
    def spent_before(self) -> int:
        """The runs that ended before this leg."""
        leg = self.leg
        return sum(trial.number < leg for trial in own_trials(self.study))

    def key(self, name: str) -> str:
        """A name that no other leg uses."""
        return f"{name} from {leg}" if (leg := self.leg) else name

    def remember(self, name: str, decide: Callable[[], Stored]) -> Stored:
        """Plain data that is decided once in a leg, whatever models and earlier runs a later call has."""
        key = self.key(f"{name} at {self.study.metadata.get('first trial', 0)}")
        if key not in self.study.metadata:
            self.study.annotate(**{key: decide()})
        stored: Stored = self.study.metadata[key]
        return stored

    def generator(self, stage: str) -> np.random.Generator:
        """Each stage has its own random numbers, so that a resumed search draws the same."""
        return np.random.default_rng([self.study.seed, zlib.crc32(stage.encode())])

    def seeds(self, stage: str, count: int) -> list[int]:
        return self.generator(self.key(f"{stage} seeds")).integers(2**31, size=count).tolist()

    def common_seeds(self, count: int) -> list[int]:
        """For the runs that explore. A seed's luck is much the same under all schedules, and so cancels."""
        return self.generator("common seeds").integers(2**31, size=count).tolist()

    def get(self, stage: str, requests: Sequence[Request | Callable[[], Request]]) -> list[Trial]:
        """A trial for each request, in order. There are fewer only if the sampler has used the space up.

        A request that is a function is called when its run is about to start.
        """
        leg = self.leg
        ended = {
            trial.tags["index"]: trial
            for trial in own_trials(self.study)
            if trial.tags["stage"] == stage and trial.number >= leg
        }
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
            if missing := {index: one for index, one in enumerate(requests) if index not in ended}:
                self.progress(stage, len(ended), len(requests))
                try:
                    self._make(stage, missing, keep)
                except _StreakError:
                    self.stop_if_broken(streak)
                    watching = False
        if any(index not in ended and (callable(one) or one.config) for index, one in enumerate(requests)):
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
        self.study.execute_all(self.train, [run], workers=self.workers, proven=True)
        if self.study.trials[-1].state is State.FAILED:
            aside = [*self.study.metadata.get("set aside", []), *(trial.number for trial in failed)]
            self.study.annotate(**{"set aside": aside})
            raise UsageError(
                f"the last {len(failed)} runs failed, as does one that worked before ({failed[-1].reason}): "
                f"they spent no budget, so mend the cause and go on with the store {self.study.store}"
            )

    def all_bad(self) -> UsageError:
        """The error for a search with no complete run. The next call begins again."""
        trials = own_trials(self.study)
        self.study.annotate(**{"first trial": len(self.study.trials)})
        return UsageError(
            f"all of the first {len(trials)} runs diverged or failed (the last: {trials[-1].reason}): "
            "mend the function or narrow the space, and call again"
        )

    @cached_property
    def _function(self) -> Callable[[Run], Any]:
        """One object for all batches, so that they share their workers."""
        return partial(_by_last_report, self.train, self.study.objectives[0].name)

    def _make(
        self,
        stage: str,
        requests: Mapping[int, Request | Callable[[], Request]],
        keep: Callable[[Trial], None],
    ) -> None:
        asked = self._asked(stage, requests)
        if self.population is None or self.workers != 1:
            self.study.execute_all(
                self._function, asked, workers=self.workers, callback=keep, proven=bool(self._completed)
            )
            return
        proposed = any(map(callable, requests.values()))
        together = min(max(len(requests) // 6, 2), _PROPOSED_TOGETHER) if proposed else _POPULATION
        while runs := list(islice(asked, together)):
            try:
                self.population(runs)
            except BaseException:
                for run in runs:
                    self.study.interrupt(run)
                raise
            for trial in [self.study.tell(run) for run in runs]:
                keep(trial)

    def _asked(self, stage: str, requests: Mapping[int, Request | Callable[[], Request]]) -> Iterator[Run]:
        try:
            for index, wanted in requests.items():
                request = wanted() if callable(wanted) else wanted
                tags = {"stage": stage, "index": index, **request.tags}
                yield self.study.ask(request.config, request.schedule, request.seed, tags)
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
