"""What all stoppers read: a run's objectives as losses over steps, and those of the study's other runs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from foretune.errors import UsageError
from foretune.records.curve import Floats
from foretune.records.trial import SOUND, Objective, Search, State, Trial

_POOL = 64
_RECENT = 3


def require(stopper: object, name: str, least: float, *, optional: bool = False) -> None:
    value = getattr(stopper, name)
    if not ((optional and value is None) or (isinstance(value, Real) and least <= float(value) < math.inf)):
        raise UsageError(
            f"{type(stopper).__name__}: {name} must be a number, {least:g} or more, not {value!r}"
        )


def is_time_to_judge(trial: Trial) -> bool:
    """At each of the first 64 reports, then 32 times in each doubling, so a report's mean cost is level."""
    reports = len(trial.curve)
    return reports % (1 << max(reports.bit_length() - 6, 0)) == 0


def beats(rivals: Floats, losses: Floats) -> NDArray[np.bool_]:
    """Which rivals are better on some objective and worse on none. Objectives are on the last axis."""
    return np.asarray((rivals <= losses).all(axis=-1) & (rivals < losses).any(axis=-1))


@dataclass(frozen=True, slots=True)
class Track:
    trial: Trial
    steps: Floats  # (points,)
    losses: Floats  # (points, objectives)

    @classmethod
    def of(cls, trial: Trial, objectives: Sequence[Objective]) -> "Track | None":
        """None unless the run has finite reports of every objective. The first one sets the steps."""
        columns = []
        for objective in objectives:
            if trial.curve.last(objective.name) is None:
                return None
            steps, values = trial.curve.series(objective.name)
            finite = np.isfinite(values)
            if not finite.any():
                return None
            columns.append((steps[finite].astype(np.float64), objective.sign * values[finite]))
        steps = columns[0][0]
        losses = [columns[0][1], *(np.interp(steps, *column) for column in columns[1:])]
        return cls(trial, steps, np.array(losses).T)

    def covers(self, first: float, last: float) -> bool:
        return self.steps[0] <= first and last <= self.steps[-1]

    def is_whole(self, search: Search) -> bool:
        """Whether the run has a curve that reaches about as far as the study's runs should."""
        return len(self.steps) > 1 and bool(self.steps[-1] >= 0.8 * (search.steps or 0) - 1)

    def noise(self) -> Floats:
        """A report's deviation. Second differences of white noise have a median size of 1.65 deviations."""
        recent = self.losses[-max(12, len(self.steps) // 4) :]
        sizes = np.sort(np.abs(recent[2:] - 2 * recent[1:-1] + recent[:-2]), axis=0)
        if not len(sizes):
            return np.zeros(self.losses.shape[1])
        return (sizes[len(sizes) // 2] + sizes[(len(sizes) - 1) // 2]) / 2 / 1.65

    def at(self, steps: Floats | float) -> Floats:
        """Interpolated, so that runs that report at different steps are compared at equal progress."""
        return np.array([np.interp(steps, self.steps, column) for column in self.losses.T]).T

    def smoothed(self) -> "Track":
        """The best of each report and the two before it: one noisy evaluation then decides nothing."""
        losses = self.losses.copy()
        for lag in range(1, _RECENT):
            np.minimum(losses[lag:], self.losses[:-lag], out=losses[lag:])
        return Track(self.trial, self.steps, losses)


class Peers:
    """A cache of a study's ended runs, which catches up in time proportional to the news."""

    def __init__(self) -> None:
        self._changes: Sequence[int] | None = None

    def update(self, search: Search) -> "Peers":
        if search.changes is not self._changes:
            self._changes, self._seen = search.changes, 0
            self.running: set[int] = set()
            self.ended: dict[int, Trial] = {}  # complete, stopped or paused, oldest first
            self.leaders: dict[int, Track] = {}  # the best complete runs of full length, within the limits
            self.passed: dict[int, float] = {}  # for a stopper's own notes on running trials
            self._smoothed: dict[int, Track | None] = {}
        for number in dict.fromkeys(search.changes[self._seen :]):
            self._note(search.trials[number], search)
        self._seen = len(search.changes)
        return self

    def _note(self, trial: Trial, search: Search) -> None:
        number = trial.number
        self.running.discard(number)
        for notes in (self.ended, self.leaders, self.passed, self._smoothed):
            notes.pop(number, None)
        if trial.state is State.RUNNING:
            self.running.add(number)
        elif trial.state in SOUND and not trial.violation and trial.origin != "rerun":
            self.ended[number] = trial
            track = Track.of(trial, search.objectives) if trial.state is State.COMPLETE else None
            if track and track.is_whole(search):
                self.leaders[number] = track
                if len(self.leaders) > _POOL:
                    finals = np.array([leader.losses[-1] for leader in self.leaders.values()])
                    beaten_by = beats(finals[None], finals[:, None]).sum(axis=1)
                    del self.leaders[list(self.leaders)[int(beaten_by.argmax())]]

    def smoothed(self, trial: Trial, search: Search) -> Track | None:
        if trial.number in self._smoothed:
            return self._smoothed[trial.number]
        track = Track.of(trial, search.objectives)
        track = track and track.smoothed()
        if trial.number in self.ended:
            if len(self._smoothed) > 4096:
                self._smoothed.clear()
            self._smoothed[trial.number] = track
        return track


def in_words(objectives: Sequence[Objective], losses: Floats) -> str:
    pairs = zip(objectives, losses, strict=True)
    return ", ".join(f"{objective.name} {objective.sign * loss:.4g}" for objective, loss in pairs)
