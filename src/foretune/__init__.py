"""foretune forecasts how a training run will go on, under any schedule, and uses that to spend less compute.

Public names load on first use, so that importing the package and black-box search never load PyTorch.
"""

import importlib
from typing import Any

__version__ = "0.3.0"

_MODULES = ("samplers", "schedules", "stoppers")
_HOMES = {
    "TrainingJob": "control.hypergradients.job",
    "LayerSchedule": "control.hypergradients.schedule",
    "hypergradient": "control.hypergradients.sweep",
    "tune_by_gradient": "control.hypergradients.tuning",
    "Pilot": "control.pilot.schedule",
    "Policy": "control.policy",
    "Guided": "guided",
    "Processes": "executors",
    "Ray": "executors",
    "UsageError": "errors",
    "Future": "forecasting.answers.future",
    "forecast": "forecasting.answers.future",
    "PretrainedForecaster": "forecasting.pretrained.model",
    "SeriesData": "forecasting.series",
    "SeriesForecaster": "forecasting.series",
    "optimize_on_ranks": "integrations.distributed",
    "learn": "learning.api",
    "Learned": "learning.recipes",
    "write_pool": "logs.pool",
    "read_log": "logs.reading",
    "read_logs": "logs.reading",
    "Curve": "records.curve",
    "State": "records.trial",
    "Trial": "records.trial",
    "Run": "run",
    "Choice": "space",
    "Float": "space",
    "Int": "space",
    "LogNormal": "space",
    "Normal": "space",
    "Space": "space",
    "steer": "steering",
    "Study": "study",
    "load_task": "tasks",
    "current_run": "tuning.joining",
}
__all__ = [*_HOMES, *_MODULES]
# These need an extra, so `from foretune import *` leaves them out.
_HOMES |= {"LightningCallback": "integrations.lightning", "TransformersCallback": "integrations.transformers"}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"foretune.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'foretune' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"foretune.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
