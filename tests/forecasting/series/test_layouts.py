import numpy as np
import pytest
import torch
from scipy import stats

from foretune.errors import UsageError
from foretune.forecasting.series import Rollout, SeriesData, before, build_encoder, new_encoder
from foretune.forecasting.series.interval import _student_cdf, _student_quantile
from foretune.forecasting.series.layouts import new_model

GENERATOR = np.random.default_rng(0)
DATA = SeriesData(
    GENERATOR.normal(size=(5, 7, 2)), GENERATOR.random((5, 7, 3)), GENERATOR.normal(size=(5, 2))
)
VALUES, CONTROLS, STATIC = map(torch.tensor, (DATA.values, DATA.controls, DATA.static))


@pytest.fixture(params=["interval", "paper"])
def model(request):
    """With random output weights, so that what is drawn depends on everything that was read."""
    model = new_model(DATA, layout=request.param, width=16).requires_grad_(False)
    torch.manual_seed(0)
    for name, parameter in model.named_parameters():
        if name.endswith(("out_weight", "guide.weight")):
            parameter.normal_(std=0.1 if "guide" in name else 0.5)
    return model


@pytest.mark.parametrize("pieces", [[1] * 7, [3, 1, 3]])
def test_cached_and_uncached_states_agree(model, pieces):
    encoder, memory = model.encoder, model.encoder.new_memory(5)
    parts = zip(before(VALUES).split(pieces, 1), CONTROLS.split(pieces, 1), strict=True)
    cached = torch.cat([encoder(previous, controls, STATIC, memory) for previous, controls in parts], 1)
    torch.testing.assert_close(cached, encoder(before(VALUES), CONTROLS, STATIC), atol=1e-5, rtol=0)


def test_cached_decoding_draws_what_reading_the_whole_prefix_again_draws(model):
    cached, drawn = Rollout(model, 5, STATIC), torch.zeros(5, 0, 2, dtype=torch.float64)
    for point in range(7):
        fresh = Rollout(model, 5, STATIC, prefix=(drawn, CONTROLS[:, :point]))
        fresh._noise.set_state(cached._noise.get_state())
        drawn = torch.cat([drawn, cached.step(CONTROLS[:, point])[:, None]], 1)
        torch.testing.assert_close(fresh.step(CONTROLS[:, point]), drawn[:, -1], atol=1e-4, rtol=0)


def test_the_loss_of_a_point_sees_its_own_controls_and_nothing_later(model):
    loss, controls, values = model.loss(VALUES, CONTROLS, STATIC), CONTROLS.clone(), VALUES.clone()
    controls[:, 3:], values[:, 4:] = controls[:, 3:] / 9, -values[:, 4:]
    for changed, first in (
        (model.loss(VALUES, controls, STATIC), 3),
        (model.loss(values, CONTROLS, STATIC), 4),
    ):
        assert ((changed - loss).abs().amax(0) > 1e-5).tolist() == [point >= first for point in range(7)]


def test_the_papers_loss_is_the_weighted_entropy_of_the_metrics_digits_alone():
    loss = new_model(DATA, layout="paper", width=16).loss(VALUES, CONTROLS, STATIC).detach()
    np.testing.assert_allclose(loss, 2 * (1 + 0.8) * np.log(128), rtol=1e-4)  # untrained, so uniform


def test_an_encoder_is_rebuilt_from_its_description(model):
    rebuilt = build_encoder(model.encoder.description)
    rebuilt.load_state_dict(model.encoder.state_dict())
    torch.testing.assert_close(rebuilt(before(VALUES), CONTROLS), model.encoder(before(VALUES), CONTROLS))


def test_the_student_distribution_matches_scipy():
    z = torch.linspace(-9, 9, 41, dtype=torch.float64)
    np.testing.assert_allclose(_student_cdf(z), stats.t(4).cdf(z), atol=1e-12)
    np.testing.assert_allclose(_student_quantile(_student_cdf(z)), z, atol=1e-9)


@pytest.mark.parametrize(
    ("sizes", "reason"),
    [
        ({"layout": "wide"}, "no layout 'wide'"),
        ({"width": 15}, "multiple of heads"),
        ({"layers": 0}, "layers=0"),
        ({"width": 10**6}, "from 1 to 1024"),
        ({"layout": "paper", "base": 2, "digits": 16}, "16000 positions"),
    ],
)
def test_impossible_sizes_are_refused(sizes, reason):
    with pytest.raises(UsageError, match=reason):
        new_encoder(SeriesData(np.zeros((1, 1000))), **sizes)
