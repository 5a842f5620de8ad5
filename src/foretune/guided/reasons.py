"""A run's standing and its prospect, in the words that a decision stores."""

from foretune.guided.judge import Prospect
from foretune.records.trial import Search
from foretune.stoppers.tracks import Track, in_words


def standing(track: Track, search: Search) -> str:
    return f"{in_words(search.objectives, track.losses[-1])} at step {track.steps[-1]:.10g}"


def explained(prospect: Prospect, best: Track, search: Search) -> str:
    now = standing(prospect.track, search)
    if prospect.original is not None:
        return f"{now} repeats trial {prospect.original}, report for report"
    ends = ", ".join(f"{outlook.median:.4g} ± {outlook.spread:.2g}" for outlook in prospect.outlooks)
    goal = "joining the front"
    if len(search.objectives) == 1:
        goal = f"beating trial {best.trial.number} ({search.objectives[0].sign * best.losses[-1, 0]:.4g})"
    chance = f"{prospect.chance:.1%}" if prospect.chance >= 0.001 else "under 0.1%"
    return f"{now} is forecast to end at {ends}: its chance of {goal} is {chance}"
