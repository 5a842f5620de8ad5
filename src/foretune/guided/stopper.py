"""The default stopper: which runs go on, which are set aside, and which are taken up again."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

from foretune.errors import UsageError
from foretune.guided.forecasts import ForecastError
from foretune.guided.judge import RUNGS, Judge, Prospect, rung_at
from foretune.records.protocols import Forecaster
from foretune.records.trial import Decision, Search, State, Trial
from foretune.stoppers.cautious import Cautious
from foretune.stoppers.halving import ASHA
from foretune.stoppers.tracks import Track, beats, in_words, is_time_to_judge

log = logging.getLogger("foretune")

# Chosen on the development tasks of `benchmarks.guided`. Chances are multiples of `false_stops`.
_LOST = 0.3  # a run with less chance ends
_WAITING = 4.0  # under a budget, a run with less chance waits: new configs may raise the bar meanwhile
_PATIENCE = 0.87  # that falls by this factor for each trial since the last that finished
_IMPATIENCE = 1.5  # and rises by this one for each that has lately finished behind the best
_NEGLIGIBLE = 0.1
_WITNESSES = 3  # finished runs, before a study with no budget ends any run that has more than that
_OPENING, _LONGEST_OPENING = 0.15, 3.0  # a share of the budget, and full runs
_CLOSING = 0.25  # the most of the budget that is kept for the runs that wait
_SECOND_LOOK = 6  # with no budget, a run that saves is taken up again for each this many set aside
_RECENT = 256  # trials, among which runs are taken up again
_CANDIDATES = 4


@dataclass(eq=False)
class Guided:
    """Ends a run when its forecast result, after its planned decay, is unlikely to beat the best.

    `false_stops` is the share of studies that may lose the run that would have won. `forecaster` takes the
    place of the shipped one. Where the study has no `steps`, this is `Cautious`.
    """

    false_stops: float = 0.05
    forecaster: Forecaster | None = None
    _cautious: Cautious = field(default_factory=Cautious, init=False, repr=False)
    _halving: ASHA = field(default_factory=ASHA, init=False, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.false_stops, Real) and 0 < self.false_stops <= 0.5):
            raise UsageError(
                f"Guided: false_stops is a share above 0 and at most 0.5, not {self.false_stops!r}; "
                "write 5% as 0.05, and pass stopper='none' to stop nothing"
            )
        if self.forecaster is not None and not isinstance(self.forecaster, Forecaster):
            raise UsageError(
                f"Guided: forecaster= takes an object such as ft.PretrainedForecaster.load(folder), "
                f"not {self.forecaster!r}"
            )
        self._judge = Judge(self.forecaster)
        self._has_warned = False

    def __reduce__(self) -> Any:
        return type(self), (self.false_stops, self.forecaster)

    def reason_to_stop(self, trial: Trial, search: Search) -> str | None:
        decision = self.decide(trial, search)
        return None if decision is None or decision.action == "go on" else decision.reason

    def decide(self, trial: Trial, search: Search) -> Decision | None:
        """A decision at the first report past each rung, and None in between."""
        if not search.steps:
            return _stop(self._cautious.reason_to_stop(trial, search))
        judged = rung_at(trial.decisions[-1].step or 0, search) if trial.decisions else -1
        if rung_at(trial.curve.last_step, search) <= judged or not is_time_to_judge(trial):
            return None
        track = Track.of(trial, search.objectives)
        if track is None or rung_at(track.steps[-1], search) <= judged or track.steps[-1] >= search.steps:
            return None
        judge = self._judge.update(search)
        if not judge.leaders:
            return _with_no_leader(track, search)
        try:
            prospect = judge.prospect(track, _NEGLIGIBLE * self.false_stops)
        except ForecastError as error:
            self._warn(error)
            reason = self._cautious.reason_to_stop(trial, search)
            failure = f"the forecaster failed ({error}), so the cautious rule decides"
            return Decision("stop", f"{failure}: {reason}") if reason else Decision("go on", failure)
        if prospect.fault:
            return self._by_halving(track, prospect, search)
        if prospect.chance >= self._needed(track, search):
            return self._decision("go on", track, prospect, search)
        if _holds_record(track, judge, search):
            return self._decision("go on", track, prospect, search, "but its best report is the best so far")
        # Or else a forecaster that damns every run would leave no finished runs to show it wrong.
        if len(judge.leaders) <= _WITNESSES and _leads(track, judge):
            return self._decision(
                "go on", track, prospect, search, "but it leads, and few runs have finished"
            )
        may_return = trial.saves and _takes_up(search) and prospect.chance >= _NEGLIGIBLE * self.false_stops
        return self._decision("pause" if may_return else "stop", track, prospect, search)

    def revise(self, search: Search) -> Mapping[int, Decision]:
        """Fresh forecasts of runs that are set aside: those that had none, and the most promising."""
        revised = {}
        for track, prospect in self._candidates(search):
            if _is_stale(trial := track.trial, prospect):
                action: Any = "pause" if trial.state is State.PAUSED else "stop"
                revised[trial.number] = self._decision(action, track, prospect, search, "as revised since")
        return revised

    def thaw(self, search: Search) -> tuple[int, str] | None:
        """The run to take up again before any new trial, and why."""
        if not _takes_up(search):
            return None
        if not self._judge.update(search).leaders:
            return _first_finalist(search)
        candidates = [pair for pair in self._candidates(search) if _is_affordable(pair[0].trial, search)]
        candidates.sort(key=lambda pair: -pair[1].chance)
        hopeful = [track.trial for track, one in candidates if one.chance >= self.false_stops]
        is_closing = _is_closing(search, hopeful)
        for track, prospect in candidates:
            if prospect.fault or not (search.compute or track.trial.saves):
                continue
            # More than it needed to go on, and the more so if it must redo its steps.
            needed = self.false_stops * max(self._waiting(track, search), _LOST)
            if prospect.chance >= min((1.2 if track.trial.saves else 2) * needed, 0.75):
                occasion = "its chance has risen"
            elif is_closing and prospect.chance >= _LOST * self.false_stops:
                occasion = "the budget is nearly spent"
            elif _is_second_look_due(search) and prospect.original is None:
                occasion = "a second look at the best run that was set aside tests the forecasts"
            else:
                continue
            return track.trial.number, f"{occasion}: {self._in_words(track, prospect, search)}"
        return None

    def _needed(self, track: Track, search: Search) -> float:
        """The chance that a run needs to go on."""
        if not search.compute:
            return self.false_stops * (_LOST if len(self._judge.leaders) >= _WITNESSES else _NEGLIGIBLE)
        if not _takes_up(search) or _is_closing(search, []):
            return self.false_stops * _LOST
        # The small chances of many runs add up, and only runs that go on can correct a pessimistic forecast.
        latest = itertools.takewhile(lambda trial: trial.state is not State.COMPLETE, search.trials[:-33:-1])
        streak = sum(trial.state is not State.RUNNING for trial in latest)
        return min(self.false_stops * max(self._waiting(track, search) * _PATIENCE**streak, _LOST), 0.5)

    def _waiting(self, track: Track, search: Search) -> float:
        """The chance below which a run waits, as a multiple of `false_stops`."""
        if not search.compute:
            return 0.0
        # A search that keeps finishing near ties would spend its budget on them, and never look further.
        best = self._judge.best.trial.number
        ties = sum(trial.state is State.COMPLETE and trial.number > best for trial in search.trials[-16:])
        return _WAITING * _IMPATIENCE**ties * (1 - track.steps[-1] / (search.steps or 1))

    def _candidates(self, search: Search) -> list[tuple[Track, Prospect]]:
        """The runs set aside that have no forecast, or whose stored forecasts are the most hopeful."""
        if not search.steps or not (judge := self._judge.update(search)).leaders:
            return []
        sign, bar = search.objectives[0].sign, judge.best.losses[-1, 0]

        def lag(forecast: float | None, spread: float | None) -> float:
            return -math.inf if forecast is None else (sign * forecast - bar) / (spread or 1e-100)

        waiting = sorted(_set_aside(search), key=lambda trial: lag(trial.forecast, trial.forecast_spread))
        may_return = _takes_up(search) and (search.compute or any(trial.saves for trial in waiting))
        candidates: list[tuple[Track, Prospect]] = []
        lags = [] if may_return else [-1e300] * _CANDIDATES
        try:
            # On until the most hopeful are all fresh, so that asking twice revises no more than asking once.
            for trial in waiting:
                stored = lag(trial.forecast, trial.forecast_spread)
                if sum(other < stored for other in lags) >= _CANDIDATES:
                    break
                track = Track.of(trial, search.objectives)
                if track and rung_at(track.steps[-1], search) >= 0 and track.steps[-1] < search.steps:
                    prospect = judge.prospect(track, _NEGLIGIBLE * self.false_stops)
                    candidates.append((track, prospect))
                    outlook = prospect.outlooks[0]
                    lags.append(lag(outlook.median, outlook.spread) if _is_stale(trial, prospect) else stored)
        except ForecastError as error:
            self._warn(error)
        return candidates

    def _by_halving(self, track: Track, prospect: Prospect, search: Search) -> Decision:
        self._halving.first = RUNGS[0] * (search.steps or 1)
        reason = self._halving.reason_to_stop(track.trial, search)
        # Where curves cross, the winner ranks low at first: a run that keeps up with it is spared.
        is_behind = beats(self._judge.best.smoothed().at(track.steps[-1]), track.smoothed().losses[-1])
        preface, outlook = f"{prospect.fault}, so ASHA decides", prospect.outlooks[0]
        if reason and is_behind:
            return Decision("stop", f"{preface}: {reason}", outlook.median, outlook.spread)
        return Decision("go on", preface, outlook.median, outlook.spread)

    def _decision(
        self,
        action: Literal["stop", "pause", "go on"],
        track: Track,
        prospect: Prospect,
        search: Search,
        remark: str | None = None,
    ) -> Decision:
        reason, outlook = self._in_words(track, prospect, search), prospect.outlooks[0]
        return Decision(action, f"{reason}, {remark}" if remark else reason, outlook.median, outlook.spread)

    def _in_words(self, track: Track, prospect: Prospect, search: Search) -> str:
        if prospect.original is not None:
            return f"{_standing(track, search)} repeats trial {prospect.original}, report for report"
        ends = ", ".join(f"{outlook.median:.4g} ± {outlook.spread:.2g}" for outlook in prospect.outlooks)
        best, chance = self._judge.best, prospect.chance
        goal = f"beating trial {best.trial.number} ({search.objectives[0].sign * best.losses[-1, 0]:.4g})"
        return (
            f"{_standing(track, search)} is forecast to end at {ends}: its chance of "
            f"{goal if len(search.objectives) == 1 else 'joining the front'} is "
            f"{f'{chance:.1%}' if chance >= 0.001 else 'under 0.1%'}"
        )

    def _warn(self, error: ForecastError) -> None:
        if not self._has_warned:
            log.warning(f"the forecaster failed ({error}); where it does, runs are stopped cautiously")
        self._has_warned = True


def _stop(reason: str | None) -> Decision | None:
    return None if reason is None else Decision("stop", reason)


def _standing(track: Track, search: Search) -> str:
    return f"{in_words(search.objectives, track.losses[-1])} at step {track.steps[-1]:.10g}"


def _holds_record(track: Track, judge: Judge, search: Search) -> bool:
    """Whether functions here return their best report, not their last, and this run's would win as it is."""
    best, sign = judge.best, search.objectives[0].sign
    values = ((sign * leader.trial.values[0], leader.losses[-1, 0]) for leader in judge.leaders)
    return any(value < last for value, last in values) and bool(
        track.losses[:, 0].min() < best.losses[:, 0].min()
    )


def _leads(track: Track, judge: Judge) -> bool:
    return all(beats(track.losses[-1], leader.at(track.steps[-1])) for leader in judge.leaders)


def _is_stale(trial: Trial, prospect: Prospect) -> bool:
    outlook = prospect.outlooks[0]
    return trial.forecast is None or abs(outlook.median - trial.forecast) > outlook.spread / 2


def _takes_up(search: Search) -> bool:
    """With several objectives there is no one order in which to take runs up again."""
    return bool(search.steps) and len(search.objectives) == 1


def _set_aside(search: Search) -> Iterator[Trial]:
    for trial in search.trials[-_RECENT:]:
        is_ours = trial.decisions and (trial.origin != "given" or trial.saves)
        if trial.state in (State.PAUSED, State.STOPPED) and is_ours and not trial.violation:
            yield trial


def _is_opening(search: Search, used: float) -> bool:
    if not search.compute or not _takes_up(search) or _is_closing(search, []):
        return False
    return used < min(_OPENING * search.compute, _LONGEST_OPENING)


def _is_closing(search: Search, hopeful: list[Trial]) -> bool:
    """Whether what is left of the budget is for the runs that wait, and no longer for new ones."""
    if not search.compute:
        return False
    if search.budget is not None and len(search.trials) >= search.budget:
        return True
    # About every other run that is taken up again goes on to its end.
    reserve = min(sum(_cost(trial, search) for trial in hopeful) / 2, _CLOSING * search.compute)
    return search.compute - search.used < 1.2 + reserve


def _cost(trial: Trial, search: Search) -> float:
    return 1 - ((trial.saved_at or 0) / (search.steps or 1) if trial.saves else 0)


def _is_affordable(trial: Trial, search: Search) -> bool:
    return not search.compute or _cost(trial, search) <= search.compute - search.used + 1e-9


def _is_second_look_due(search: Search) -> bool:
    if search.compute:
        return False
    looks = sum(one.action == "thaw" for trial in search.trials[-_RECENT:] for one in trial.decisions)
    return sum(trial.saves for trial in _set_aside(search)) >= _SECOND_LOOK * (1 + looks)


def _with_no_leader(track: Track, search: Search) -> Decision:
    trial, standing = track.trial, _standing(track, search)
    is_early = rung_at(track.steps[-1], search) < (len(RUNGS) if trial.saves else 3)
    used_before = search.used - trial.curve.last_step / (search.steps or 1) - 1e-9
    if is_early and _is_opening(search, used_before) and not trial.decisions and trial.origin != "given":
        return Decision(
            "pause" if trial.saves else "stop",
            f"{standing} waits while the first configs are compared; the most promising is finished first",
        )
    return Decision("go on", f"{standing} has no finished run to be compared with")


def _first_finalist(search: Search) -> tuple[int, str] | None:
    """When the opening is over, the run that stands best."""
    if not search.compute or _is_opening(search, search.used):
        return None
    tracks = [track for trial in _set_aside(search) if (track := Track.of(trial, search.objectives))]
    if not tracks:
        return None
    step = min(track.steps[-1] for track in tracks)
    first = min(tracks, key=lambda track: track.at(step)[0])
    return first.trial.number, f"{_standing(first, search)} is the best of {len(tracks)} runs that wait"
