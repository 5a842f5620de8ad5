"""Optuna's studies in foretune, and foretune's sampler and stopper in Optuna."""

from foretune.errors import import_extra

import_extra("optuna", "optuna", "the bridge to Optuna")

from foretune.integrations.optuna.importing import import_study  # noqa: E402
from foretune.integrations.optuna.plugins import ForecastPruner, ForetuneSampler  # noqa: E402

__all__ = ["ForecastPruner", "ForetuneSampler", "import_study"]
