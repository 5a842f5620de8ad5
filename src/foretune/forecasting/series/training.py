"""Fits a model to runs: which runs are held out, how batches are drawn, and how long to train."""

import zlib

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foretune.errors import UsageError
from foretune.forecasting.defaults import threads_for
from foretune.forecasting.fitting import History, Progress, Training, train
from foretune.forecasting.series.data import SeriesData
from foretune.forecasting.series.decoder import Decoder
from foretune.forecasting.series.encoder import hide_some

Rows = NDArray[np.int64]
_FEWEST = (16, 4)  # runs to stop on and to calibrate on; stopping on fewer does more harm than good
_MOST = 256


def split(data: SeriesData, held_out: float, calibration: float) -> tuple[Rows, Rows, Rows]:
    """Rows to train on, to stop on and to calibrate on.

    Runs are ranked by a checksum of their values, so that neither their order nor a repeat sways the roles.
    """
    if not (held_out >= 0 and calibration >= 0 and held_out + calibration < 0.9):
        raise UsageError(
            f"held_out={held_out} and calibration={calibration} must be shares that sum to under 0.9"
        )
    runs = zip(data.values, data.lengths, strict=True)
    order = np.argsort([zlib.crc32(values[:length].tobytes()) for values, length in runs], kind="stable")
    counts = (min(round(share * len(data)), _MOST) for share in (held_out, calibration))
    stop, calibrate = (count if count >= fewest else 0 for count, fewest in zip(counts, _FEWEST, strict=True))
    return order[stop : len(data) - calibrate], order[:stop], order[len(data) - calibrate :]


def training_for(runs: int, updates: int | None, rate: float, length: float = 1) -> Training:
    """Fewer runs get fewer updates and more weight decay. `length` scales the default number of updates."""
    if updates is None:
        updates = int(length * np.clip(80 * runs**0.5, 200, 4000))
    return Training(updates, rate, weight_decay=float(np.clip(100 / runs, 0.05, 3)), patience=8)


def fit_model(
    model: Decoder,
    data: SeriesData,
    chances: NDArray[np.float64],
    held_out: Rows,
    training: Training,
    batch: int,
    seed: int,
    progress: Progress | None,
) -> History:
    """Train on runs drawn in proportion to `chances`, and keep the weights that do best on `held_out`."""
    if batch < 1:
        raise UsageError(f"batch must be at least 1, not {batch}")
    device, generator = model.encoder.point.device, torch.Generator().manual_seed(seed)
    values, controls, static = (
        torch.tensor(a, device=device) for a in (data.values, data.controls, data.static)
    )
    sound = np.isfinite(data.values[..., 0]).sum(1)
    # Divergence is absorbing, so only its first point is there to be learnt.
    counted = torch.tensor(
        np.arange(len(data.steps)) < np.minimum(sound + 1, data.lengths)[:, None], device=device
    )
    weights = torch.tensor(chances)

    def loss(_: int) -> Tensor:
        rows = torch.multinomial(weights, batch, replacement=True, generator=generator).to(device)
        losses = model.loss(values[rows], controls[rows], hide_some(static[rows], generator))
        return (losses * counted[rows]).sum() / counted[rows].sum()

    def validate() -> float:
        parts = torch.tensor(held_out, device=device).split(batch)
        total = sum(float((model.loss(values[r], controls[r], static[r]) * counted[r]).sum()) for r in parts)
        return total / float(counted[torch.cat(parts)].sum())

    with threads_for(model.encoder.width):
        return train(model, loss, training, validate=validate if len(held_out) else None, progress=progress)
