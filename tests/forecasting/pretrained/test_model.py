from pathlib import Path

import numpy as np
import pytest
import torch

import foretune as ft
from foretune.forecasting.pretrained.dice import Dice
from foretune.forecasting.pretrained.examples import Family, Library, examples_of
from foretune.forecasting.pretrained.inquiry import inquire
from foretune.forecasting.pretrained.model import SHIPPED, PretrainedForecaster
from foretune.forecasting.pretrained.network import Network, Size
from foretune.forecasting.pretrained.simulator import simulate
from foretune.forecasting.pretrained.training import held_out_loss
from foretune.records.protocols import Forecaster, Setup

END = 20_000


def law(steps):
    return 2.5 + 8 * (1 + np.asarray(steps) / 60) ** -0.55


def curve_of(points=50, scale=1.0, noise=0.002, name="val_loss", seed=0, last=END // 2):
    steps = np.linspace(0, last, points + 1)[1:]
    values = scale * law(steps) * np.exp(noise * np.random.default_rng(seed).normal(size=points))
    return ft.Curve(steps, {name: values}, {"lr": np.full(points, 1e-3)})


def plan_of(schedule):
    return schedule.plan(ft.Curve(), Setup({"lr": 1e-3}, END))


KEEP, DECAY = plan_of(ft.schedules.Constant()), plan_of(ft.schedules.WSD(decay=0.5))


@pytest.fixture(scope="module")
def model():
    return PretrainedForecaster.shipped()


def finals(model, curve, metric="val_loss", **options):
    return model.sample(curve, metric, **{"until": END, "plan": KEEP, "maximize": False} | options).values[
        :, -1
    ]


def test_the_shipped_weights_fit_the_wheel_and_the_protocol(model):
    assert sum(file.stat().st_size for file in SHIPPED.iterdir()) <= 10_000_000
    assert isinstance(model, Forecaster)


@pytest.mark.parametrize("points", [5, 50, 100_000])
def test_a_power_law_is_continued_better_than_by_its_last_value(model, points):
    error = np.nanmedian(finals(model, curve_of(points))) - law(END)
    assert abs(error) < 0.5 * (law(END / 2) - law(END))


def test_intervals_cover_fresh_simulated_runs(model):
    examples = examples_of(simulate(Dice.seeded(7), 100), Dice.seeded(8), with_context=False)
    with torch.no_grad():
        outlook, generator = model.network(examples.tokens), torch.Generator().manual_seed(0)
        draws = torch.cat([model.network.residuals(state[-1:], 200, generator) for state in outlook.state], 1)
    truth = (examples.answers - outlook.centre)[:, -1] / outlook.spread[:, -1]
    low, high = draws.nanquantile(torch.tensor([0.05, 0.95]), 0)
    assert 0.82 < ((low <= truth) & (truth <= high))[truth.isfinite()].float().mean() < 0.97


@pytest.mark.parametrize("scale", [1e-12, 1e9])
def test_the_unit_of_a_loss_makes_no_difference(model, scale):
    np.testing.assert_allclose(
        np.nanmedian(finals(model, curve_of(scale=scale))) / scale,
        np.nanmedian(finals(model, curve_of())),
        rtol=1e-3,
    )


def test_percent_and_shares_give_the_same_bounded_forecast(model):
    steps = np.arange(1, 41) * 250
    shares, percent = (
        finals(model, ft.Curve(steps, {"acc": unit * (1 - 9 / steps**0.6)}), "acc", maximize=True, plan=None)
        for unit in (1, 100)
    )
    np.testing.assert_allclose(np.nanmedian(percent), 100 * np.nanmedian(shares), rtol=1e-4)
    assert 1 - 9 / steps[-1] ** 0.6 < np.nanmedian(shares) < np.nanmax(shares) <= 1


def test_dense_noisy_measurements_keep_their_noise(model):
    spread = (
        np.subtract(*np.log(np.nanquantile(finals(model, curve_of(20_000, noise=0.1)), [0.84, 0.16]))) / 2
    )
    assert spread == pytest.approx(0.1, rel=0.2)


def test_paths_are_seeded_end_at_the_horizon_and_stay_diverged(model):
    wild = plan_of(ft.schedules.Constant(1.0))
    first, again = (
        model.sample(curve_of(), "val_loss", until=END, plan=wild, maximize=False) for _ in range(2)
    )
    np.testing.assert_array_equal(first.values, again.values)
    diverged = np.isnan(first.values)
    assert first.steps[-1] == END
    assert diverged[:, -1].mean() > np.isnan(finals(model, curve_of())).mean()
    assert (diverged[:, 1:] >= diverged[:, :-1]).all()


def test_a_decay_helps_and_differences_are_surer_than_separate_forecasts(model):
    curve = curve_of()
    same, gain = model.differences(
        curve, "val_loss", until=END, plan=KEEP, others=[KEEP, DECAY], maximize=False
    )
    apart = finals(model, curve, plan=DECAY, seed=1) - finals(model, curve)

    def width(values):
        return np.subtract(*np.nanquantile(values, [0.9, 0.1]))

    assert np.nanmax(np.abs(np.nanquantile(same, [0.05, 0.95]))) < 1e-4
    assert np.nanmedian(gain) < 0
    assert np.nanmedian(gain) == pytest.approx(np.nanmedian(apart), rel=0.3)
    assert width(gain) < width(apart)


def test_context_and_a_known_plan_narrow_the_forecast(model):
    def width(**options):
        return np.subtract(*np.nanquantile(finals(model, curve_of(), **options), [0.95, 0.05]))

    siblings = [curve_of(100, seed=seed, last=END) for seed in range(1, 6)]
    assert width(context=siblings) < width() < width(plan=None)


def test_fine_tuning_learns_a_task_and_survives_saving(tmp_path):
    torch.manual_seed(0)
    blank, curves = (
        PretrainedForecaster(Network(Size(1, 16, 2, 16))),
        [curve_of(seed=seed) for seed in range(10)],
    )
    tuned = blank.fine_tune(curves, updates=30)
    library = Library([Family([curve_of(seed=99)], "val_loss")])
    before, after = (held_out_loss(m.network, library, Dice.seeded(0), 16, 2)() for m in (blank, tuned))
    assert after < before
    loaded = PretrainedForecaster.load(tuned.save(tmp_path / "tuned"))
    assert np.nanmedian(finals(loaded, curves[0])) == pytest.approx(
        np.nanmedian(finals(tuned, curves[0])), rel=0.01
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: finals(m, curve_of(), until=5), "horizon 5 must come after"),
        (lambda m: finals(m, curve_of(1)), "fewer than two steps"),
        (lambda m: finals(m, curve_of(), context=[curve_of(name="other")]), "no context run"),
        (lambda m: finals(m, curve_of(), plan=lambda k: {"lr": -k}), "0 or more"),
        (lambda m: m.fine_tune([curve_of()], ["los"]), "found: val_loss"),
        (lambda m: m.fine_tune([curve_of(3)]), "6 or more values"),
    ],
)
def test_mistakes_are_named(model, call, message):
    with pytest.raises(ft.UsageError, match=message):
        call(model)


@pytest.mark.parametrize("unit", [1, 1e7])
def test_a_very_near_horizon_changes_nothing(model, unit):
    steps = np.arange(1, 51) * 200
    curve = ft.Curve(steps * unit, {"val_loss": law(steps)})
    near = finals(model, curve, until=steps[-1] * unit + 1, plan=None)
    assert np.nanmedian(near) == pytest.approx(law(steps[-1]), rel=0.003)


def test_a_rate_of_zero_ends_progress(model):
    frozen = finals(model, curve_of(), plan=plan_of(ft.schedules.Constant(0.0)))
    assert np.nanmedian(frozen) == pytest.approx(law(END / 2), rel=0.005)


def test_a_reward_may_pass_one(model):
    curve = ft.Curve(np.arange(1, 41) * 250, {"reward": np.linspace(0, 0.95, 40)})
    assert np.nanmedian(finals(model, curve, "reward", maximize=True, plan=None)) > 1


def test_a_forecaster_stored_in_format_1_reads_its_inputs_as_it_did():
    stored = PretrainedForecaster.load(Path(__file__).with_name("format-1"))
    curve, sibling = curve_of(noise=0), curve_of(noise=0, scale=1.1, last=END)
    tokens = inquire(curve, "val_loss", END, [DECAY], False, [sibling]).inputs.tokens
    assert stored.network(tokens).centre[0, ::15].tolist() == pytest.approx(
        [-1.8498, -1.575, -1.3484], abs=1e-3
    )


def test_the_programs_default_dtype_and_device_change_no_forecast(model):
    def answers():
        tuned = model.fine_tune([curve_of()], "val_loss", updates=1)
        future = ft.forecast(curve_of(), until=END, samples=8, forecaster=tuned)
        return future.paths, future.compare()["halve"].difference.samples

    expected = answers()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"):
            found = answers()
    finally:
        torch.set_default_dtype(torch.float32)
    np.testing.assert_equal(found, expected)
