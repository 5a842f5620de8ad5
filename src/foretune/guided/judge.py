"""Puts a number on a run's chance to win: its forecast, corrected by the back-test, against the best runs."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from foretune.guided.backtest import Check, recalibrated, verdict
from foretune.guided.forecasts import Forecasts, by_analogy, ending_as
from foretune.guided.outlook import Outlook, chance_to_win
from foretune.records.curve import Floats
from foretune.records.protocols import Forecaster
from foretune.records.trial import SOUND, Search, State, Trial
from foretune.stoppers.tracks import Peers, Track

RUNGS = (0.1, 0.15, 0.2, 0.3, 0.45, 0.65)
"""The shares of a run at which it is judged."""

_CHECKS = 16
_DISTINCT_REPORTS = 4
_SAMPLED = 128  # the back-test looks at this many trials or fewer, spread over the study
_MANY_TRIALS, _MANY_LEADERS = 128, 16  # from here on, the study's own runs settle the plain cases
_PLAINLY_AHEAD = 0.2


def rung_at(step: float, search: Search) -> int:
    """The index of the last rung that a run at `step` has reached; -1 before the first."""
    return bisect.bisect_right(RUNGS, step / (search.steps or 1) + 1e-9) - 1


def up_to_rung(track: Track, rung: int, search: Search) -> Track:
    """The track up to its first report at or past a rung, so that the back-test repeats the very forecast."""
    end = int(np.searchsorted(track.steps, (RUNGS[rung] - 1e-9) * (search.steps or 1))) + 1
    return Track(track.trial, track.steps[:end], track.losses[:end])


@dataclass(frozen=True, slots=True)
class Prospect:
    track: Track
    outlooks: Sequence[Outlook]  # one for each objective
    chance: float
    fault: str | None = None  # why the forecaster is not to be trusted
    original: int | None = None  # the finished trial that it repeats


class Judge:
    """It holds only caches, so a study that is opened again is judged as if it had never stopped."""

    def __init__(self, forecaster: Forecaster | None) -> None:
        self._forecaster = forecaster
        self._peers = Peers()
        self._changes: Sequence[int] | None = None

    def update(self, search: Search) -> "Judge":
        if search.changes is not self._changes:
            self._changes, self._seen = search.changes, -1
            self._forecasts = Forecasts(self._forecaster)
            self._checked: dict[int, tuple[tuple, dict[tuple[int, int], Check | None]]] = {}
        self._search = search
        if self._seen != len(search.changes):
            self._seen = len(search.changes)
            leaders = self._peers.update(search).leaders
            # Runs with the very same curve are one piece of evidence.
            distinct = {leaders[n].losses.tobytes(): leaders[n] for n in sorted(leaders, reverse=True)}
            self.leaders = sorted(distinct.values(), key=lambda leader: leader.trial.number)
            self._numbers = tuple(leader.trial.number for leader in self.leaders)
            self._has_repeats = len(distinct) < len(leaders)
            self._bars: Floats | None = None
        return self

    @property
    def best(self) -> Track:
        sign = self._search.objectives[0].sign
        return min(self.leaders, key=lambda leader: sign * leader.trial.values[0])

    @property
    def bars(self) -> Floats:
        """(rivals, objectives): the results to beat, each moved on by the noise of its own reports."""
        if self._bars is None:
            signs = np.array([objective.sign for objective in self._search.objectives])
            rivals = [self.best] if len(signs) == 1 else self.leaders
            self._bars = signs * np.array([rival.losses[-1] - rival.noise() for rival in rivals])
        return self._bars

    def _original(self, track: Track) -> Track | None:
        """The finished run that this one repeats, in a study whose runs have shown that they do repeat.

        That takes a shared seed, and configs that differ in nothing that matters.
        """
        if not self._has_repeats or len(np.unique(track.losses[:, 0])) < _DISTINCT_REPORTS:
            return None
        count = len(track.steps)
        alike = [leader for leader in self.leaders if np.array_equal(leader.losses[:count], track.losses)]
        return alike[0] if len(alike) == 1 else None  # or else runs that start alike can part

    def prospect(self, track: Track, negligible: float) -> Prospect:
        """Of a run that has reached a rung, in a study that has a leader. It may raise ForecastError."""
        search = self._search
        rung = rung_at(track.steps[-1], search)
        past = up_to_rung(track, rung, search)
        if original := self._original(past):
            return Prospect(track, ending_as(original, search), 0.0, original=original.trial.number)
        if len(search.trials) >= _MANY_TRIALS and len(self.leaders) >= _MANY_LEADERS:
            plain = self._by_analogy(track, past)
            if not negligible <= plain.chance <= _PLAINLY_AHEAD:
                return plain
        outlooks, point = [], self._point(track.trial)
        for index in range(len(search.objectives)):
            raw = self._forecasts.network(past, index, self.leaders, search)
            if raw is None:
                outlooks.append(by_analogy(past, index, self.leaders, search))
                continue
            checks = list(self._checks(rung, index, track.trial.number))
            if fault := verdict(checks):
                return self._by_analogy(track, past, fault)
            outlooks.append(recalibrated(raw, point, checks))
        return Prospect(track, outlooks, chance_to_win(outlooks, self.bars))

    def _by_analogy(self, track: Track, past: Track, fault: str | None = None) -> Prospect:
        search = self._search
        outlooks = [by_analogy(past, index, self.leaders, search) for index in range(len(search.objectives))]
        return Prospect(track, outlooks, chance_to_win(outlooks, self.bars), fault)

    def _point(self, trial: Trial) -> Floats:
        return np.array(self._search.space.encode(trial.config))

    def _checks(self, rung: int, index: int, excluded: int) -> Iterator[Check]:
        """Of the latest runs that went on from a rung. Counting only finished ones would flatter them all."""
        search, count = self._search, 0
        stride = 1 << (len(search.trials) // _SAMPLED).bit_length()
        for number in range((len(search.trials) - 1) // stride * stride, -1, -stride):
            trial = search.trials[number]
            if number == excluded or trial.state not in SOUND:
                continue
            if trial.state is State.COMPLETE or rung_at(trial.curve.last_step, search) > rung:
                if check := self._check(trial, rung, index):
                    yield check
                    count += 1
                if count == _CHECKS:
                    return

    def _check(self, trial: Trial, rung: int, index: int) -> Check | None:
        earlier = bisect.bisect_left(self._numbers, trial.number)
        # A check holds its config as a point of the space, which grows as Optuna's trials bring parameters.
        space, is_complete = self._search.space, trial.state is State.COMPLETE
        version = trial.curve, len(trial.curve), is_complete, self._numbers[:earlier], space
        known, checks = self._checked.get(trial.number, (None, {}))
        if known != version:
            if len(self._checked) > 4 * _SAMPLED:
                self._checked.clear()
            checks = {}
            self._checked[trial.number] = version, checks
        if (rung, index) not in checks:
            checks[rung, index] = self._hindsight(trial, rung, index, self.leaders[:earlier])
        return checks[rung, index]

    def _hindsight(self, trial: Trial, rung: int, index: int, siblings: Sequence[Track]) -> Check | None:
        search = self._search
        if (track := Track.of(trial, search.objectives)) is None:
            return None
        past, last = up_to_rung(track, rung, search), rung_at(track.steps[-1], search)
        is_finished = trial.state is State.COMPLETE and track.is_whole(search)
        if len(past.steps) == len(track.steps) or past.steps[-1] >= (search.steps or 0):
            return None
        outcome: Outlook | float | None = None
        if is_finished:
            outcome = search.objectives[index].sign * float(track.losses[-1, index])
        elif trial.state is not State.COMPLETE and last > rung:
            outcome = self._forecasts.network(up_to_rung(track, last, search), index, siblings, search)
        if outcome is None or (forecast := self._forecasts.network(past, index, siblings, search)) is None:
            return None
        return Check.of(self._point(trial), forecast, outcome)
