"""Widens or narrows sampled paths about their median, so that 90% intervals cover 90% of held-out runs."""

import math

import numpy as np
import torch
from torch import Tensor

from foretune.forecasting.series.data import SeriesData
from foretune.forecasting.series.decoder import Decoder
from foretune.forecasting.series.rollout import simulate

# A model's overconfidence depends on the share of a run that it has seen, and grows with the distance ahead.
_SEEN = (0, 0.25, 0.6)
_FAR = 0.1  # the last share of the points ahead, which sets the factor at the end
_LEVEL = 0.9
_SAMPLES = 64


def _cuts(model: Decoder) -> list[int]:
    return [int(share * model.encoder.shape.points) for share in _SEEN]


def no_stretch(metrics: int) -> Tensor:
    return torch.ones(len(_SEEN), 2, metrics)


def measure_stretch(model: Decoder, data: SeriesData, seed: int) -> Tensor:
    """(shares seen, near and far, metrics): the factors by which intervals must grow."""
    scale, device = model.encoder.metric_scale, model.encoder.point.device
    values, controls, static = (
        torch.tensor(array, device=device) for array in (data.values, data.controls, data.static)
    )
    controls = controls.nan_to_num(0)  # only a run that diverged at once can lack them
    levels = torch.tensor([(1 - _LEVEL) / 2, 0.5, (1 + _LEVEL) / 2], device=device)
    # The k-th of n samples lies at k / (n + 1) on average, a little inside the quantile of that rank.
    levels = (levels * (_SAMPLES + 1) - 1) / (_SAMPLES - 1)
    covered = min(_LEVEL * (len(data) + 1) / len(data), 0.99)  # as in split conformal prediction

    def factors(cut: int) -> Tensor:
        seen, scores = min(cut, values.shape[1] - 1), []
        for rows in torch.arange(len(values)).split(max(2**22 // (_SAMPLES * values[0].numel()), 1)):
            paths = simulate(model, controls[rows], static[rows], values[rows, :seen], _SAMPLES, seed)
            low, middle, high = scale(paths[:, :, seen:].to(device)).nanquantile(levels, dim=1)
            miss = scale(values[rows, seen:]) - middle
            scores.append((miss / (torch.where(miss > 0, high, low) - middle)).abs())
        misses, ahead = torch.cat(scores).clamp(0.25, 20), values.shape[1] - seen
        ends = misses[:, : math.ceil(ahead / 2)], misses[:, -math.ceil(_FAR * ahead) :]
        near, far = (end.flatten(0, 1).nanquantile(covered, dim=0) for end in ends)
        return torch.stack([near, torch.where(far.isnan(), near, far)]).nan_to_num(1)

    return torch.stack([factors(cut) for cut in _cuts(model)])


def stretch_paths(model: Decoder, stretch: Tensor, paths: Tensor, seen: int) -> None:
    """In place, on the points after the first `seen` of raw (runs, samples, points, metrics)."""
    if seen == paths.shape[2] or paths.shape[1] < 2 or (stretch == 1).all():
        return
    scale = model.encoder.metric_scale
    weights = stretch.new_tensor([np.interp(seen, _cuts(model), row) for row in np.eye(len(_SEEN))])
    near, far = torch.tensordot(weights, stretch, 1)
    ahead = torch.linspace(0, 1, model.encoder.shape.points - seen, device=stretch.device)
    factors = torch.lerp(near, far, ((ahead - 0.25) / (0.75 - _FAR / 2)).clamp(0, 1)[:, None])
    factors = factors[: paths.shape[2] - seen]
    for part in paths[:, :, seen:].split(max(2**20 // paths[0].numel(), 1)):
        scaled = scale(part.to(stretch.device))
        middle = scaled.nanmedian(1, keepdim=True).values
        part[:] = scale.inverse(middle + factors * (scaled - middle))
