import numpy as np
import pytest
import torch

from foretune.forecasting.series.scaling import Scaling

UNIT = np.linspace(0, 1, 200)


def learnt(column, name=None):
    scaling = Scaling(1)
    scaling.learn(column[:, None], name and [name])
    return scaling, torch.tensor(column[:, None])


@pytest.mark.parametrize("name", [None, "val_loss", "reading"])
@pytest.mark.parametrize(
    "column",
    [UNIT, 10 ** (6 * UNIT - 5), 1 - 10 ** (-3 * UNIT), 1e9 + UNIT, UNIT - 0.5, 0 * UNIT, 0 * UNIT + 7],
)
def test_values_are_of_order_one_keep_their_order_and_come_back(column, name):
    scaling, raw = learnt(column, name)
    scaled = scaling(raw)
    assert scaled.abs().max() < 8
    assert (scaled.diff(dim=0) >= 0).all()
    np.testing.assert_allclose(scaling.inverse(scaled), raw, rtol=1e-12, atol=1e-4 * (np.ptp(column) or 1))


def test_blow_ups_stay_bad_and_leave_sound_runs_their_resolution():
    scaling, raw = learnt(np.concatenate([1 + UNIT, np.full(60, 1e30), [np.nan]]), "loss")
    scaled = scaling(raw)[:, 0]
    assert scaled[199] - scaled[0] > 0.5
    assert scaled[199] + 3 < scaled[200] <= 12
    assert scaled[-1].isnan()


def test_a_share_stays_a_share_and_may_beat_the_best_seen():
    scaling, _ = learnt(0.05 + 0.85 * UNIT, "accuracy")
    np.testing.assert_allclose(scaling.inverse(torch.tensor([[-99.0], [99.0]])), [[0], [1]], atol=1e-12)
