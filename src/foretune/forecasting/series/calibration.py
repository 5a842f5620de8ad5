"""Widens or narrows sampled paths about their median, so that 90% intervals cover 90% of held-out runs."""

import numpy as np
import torch
from torch import Tensor

from foretune.forecasting.series.data import SeriesData
from foretune.forecasting.series.decoder import Decoder
from foretune.forecasting.series.rollout import simulate

SEEN = (0, 0.25, 0.6)  # a model's overconfidence depends on the share of a run that it has seen
_LEVEL = 0.9
_SAMPLES = 64


def _cuts(model: Decoder) -> list[int]:
    return [int(share * model.encoder.shape.points) for share in SEEN]


def measure_stretch(model: Decoder, data: SeriesData, seed: int) -> Tensor:
    """(len(SEEN), metrics): the factors by which intervals must grow, pooled over the points that follow."""
    scale, device = model.encoder.metric_scale, model.encoder.point.device
    values, controls, static = (
        torch.tensor(array, device=device) for array in (data.values, data.controls, data.static)
    )
    controls = controls.nan_to_num(0)  # only a run that diverged at once can lack them
    levels = torch.tensor([(1 - _LEVEL) / 2, 0.5, (1 + _LEVEL) / 2], device=device)
    # The k-th of n samples lies at k / (n + 1) on average, a little inside the quantile of that rank.
    levels = (levels * (_SAMPLES + 1) - 1) / (_SAMPLES - 1)

    def factors(cut: int) -> Tensor:
        seen, scores = min(cut, values.shape[1] - 1), []
        for rows in torch.arange(len(values)).split(max(2**22 // (_SAMPLES * values[0].numel()), 1)):
            paths = simulate(model, controls[rows], static[rows], values[rows, :seen], _SAMPLES, seed)
            low, middle, high = scale(paths[:, :, seen:].to(device)).nanquantile(levels, dim=1)
            miss = scale(values[rows, seen:]) - middle
            scores.append((miss / (torch.where(miss > 0, high, low) - middle)).abs().flatten(0, 1))
        return torch.cat(scores).clamp(0.25, 20).nanquantile(_LEVEL, dim=0).nan_to_num(1)

    return torch.stack([factors(cut) for cut in _cuts(model)])


def stretch_paths(model: Decoder, stretch: Tensor, paths: Tensor, seen: int) -> None:
    """In place, on the points after the first `seen` of raw (runs, samples, points, metrics)."""
    if seen == paths.shape[2] or paths.shape[1] < 2 or (stretch == 1).all():
        return
    scale = model.encoder.metric_scale
    factors = stretch.new_tensor([np.interp(seen, _cuts(model), column) for column in stretch.T.tolist()])
    for part in paths[:, :, seen:].split(max(2**20 // paths[0].numel(), 1)):
        scaled = scale(part.to(stretch.device))
        middle = scaled.nanmedian(1, keepdim=True).values
        part[:] = scale.inverse(middle + factors * (scaled - middle))
