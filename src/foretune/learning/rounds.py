"""The two ways to improve a policy round by round: PPO on real runs, and SimPLe."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from foretune.control import ppo
from foretune.control.policy import EVALUATION_TEMPERATURE, Policy
from foretune.control.rewards import Rewards
from foretune.control.training import Trainer, replay, simulate, with_network
from foretune.forecasting.series import SeriesData, SeriesForecaster, new_encoder
from foretune.learning.corpus import anchor_of, series_of, smooth_noise
from foretune.learning.runs import RealRuns, Request
from foretune.records.curve import Floats
from foretune.records.trial import Config, Objective, State, Trial

SIMULATED_RUNS = 128
_REAL = ppo.Settings()
# Twins remove most of the noise from simulated returns, so these need no bias from the value head and less
# of a brake. And a simulated batch costs less than an update does.
PRACTICE = ppo.Settings(rate=3e-3, clip=0.2, trace=1.0, entropy_weight=0.02, updates=3)
_FEWEST_TO_CALIBRATE = 4
_RUNS_A_SEED = 6  # with enough runs, several seeds keep the forecaster from learning one by heart
_EXPLORATION = 2.0  # the size of smooth noise, in spreads


@dataclass
class Round:
    """One improvement of the policy, and how that policy then did."""

    runs: int  # the real runs that it learned from
    statistics: ppo.Statistics
    simulated: float | None = None  # the `median_final` inside the forecaster
    real: list[float] = field(default_factory=list)  # the final objective of real runs; NaN for a bad one


def median_final(finals: Sequence[float] | Floats, objective: Objective) -> float:
    """A run that diverged or failed ranks last. If half of them did, this is the worst infinity."""
    return float(np.median(np.where(np.isfinite(finals), finals, objective.sign * np.inf)))


class Learner:
    """A policy, the real runs behind it, and the log of its rounds.

    A policy with no anchor follows the paper: it explores by its own sampling and is paid in changes.
    """

    def __init__(self, runs: RealRuns, config: Config, policy: Policy, corpus: Sequence[Trial]) -> None:
        self.runs, self.config, self.policy, self.corpus = runs, config, policy, list(corpus)
        self.forecaster: SeriesForecaster | None = None
        self.rounds: list[Round] = []
        self._paper = policy.anchor is None

    def note_real(self, trials: Sequence[Trial]) -> None:
        """These runs followed the latest policy."""
        if self.rounds:
            self.rounds[-1].real += [t.values[0] if t.state is State.COMPLETE else np.nan for t in trials]

    def calibrate(self, unseen: Sequence[Trial]) -> None:
        """Fitted mostly on a few seeds, the forecaster is too sure of itself until it has met others."""
        data = series_of(self.runs.study.space, self.policy.frame, unseen)
        if self.forecaster is not None and data is not None and len(data) >= _FEWEST_TO_CALIBRATE:
            self.forecaster.calibrate(data)

    def _play(self, stage: str, policy: Policy, count: int) -> list[Trial]:
        trials = self.runs.get(
            stage, [Request(self.config, policy, s) for s in self.runs.seeds(stage, count)]
        )
        self.note_real(trials)
        return trials

    def _series(self, trials: Sequence[Trial]) -> SeriesData:
        data = series_of(self.runs.study.space, self.policy.frame, trials)
        assert data is not None  # the corpus holds the run that the frame was made from
        return data

    def _rewards(self) -> Rewards:
        frame = self.policy.frame
        observed = np.stack([frame.observe(trial.curve, frame.steps) for trial in self.corpus])
        return Rewards.fit(frame, observed, changes=self._paper)

    def run_ppo(self, batches: Sequence[int]) -> None:
        """Model-free PPO. The updates are cheap and repeatable, so a resumed search just makes them again."""
        trainer, playing = None, replace(self.policy, temperature=1.0)
        for number, count in enumerate(batches, 1):
            trials = self._play(f"PPO batch {number}", playing, count)
            self.corpus += trials
            if trainer is None:  # the scales of the network's inputs come from the first batch
                encoder = new_encoder(self._series(self.corpus), seed=self.runs.study.seed, heads=4)
                trainer = Trainer(with_network(playing, encoder), _REAL)
            played = replay(playing, trials)
            self.rounds.append(
                Round(len(self.corpus), trainer.update(played, self._rewards()(played.observed)))
            )
            playing, self.policy = trainer.policy(1.0), trainer.policy(EVALUATION_TEMPERATURE)

    def run_simple(self, batches: Sequence[int], practice: int) -> None:
        """SimPLe: collect real runs, fit the forecaster, and improve the policy inside it."""
        study = self.runs.study
        keys = [self.runs.key(f"round {number}") for number in range(len(batches) + 1)]
        folders = [study.folder / key.replace(" ", "-") for key in keys]
        done = max(
            (n for n, key in enumerate(keys) if key in study.metadata and folders[n].exists()), default=0
        )
        for number, count in enumerate(batches, 1):
            stage, folder = f"round {number}", folders[number]
            playing = replace(self.policy, temperature=1.0)
            new = self._play(stage, playing, count) if self._paper else self._explore(stage, count)
            if number == done:
                self.policy = Policy.load(folder / "policy")
                self.forecaster = SeriesForecaster.load(folder / "forecaster")
            elif number > done:
                forecaster = self._fit(stage, new)
                outcome = self._practise(stage, forecaster, new, practice)
                forecaster.save(folder / "forecaster")
                self.policy.save(folder / "policy")
                study.annotate(**{keys[number]: outcome})  # last, for this marks the round as done
                shutil.rmtree(folders[number - 1], ignore_errors=True)
            self.corpus += new
            stored = study.metadata[keys[number]]
            simulated = stored["simulated"]
            if simulated is None:
                simulated = self.policy.objective.sign * np.inf
            self.rounds.append(Round(len(self.corpus), ppo.Statistics(**stored["ppo"]), simulated))

    def _explore(self, stage: str, count: int) -> list[Trial]:
        """Pairs of runs that stray from the policy in opposite directions, and a few that follow it."""
        policy, generator = self.policy, self.runs.generator(stage)
        assert policy.anchor is not None
        faithful = max(count // 8, 1) if self.rounds else 0
        noises = (_EXPLORATION * policy.spread * smooth_noise(policy.frame, generator) for _ in range(count))
        anchors = [policy.anchor + sign * noise for noise in noises for sign in (1, -1)][: count - faithful]
        strays = [replace(policy, anchor=anchor, temperature=EVALUATION_TEMPERATURE) for anchor in anchors]
        common = self.runs.common_seeds(max(count // _RUNS_A_SEED, 1))
        requests = [
            Request(self.config, stray, common[n // 2 % len(common)]) for n, stray in enumerate(strays)
        ]
        requests += [Request(self.config, policy, seed) for seed in self.runs.seeds(stage, faithful)]
        trials = self.runs.get(stage, requests)
        self.note_real(trials[len(strays) :])
        return trials

    def _fit(self, stage: str, new: Sequence[Trial]) -> SeriesForecaster:
        seed, progress = self.runs.seeds(stage, 1)[0], partial(self.runs.progress, f"{stage}: forecaster")
        if self.forecaster is None:
            data = self._series([*self.corpus, *new])
            self.forecaster = SeriesForecaster.fit(data, calibration=0, seed=seed, progress=progress)
        else:
            fresh = series_of(self.runs.study.space, self.policy.frame, new)
            self.forecaster.refit(self._series(self.corpus), fresh, seed=seed, progress=progress)
        return self.forecaster

    def _practise(
        self, stage: str, forecaster: SeriesForecaster, new: Sequence[Trial], batches: int
    ) -> dict[str, Any]:
        policy, seed = self.policy, self.runs.seeds(stage, 1)[0]
        if new and not self._paper:
            # The forecaster is only trusted near real runs, so each round starts again from the best.
            own = [trial for trial in (*self.corpus, *new) if trial.config == self.config]
            common = self.runs.common_seeds(max(len(new) // _RUNS_A_SEED, 1))
            anchor = anchor_of(policy.frame, [[t for t in own if t.seed == seed] for seed in common])
            policy = replace(policy, anchor=policy.anchor if anchor is None else anchor)
        if not self._paper or stage == "round 1":
            policy = with_network(policy, forecaster.encoder)
        trainer, progress = Trainer(policy, PRACTICE), partial(self.runs.progress, f"{stage}: policy")
        log = trainer.practise(
            forecaster, self._rewards(), batches=batches, runs=SIMULATED_RUNS, seed=seed, progress=progress
        )
        # With no runs of its own behind it, a policy keeps to its likeliest actions, which the search tried.
        self.policy = trainer.policy(EVALUATION_TEMPERATURE if new or self._paper else 0)
        # The paper's next real batch samples at temperature 1, and is to be compared with this.
        judged = trainer.policy(1.0) if self._paper else self.policy
        finals = simulate(judged, forecaster, 4 * SIMULATED_RUNS, seed).observed[:, -1, 0]
        median = median_final(finals, policy.objective)
        simulated = median if np.isfinite(median) else None  # JSON has no infinity
        return {"ppo": asdict(log[-1]), "simulated": simulated}
