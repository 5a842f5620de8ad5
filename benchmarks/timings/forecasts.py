"""Cases for `forecast`, its answers, and both forecasters."""

from functools import partial

import numpy as np

import foretune as ft
from benchmarks.timings import inputs
from benchmarks.timings.measuring import Row, case, fresh


@case(5000, "rows of 20 metrics", small=60)
def futures(rows):
    def answers():
        facts = future.assumptions, future.metric, future.maximize, future.until, future.too_early
        risks = future.chance_of_diverging, future.blown_up_at, future.reach(1.2)
        return facts, risks, future.final.interval(), future.best.median, future.samples, future.fan()

    curve = inputs.curve(rows, 20)
    future = ft.forecast(curve)
    yield Row("`forecast`", partial(ft.forecast, curve))
    yield Row(
        "`Future`: `Future.final`, `Future.best`, `Future.samples`, `Future.path`, `Future.fan`, "
        "`Future.reach`, `Future.chance_of_diverging`, `Future.blown_up_at`, `Future.assumptions`, "
        "`Future.metric`, `Future.maximize`, `Future.until`, `Future.too_early`",
        lambda: (answers(), future.path()),
        once=True,
    )
    yield Row("`Future.compare`", future.compare, once=True)
    yield Row("`Future.backtest`", future.backtest, once=True)
    yield Row("`Future.plot`, to PNG", partial(future.plot, "future.png"))


@case(1000, "samples", small=100)
def samples(count):
    forecaster, curve = ft.PretrainedForecaster.shipped(), inputs.curve(300)
    question = {"until": curve.horizon, "plan": None, "maximize": False, "samples": count}
    others = [lambda updates, rate=rate: {"lr": np.full(len(updates), rate)} for rate in (1e-3, 1e-4)]
    yield Row("`PretrainedForecaster.sample`", partial(forecaster.sample, curve, "val_loss", **question))
    yield Row(
        "`PretrainedForecaster.differences`",
        partial(forecaster.differences, curve, "val_loss", others=others, **question),
    )


@case(50, "other runs", small=3)
def other_runs(runs):
    forecaster, others = ft.PretrainedForecaster.shipped(), [inputs.curve(400, seed=n) for n in range(runs)]
    yield Row("`forecast` with `context=`", partial(ft.forecast, inputs.curve(200), context=others))
    yield Row(
        "`PretrainedForecaster.fine_tune`, two updates", partial(forecaster.fine_tune, others, updates=2)
    )


@case(1, "", small=None, large=False)
def weights(_):
    forecaster = ft.PretrainedForecaster.shipped()
    yield Row("`PretrainedForecaster.save`", partial(forecaster.save, "forecaster"))
    yield Row(
        "`PretrainedForecaster`: `PretrainedForecaster.load`, `PretrainedForecaster.shipped`",
        partial(ft.PretrainedForecaster.load, "forecaster"),
    )


def _fitted(data: "ft.SeriesData"):
    fit = partial(ft.SeriesForecaster.fit, data, updates=30)
    yield Row("`SeriesForecaster.fit`, 30 updates", fit)
    forecaster = fit(calibration=0, updates=1)
    yield Row("`SeriesForecaster.simulate`, 100 paths", partial(forecaster.simulate, data.controls[0]))
    return forecaster


@case(100, "runs of 20 points", small=10)
def series(runs):
    def roll_out():
        rollout = forecaster.rollout(runs)
        for point in range(forecaster.points):
            rollout.step(data.controls[:, point])

    data = inputs.heated(runs, 20, 2)
    curves = [
        ft.Curve(range(1, 21), dict(zip(data.metric_names, values.T, strict=True)), {"heat": heat[:, 0]})
        for values, heat in zip(data.values, data.controls, strict=True)
    ]
    yield Row("`SeriesData`, `SeriesData.from_curves`", partial(ft.SeriesData.from_curves, curves))
    data = ft.SeriesData.from_curves(curves)
    forecaster = yield from _fitted(data)
    yield Row("`SeriesForecaster.refit`, 30 updates", partial(forecaster.refit, data, data, updates=30))
    yield Row("`SeriesForecaster.calibrate` on a fifth", partial(forecaster.calibrate, data[: runs // 5]))
    yield Row("`SeriesForecaster.rollout` of as many, over `SeriesForecaster.points`", roll_out)
    yield Row(
        "`SeriesForecaster.sample`, as many paths",
        partial(forecaster.sample, curves[0].until(5), "room1", until=20, samples=runs),
    )
    yield Row(
        "`SeriesForecaster`: `SeriesForecaster.save`, `SeriesForecaster.load`, `SeriesForecaster.encoder`",
        lambda: ft.SeriesForecaster.load(forecaster.save(fresh("series"))).encoder,
    )


@case(30, "points, 50 runs", small=8)
def long_series(points):
    yield from _fitted(inputs.heated(50, points, 1))


@case(3, "metrics, 50 runs", small=1)
def wide_series(metrics):
    yield from _fitted(inputs.heated(50, 20, metrics))
