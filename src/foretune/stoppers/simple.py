"""The median rule, and patience."""

import itertools
from dataclasses import dataclass, field

import numpy as np

from foretune.records.trial import Search, State, Trial
from foretune.stoppers.tracks import Peers, Track, beats, in_words, is_time_to_judge, require

_MOST_PEERS = 100


@dataclass
class Median:
    """Stops a run that most complete runs were ahead of at the same step.

    It waits for `after` complete runs, and for `grace`: a number of steps, or below 1 a share of the run.
    """

    after: int = 5
    grace: float = 0.1
    _peers: Peers = field(default_factory=Peers, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require(self, "after", 1)
        require(self, "grace", 0)

    def reason_to_stop(self, trial: Trial, search: Search) -> str | None:
        peers = self._peers.update(search)
        if (
            not is_time_to_judge(trial)
            or not (track := peers.smoothed(trial, search))
            or len(track.steps) < 2
        ):
            return None
        complete = (other for other in reversed(peers.ended.values()) if other.state is State.COMPLETE)
        step, now = track.steps[-1], track.losses[-1]
        tracks = (peers.smoothed(other, search) for other in itertools.islice(complete, _MOST_PEERS))
        rivals = [other for other in tracks if other and other.covers(step, step)]
        if len(rivals) < min(self.after, _MOST_PEERS):
            return None
        length = search.steps or max(other.steps[-1] for other in rivals)
        ahead = int(beats(np.array([other.at(step) for other in rivals]), now).sum())
        if step < self.grace * (length if self.grace < 1 else 1) or 2 * ahead <= len(rivals):
            return None
        standing = in_words(search.objectives, now)
        return f"{standing} at step {step:.0f} is behind {ahead} of {len(rivals)} complete runs"


@dataclass
class Patience:
    """Stops a run when no objective has improved by more than `delta` in `reports` reports.

    A run that no complete run beats is spared, because only a complete trial can be the best.
    """

    reports: int = 10
    delta: float = 0.0
    _peers: Peers = field(default_factory=Peers, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require(self, "reports", 1)
        require(self, "delta", 0)

    def reason_to_stop(self, trial: Trial, search: Search) -> str | None:
        track = Track.of(trial, search.objectives) if is_time_to_judge(trial) else None
        if track is None or len(track.steps) <= (reports := int(self.reports)):
            return None
        before, since = track.losses[:-reports].min(axis=0), track.losses[-reports:].min(axis=0)
        leaders = self._peers.update(search).leaders.values()
        if (since < before - self.delta).any() or not any(
            beats(other.losses[-1], since) for other in leaders
        ):
            return None
        standing = in_words(search.objectives, before)
        return f"no gain on {standing} in the {reports} reports to step {track.steps[-1]:.0f}"
