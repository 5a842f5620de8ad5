"""A forecaster that is fitted from nothing, on any multivariate series."""

from foretune.forecasting.series.data import SeriesData
from foretune.forecasting.series.encoder import Encoder, before
from foretune.forecasting.series.forecaster import SeriesForecaster
from foretune.forecasting.series.layouts import build_encoder, new_encoder
from foretune.forecasting.series.rollout import Rollout

__all__ = ["Encoder", "Rollout", "SeriesData", "SeriesForecaster", "before", "build_encoder", "new_encoder"]
