"""Forecasts of held-out MNIST-1D runs from a quarter of the curve, and from their controls alone.

python -m benchmarks.series.held_out
"""

from functools import partial

import numpy as np
import torch
from scipy import stats

from benchmarks import harness
from benchmarks.estimates import range_of, student
from benchmarks.series.corpus import load_corpus
from foretune.forecasting.series import SeriesData, SeriesForecaster

SEEN, CALIBRATION, TESTED, SAMPLES = 6, 208, 320, 100  # 6 points are steps 0 to 200, of 800
LOSS, ACCURACY = 2, 3
MODELS = {  # layout, runs fitted, share held out for early stopping
    "Default layout, 512 runs": ("interval", 512, 0.12),
    "Paper's layout, 512 runs": ("paper", 512, 0.12),
    "Paper's layout, 512 runs, never stopped early": ("paper", 512, 0),
    "Default layout, 48 runs": ("interval", 48, 0),
    "Paper's layout, 48 runs": ("paper", 48, 0),
}


def parts(seed: int) -> tuple[SeriesData, SeriesData, SeriesData]:
    """Runs to fit, to calibrate on and to test on. A tested run that diverged has no final value to miss."""
    corpus = load_corpus()
    order = np.random.default_rng(seed).permutation(len(corpus))
    tested, calibration, fitted = (corpus[rows] for rows in np.split(order, [TESTED, TESTED + CALIBRATION]))
    return fitted, calibration, tested[tested.values[:, -1, LOSS] < 100 * tested.values[:, 0, LOSS]]


def errors(forecast: np.ndarray, truth: np.ndarray) -> dict[str, list[float]]:
    return {
        "accuracy": (100 * np.abs(forecast - truth)[:, ACCURACY]).tolist(),
        "loss": (100 * np.abs(np.log(forecast / truth))[:, LOSS]).tolist(),
    }


def run(layout: str, runs: int, held_out: float, seed: int, device: str = "cpu") -> dict:
    torch.set_num_threads(1)
    fitted, calibration, tested = parts(seed)
    forecaster = SeriesForecaster.fit(
        fitted[:runs], layout=layout, held_out=held_out, calibration=0, seed=seed, device=device
    )
    forecaster.calibrate(calibration, seed=seed)
    truth, last = tested.values[:, -1], tested.values[:, SEEN - 1]
    paths = forecaster.simulate(tested.controls, prefix=tested.values[:, :SEEN], samples=SAMPLES, seed=seed)
    # The Weibull rule puts the k-th of n samples at k / (n + 1), which is unbiased for coverage.
    low, median, high = np.nanquantile(paths[:, :, -1], [0.05, 0.5, 0.95], axis=1, method="weibull")
    covered = (low <= truth) & (truth <= high)
    blind = forecaster.simulate(tested.controls, samples=16, seed=seed)[:, :, -1, ACCURACY]
    return errors(np.where(np.isnan(median), last, median), truth) | {
        "covered": covered[:, [ACCURACY, LOSS]].mean(0).tolist(),
        "rank": stats.spearmanr(np.median(np.nan_to_num(blind), 1), truth[:, ACCURACY]).statistic,
    }


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--device", default="cpu", help="where the models are fitted and sampled")
    options = parser.parse_args()
    seeds = range(options.seeds)
    tested = [parts(seed)[2].values for seed in seeds]
    cases = [(*model, seed) for model in MODELS.values() for seed in seeds]
    cached = harness.run_cached(
        partial(run, device=options.device), cases, harness.WORK / "series/held_out.jsonl", options.jobs
    )
    results = {title: [cached[*model, seed] for seed in seeds] for title, model in MODELS.items()}
    last = [errors(values[:, SEEN - 1], values[:, -1]) for values in tested]
    rows = []
    for title, found in {"Last value": last, **results}.items():
        row = [title]
        for name in ("accuracy", "loss"):
            ratios = [
                np.mean(ours[name]) / np.mean(base[name]) for ours, base in zip(found, last, strict=True)
            ]
            row += [f"{np.mean([np.mean(one[name]) for one in found]):.2f}", f"{range_of(ratios):.2f}"]
        if found is not last:
            row += [f"{range_of([one['covered'][column] for one in found]):.0%}" for column in (0, 1)]
            row.append(f"{range_of([one['rank'] for one in found]):.2f}")
        rows.append(row + [""] * (8 - len(row)))
    header = ["Forecast", "Accuracy error, points", "Over last value's", "Loss error, %", "Over last value's"]
    header += ["Accuracy covered", "Loss covered", "Rank correlation, controls alone"]
    default, *papers = list(results.values())[:3]
    paper = min(papers, key=lambda found: np.mean([np.mean(one["accuracy"]) for one in found]))
    gaps = []
    for name, unit in (("accuracy", " points"), ("loss", "%")):
        pairs = [np.subtract(ours[name], theirs[name]) for ours, theirs in zip(default, paper, strict=True)]
        gap = student([pair.mean() for pair in pairs])
        gaps.append(f"{gap.centre:+.2f}{unit} for {name} (90% interval over seeds {gap.ends('+.2f')})")
    text = harness.table(header, rows)
    text += "\n\nAt 512 runs, the default layout's error minus the better paper row's: "
    harness.write_section("series-held-out", f"{text}{', and '.join(gaps)}.")


if __name__ == "__main__":
    main()
