"""Why the default recipe gave its answer, and what was odd about the runs, in words."""

from collections.abc import Mapping, Sequence

import numpy as np

from foretune.learning.race import loss_of
from foretune.records.trial import Objective, State, Trial


def why_picked(picked: str, final: Mapping[str, Sequence[Trial]], objective: Objective) -> str:
    losses = {
        name: np.array([loss_of(trial, objective) for trial in trials]) for name, trials in final.items()
    }
    own = losses.pop(picked)
    ((rival, other),) = losses.items()
    if not len(own):
        return f"No runs were left for a race, so the model of the search chose the {picked}."
    race = f"in the final race, on {len(own)} new seed{'s' * (len(own) > 1)}"
    if np.isinf(own).sum() < np.isinf(other).sum():
        return f"The {rival} diverged or failed more often {race}."
    if np.isinf(own).all():
        return f"Both schedules diverged or failed {race}, so the {picked} is not to be relied on."
    gain = other[np.isfinite(other)].mean() - own[np.isfinite(own)].mean()
    if gain < 0:
        return f"The {picked} lost by {-gain:.2g} {race}, which the runs of the search outweigh."
    return f"The {picked} won by {gain:.2g} {race}." if gain else f"The two schedules tied {race}."


def oddities(trials: Sequence[Trial], objective: Objective) -> list[str]:
    """Of the runs of a search, at least one of which is complete."""
    complete = [trial for trial in trials if trial.state is State.COMPLETE]
    best = min(complete, key=lambda trial: loss_of(trial, objective))
    first, last = objective.sign * best.curve.series(objective.name)[1][[0, -1]]
    notes = {
        f"{len(trials) - len(complete)} of the runs diverged or failed, which counts as worst.": (
            len(complete) < len(trials)
        ),
        f"{objective.name} ended the same in every run, so no schedule is better than another.": (
            len(complete) > 1 and len({trial.value for trial in complete}) == 1
        ),
        f"{objective.name} got worse even during the best run: check the direction of the objective.": last
        > first,
    }
    return [note for note, applies in notes.items() if applies]
