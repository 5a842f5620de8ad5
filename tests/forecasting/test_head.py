import pytest
import torch

from foretune.forecasting.digits import Digits
from foretune.forecasting.head import DigitHead

DIGITS = Digits(base=2, count=2)


@pytest.fixture
def head():
    torch.manual_seed(0)
    head = DigitHead(DIGITS, numbers=2, width=4, hidden=8).requires_grad_(False)
    head.out_weight.normal_(std=2)
    head.symbol.normal_(std=2)
    return head


def test_a_digit_depends_on_earlier_digits_only(head):
    state, written = torch.randn(4), torch.zeros(2, 2, dtype=torch.long)
    changed = torch.tensor([[0, 1], [0, 0]])
    gap = (head(state, written) - head(state, changed)).abs().amax(-1).flatten()
    assert (gap > 1e-4).tolist() == [False, False, True, True]


def test_samples_follow_the_joint_distribution_that_training_scores(head):
    head.out_bias[:, DIGITS.diverged] = -1e4
    state, outcomes = torch.randn(1, 4), torch.cartesian_prod(*[torch.arange(2)] * 4).view(16, 2, 2)
    logits = head(state.expand(16, -1), outcomes)
    expected = logits.softmax(-1).gather(-1, outcomes[..., None]).flatten(1).prod(1)
    drawn = head.sample(state.expand(20_000, -1), torch.Generator().manual_seed(0))
    found = (drawn[:, None] == outcomes).flatten(2).all(2).float().mean(0)
    torch.testing.assert_close(found, expected, atol=0.012, rtol=0)


def test_a_number_diverges_in_all_its_digits_or_in_none(head):
    diverged = head.sample(torch.randn(500, 4)) == DIGITS.diverged
    assert diverged[:, 1].any()
    assert torch.equal(diverged[..., 0], diverged[..., 1])


def test_a_hazard_sways_the_first_number_and_bars_the_others(head):
    diverged = (
        head.sample(torch.randn(400, 4), hazard=torch.tensor([-99.0, 99.0]).repeat(200)) == DIGITS.diverged
    )
    assert diverged[:, 0, 0].tolist() == [False, True] * 200
    assert not diverged[:, 1].any()
