"""The runs that are set aside: which of them to forecast afresh, and which to take up again."""

import math
from collections.abc import Iterator, Sequence

from foretune.guided import pacing
from foretune.guided.judge import Judge, Prospect, rung_at
from foretune.guided.reasons import standing
from foretune.records.trial import SET_ASIDE, Search, State, Trial
from foretune.stoppers.tracks import Track

_RECENT = 256  # trials, among which runs are taken up again
_FRESH = 4  # the most hopeful runs, whose forecasts are kept up to date
_FINALISTS = 2  # of an opening: when this many have ended badly, the sampler gets its turn
_SECOND_LOOK = 6  # with no budget, a run that saves is taken up again for each this many set aside


def _set_aside(search: Search) -> Iterator[Trial]:
    for trial in search.trials[-_RECENT:]:
        is_ours = trial.decisions and (trial.origin != "given" or trial.saves)
        if trial.state in SET_ASIDE and is_ours and not trial.violation:
            yield trial


def candidates(judge: Judge, search: Search, negligible: float) -> Iterator[Prospect]:
    """Of the runs set aside that have no forecast, and of those whose forecasts are the most hopeful."""
    sign, bar = search.objectives[0].sign, judge.best.losses[-1, 0]

    def lag(forecast: float | None, spread: float | None) -> float:
        return -math.inf if forecast is None else (sign * forecast - bar) / (spread or 1e-100)

    waiting = sorted(_set_aside(search), key=lambda trial: lag(trial.forecast, trial.forecast_spread))
    if not (pacing.takes_up(search) and (search.compute or any(trial.saves for trial in waiting))):
        waiting = [trial for trial in waiting if trial.forecast is None]
    lags: list[float] = []
    # On until the most hopeful are all fresh, so that asking twice revises no more than asking once.
    for trial in waiting:
        stored = lag(trial.forecast, trial.forecast_spread)
        if sum(other < stored for other in lags) >= _FRESH:
            return
        if trial.forecast is not None and not search.fits(trial.config):
            continue
        track = Track.of(trial, search.objectives)
        if track and rung_at(track.steps[-1], search) >= 0 and track.steps[-1] < (search.steps or 0):
            yield (prospect := judge.prospect(track, negligible))
            outlook = prospect.outlooks[0]
            lags.append(lag(outlook.median, outlook.spread) if is_news(prospect) else stored)


def is_news(prospect: Prospect) -> bool:
    """Whether it differs enough from the trial's stored forecast to be stored too."""
    stored, outlook = prospect.track.trial.forecast, prospect.outlooks[0]
    return stored is None or abs(outlook.median - stored) > outlook.spread / 2


def first_finalist(search: Search) -> tuple[int, str] | None:
    """When a budget's opening is over and no run has finished, the one that stands best, and why."""
    if not search.compute or pacing.is_opening(search, search.used):
        return None
    # Those that stand best early may be the very ones that diverge late, run out of memory or break a limit.
    ended = (trial for trial in search.trials[-_RECENT:] if trial.state is not State.RUNNING)
    if sum(any(one.action == "thaw" for one in trial.decisions) for trial in ended) >= _FINALISTS:
        return None
    fitting = (trial for trial in _set_aside(search) if search.fits(trial.config))
    tracks = [track for trial in fitting if (track := Track.of(trial, search.objectives))]
    if not tracks:
        return None
    step = min(track.steps[-1] for track in tracks)
    first = min(tracks, key=lambda track: track.at(step)[0])
    return first.trial.number, f"{standing(first, search)} is the best of {len(tracks)} runs that wait"


def next_in_line(prospects: Sequence[Prospect], hurdles: pacing.Hurdles) -> tuple[Prospect, str] | None:
    """The run to take up again now, if any, and the occasion."""
    search, false_stops = hurdles.search, hurdles.false_stops
    affordable = [one for one in prospects if pacing.is_affordable(one.track.trial, search)]
    is_closing = pacing.is_closing(
        search, [one.track.trial for one in affordable if one.chance >= false_stops]
    )
    for prospect in sorted(affordable, key=lambda one: -one.chance):
        trial = prospect.track.trial
        # With no budget in full runs, the user has not allowed for a run that starts over.
        if prospect.fault or prospect.original is not None or not (search.compute or trial.saves):
            continue
        if prospect.chance >= hurdles.to_return(trial):
            return prospect, "its chance has risen"
        if is_closing and prospect.chance >= pacing.LOST * false_stops:
            return prospect, "the budget is nearly spent"
        if not search.compute and _is_second_look_due(search):
            return prospect, "a second look at the best run that was set aside tests the forecasts"
    return None


def _is_second_look_due(search: Search) -> bool:
    looks = sum(one.action == "thaw" for trial in search.trials[-_RECENT:] for one in trial.decisions)
    return sum(trial.saves for trial in _set_aside(search)) >= _SECOND_LOOK * (1 + looks)
