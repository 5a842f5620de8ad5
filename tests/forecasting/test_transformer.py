import pytest
import torch

from foretune.forecasting.transformer import Linear, Transformer


@pytest.fixture
def transformer():
    torch.manual_seed(0)
    return Transformer(layers=2, width=16, heads=2).eval().requires_grad_(False)


@pytest.mark.parametrize("pieces", [[1] * 9, [4, 1, 3, 1], [2, 7]])
def test_cached_and_uncached_decoding_agree(transformer, pieces):
    x, cache = torch.randn(3, 9, 16), transformer.new_cache(3, 9)
    cached = torch.cat([transformer(piece, cache) for piece in x.split(pieces, 1)], 1)
    torch.testing.assert_close(cached, transformer(x), atol=1e-5, rtol=0)


def test_no_position_sees_a_later_one(transformer):
    x = torch.randn(2, 6, 16)
    changed = torch.cat([x[:, :4], torch.randn(2, 2, 16)], 1)
    gap = (transformer(x) - transformer(changed)).abs().amax((0, 2))
    assert (gap > 1e-5).tolist() == [False] * 4 + [True] * 2


def test_copies_of_a_cache_go_on_from_their_own_prefix(transformer):
    prefix, rest, cache = torch.randn(2, 4, 16), torch.randn(6, 1, 16), transformer.new_cache(2, 5)
    transformer(prefix, cache)
    whole = transformer(torch.cat([prefix.repeat_interleave(3, 0), rest], 1))
    torch.testing.assert_close(transformer(rest, cache.repeat(3)), whole[:, 4:], atol=1e-5, rtol=0)


def test_skipped_positions_are_still_read(transformer):
    x = torch.randn(2, 9, 16)
    torch.testing.assert_close(transformer(x, skip=6), transformer(x)[:, 6:], atol=1e-5, rtol=0)


def test_a_large_product_has_the_values_and_gradients_of_pytorchs_own():
    torch.manual_seed(0)
    layer, x = Linear(128, 256), torch.randn(60, 5, 128, requires_grad=True)
    ours, theirs = layer(x.transpose(0, 1)), torch.nn.Linear.forward(layer, x.transpose(0, 1))
    torch.testing.assert_close(ours, theirs)
    gradients = (torch.autograd.grad(y.square().mean(), [x, *layer.parameters()]) for y in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=1e-4)


def test_a_program_that_has_turned_onednn_off_gets_pytorchs_own_product(monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    layer, x = Linear(128, 256), torch.randn(300, 128)
    assert layer(x).grad_fn.name() == torch.nn.Linear.forward(layer, x).grad_fn.name()
