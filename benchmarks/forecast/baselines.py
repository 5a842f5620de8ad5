"""The forecasts to beat. Each baseline has several variants, of which a collection is given the best."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar, nnls

from benchmarks import harness
from benchmarks.forecast.cases import SHARES, Case
from foretune.records.curve import Floats

NAMES = ("Last value", "Power law", "Annealing law", "Chronos-Bolt tiny")
EXPONENTS = np.geomspace(0.01, 4, 40)
CHRONOS_HORIZON = 64  # points that it predicts in one pass


def forecasts(cases: Sequence[Case], cache_file: Path) -> dict[str, Floats]:
    """For each baseline, its final values as (cases, shares, variants)."""
    keyed = {_fingerprint(case): case for case in cases}

    def compute(key: str, share: float) -> dict[str, list[float]]:
        case = keyed[key]
        return laws(case, share * case.end) | {NAMES[3]: chronos(case, share * case.end)}

    found = harness.run_cached(compute, [(key, share) for key in keyed for share in SHARES], cache_file)
    rows = [[found[key, share] for share in SHARES] for key in map(_fingerprint, cases)]
    return {name: np.array([[cell[name] for cell in row] for row in rows]) for name in NAMES}


def _fingerprint(case: Case) -> str:
    rates = case.curve.control("lr") if "lr" in case.curve.control_names else ()
    numbers = np.concatenate([*case.curve.series(case.metric), *rates])
    return hashlib.sha256(numbers.tobytes()).hexdigest()[:20]


def laws(case: Case, now: float) -> dict[str, list[float]]:
    """c + a t^-p, and c + a (summed rate)^-p - b (fall of the rate), on the prefix's last 4/5."""
    steps, values = case.curve.series(case.metric)
    seen = np.count_nonzero(steps <= now)
    rows = [*range(seen // 5, seen), -1]  # the last row is the one to predict
    time, losses = (steps + (steps[0] <= 0) * (1 - steps[0]))[rows], values[rows[:-1]]
    power = annealing = _fitted(time, np.zeros((len(rows), 0)), losses)
    if "lr" in case.curve.control_names:
        logged, rates = case.curve.control("lr")
        origin = min(logged[0] - 1, 0)
        summed = np.interp(
            steps[rows], np.r_[origin, logged], np.r_[0, np.cumsum(rates * np.diff(logged, prepend=origin))]
        )
        fall = np.interp(steps[rows], logged, 1 - rates / np.maximum.accumulate(rates).clip(1e-30))
        if summed.min() > 0:
            annealing = _fitted(summed, -np.where(fall > 1e-4, fall, 0)[:, None], losses)
    return dict(zip(NAMES, ([float(losses[-1])], power, annealing), strict=False))


def _fitted(time: Floats, extra: Floats, losses: Floats) -> list[float]:
    """Least squares, with coefficients of 0 or more and with free ones. The exponent is found by a search."""

    def free(design: Floats, targets: Floats) -> tuple[Floats, float]:
        weights = np.linalg.lstsq(design, targets)[0]
        return weights, float(np.linalg.norm(design @ weights - targets))

    def predict(solve: Callable[[Floats, Floats], tuple[Floats, float]]) -> float:
        def fit(exponent: float) -> tuple[float, float]:
            design = np.c_[np.ones(len(time)), (time / time[0]) ** -exponent, extra]
            weights, residual = solve(design[:-1], losses)
            return residual, float(design[-1] @ weights)

        best = int(np.argmin([fit(exponent)[0] for exponent in EXPONENTS]))
        bounds = EXPONENTS[max(best - 1, 0)], EXPONENTS[min(best + 1, len(EXPONENTS) - 1)]
        final = fit(minimize_scalar(lambda exponent: fit(exponent)[0], bounds=bounds).x)[1]
        return final if final > 0 else float(losses[-1])  # nobody would believe a loss below zero

    return [predict(nnls), predict(free)]


def chronos(case: Case, now: float) -> list[float]:
    """Its median for the loss and for its logarithm, on even steps that reach the end in one pass."""
    import torch

    steps, values = case.curve.until(now).series(case.metric)
    ahead = int(np.clip(round((case.end - steps[-1]) / np.diff(steps).mean()), 1, CHRONOS_HORIZON))
    even = np.arange(steps[-1], steps[0] - 1e-9, -(case.end - steps[-1]) / ahead)[::-1]
    series = np.interp(even, steps, values).clip(max=1e15)
    inputs = torch.tensor(np.stack([series, np.log(series)]), dtype=torch.float32)
    quantiles, _ = chronos_bolt().predict_quantiles(inputs, prediction_length=ahead, quantile_levels=[0.5])
    plain, logarithm = quantiles[:, -1, 0].tolist()
    return [plain if plain > 0 else float(values[-1]), float(np.exp(logarithm))]


@cache
def chronos_bolt() -> Any:
    from chronos import BaseChronosPipeline

    return BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-tiny", device_map="cpu")
