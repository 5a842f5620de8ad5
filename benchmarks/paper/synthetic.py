"""Figures 3 and 4: do sampled curves keep the spread of the synthetic curves that were fitted?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy import stats
from torch import nn

from benchmarks.harness import table
from foretune.forecasting.fitting import Training, train
from foretune.forecasting.series import SeriesForecaster
from foretune.forecasting.transformer import Transformer
from foretune.plots.style import COLOURS, new_figure, tidy

POINTS, NOISE, LOW, HIGH = 30, 0.01, 0.5, 5.0
FITTED, SAMPLED, UPDATES, BATCH, SHOWN = 4000, 1000, 2000, 32, 30
INDEX = np.arange(1, POINTS + 1)
MODELS = {
    "truth": "The formula itself",
    "interval": "Digits, default layout",
    "paper": "Digits, paper's layout",
    "l2": "L2 Transformer",
}
DIGITS = ("interval", "paper")
SEEDS = 3
FURTHEST = 0.1  # the KS distance that still counts as the same distribution


@dataclass(frozen=True)
class Sampled:
    """What `run` gave for each of `MODELS`, seed by seed."""

    results: dict[str, list[dict]]

    def distances(self, model: str) -> np.ndarray:
        return np.array([result["distance"] for result in self.results[model]])

    def spreads(self, model: str) -> np.ndarray:
        return np.array([stats.iqr(result["alphas"], nan_policy="omit") for result in self.results[model]])


def curves(count: int, generator: np.random.Generator) -> np.ndarray:
    alpha = generator.uniform(LOW, HIGH, (count, 1))
    return 1 - 1 / (1 + INDEX / alpha) + generator.normal(0, NOISE, (count, POINTS))


def estimate_alpha(paths: np.ndarray) -> np.ndarray:
    """The mean over i = 1..N of i (1 / x_i - 1). The sum printed in the paper is off by one."""
    return (INDEX * (1 / paths - 1)).mean(1)


def distance(paths: np.ndarray) -> float:
    """Kolmogorov-Smirnov, from uniform. A path that diverged counts as outside the range."""
    alphas = np.nan_to_num(estimate_alpha(paths), nan=np.inf)
    return float(stats.kstest(alphas, stats.uniform(LOW, HIGH - LOW).cdf).statistic)


def sample_l2(data: np.ndarray, seed: int) -> np.ndarray:
    """The same Transformer on real numbers with a squared loss, and the true noise added to each sample."""
    torch.manual_seed(seed)
    embed, position, out = nn.Linear(1, 48), nn.Embedding(POINTS, 48), nn.Linear(48, 1)
    transformer = Transformer(2, 48, 2, expansion=2)
    nn.init.normal_(position.weight, std=0.3)
    centre, spread = data.mean(), data.std()
    targets = torch.tensor((data - centre) / spread, dtype=torch.float32)

    def predict(seen: torch.Tensor) -> torch.Tensor:
        inputs = nn.functional.pad(seen, (1, 0))[..., None]
        return out(transformer(embed(inputs) + position.weight[: inputs.shape[1]]))[..., 0]

    def loss(_: int) -> torch.Tensor:
        batch = targets[torch.randint(len(targets), (BATCH,))]
        return nn.functional.mse_loss(predict(batch[:, :-1]), batch)

    train(nn.ModuleList([embed, position, transformer, out]), loss, Training(UPDATES, rate=6e-3))
    paths = torch.zeros(SAMPLED, 0)
    with torch.no_grad():
        for _ in range(POINTS):
            paths = torch.cat([paths, predict(paths)[:, -1:] + NOISE / spread * torch.randn(SAMPLED, 1)], 1)
    return paths.numpy() * spread + centre


def run(model: str, seed: int, device: str) -> dict:
    torch.set_num_threads(1)
    generator = np.random.default_rng(seed)
    data = curves(FITTED, generator)
    if model == "truth":
        paths = curves(SAMPLED, generator)
    elif model == "l2":
        paths = sample_l2(data, seed)
    else:
        fitted = SeriesForecaster.fit(
            data, layout=model, updates=UPDATES, batch=BATCH, calibration=0, seed=seed, device=device
        )
        paths = fitted.simulate(samples=SAMPLED, seed=seed)[0, :, :, 0]
    alphas = estimate_alpha(paths)
    return {"distance": distance(paths), "alphas": alphas.tolist(), "shown": paths[:SHOWN].tolist()}


def synthetic_table(sampled: Sampled) -> str:
    header = ["Curves from", "KS distance, mean", f"Worst of {SEEDS} seeds", "Interquartile range of alpha"]
    rows = []
    for model, title in MODELS.items():
        distances, spread = sampled.distances(model), sampled.spreads(model).mean()
        rows.append([title, f"{distances.mean():.3f}", f"{distances.max():.3f}", f"{spread:.2f}"])
    return table(header, rows)


def synthetic_figure(sampled: Sampled, models: Sequence[str]) -> Figure:
    """The first seed's curves and estimates of alpha, beside those of the formula."""
    models = ("truth", *models)
    figure = new_figure(3 * len(models), 4.2)
    panels = figure.subplots(2, len(models), sharey="row")
    for model, top, bottom in zip(models, *panels, strict=True):
        result, colour = sampled.results[model][0], COLOURS[list(MODELS).index(model)]
        tidy(top).plot(INDEX, np.transpose(result["shown"]), color=colour, linewidth=0.5)
        top.set(xlabel="i", title=MODELS[model])
        tidy(bottom).hist(result["alphas"], np.arange(0, 5.6, 0.25), color=colour, density=True)
        bottom.hlines(1 / (HIGH - LOW), LOW, HIGH, color="black", linewidth=0.8)
        bottom.set(xlabel="estimated alpha")
    panels[0, 0].set_ylabel("x")
    panels[1, 0].set_ylabel("density")
    return figure
