"""Proximal policy optimisation (Schulman et al. 2017) with generalised advantage estimation."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Settings:
    """The defaults are the paper's. There is no discount: episodes are short and of one length."""

    rate: float = 1e-3
    clip: float = 0.1  # for each control on its own
    trace: float = 0.95  # GAE's lambda
    value_weight: float = 1.0
    entropy_weight: float = 0.1
    updates: int = 10  # for each batch
    target_kl: float = 0.03  # the updates on a batch end early past this


@dataclass(frozen=True)
class Episodes:
    """A batch of episodes that the network has just played."""

    inputs: Sequence[Tensor]  # network(*inputs): logits (batch, time, controls, 7), values (batch, time)
    prior: Tensor  # logits that are added to the network's; zeros for none
    actions: Tensor  # (batch, time, controls)
    rewards: Tensor  # (batch, time)


@dataclass(frozen=True)
class Statistics:
    kl: float  # from the policy that played the batch, for each decision
    clip_fraction: float  # the share of decisions whose ratio left the trust region
    explained_variance: float  # of the returns by the value head: 1 is perfect, 0 no better than a constant
    entropy: float


def advantages(rewards: Tensor, values: Tensor, trace: float) -> Tensor:
    """GAE with gamma = 1: A_t = delta_t + lambda A_(t+1), where delta_t = r_t + V_(t+1) - V_t."""
    deltas = rewards + functional.pad(values[:, 1:], (0, 1)) - values
    lag = torch.arange(rewards.shape[1], device=rewards.device)
    return deltas @ (trace ** (lag[:, None] - lag).clamp(min=0)).tril().to(deltas.dtype)


@torch.enable_grad()
def improve(
    network: nn.Module, optimizer: torch.optim.Optimizer, episodes: Episodes, settings: Settings
) -> Statistics:
    """Update the network on one batch."""
    log_prior = functional.log_softmax(episodes.prior, -1)
    actions = episodes.actions[..., None]

    for update in range(settings.updates):
        logits, values = network(*episodes.inputs)
        log_policy = functional.log_softmax(logits + log_prior, -1)
        log_chosen = log_policy.gather(-1, actions)[..., 0]  # (batch, time, controls)

        if update == 0:  # the network is still the one that played
            log_played, baseline = log_chosen.detach(), values.detach()
            advantage = advantages(episodes.rewards, baseline, settings.trace)
            returns = advantage + baseline
            explained = 1 - advantage.var(correction=0) / returns.var(correction=0).clamp(min=1e-12)
            advantage = ((advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8))[..., None]

        ratio = (log_chosen - log_played).exp()
        kl = (ratio - 1 - ratio.log()).mean().item()
        if kl > settings.target_kl:
            break
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        gain = torch.minimum(ratio * advantage, clipped * advantage).mean()
        # Under a flat prior this is the entropy bonus, up to a constant. Otherwise it holds to the prior.
        distance = (log_policy.exp() * (log_policy - log_prior)).sum(-1).mean()
        value_loss = functional.mse_loss(values, returns)

        optimizer.zero_grad()
        (settings.entropy_weight * distance + settings.value_weight * value_loss - gain).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()

    return Statistics(
        kl=kl,
        clip_fraction=((ratio - 1).abs() > settings.clip).float().mean().item(),
        explained_variance=explained.item(),
        entropy=-(log_policy.exp() * log_policy).sum(-1).mean().item(),
    )
