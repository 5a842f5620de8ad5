"""Widens or narrows sampled paths about their median, so that 90% intervals cover 90% of held-out runs."""

import torch
from torch import Tensor

from foretune.forecasting.series.data import SeriesData
from foretune.forecasting.series.decoder import Decoder
from foretune.forecasting.series.rollout import simulate
from foretune.forecasting.series.scaling import Scaling

_LEVEL = 0.9
_SAMPLES = 64
_SEEN = (0.1, 0.25, 0.5)  # shares of a run from which its rest is forecast


def measure_stretch(model: Decoder, data: SeriesData, seed: int) -> Tensor:
    """For each metric, the factor by which its intervals must grow: split conformal, pooled over horizons."""
    scale, device = model.encoder.metric_scale, model.encoder.point.device
    values, controls, static = (
        torch.tensor(a, device=device) for a in (data.values, data.controls, data.static)
    )
    levels = torch.tensor([(1 - _LEVEL) / 2, 0.5, (1 + _LEVEL) / 2], device=device)
    # The k-th of n samples lies at k / (n + 1) on average, a little inside the quantile of that rank.
    levels = (levels * (_SAMPLES + 1) - 1) / (_SAMPLES - 1)
    scores = []
    for seen in {int(share * values.shape[1]) for share in _SEEN}:
        paths = simulate(model, controls, static, values[:, :seen], _SAMPLES, seed).to(device)
        low, middle, high = scale(paths[:, :, seen:]).nanquantile(levels, dim=1)
        miss = scale(values[:, seen:]) - middle
        scores.append((miss / (torch.where(miss > 0, high, low) - middle)).abs().flatten(0, 1))
    return torch.cat(scores).clamp(max=10).nanquantile(_LEVEL, dim=0).nan_to_num(1).clamp(0.25, 5)


def stretch_paths(paths: Tensor, stretch: Tensor, scale: Scaling) -> None:
    """In place, on raw (runs, samples, points, metrics)."""
    if not paths.numel() or paths.shape[1] < 2 or (stretch == 1).all():
        return
    for part in paths.split(max(2**20 // paths[0].numel(), 1)):
        scaled = scale(part.to(stretch.device))
        middle = scaled.nanmedian(1, keepdim=True).values
        part[:] = scale.inverse(middle + stretch * (scaled - middle))
