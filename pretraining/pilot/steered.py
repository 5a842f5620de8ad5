"""Members of a population under the planner, as `ft.steer` would run each."""

from collections.abc import Sequence

import numpy as np

from foretune.control.pilot import moments
from foretune.control.pilot.forecaster import RateForecaster
from foretune.control.pilot.planner import FIRST_LEVEL, Planner
from foretune.control.pilot.schedule import BOUNDS
from foretune.records.curve import Floats
from pretraining.pilot import examples
from pretraining.pilot.flight import Log, fly
from pretraining.pilot.tasks import Task


def steer_all(
    task: Task, forecaster: RateForecaster, starts: Floats, planners: Sequence[Planner | None], seed: int = 0
) -> Log:
    """Each member starts at its level in `starts`. One with no planner keeps the plain schedule."""
    ticks, reporting = moments.ticks(task.recipe.steps), examples.Reporting.usual(len(starts))
    memories = [forecaster.blank_memory() for _ in starts]
    limits = tuple(np.log10(BOUNDS))

    def drive(log: Log, tick: int) -> None:
        log.levels[:, tick + 1] = log.levels[:, tick]
        for member, (planner, features) in enumerate(
            zip(planners, examples.seen(log, reporting, tick), strict=True)
        ):
            if planner and np.isfinite(features).all():
                memories[member], outlook = forecaster.step(memories[member], features)
                level = log.levels[member, tick] - starts[member]
                choice = planner.choose(outlook, level, ticks[tick] / task.recipe.steps, limits)
                log.levels[member, tick + 1] = starts[member] + choice.level

    with np.errstate(all="ignore"):
        return fly(
            task, starts + FIRST_LEVEL * np.array([each is not None for each in planners]), drive, seed
        )
