import numpy as np
import pytest
import torch

import foretune as ft
from foretune.forecasting.pretrained.dice import Dice
from foretune.forecasting.pretrained.examples import Family, Library, examples_of
from foretune.forecasting.pretrained.features import TOKENS, inputs_of
from foretune.forecasting.pretrained.scale import Kind, Scale
from foretune.forecasting.pretrained.simulator import _follow, simulate
from foretune.forecasting.pretrained.tracks import POINTS, table_of


@pytest.fixture(scope="module")
def groups():
    return simulate(Dice.seeded(0), 200)


def test_the_doubling_scan_equals_a_loop():
    target, keep = Dice.seeded(0).of(2, 3, POINTS).uniform()
    x, expected = torch.zeros(3), []
    for t in range(POINTS):
        x = keep[:, t] * x + (1 - keep[:, t]) * target[:, t]
        expected.append(x)
    torch.testing.assert_close(_follow(target, keep), torch.stack(expected, -1))


def test_simulated_runs_learn_branch_and_stay_diverged(groups):
    value = groups.value
    assert not value.isnan().any()
    assert (value[..., -1] < value[..., 0]).float().mean() > 0.75
    diverged = value.isinf()
    assert diverged.any()
    assert (diverged[..., 1:] >= diverged[..., :-1]).all()
    branched = (value[:, 0, :15] == value[:, 1, :15]).all(-1) & (value[:, 0, -1] != value[:, 1, -1])
    assert 0.2 < branched.float().mean() < 0.5


def test_a_question_shows_nothing_of_the_future_values(groups):
    tracks, context = groups.take((slice(None), 0)), groups.take((slice(None), slice(2, None)))
    now, until = tracks.step[:, 70:71], tracks.step[:, -1:]
    later = tracks.step > now
    altered = tracks._replace(
        value=tracks.value.masked_fill(later, torch.inf), companion=tracks.companion.masked_fill(later, 5.0)
    )
    assert torch.equal(
        inputs_of(tracks, now, until, context).tokens, inputs_of(altered, now, until, context).tokens
    )


@pytest.mark.parametrize("with_context", [False, True])
def test_examples_are_finite_and_twins_share_their_past(groups, with_context):
    examples = examples_of(groups, Dice.seeded(1), with_context)
    assert examples.tokens.isfinite().all()
    assert not examples.answers[examples.asked].isnan().any()
    assert examples.twins.any()
    past = examples.tokens[:, -2 * TOKENS : -TOKENS, -17:].unflatten(0, (-1, 2))[examples.twins]
    torch.testing.assert_close(past[:, 0], past[:, 1])


def test_a_real_run_is_never_its_own_context():
    curve = ft.Curve(range(1, 30), {"loss": 1 / np.arange(1, 30)})
    drawn = Library([Family([curve], "loss")]).draw(Dice.seeded(0), 8)
    assert drawn.value[:, 0, :29].isfinite().all()
    assert drawn.value[:, 2:].isnan().all()


@pytest.mark.parametrize(
    ("metric", "values", "maximize", "kind"),
    [
        ("loss", [3e5, 2e-3], False, Kind.LOG),
        ("loss", [0.1, 0.0], False, Kind.LOG),
        ("val_ppl", [900, 21], False, Kind.LOG),
        ("loss", [0.5, -2], False, Kind.LINEAR),
        ("accuracy", [0, 0.3, 1], True, Kind.ODDS),
        ("top1", [0.5, 76], True, Kind.ODDS),
        ("wer", [0.9, 0.1], False, Kind.ODDS),
        ("reward", [-5, 300], True, Kind.LINEAR),
    ],
)
def test_scales_invert_and_make_better_lower(metric, values, maximize, kind):
    scale = Scale.of(metric, np.array(values), maximize)
    scaled = scale.forward(np.array(values))
    assert scale.kind == kind
    assert scaled[-1] < scaled[0]
    np.testing.assert_allclose(scale.backward(scaled), values, atol=1e-9)


def test_averaging_a_long_curve_keeps_the_summed_rate():
    rng = np.random.default_rng(0)
    steps, rate = np.cumsum(rng.integers(1, 9, 5000)), rng.random(5000)
    table = table_of(ft.Curve(steps, {"loss": rate + 1}, {"lr": rate}), "loss", Scale(Kind.LOG))
    assert len(table) == POINTS
    assert table[:, 3] @ np.diff(table[:, 0], prepend=0) == pytest.approx(rate @ np.diff(steps, prepend=0))
