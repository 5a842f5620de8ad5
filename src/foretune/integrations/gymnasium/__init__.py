"""Training runs, real or forecast, as Gymnasium environments."""

from foretune.errors import import_extra

import_extra("gymnasium", "gymnasium", "the bridge to Gymnasium")

from foretune.integrations.gymnasium.environment import TrainingEnv  # noqa: E402
from foretune.integrations.gymnasium.simulation import SimulatedEnv  # noqa: E402

__all__ = ["SimulatedEnv", "TrainingEnv"]
