"""The default stopper: which runs go on, which are set aside, and which are taken up again."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Literal

from foretune.errors import UsageError
from foretune.guided import pacing, waiting
from foretune.guided.forecasts import ForecastError
from foretune.guided.judge import RUNGS, Judge, Prospect, rung_at
from foretune.guided.reasons import explained, standing
from foretune.messages import log
from foretune.records.protocols import Forecaster
from foretune.records.trial import Decision, Search, State, Trial
from foretune.stoppers.cautious import Cautious
from foretune.stoppers.halving import ASHA
from foretune.stoppers.tracks import Track, beats, is_time_to_judge

_LATEST_RESTART = 0.3  # of a run: in the opening, one that does not save is set aside only before this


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
        self._judge: Judge = Judge(self.forecaster)
        self._has_warned: bool = False

    def __reduce__(self) -> Any:
        return type(self), (self.false_stops, self.forecaster)

    def reason_to_stop(self, trial: Trial, search: Search) -> str | None:
        decision = self.decide(trial, search)
        return None if decision is None or decision.action == "go on" else decision.reason

    def decide(self, trial: Trial, search: Search) -> Decision | None:
        """A decision at the first report past each rung, and None in between."""
        if not search.steps:
            reason = self._cautious.reason_to_stop(trial, search)
            return Decision("stop", reason) if reason else None
        if (track := _track_if_due(trial, search)) is None:
            return None
        judge, negligible = self._judge.update(search), pacing.NEGLIGIBLE * self.false_stops
        if not judge.leaders:
            return _with_no_leader(track, search)
        try:
            prospect = judge.prospect(track, negligible)
        except ForecastError as error:
            return self._with_caution(trial, error, search)
        if prospect.fault:
            return self._by_halving(prospect, search)
        if prospect.chance >= pacing.Hurdles(self.false_stops, judge, search).to_go_on(trial):
            return self._decision("go on", prospect, search)
        if prospect.original is None and (excuse := _excuse(track, judge, search)):
            return self._decision("go on", prospect, search, f", but {excuse}")
        may_return = trial.saves and pacing.takes_up(search) and prospect.chance >= negligible
        return self._decision("pause" if may_return else "stop", prospect, search)

    def revise(self, search: Search) -> Mapping[int, Decision]:
        """Fresh forecasts of runs that are set aside: those that had none, and the most promising."""
        revised = {}
        for prospect in filter(waiting.is_news, self._candidates(search)):
            trial = prospect.track.trial
            action: Literal["pause", "stop"] = "pause" if trial.state is State.PAUSED else "stop"
            revised[trial.number] = self._decision(action, prospect, search, ", as revised since")
        return revised

    def thaw(self, search: Search) -> tuple[int, str] | None:
        """The run to take up again before any new trial, and why."""
        if not pacing.takes_up(search):
            return None
        if not (judge := self._judge.update(search)).leaders:
            return waiting.first_finalist(search)
        hurdles = pacing.Hurdles(self.false_stops, judge, search)
        if (chosen := waiting.next_in_line(self._candidates(search), hurdles)) is None:
            return None
        prospect, occasion = chosen
        return prospect.track.trial.number, f"{occasion}: {explained(prospect, judge.best, search)}"

    def _candidates(self, search: Search) -> list[Prospect]:
        if not search.steps or not (judge := self._judge.update(search)).leaders:
            return []
        try:
            return list(waiting.candidates(judge, search, pacing.NEGLIGIBLE * self.false_stops))
        except ForecastError as error:
            self._warn(error)
            return []

    def _with_caution(self, trial: Trial, error: ForecastError, search: Search) -> Decision:
        self._warn(error)
        preface = f"the forecaster failed ({error}), so the cautious rule decides"
        reason = self._cautious.reason_to_stop(trial, search)
        return Decision("stop", f"{preface}: {reason}") if reason else Decision("go on", preface)

    def _by_halving(self, prospect: Prospect, search: Search) -> Decision:
        track, outlook = prospect.track, prospect.outlooks[0]
        self._halving.first = RUNGS[0] * (search.steps or 1)
        reason = self._halving.reason_to_stop(track.trial, search)
        # Where curves cross, the winner ranks low at first: a run that keeps up with it is spared.
        is_behind = beats(self._judge.best.smoothed().at(track.steps[-1]), track.smoothed().losses[-1])
        preface = f"{prospect.fault}, so ASHA decides"
        if reason and is_behind:
            return Decision("stop", f"{preface}: {reason}", outlook.median, outlook.spread)
        return Decision("go on", preface, outlook.median, outlook.spread)

    def _decision(
        self, action: Literal["stop", "pause", "go on"], prospect: Prospect, search: Search, remark: str = ""
    ) -> Decision:
        reason, outlook = explained(prospect, self._judge.best, search), prospect.outlooks[0]
        return Decision(action, reason + remark, outlook.median, outlook.spread)

    def _warn(self, error: ForecastError) -> None:
        if not self._has_warned:
            log.warning(f"the forecaster failed ({error}); where it does, runs are stopped cautiously")
        self._has_warned = True


def _track_if_due(trial: Trial, search: Search) -> Track | None:
    """The run's track, if its objectives have been reported past a rung that it was not yet judged at."""
    judged = rung_at(trial.decisions[-1].step or 0, search) if trial.decisions else -1
    if rung_at(trial.curve.last_step, search) <= judged or not is_time_to_judge(trial):
        return None
    track = Track.of(trial, search.objectives)
    if track is None or rung_at(track.steps[-1], search) <= judged or track.steps[-1] >= (search.steps or 0):
        return None
    return track


def _with_no_leader(track: Track, search: Search) -> Decision:
    trial, now = track.trial, standing(track, search)
    progress = trial.curve.last_step / (search.steps or 1)
    can_wait = not trial.decisions and trial.origin != "given" and (trial.saves or progress < _LATEST_RESTART)
    is_opening = pacing.is_opening(search, search.used - progress - 1e-9)
    if can_wait and is_opening and pacing.leaves_a_choice(trial, search):
        reason = f"{now} is set aside after a first look; only the most promising configs are taken up again"
        return Decision("pause" if trial.saves else "stop", reason)
    return Decision("go on", f"{now} has no finished run to be compared with")


def _excuse(track: Track, judge: Judge, search: Search) -> str | None:
    """Why a run should go on in spite of its forecast."""
    best, sign, latest = judge.best, search.objectives[0].sign, track.losses[-1]
    returns_best = any(sign * leader.trial.values[0] < leader.losses[-1, 0] for leader in judge.leaders)
    if returns_best and track.losses[:, 0].min() < best.losses[:, 0].min():
        return "runs here return less than their last report, and its best report is the best so far"
    step, before = track.steps[-2:][0], track.losses[-2:][0]
    if (latest > before).any() and not beats(best.at(step), before):
        return "it kept up with the best run until this one report"
    # Or else a forecaster that damns every run would leave no finished runs to show it wrong.
    leads = all(beats(latest, leader.at(track.steps[-1])) for leader in judge.leaders)
    return (
        "it leads, and few runs have finished" if leads and len(judge.leaders) <= pacing.WITNESSES else None
    )
