"""Errors of the final loss from a share of each run, beside those of the baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import harness
from benchmarks.estimates import from_resamples
from benchmarks.forecast import baselines
from benchmarks.forecast.cases import SHARES, Case
from foretune.plots.style import literal, new_figure
from foretune.records.curve import Floats
from foretune.records.protocols import Forecaster

RESAMPLES = 1000
HEADING = " / ".join(f"{share:.0%}" for share in SHARES)


@dataclass(frozen=True)
class Errors:
    """ln(forecast / true final loss) for one collection."""

    ours: Floats  # (cases, shares, 3): the median, and the ends of the 90% interval
    theirs: Mapping[str, Floats]  # (cases, shares, variants)

    def ratios(self, rows: NDArray[np.int64] | slice = slice(None)) -> Floats:
        """Our median error over that of the best baseline, at each share."""
        best = np.min([median_error(errors[rows]) for errors in self.theirs.values()], axis=0)
        return median_error(self.ours[rows, :, :1]) / best.clip(1e-9)

    @property
    def covered(self) -> NDArray[np.bool_]:
        return (self.ours[..., 1] <= 0) & (self.ours[..., 2] >= 0)


def median_error(errors: Floats) -> Floats:
    """That of the best variant, at each share. No forecast at all is an infinite error."""
    return np.median(np.where(np.isnan(errors), np.inf, np.abs(errors)), axis=0).min(-1)


def baseline_errors(cases: Sequence[Case], cache: Path) -> dict[str, Floats]:
    return {name: _relative(finals, cases) for name, finals in baselines.forecasts(cases, cache).items()}


def our_errors(cases: Sequence[Case], forecaster: Forecaster | None) -> Floats:
    finals = [[case.forecast(share * case.end, forecaster).final for share in SHARES] for case in cases]
    return _relative(
        np.array([[(final.median, *final.interval(0.9)) for final in row] for row in finals]), cases
    )


def _relative(finals: Floats, cases: Sequence[Case]) -> Floats:
    return np.log(finals.clip(1e-30) / np.array([case.final for case in cases])[:, None, None])


def percents(values: Floats, sign: str = "") -> str:
    return " / ".join(f"{100 * value:{sign}.{2 if abs(value) < 0.01 else 1}f}" for value in values)


def table(results: Mapping[str, Errors]) -> str:
    rows = [
        [
            name,
            len(errors.ours),
            *(percents(median_error(errors.theirs[baseline])) for baseline in baselines.NAMES),
            percents(median_error(errors.ours[..., :1])),
            " / ".join(f"{ratio:.2f}" for ratio in errors.ratios()),
            f"{errors.covered.mean():.0%}",
        ]
        for name, errors in results.items()
    ]
    return harness.table(
        [f"Error in %, from {HEADING}", "Runs", *baselines.NAMES, "foretune", "Ratio", "Covered"], rows
    )


def biases(results: Mapping[str, Errors]) -> str:
    rows = [
        [
            name,
            percents(np.nanmedian(errors.ours[..., 0], 0), "+"),
            percents(np.nanmedian(errors.ours[..., 2] - errors.ours[..., 1], 0)),
            f"{np.mean(errors.ours[..., 1] > 0):.0%}",
            f"{np.mean(errors.ours[..., 2] < 0):.0%}",
        ]
        for name, errors in results.items()
    ]
    return harness.table([f"From {HEADING}", "Bias in %", "Width in %", "Truth below", "Truth above"], rows)


def targets(results: Mapping[str, Errors]) -> list[tuple[str, str, str, bool]]:
    """Rows of what is measured, the target, the figure and whether it is met."""

    def geometric_mean(ratios: Sequence[Floats]) -> float:
        return float(np.exp(np.log(np.clip(ratios, 1e-9, None)).mean()))

    rng, each = np.random.default_rng(0), results.values()
    resampled = [
        geometric_mean(
            [errors.ratios(rng.integers(len(errors.ours), size=len(errors.ours))) for errors in each]
        )
        for _ in range(RESAMPLES)
    ]
    mean = from_resamples(geometric_mean([errors.ratios() for errors in each]), resampled)
    worst, worst_name = max((errors.ratios().max(), name) for name, errors in results.items())
    covered = np.concatenate([errors.covered for errors in each]).mean()
    least, least_name = min((errors.covered.mean(), name) for name, errors in results.items())
    return [
        ("Ratio to the best baseline, geometric mean", "0.5 or less", f"{mean:.2f}", mean.centre <= 0.5),
        ("Worst ratio", "1 or less", f"{worst:.2f} ({worst_name})", worst <= 1),
        ("Coverage of 90% intervals", "85% to 95%", f"{covered:.1%}", 0.85 <= covered <= 0.95),
        ("Lowest coverage", "80% or more", f"{least:.0%} ({least_name})", least >= 0.8),
    ]


def plot_worst(
    collections: Mapping[str, Sequence[Case]],
    results: Mapping[str, Errors],
    forecaster: Forecaster | None,
    path: Path,
) -> None:
    """A row for each collection: its four worst forecasts from the first share, then two of median error."""
    figure = new_figure(20, 2.6 * len(collections))
    grid = figure.subplots(len(collections), 6, squeeze=False)
    for row, (name, cases) in zip(grid, collections.items(), strict=True):
        order = np.argsort(-np.abs(results[name].ours[:, 0, 0]))
        for axes, index in zip(row, [*order[:4], *order[len(order) // 2 :]], strict=False):
            case = cases[index]
            future = case.forecast(SHARES[0] * case.end, forecaster)
            steps, values = case.curve.series(case.metric)
            median, low, high = future.path()
            axes.plot(
                steps[len(steps) // 12 :], values[len(steps) // 12 :], "k", future.steps, median, linewidth=1
            )
            axes.fill_between(future.steps, low, high, alpha=0.25)
            axes.set_title(literal(case.name[-52:]), fontsize=8)
            if "lr" in case.curve.control_names:
                rates = axes.twinx()
                rates.plot(*case.curve.control("lr"), ":", color="grey")
                rates.set(yticks=[], ylim=(0, None))
    figure.savefig(path, dpi=80)
