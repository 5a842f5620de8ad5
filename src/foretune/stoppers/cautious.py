"""A stopper with no forecaster: it ends a run only when the most hopeful outlook for it still loses."""

from dataclasses import dataclass, field

import numpy as np

from foretune.records.curve import Floats
from foretune.records.trial import Search, Trial
from foretune.stoppers.tracks import Peers, Track, beats, in_words, is_time_to_judge, require

# Chosen on the development tables of `benchmarks.stopping`.
_LEADERS = 3
_WITNESSES = 16
_GRACE = 0.1  # of the run
_WINDOW = 0.05  # of the run, and at least two reports
_DEVIATIONS = 2
_TREND = 0.5
_MOST_RATE_RATIO = 10


@dataclass
class Cautious:
    """Stops a run that would lose, at each of its latest reports and with its noise in its favour, even if it

    - gained `caution` times what the three best runs gained from the same step to their ends;
    - gained what any good run gained from there, in proportion more if it has a higher rate left to decay;
    - or went on to the end at half of its recent pace.
    """

    caution: float = 3
    _peers: Peers = field(default_factory=Peers, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require(self, "caution", 1)

    def reason_to_stop(self, trial: Trial, search: Search) -> str | None:
        if not is_time_to_judge(trial) or len(leaders := self._peers.update(search).leaders) < _LEADERS:
            return None
        length = search.steps or max(other.steps[-1] for other in leaders.values())
        track = Track.of(trial, search.objectives) if trial.curve.last_step >= _GRACE * length else None
        if track is None or len(track.steps) < 3 or track.steps[-1] < _GRACE * length:
            return None
        step = track.steps[-1]
        start = min(int(np.searchsorted(track.steps, step - _WINDOW * length, "right")), len(track.steps) - 2)
        steps = track.steps[start:]
        rivals = _strongest([other for other in leaders.values() if other.covers(steps[0], step)], track)
        if len(rivals) < _LEADERS:
            return None

        hope = track.losses[start:] - _DEVIATIONS * track.noise()  # (reports, objectives)
        finals = np.array([other.losses[-1] for other in rivals])[:, None]  # (rivals, 1, objectives)
        if not beats(finals[:_LEADERS], hope).all():
            return None
        gains = np.maximum(np.array([other.at(steps) for other in rivals]) - finals, 0)
        if not beats(finals[:_LEADERS], hope - self.caution * gains[:_LEADERS]).all():
            return None
        ratios = np.array([_rate_ratio(trial, other.trial, steps[0], search) for other in rivals[:_LEADERS]])
        by_decay = (ratios[:, None, None] * gains[:_LEADERS]).max(axis=0)
        outlook = hope - np.maximum(
            np.maximum(gains.max(axis=0), by_decay), _TREND * _pace(track) * (length - step)
        )
        if not beats(finals[0], outlook).all():
            return None
        return (
            f"{in_words(search.objectives, track.losses[-1])} at step {step:.0f} would at best end near "
            f"{in_words(search.objectives, outlook[-1])}, and trial {rivals[0].trial.number} "
            f"reached {in_words(search.objectives, finals[0, 0])}"
        )


def _strongest(others: list[Track], track: Track) -> list[Track]:
    """Those that ended furthest ahead of the run, on the objective where they are least ahead."""
    if not others:
        return []
    finals = np.array([other.losses[-1] for other in others])
    leads = (track.losses[-1] - finals) / np.maximum(np.ptp(finals, axis=0), 1e-12)
    leads[:, (leads == 0).all(axis=0)] = np.inf  # an objective on which all tie says nothing
    return [others[index] for index in np.argsort(-leads.min(axis=1), kind="stable")[:_WITNESSES]]


def _pace(track: Track) -> Floats:
    """The gain for each step over the last third of the run so far."""
    since = min(track.steps[-1] * 2 / 3, track.steps[-2])
    return np.maximum(track.at(since) - track.losses[-1], 0) / (track.steps[-1] - since)


def _rate_ratio(trial: Trial, other: Trial, step: float, search: Search) -> float:
    """How much more rate this run has left: the noise that a decay removes is in proportion to it."""
    ours, theirs = trial.curve.last("lr"), 0.0
    if ours is not None and other.curve.last("lr") is not None:
        steps, rates = other.curve.control("lr")
        theirs = float(np.interp(trial.curve.last_step, steps, rates))
        if rates[-1] > 0.9 * np.interp(step, steps, rates):
            return 1.0  # no decay is planned
    elif "lr" in search.space.live:
        ours, theirs = trial.config.get("lr"), other.config.get("lr", 0.0)
    return min(ours / theirs, _MOST_RATE_RATIO) if ours and theirs > 0 else 1.0
