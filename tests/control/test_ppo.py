import pytest
import torch
from torch import nn

from foretune.control import ppo


def test_advantages_match_the_recursion():
    rewards, values = torch.randn(2, 3, 6, generator=torch.Generator().manual_seed(0))
    expected, later, next_value = torch.zeros(3, 6), 0, 0
    for time in reversed(range(6)):
        later = expected[:, time] = rewards[:, time] + next_value - values[:, time] + 0.9 * later
        next_value = values[:, time]
    assert ppo.advantages(rewards, values, 0.9).numpy() == pytest.approx(expected.numpy(), abs=1e-5)


class Lookup(nn.Module):
    def __init__(self):
        super().__init__()
        self.logits, self.values = nn.Parameter(torch.zeros(4, 2, 7)), nn.Parameter(torch.zeros(4))

    def forward(self, time):
        return self.logits[time], self.values[time]


def test_ppo_finds_a_known_optimum_whose_reward_comes_last():
    torch.manual_seed(0)
    best = torch.tensor([[0, 6], [3, 1], [5, 5], [2, 4]])
    network, time = Lookup(), torch.arange(4).expand(128, 4)
    optimizer = torch.optim.Adam(network.parameters(), 0.03)
    for _ in range(40):
        actions = torch.distributions.Categorical(logits=network(time)[0]).sample()
        rewards = torch.zeros(128, 4)
        rewards[:, -1] = (actions == best).sum((1, 2))
        episodes = ppo.Episodes([time], torch.zeros(128, 4, 2, 7), actions, rewards)
        statistics = ppo.improve(network, optimizer, episodes, ppo.Settings(updates=4))
        assert statistics.kl > 0
        assert 0 <= statistics.clip_fraction <= 1
    assert torch.equal(network.logits.argmax(-1), best)
    assert statistics.entropy < 1
