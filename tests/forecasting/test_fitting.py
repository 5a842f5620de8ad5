import torch
from torch import nn

from foretune.forecasting.fitting import Training, train


def scalar():
    module = nn.Module()
    module.value = nn.Parameter(torch.zeros(()))
    return module


def test_training_reaches_the_least_squares_solution_and_reports_progress():
    torch.manual_seed(0)
    x, y, model, calls = torch.randn(50, 3), torch.randn(50, 1), nn.Linear(3, 1, bias=False), []
    training = Training(300, rate=0.05, weight_decay=0)
    train(model, lambda _: (model(x) - y).square().mean(), training, progress=lambda *at: calls.append(at))
    torch.testing.assert_close(model.weight.T, torch.linalg.lstsq(x, y).solution, atol=1e-3, rtol=0)
    assert calls == [(done, 300) for done in range(1, 301)]
    assert not model.training


def test_the_best_held_out_weights_are_kept_and_training_ends_early():
    module, training = scalar(), Training(400, rate=0.02, checks=100, patience=3)
    history = train(
        module, lambda _: (module.value - 3) ** 2, training, validate=lambda: abs(module.value.item() - 1)
    )
    assert abs(module.value.item() - 1) == min(history.held_out.values()) < 0.05
    assert history.kept < len(history.losses) < 400


def test_a_batch_that_is_nan_leaves_the_weights_sound():
    module = scalar()
    train(module, lambda k: (module.value - (torch.nan if k == 5 else 1)) ** 2, Training(200, rate=0.05))
    assert abs(module.value.item() - 1) < 0.01
