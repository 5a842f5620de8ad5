"""Stoppers that judge runs at rungs: successive halving, Hyperband, and one early screening of all."""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from foretune.records.trial import Search, State, Trial
from foretune.stoppers.tracks import Peers, Track, beats, in_words, is_time_to_judge, require

_MOST_PEERS = 243
_DEEPEST = 4  # rungs below the full length, unless `first` asks for more


@dataclass
class ASHA:
    """Asynchronous successive halving (Li et al. 2020), in the form that stops runs and does not pause them.

    The rungs are at `first` steps, then `factor` times as many, and so on. At each, a run goes on if it is in
    the best 1/`factor` of those that got there. `last` is a run's length, by default the study's `steps`.
    By default, `first` is the lowest rung that the first report reaches, down to `last / factor**4`.
    """

    first: float | None = None
    last: float | None = None
    factor: float = 3
    _peers: Peers = field(default_factory=Peers, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require(self, "first", 1e-9, optional=True)
        require(self, "last", self.first or 1e-9, optional=True)
        require(self, "factor", 1.1)

    def rungs(self, last: float, first_report: float = 0) -> list[float]:
        """The steps at which runs are judged, and at the end the one where they finish."""
        if self.first is None:
            below = [last / self.factor**depth for depth in range(_DEEPEST, 0, -1)]
            return [rung for rung in below if rung >= first_report] + [last]
        # Without the allowance, log(243) / log(3) comes to 4.999..., and a rung is lost.
        count = math.floor(math.log(last / self.first) / math.log(self.factor) + 1e-9)
        return [self.first * self.factor**index for index in range(count)] + [last]

    def bracket(self, number: int, brackets: int) -> int:
        """How many of the lowest rungs a trial skips."""
        return 0

    def reason_to_stop(self, trial: Trial, search: Search) -> str | None:
        peers = self._peers.update(search)
        last = (
            self.last or search.steps or max((other.steps[-1] for other in peers.leaders.values()), default=0)
        )
        if not last or not is_time_to_judge(trial) or not (track := peers.smoothed(trial, search)):
            return None
        step = track.steps[-1]
        rungs = self.rungs(last, track.steps[np.argmax(track.steps > 0)])
        bracket = self.bracket(trial.number, len(rungs))
        reached = [rung for rung in rungs[bracket:-1] if track.steps[0] <= rung <= step]
        if not reached or peers.passed.get(trial.number) == (rung := reached[-1]):
            return None
        peers.passed[trial.number] = rung
        others = itertools.chain(
            (search.trials[number] for number in peers.running), reversed(peers.ended.values())
        )
        there = (
            peers.smoothed(other, search)
            for other in others
            if other.curve.last_step >= rung
            and other.number != trial.number
            and self.bracket(other.number, len(rungs)) == bracket
        )
        rivals = [
            other.at(rung)
            for other in itertools.islice(there, _MOST_PEERS)
            if other and other.covers(rung, rung)
        ]
        now = track.at(rung)
        ahead = int(beats(np.array(rivals), now).sum()) if rivals else 0
        kept = max(int((len(rivals) + 1) / self.factor), 1)
        if ahead < kept:
            return None
        return (
            f"{in_words(search.objectives, now)} at step {rung:.0f} ranks {ahead + 1} of {len(rivals) + 1}, "
            f"and the best {kept} go on"
        )


@dataclass
class Hyperband(ASHA):
    """ASHA in brackets that begin to judge at different rungs (Li et al. 2018). The last one never judges."""

    def bracket(self, number: int, brackets: int) -> int:
        # A bracket gets the paper's number of runs, n = ceil((s_max + 1) / (s + 1) * eta^s), and the golden
        # ratio deals them out evenly from the first trials on.
        sizes = (math.ceil(brackets / (s + 1) * self.factor**s) for s in reversed(range(brackets)))
        ends = list(itertools.accumulate(sizes))
        return bisect.bisect_right(ends, number * 0.6180339887498949 % 1 * ends[-1])


@dataclass
class Screen:
    """Stops every run early, and has the best `keep` finished when the budget is spent (Egele et al. 2024).

    `steps` is a number of steps, or below 1 a share of the run. Where the study has no `steps`, the first run
    goes to its end to show the length.
    """

    steps: float = 0.1
    keep: int = 3
    _peers: Peers = field(default_factory=Peers, init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        require(self, "steps", 1e-9)
        require(self, "keep", 1)

    def _rung(self, search: Search) -> float:
        if self.steps >= 1:
            return self.steps
        leaders = self._peers.update(search).leaders.values()
        return self.steps * (search.steps or max((other.steps[-1] for other in leaders), default=math.inf))

    def reason_to_stop(self, trial: Trial, search: Search) -> str | None:
        rung = self._rung(search)
        if trial.curve.last_step < rung or not is_time_to_judge(trial):
            return None
        track = Track.of(trial, search.objectives)
        if track is None or track.steps[-1] < rung:
            return None
        return f"every run is screened at step {rung:.0f}, and the best {self.keep} are finished at the end"

    def finalists(self, search: Search) -> Sequence[int]:
        """The stopped trials among the best at the rung."""
        peers, rung = self._peers.update(search), self._rung(search)
        tracks = (peers.smoothed(trial, search) for trial in peers.ended.values())
        screened = [track for track in tracks if track and track.steps[-1] >= rung]
        losses = np.array([track.at(rung) for track in screened])
        if len(search.objectives) == 1:
            order = np.argsort(losses.ravel(), kind="stable")
        else:
            order = np.argsort([beats(losses, row).sum() for row in losses], kind="stable")
        best = (screened[index].trial for index in order[: int(self.keep)])
        return [trial.number for trial in best if trial.state is State.STOPPED and not trial.protected]
