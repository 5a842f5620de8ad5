"""Members of a population under the planner, as `ft.steer` would run each."""

from collections.abc import Sequence

import numpy as np

from foretune.control.pilot import moments
from foretune.control.pilot.forecaster import RateForecaster
from foretune.control.pilot.planner import Heading, Planner, confirmed
from foretune.control.pilot.schedule import BOUNDS
from foretune.records.curve import Floats
from pretraining.pilot import examples
from pretraining.pilot.flight import Log, fly
from pretraining.pilot.tasks import Task


def steer_all(
    task: Task, forecaster: RateForecaster, starts: Floats, planners: Sequence[Planner | None]
) -> Log:
    """Each member starts at its level in `starts`. One with no planner keeps the plain schedule."""
    ticks, reporting = moments.ticks(task.recipe.steps), examples.Reporting.usual(len(starts))
    memories = [forecaster.blank_memory() for _ in starts]
    headings = [Heading.first(*np.log10(BOUNDS)) for _ in starts]

    def drive(log: Log, tick: int) -> None:
        log.levels[:, tick + 1] = log.levels[:, tick]
        seen = examples.seen(log, reporting, tick)
        for member, (planner, features) in enumerate(zip(planners, seen, strict=True)):
            if planner and np.isfinite(features).all():
                memories[member], outlook = forecaster.step(memories[member], features)
                since = ticks[tick - 1] / task.recipe.steps if tick else 0
                outlook = confirmed(outlook, log.reports[member, :, 0], since)
                time = ticks[tick] / task.recipe.steps
                headings[member], _ = planner.choose(outlook, headings[member], time, log.has_own_shape)
                log.levels[member, tick + 1] = starts[member] + headings[member].level

    first = [heading.level if planner else 0 for heading, planner in zip(headings, planners, strict=True)]
    with np.errstate(all="ignore"):
        return fly(task, starts + first, drive)
