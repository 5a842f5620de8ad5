"""Builds the model of either layout, for some data or from a stored description."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from foretune.errors import UsageError
from foretune.forecasting.defaults import torch_defaults
from foretune.forecasting.series.data import SeriesData
from foretune.forecasting.series.decoder import Decoder
from foretune.forecasting.series.encoder import Encoder, Shape
from foretune.forecasting.series.interval import IntervalModel
from foretune.forecasting.series.paper import PaperModel


def build_model(description: Mapping[str, Any]) -> Decoder:
    shape = Shape(**description)
    if shape.layout not in ("interval", "paper"):
        raise UsageError(f"there is no layout {shape.layout!r}: use 'interval' or 'paper'")
    return PaperModel(shape) if shape.layout == "paper" else IntervalModel(shape)


@torch_defaults()
def new_model(
    data: SeriesData,
    *,
    layout: str = "interval",
    layers: int = 2,
    width: int = 48,
    heads: int = 2,
    base: int | None = None,
    digits: int = 2,
    beta: float = 0.8,
    seed: int = 0,
) -> Decoder:
    """Fresh weights, with the scales and the rate of divergence that `data` shows."""
    _, points, metrics = data.values.shape
    sizes = {"points": points, "metrics": metrics, "controls": data.controls.shape[2]}
    sizes |= {"static": data.static.shape[1], "layers": layers, "width": width, "heads": heads}
    writing = {"base": base or (128 if layout == "paper" else 16), "digits": digits, "beta": beta}
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = build_model({"layout": layout, **sizes, **writing})
    model.encoder.learn_scales(data)
    sound = np.isfinite(data.values[..., 0]).sum(1)
    model.expect_divergence(((sound < data.lengths).sum() + 1e-3) / (sound.sum() + 1))
    return model


def new_encoder(data: SeriesData, **sizes: Any) -> Encoder:
    """An encoder that has learnt the scales of `data` and nothing else. Takes the sizes of `new_model`."""
    return new_model(data, **sizes).encoder


def build_encoder(description: Mapping[str, Any]) -> Encoder:
    """An encoder for the weights that were stored beside `encoder.description`."""
    return build_model(description).encoder
