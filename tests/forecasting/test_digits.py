import numpy as np
import pytest
import torch
from scipy import stats

from foretune.errors import UsageError
from foretune.forecasting.digits import Digits, draw


@pytest.mark.parametrize(("base", "count"), [(2, 9), (8, 2), (128, 2), (10, 3)])
def test_a_number_comes_back_within_half_a_level(base, count):
    digits = Digits(base, count)
    unit = torch.cat([torch.rand(500, generator=torch.Generator().manual_seed(0)), torch.tensor([0.0, 1.0])])
    assert (digits.decode(digits.encode(unit)) - unit).abs().max() <= 0.5 / base**count + 1e-6


def test_digits_are_those_of_the_written_number_and_saturate():
    written = Digits(10, 3).encode(torch.tensor([0.4725, 0.0315, -3.0, 7.0]))
    assert written.tolist() == [[4, 7, 2], [0, 3, 1], [0, 0, 0], [9, 9, 9]]


def test_divergence_is_a_symbol_and_never_a_number():
    digits = Digits(8, 2)
    written = digits.encode(torch.tensor([torch.nan, torch.inf, -torch.inf]))
    assert (written == digits.diverged).all()
    assert digits.decode(written).isnan().all()


def test_loss_weighs_each_cross_entropy_by_beta():
    digits, logits = Digits(4, 3, beta=0.5), torch.randn(6, 3, 5)
    written = digits.encode(torch.rand(6))
    entropies = torch.nn.functional.cross_entropy(logits.transpose(1, 2), written, reduction="none")
    torch.testing.assert_close(digits.loss(logits, written), entropies @ torch.tensor([1, 0.5, 0.25]))


def test_draw_follows_the_probabilities_and_skips_impossible_symbols():
    chances = torch.tensor([0.0, 0.2, 0.5, 0.3, 0.0])
    counts = np.bincount(
        draw(chances.log().expand(20_000, -1), torch.Generator().manual_seed(0)), minlength=5
    )
    assert counts[0] == counts[4] == 0
    assert stats.chisquare(counts[1:4], [4000, 10_000, 6000]).pvalue > 0.001


@pytest.mark.parametrize("arguments", [(1, 2), (8, 0), (128, 4), (8, 2, 0)])
def test_impossible_digits_are_refused(arguments):
    with pytest.raises(UsageError, match="cannot work"):
        Digits(*arguments)
