import copy
from pathlib import Path

import numpy as np
import pytest
import torch

import foretune as ft
from foretune.errors import UsageError
from foretune.forecasting.series import SeriesData, SeriesForecaster
from foretune.forecasting.series.training import split
from foretune.records.protocols import Forecaster

POINTS, SMALL = 8, {"layers": 1, "width": 32}
STEPS = 10 * np.arange(1, POINTS + 1)


def mean_loss(rates, floor):
    return floor + 1 / (1 + 3 * rates.cumsum(-1)) + rates


def runs(count, seed):
    """The loss falls with the summed rate, has a twin with its noise, and diverges at a rate over 0.5."""
    generator = np.random.default_rng(seed)
    rates = np.exp(generator.normal(-2.5, 0.7, (count, 1)) + generator.normal(0, 0.5, (count, POINTS)))
    floor = generator.uniform(0.2, 0.6, (count, 1))
    loss = mean_loss(rates, floor) + generator.normal(0, 0.03, rates.shape)
    loss[rates > 0.5] = np.nan
    values = np.stack([loss, -loss + generator.normal(0, 0.003, rates.shape)], -1)
    return SeriesData(values, rates, floor, None, ["loss", "score"], ["lr"], STEPS)


@pytest.fixture(scope="module", autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="module")
def fitted():
    return SeriesForecaster.fit(runs(600, 0), updates=600, batch=32, **SMALL)


@pytest.fixture(scope="module")
def paper():
    return SeriesForecaster.fit(runs(600, 0), layout="paper", base=16, updates=500, calibration=0, **SMALL)


@pytest.fixture(params=["fitted", "paper"])
def either(request):
    return request.getfixturevalue(request.param)


def steady(rate):
    return np.full((POINTS, 1), rate)


def test_forecasts_follow_the_controls_and_the_static_features(either):
    tolerance = 0.03 if either.encoder.shape.layout == "interval" else 0.09
    for rate, floor in ((0.03, 0.3), (0.15, 0.3), (0.15, 0.5)):
        paths = either.simulate(steady(rate), [floor], samples=200)
        expected = mean_loss(steady(rate)[:, 0], floor)
        assert np.abs(np.nanmedian(paths[0, :, :, 0], 0) - expected).mean() < tolerance


def test_a_prefix_tells_what_unknown_static_features_would(fitted):
    prefix = np.array([mean_loss(steady(0.1)[:4, 0], floor) for floor in (0.25, 0.55)])[..., None] * [1, -1]
    paths = fitted.simulate(steady(0.1), prefix=prefix)
    np.testing.assert_array_equal(paths[:, 7, :4], prefix)
    assert np.diff(np.nanmedian(paths[:, :, -1, 0], 1))[0] == pytest.approx(0.3, abs=0.1)


def test_metrics_are_drawn_jointly(either):
    first = either.simulate(steady(0.1), [0.4], samples=300, points=1)[0, :, 0]
    assert np.corrcoef(first[np.isfinite(first[:, 0])].T)[0, 1] < -0.7


def test_divergence_is_learnt_whole_and_absorbing(either):
    rates = np.stack([steady(0.05)] * 2)
    rates[1, 3:5] = 0.9
    diverged = np.isnan(either.simulate(rates, samples=200))
    assert diverged[0, :, -1].mean() < 0.1
    assert diverged[1, :, 2].mean() < 0.1 < 0.6 < diverged[1, :, -1].mean()
    assert (diverged[..., 0] == diverged[..., 1]).all()
    assert (diverged[:, :, 1:] >= diverged[:, :, :-1]).all()
    assert np.isnan(either.simulate(steady(0.05), prefix=[[1, -1], [np.inf, -1]])[:, :, 2:]).all()


def test_calibration_repairs_the_intervals_of_a_forecaster_fitted_on_few_runs():
    forecaster, tested = SeriesForecaster.fit(runs(6, 1), updates=250, **SMALL), runs(150, 3)
    truth = tested.values[:, 2:, 0]

    def coverage():
        paths = forecaster.simulate(tested.controls, tested.static, tested.values[:, :2], samples=200)
        low, high = (
            torch.tensor(paths[:, :, 2:, 0]).nanquantile(torch.tensor([0.05, 0.95]).double(), 1).numpy()
        )
        return ((low <= truth) & (truth <= high))[np.isfinite(truth)].mean()

    assert coverage() < 0.75
    forecaster.calibrate(runs(100, 2))
    assert 0.83 < coverage() < 0.95


def test_a_seed_fixes_fit_and_samples_and_global_randomness_is_untouched():
    state = torch.get_rng_state()
    first, second = (SeriesForecaster.fit(runs(9, 0), updates=5, **SMALL) for _ in range(2))
    np.testing.assert_array_equal(first.simulate(steady(0.1)), second.simulate(steady(0.1)))
    assert not np.allclose(first.simulate(steady(0.1)), first.simulate(steady(0.1), seed=1), equal_nan=True)
    assert torch.equal(torch.get_rng_state(), state)


def test_twin_rollouts_share_their_noise_so_that_small_effects_show(fitted):
    slow, fast = (fitted.rollout(100, [0.4], seed=3).step([rate])[:, 0] for rate in (0.05, 0.06))
    assert (slow - fast).std() < 0.2 * slow.std()


def test_refitting_moves_towards_the_new_runs_by_their_share(fitted):
    old, new = runs(100, 0), runs(20, 5)
    new.values += [0.3, -0.3]

    def final(share):
        refitted = copy.deepcopy(fitted).refit(old, new, new_share=share, updates=60, rate=0.01)
        return np.nanmedian(refitted.simulate(steady(0.1), [0.4])[0, :, -1, 0])

    assert final(0.9) - final(0.05) > 0.15


def test_each_run_has_one_role_and_a_few_runs_are_all_trained_on():
    roles = split(runs(400, 0), 0.12, 0.1)
    assert [len(rows) for rows in roles] == [312, 48, 40]
    assert sorted(np.concatenate(roles)) == list(range(400))
    assert [len(rows) for rows in split(runs(30, 0), 0.12, 0.1)] == [30, 0, 0]


def test_refitting_judges_and_calibrates_on_new_runs_only(fitted):
    few = copy.deepcopy(fitted).refit(runs(300, 0), runs(9, 5), updates=1)
    assert not few.history.held_out
    assert torch.equal(few.stretch, fitted.stretch)
    many = copy.deepcopy(fitted).refit(runs(9, 0), runs(150, 5), updates=1)
    assert many.history.held_out
    assert not torch.equal(many.stretch, fitted.stretch)


@pytest.mark.parametrize("layout", ["interval", "paper"])
@pytest.mark.parametrize("values", [[[1.0]], [[0, 0, 0], [0]], [[2, 1e30, np.nan], [np.nan], [2, 1, 0.5]]])
def test_the_smallest_and_oddest_data_fit(layout, values):
    forecaster = SeriesForecaster.fit(values, layout=layout, updates=10, **SMALL)
    assert np.isfinite(forecaster.history.losses).all()
    assert np.isfinite(forecaster.simulate()[0, :, 0]).mean() > 0.3


def curve_of(data, run=0, points=POINTS):
    metrics = dict(zip(data.metric_names, data.values[run, :points].T, strict=True))
    return ft.Curve(STEPS[:points], metrics, {"lr": data.controls[run, :points, 0]})


def test_curves_fit_as_their_arrays_do():
    data = runs(9, 0)
    curves = [curve_of(data, run) for run in range(9)]
    forecaster = SeriesForecaster.fit(curves, static=data.static, updates=3, **SMALL)
    direct = SeriesForecaster.fit(data, updates=3, **SMALL)
    np.testing.assert_allclose(forecaster.history.losses, direct.history.losses, rtol=0.05)
    assert len(forecaster.refit(curves[:5], curves[5:], updates=2).history.losses) == 2


def test_it_serves_forecast_under_a_schedule_and_without_one(fitted):
    rates = steady(0.05)[:, 0]
    loss = mean_loss(rates, 0.4)
    curve = ft.Curve(STEPS[:3], {"loss": loss[:3], "score": -loss[:3]}, {"lr": rates[:3]})
    assert isinstance(fitted, Forecaster)
    rates[3:] = 0.2
    future = ft.forecast(curve, "loss", until=80, schedule=ft.schedules.Constant(0.2), forecaster=fitted)
    assert future.final.median == pytest.approx(mean_loss(rates, 0.4)[-1], abs=0.05)
    paths = fitted.sample(curve, "score", until=65, plan=None, samples=50)
    assert (paths.steps.tolist(), paths.values.shape) == ([40, 50, 60, 65], (50, 4))
    assert np.nanmedian(paths.values[:, -1]) == pytest.approx(-loss[5], abs=0.1)


def test_a_long_log_with_a_stray_nan_keeps_every_metric_that_the_forecaster_needs(fitted):
    steps = np.linspace(10, 30, 30_000)
    loss = np.interp(steps, STEPS, mean_loss(steady(0.05)[:, 0], 0.4))
    score = np.where(np.arange(len(steps)) == 7, np.nan, -loss)
    curve = ft.Curve(steps, {"loss": loss, "score": score}, {"lr": np.full(len(steps), 0.05)})
    future = ft.forecast(curve, "loss", until=80, forecaster=fitted)
    assert future.final.median == pytest.approx(mean_loss(steady(0.05)[:, 0], 0.4)[-1], abs=0.06)


def test_a_forecaster_saved_in_the_first_format_still_forecasts():
    loaded = SeriesForecaster.load(
        Path(__file__).parent / "format-1"
    )  # fitted to running sums of the control
    paths = loaded.simulate([[[0.3]] * 4, [[0.7]] * 4])
    np.testing.assert_allclose(np.median(paths[..., 0], 1), np.outer([0.3, 0.7], [1, 2, 3, 4]), atol=0.2)


def test_a_saved_forecaster_samples_the_same_and_refuses_other_names(either, tmp_path):
    loaded = SeriesForecaster.load(either.save(tmp_path / "model"), ["score", "loss"], ["lr"])
    np.testing.assert_array_equal(
        loaded.simulate(steady(0.1), samples=9), either.simulate(steady(0.1), samples=9)
    )
    with pytest.raises(UsageError, match=r"controls \['lr'\], not \['lr', 'dropout'\]"):
        SeriesForecaster.load(tmp_path / "model", control_names=["lr", "dropout"])
    with pytest.raises(UsageError, match="made for the metrics"):
        SeriesForecaster.load(tmp_path / "model", metric_names=["accuracy"])


@pytest.mark.parametrize(
    ("mistake", "reason"),
    [
        (lambda f: f.simulate(), r"needs the controls \['lr'\]"),
        (lambda f: f.simulate(np.ones((POINTS, 2))), "controls must be numbers of shape"),
        (lambda f: f.simulate(np.ones((POINTS + 1, 1))), "fitted on 8"),
        (lambda f: f.simulate(steady(np.nan)), "not finite"),
        (lambda f: f.simulate(np.ones((2, POINTS, 1)), np.ones((3, 1))), "controls must be numbers of shape"),
        (lambda f: f.simulate(steady(0.1), samples=10**9), "must make 1 to"),
        (lambda f: f.rollout(10**9), "holds 1 to"),
        (lambda f: f.rollout(1, prefix=(np.ones((POINTS, 2)), steady(0.1))).step([0.1]), "cannot go past"),
        (lambda f: f.sample(curve_of(runs(1, 0), points=2), "loss", until=90), "up to step 80"),
        (lambda f: f.sample(curve_of(runs(1, 0), points=2), "accuracy", until=80), "it has: loss, score"),
        (lambda f: f.sample(ft.Curve([10], {"loss": [1]}), "loss", until=80), "made for the metrics"),
        (lambda f: f.refit(np.ones((3, POINTS, 2))), "does not match"),
        (lambda f: f.fit([[np.nan]]), "nothing to fit"),
        (lambda f: f.fit([[1]], held_out=1), "must be shares"),
        (lambda f: f.fit([[1]], device="cuda:99"), "not available"),
    ],
)
def test_mistakes_are_refused_with_the_reason(fitted, mistake, reason):
    with pytest.raises(UsageError, match=reason):
        mistake(fitted)
