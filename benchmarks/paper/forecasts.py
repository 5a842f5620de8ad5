"""Figure 1: real validation accuracy against its forecast from the run's controls alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

import foretune as ft
from benchmarks.estimates import student
from benchmarks.harness import table
from benchmarks.paper.searches import TITLES, Results, Scale, learned_by
from benchmarks.paper.verdicts import gain
from foretune.forecasting.series import SeriesData, SeriesForecaster
from foretune.learning.corpus import series_of
from foretune.learning.runs import own_trials
from foretune.plots.style import COLOURS, new_figure, tidy
from foretune.records.curve import Floats

SAMPLES = 100
SHOWN = {"worst": 0, "median": 0.5, "best": 1}  # held-out runs, by their real final accuracy


@dataclass(frozen=True)
class Forecasts:
    """Accuracies in percent, which are 0 once a run has diverged."""

    steps: Floats
    real: Floats  # (runs, points)
    paths: Floats  # (runs, samples, points)

    @classmethod
    def of(cls, forecaster: SeriesForecaster, data: SeriesData, seed: int) -> "Forecasts":
        paths = forecaster.simulate(data.controls, samples=SAMPLES, seed=seed)
        return cls(data.steps, accuracy_in(data.values), accuracy_in(paths))

    @property
    def band(self) -> Floats:
        """The 5th, 50th and 95th percentiles, each (runs, points)."""
        return np.quantile(self.paths, [0.05, 0.5, 0.95], axis=1, method="weibull")

    @property
    def errors(self) -> Floats:
        """For each run, the mean distance of the median forecast from the real curve."""
        return np.abs(self.band[1] - self.real).mean(1)

    @property
    def coverage(self) -> float:
        low, _, high = self.band
        return float(np.mean((low <= self.real) & (self.real <= high)))


@dataclass(frozen=True)
class Check:
    """SimPLe's last forecaster on runs that it was not fitted to."""

    held_out: Forecasts  # PPO's later batches
    own: Forecasts  # the evaluation runs of SimPLe's policy
    typical: Floats  # the median of the fitted runs, a forecast that ignores the controls

    @property
    def typical_errors(self) -> Floats:
        return np.abs(self.typical - self.held_out.real).mean(1)


def accuracy_in(values: Floats) -> Floats:
    """A frame's first metric is its objective."""
    return 100 * np.nan_to_num(values[..., 0])


def check(scale: Scale, name: str, results: Results) -> Check:
    task = scale.task(name)
    simple, ppo = (learned_by(scale, task, method) for method in ("simple", "ppo"))
    frame, space, forecaster = simple.policy.frame, simple.study.space, simple.forecaster
    later = [trial for trial in own_trials(ppo.study) if trial.tags["stage"] not in simple.spent]
    curves = [
        ft.Curve(run["steps"], run["metrics"], run["controls"]) for run in results[name, "simple"]["runs"]
    ]
    own = SeriesData.from_curves(curves, frame.metrics, frame.names, steps=frame.ends)
    fitted = series_of(space, frame, own_trials(simple.study))
    return Check(
        Forecasts.of(forecaster, series_of(space, frame, later), scale.seed),
        Forecasts.of(forecaster, own, scale.seed),
        np.median(accuracy_in(fitted.values), axis=0),
    )


def forecast_table(checks: Mapping[str, Check]) -> str:
    header = ["Task", "Held-out runs", "Error, points", "Error of the median curve", "Change, %"]
    header += ["In the 90% band", "SimPLe's own runs: forecast / real final accuracy, %"]
    rows = [
        (
            TITLES[name],
            len(one.held_out.real),
            f"{student(one.held_out.errors):.2f}",
            f"{one.typical_errors.mean():.2f}",
            f"{gain(one.held_out.errors, one.typical_errors):+.0f}",
            f"{one.held_out.coverage:.0%}",
            f"{one.own.band[1][:, -1].mean():.1f} / {one.own.real[:, -1].mean():.1f}",
        )
        for name, one in checks.items()
    ]
    return table(header, rows)


def figure1(checks: Mapping[str, Check]) -> Figure:
    figure = new_figure(10, 0.6 + 1.8 * len(checks))
    rows = figure.subplots(len(checks), len(SHOWN) + 1, sharey="row", squeeze=False)
    for (name, one), panels in zip(checks.items(), rows, strict=True):
        order = np.argsort(one.held_out.real[:, -1])
        shown: Sequence[tuple[str, Forecasts, int]] = [
            *(
                (f"PPO's {rank} run", one.held_out, order[round(share * (len(order) - 1))])
                for rank, share in SHOWN.items()
            ),
            ("SimPLe's first evaluation run", one.own, 0),
        ]
        for (title, forecasts, run), axes in zip(shown, panels, strict=True):
            low, median, high = forecasts.band[:, run]
            tidy(axes).plot(forecasts.steps, forecasts.real[run], color="black", label="real")
            axes.plot(forecasts.steps, median, color=COLOURS[0], label="median forecast")
            axes.fill_between(forecasts.steps, low, high, color=COLOURS[0], alpha=0.2, lw=0, label="90% band")
            if name == next(iter(checks)):
                axes.set_title(title, fontsize="medium")
        panels[0].set_ylabel(f"{TITLES[name]}\nval. accuracy, %")
    figure.supxlabel("step", fontsize="medium")
    figure.legend(*rows[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
