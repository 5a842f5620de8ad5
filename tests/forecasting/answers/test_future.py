"""The answers, checked against a forecaster that follows a known law."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy.stats import norm

import foretune as ft
from foretune.records.protocols import Paths

STEPS = np.arange(10, 510, 10)


@dataclass
class Law:
    """Each unit of summed rate takes 0.001 off the loss, and the rate adds `noise` times itself."""

    noise: float = 0.5
    spread: float = 0.1
    diverging: float = 0

    def sample(self, curve, metric, *, until, plan, maximize, context=(), samples=1000, seed=0):
        self.context, self.maximize, self.plan = context, maximize, plan
        updates = np.arange(curve.last_step, until)
        rates = np.ones(len(updates)) if plan is None else plan(updates)["lr"]
        path = curve.last(metric) - 0.001 * np.cumsum(rates) + self.noise * (rates - (curve.last("lr") or 1))
        values = path + np.random.default_rng(seed).normal(0, self.spread, (samples, 1))
        values[: int(self.diverging * samples), len(updates) // 2 :] = np.nan
        return Paths(updates + 1, values)


def run(rates=1.0, horizon=None, **metrics):
    controls = None if rates is None else {"lr": np.broadcast_to(rates, STEPS.shape)}
    return ft.Curve(
        STEPS,
        metrics or {"loss": 2.4 - STEPS / 1000, "val_loss": 2.5 - STEPS / 1000},
        controls,
        horizon=horizon,
    )


def forecast(curve, *arguments, **options):
    return ft.forecast(curve, *arguments, **{"forecaster": Law(), "samples": 4000} | options)


def test_with_no_options_it_says_what_it_assumed():
    future = forecast(run(horizon=900))
    assert (future.metric, future.until, future.maximize, future.too_early) == ("val_loss", 900, False, None)
    assert [line.split(":")[0] for line in future.assumptions] == ["Metric", "Horizon", "Schedule"]
    assert future.final.median == pytest.approx(1.6, abs=0.01)
    assert future.final.interval(0.9) == pytest.approx(norm(1.6, 0.1).interval(0.9), abs=0.01)
    assert future.path()[0] == pytest.approx(2.5 - future.steps / 1000, abs=0.01)
    assert future.samples.shape == (4000, 400)


def test_the_horizon_comes_from_the_schedule_the_log_or_the_decay():
    falling = 1 - STEPS / 800
    assert forecast(run(falling)).until == 800
    assert forecast(run(falling, horizon=700)).until == 700
    assert forecast(run(horizon=700), schedule=ft.schedules.Cosine(steps=650)).until == 650
    assert forecast(run(), schedule=ft.schedules.Table([0, 640], lr=[1, 0])).until == 640
    finished = forecast(run(1 - STEPS / 500, horizon=500))
    assert (finished.until, "planned end" in finished.assumptions[1]) == (1000, True)
    assert finished.question.plan(np.array([700]))["lr"] == pytest.approx(0.02)


def test_no_rate_in_the_log_is_not_a_constant_rate():
    future = forecast(run(None), forecaster=(law := Law()))
    assert law.plan is None
    assert "unknown" in future.assumptions[-1]


def test_a_shape_takes_its_peak_from_the_log():
    forecast(run(0.5), until=1000, schedule=ft.schedules.WSD(decay=0.2), forecaster=(law := Law()))
    assert law.plan(np.array([600, 900]))["lr"] == pytest.approx([0.5, 0.25])


def test_a_table_of_other_controls_keeps_the_logged_rate():
    forecast(run(1 - STEPS / 800), schedule=ft.schedules.Table([0], dropout=[0.2]), forecaster=(law := Law()))
    assert {name: values[0] for name, values in law.plan(np.array([600])).items()} == pytest.approx(
        {"lr": 0.25, "dropout": 0.2}
    )


def test_the_best_value_counts_the_past_and_follows_the_direction():
    dipped = np.where(STEPS == 200, 0.5, 2.0)
    assert forecast(run(loss=dipped), until=600).best.interval() == (0.5, 0.5)
    assert forecast(run(val_acc=dipped), until=600, forecaster=Law(spread=0)).best.median == 2
    rising = forecast(run(mystery=STEPS), until=600)
    assert rising.maximize
    assert "trend" in rising.assumptions[1]
    assert not forecast(run(mystery=STEPS), until=600, maximize=False).maximize


def test_the_chance_and_time_of_a_target():
    future = forecast(run(), until=900)
    assert future.reach(1.5).chance == pytest.approx(norm(1.6, 0.1).cdf(1.5), abs=0.02)
    assert future.reach(1.85).step.median == pytest.approx(650, abs=8)
    reached = future.reach(2.405)
    assert (reached.chance, reached.step.median, reached.already) == (1, 100, True)


def test_runs_that_diverge_are_counted_apart():
    future = forecast(run(), until=900, forecaster=Law(diverging=0.25))
    assert future.chance_of_diverging == 0.25
    assert future.final.median == pytest.approx(1.6, abs=0.01)
    assert future.compare()["decay later"].chance_better == 0.75


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_log_that_has_diverged(value):
    future = forecast(run(loss=np.where(STEPS < 450, 2.0, value)))
    assert (future.chance_of_diverging, future.question.diverged_at, future.best.median) == (1, 450, 2)
    assert np.isnan(future.final.median)


def test_a_huge_loss_counts_as_diverged_and_is_still_forecast():
    future = forecast(run(loss=np.where(STEPS < 450, 2.0, 1e6)))
    assert (future.chance_of_diverging, future.blown_up_at) == (1, 450)
    assert future.final.median == pytest.approx(1e6, abs=1)
    assert forecast(run(loss=np.where(STEPS < 490, 2.0, 1e6))).chance_of_diverging == 0  # a spike, so far


def test_a_diverged_training_loss_dooms_the_validation_loss():
    validation = [2.0 if step in range(50, 450, 50) else None for step in STEPS]
    assert forecast(run(loss=np.where(STEPS < 450, 2, np.nan), val_loss=validation)).chance_of_diverging == 1


def test_nan_for_not_measured_is_no_divergence():
    future = forecast(run(val_loss=np.where(STEPS % 70, np.nan, 2)))
    assert (future.chance_of_diverging, future.question.seen[0][-1]) == (0, 490)


def test_it_says_when_it_is_too_early():
    assert "3 points" in forecast(run().until(30)).too_early
    assert "1%" in forecast(run(), until=50_000, samples=5).too_early
    assert "warming up" in forecast(run(STEPS / 500)).too_early
    with pytest.raises(ft.UsageError, match="too early"):
        forecast(run().until(10))


def test_the_table_of_schedules_follows_the_law():
    given = {"quarter": ft.schedules.Table([0], lr=[0.25])}
    table = forecast(run(), until=1500).compare(given)
    expected = {"keep": 0, "decay now": 0, "decay later": -0.35, "halve": 0.25, "quarter": 0.375}
    assert {row.name: row.difference.median for row in table.alternatives} == pytest.approx(
        expected, abs=2e-3
    )
    assert table["halve"].difference.interval() == pytest.approx((0.25, 0.25))  # the shared doubt cancels
    assert (table.best, table.best_decay_start, table["halve"].chance_better) == ("decay later", 1350, 0)
    by_name = forecast(run(), until=1500, schedule="decay later")
    assert by_name.final.median == pytest.approx(table["decay later"].final)


def test_the_back_test_sees_only_the_past_and_the_logged_rates():
    rates = np.where(STEPS <= 300, 1, 0.5)
    curve = run(rates, loss=3 - np.cumsum(rates) / 100 + 0.5 * rates)
    tests = forecast(curve, forecaster=Law(spread=1e-9)).backtest([0.25, 0.5])
    assert [(test.start, test.end) for test in tests] == [(130, 500), (250, 500)]
    assert [test.forecast.median for test in tests] == pytest.approx([curve.last("loss")] * 2)
    assert not forecast(run(loss=np.where(STEPS < 400, 2, 1.0))).backtest([0.5])[0].covers()


def test_several_metrics_and_any_spelling():
    futures = forecast(run(), ["loss", "Val Loss"])
    assert [future.metric for future in futures.values()] == ["loss", "val_loss"]


def test_context_takes_this_runs_names_and_leaves_out_the_run_itself():
    curve = run(eval_loss=1 / STEPS)
    others = [curve, run(val_loss=2 / STEPS), run(accuracy=STEPS)]
    forecast(curve, context=others, forecaster=(law := Law()))
    assert [other.last("eval_loss") for other in law.context] == [2 / 500]


def test_a_column_of_one_of_several_runs_brings_that_runs_rate():
    columns = {"a - loss": 1 / STEPS, "b - loss": 2 / STEPS, "b - lr": 1 - STEPS / 800}
    assert forecast(run(None, **columns), "b - loss").until == 800
    assert "the first of 2" in forecast(run(None, **columns)).assumptions[0]


def test_a_long_curve_is_thinned_for_the_forecaster_alone():
    steps = np.arange(100_001)
    losses = np.where(steps == 12_345, 0.5, 3 - steps / 100_000)
    future = forecast(ft.Curve(steps, {"loss": losses}, {"lr": np.ones(len(steps))}), until=100_100)
    assert len(future.question.curve) <= 20_000
    assert (future.best.median, future.final.median) == (0.5, pytest.approx(1.9, abs=0.01))


def test_a_horizon_at_the_last_step_gives_the_last_value():
    assert forecast(run(), until=500).final.interval() == (2, 2)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"metric": "f1"}, "found: loss, val_loss"),
        ({"until": 400}, "before the last step, 500"),
        ({"until": float("nan")}, "finite"),
        ({"schedule": "cosine"}, "decay now"),
        ({"schedule": ft.schedules.Cosine}, "schedule="),
        ({"context": run()}, "list of curves"),
        ({"context": [run(f1=STEPS)]}, "no context run"),
        ({"samples": 10**9}, "samples"),
        ({"seed": -1}, "seed"),
    ],
)
def test_mistakes_name_their_cause(options, cause):
    with pytest.raises(ft.UsageError, match=cause):
        forecast(run(), **options)


def test_plots_keep_a_name_as_text(tmp_path):
    future = forecast(run(**{"<b>$\\x$ loss": 1 / STEPS}), until=600, samples=50)
    figure = future.plot(tmp_path / "page.html")
    assert "<b>" not in (tmp_path / "page.html").read_text()
    np.testing.assert_array_equal(figure.axes[0].lines[1].get_ydata()[1:], future.path()[0])


def test_samples_and_the_best_value_hold_no_run_that_diverges():
    future = forecast(run(), until=900, forecaster=Law(diverging=0.25))
    assert (future.samples.shape, future.paths.shape) == ((3000, 400), (4000, 400))
    assert np.median(future.samples[:, -1]) == pytest.approx(future.final.median)
    assert future.best.median <= future.final.median


def test_a_nan_that_is_passed_over_is_mentioned():
    future = forecast(run(loss=np.where((STEPS == 200) | (STEPS == 500), np.nan, 2)))
    assert "2 value(s) that are NaN or infinite, the latest among them" in future.assumptions[1]


def test_a_validation_loss_that_was_never_measured_is_passed_over():
    future = forecast(run(loss=1 / STEPS, val_loss=np.full(len(STEPS), np.nan)))
    assert (future.metric, future.chance_of_diverging) == ("loss", 0)


def test_a_run_that_counts_epochs_from_zero_is_over_at_its_last_one():
    epochs = np.arange(100)
    rates = (1 + np.cos(np.pi * epochs / 100)) / 2
    curve = ft.Curve(epochs, {"loss": 2 - epochs / 100}, {"lr": rates})
    future = forecast(curve)
    assert ("planned end" in future.assumptions[1], "is over" in future.assumptions[2]) == (True, True)
    assert future.question.plan(np.array([150]))["lr"] == rates[-1]
    assert forecast(curve.until(90)).until == 100


def test_a_given_schedule_tells_the_past_of_a_log_with_no_rate():
    whole = forecast(run(None), schedule=ft.schedules.Table([0, 1000], lr=[1, 0]))
    assert whole.question.curve.control("lr")[1][1:] == pytest.approx(1 - (STEPS[1:] - 5) / 1000)
    assert "followed this schedule" in whole.assumptions[-1]
    ahead = forecast(run(None), schedule=ft.schedules.Table([500, 1000], lr=[1, 0]))
    assert not ahead.question.curve.control_names


def test_a_given_schedule_is_set_beside_the_logged_rate():
    future = forecast(run(0.001), schedule=ft.schedules.Table([500, 900], lr=[1, 0]))
    assert "rate of 1 now to 0 at the horizon; the last one logged is 0.001" in future.assumptions[-1]
    with pytest.raises(ft.UsageError, match="lr, weight_decay"):
        ft.forecast(run(), schedule=ft.schedules.Table([0], learning_rate=[0.1]))


def test_a_control_that_the_log_lacks_is_mentioned():
    future = forecast(run(), schedule=ft.schedules.Table([0], dropout=[0.2]))
    assert "no dropout, so only changes" in future.assumptions[-2]


def test_a_pools_main_score_is_no_context_for_another_score():
    curve, pooled = run(val_top1=STEPS / 1000, val_top5=STEPS / 600), run(val_accuracy=STEPS / 900)
    assert "taking val_accuracy for val_top1" in forecast(curve, "val_top1", context=[pooled]).assumptions[-1]
    with pytest.raises(ft.UsageError, match="no context run"):
        forecast(curve, "val_top5", context=[pooled])


@pytest.mark.parametrize(("ours", "theirs"), [(1, 100), (100, 1), (1, 1), (100, 100)])
def test_context_in_percent_is_brought_to_this_runs_unit(ours, theirs):
    other = run(val_acc=theirs * STEPS / 1000)
    forecast(run(val_acc=ours * STEPS / 900), context=[other], forecaster=(law := Law()))
    assert law.context[0].last("val_acc") == pytest.approx(ours / 2)


def test_an_earlier_copy_of_the_run_is_no_context():
    forecast(run(), context=[run().until(300)], forecaster=(law := Law()))
    assert not law.context


def test_a_plot_needs_its_folder(tmp_path):
    with pytest.raises(ft.UsageError, match="no folder"):
        forecast(run(), samples=5).plot(tmp_path / "absent" / "a.png")
