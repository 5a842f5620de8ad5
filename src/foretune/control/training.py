"""Improves a policy by PPO, on real runs or, as in SimPLe (Kaiser et al. 2019), inside a forecaster."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from foretune.control import ppo
from foretune.control.actions import Actions, choose, move
from foretune.control.network import Network
from foretune.control.policy import Policy
from foretune.control.rewards import Rewards
from foretune.forecasting.defaults import threads_for, torch_defaults
from foretune.forecasting.series import SeriesForecaster, before
from foretune.forecasting.series.encoder import Encoder
from foretune.records.curve import Floats
from foretune.records.trial import Trial


@dataclass(frozen=True)
class Played:
    """Runs under one policy, real or simulated."""

    observed: Floats  # (runs, intervals, metrics)
    actions: Actions  # (runs, intervals, controls)
    levels: Floats  # (runs, intervals + 1, controls), from the start on


def replay(policy: Policy, trials: Sequence[Trial]) -> Played:
    """What `policy` saw and did in real runs that it steered. A run that failed counts as diverged."""
    observed = np.stack([policy.frame.observe(trial.curve, policy.steps) for trial in trials])
    actions, levels = zip(*map(policy.decide, observed, [trial.seed for trial in trials]), strict=True)
    observed[[trial.state != "complete" for trial in trials], -1] = np.nan
    return Played(observed, np.stack(actions), np.stack(levels))


@torch.no_grad()
@torch_defaults()
def simulate(
    policy: Policy, forecaster: SeriesForecaster, runs: int, seed: int, twins: bool = False
) -> Played:
    """Let the policy steer forecast runs. With `twins`, both halves of them meet the same luck."""
    frame, generator = policy.frame, np.random.default_rng(seed)
    static = np.array(frame.static, dtype=np.float64)
    worlds = [forecaster.rollout(runs // (1 + twins), static, seed=seed) for _ in range(1 + twins)]
    memory = policy.network.encoder.new_memory(runs) if policy.network else None
    observed = [torch.full((runs, len(frame.metrics)), torch.nan, dtype=torch.float64)]
    actions, levels = [], [np.tile(frame.first_levels, (runs, 1))]
    for interval, share in enumerate(frame.shares):
        logits = policy.prior(levels[-1], interval)
        if policy.network:
            inputs = policy.inputs(observed[-1][:, None], levels[-1][:, None], slice(interval, interval + 1))
            logits = logits + policy.network(*inputs, memory)[0][:, 0].numpy()
        actions.append(choose(logits, generator.random(levels[-1].shape), policy.temperature))
        levels.append(move(levels[-1], actions[-1], frame.limits))
        applied = torch.from_numpy(frame.values(levels[-1]) * share).chunk(len(worlds))
        observed.append(torch.cat([world.step(part) for world, part in zip(worlds, applied, strict=True)]))
    return Played(torch.stack(observed[1:], 1).numpy(), np.stack(actions, 1), np.stack(levels, 1))


@torch_defaults()
def with_network(policy: Policy, encoder: Encoder) -> Policy:
    """The same behaviour from a network that can be trained, whose Transformer is a copy of `encoder`."""
    with torch.random.fork_rng(devices=[]):  # its heads draw random numbers before they are set to zero
        network = Network(copy.deepcopy(encoder).requires_grad_(), torch.from_numpy(policy.spread))
    return replace(policy, network=network)


class Trainer:
    """PPO on a private copy of a policy's network."""

    def __init__(self, policy: Policy, settings: ppo.Settings) -> None:
        assert policy.network is not None
        self._network = copy.deepcopy(policy.network)
        self._playing = replace(policy, network=self._network, temperature=1.0)
        self._optimizer = torch.optim.Adam(self._network.parameters(), settings.rate, foreach=True)
        self._settings = settings

    def policy(self, temperature: float) -> Policy:
        return replace(self._playing, network=copy.deepcopy(self._network), temperature=temperature)

    @torch_defaults()
    def update(self, played: Played, rewards: Floats) -> ppo.Statistics:
        """Learn from runs that the current network played at temperature 1."""
        levels, every = played.levels[:, :-1], slice(None)
        episodes = ppo.Episodes(
            inputs=self._playing.inputs(before(torch.from_numpy(played.observed)), levels, every),
            prior=torch.from_numpy(self._playing.prior(levels, every)).float(),
            actions=torch.from_numpy(played.actions),
            rewards=torch.from_numpy(rewards).float(),
        )
        with threads_for(self._network.encoder.width):
            return ppo.improve(self._network, self._optimizer, episodes, self._settings)

    def practise(
        self,
        forecaster: SeriesForecaster,
        rewards: Rewards,
        *,
        batches: int,
        runs: int,
        seed: int,
        progress: Callable[[int, int], None] | None = None,
    ) -> list[ppo.Statistics]:
        """PPO inside the forecaster.

        A run is rewarded for what it gained over its twin. The twin's actions are independent of its own, so
        the gradient keeps its mean, and the noise of training, which dwarfs one action's effect, cancels.
        """
        log = []
        for batch, luck in enumerate(np.random.default_rng(seed).integers(2**31, size=batches).tolist()):
            with threads_for(self._network.encoder.width):
                played = simulate(self._playing, forecaster, runs, luck, twins=True)
            own = rewards(played.observed)
            log.append(self.update(played, own - np.roll(own, runs // 2, axis=0)))
            if progress:
                progress(batch + 1, batches)
        return log
