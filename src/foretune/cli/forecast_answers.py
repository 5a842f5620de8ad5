"""All that `foretune forecast` finds out about one metric, as the plain data that `--json` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from foretune.forecasting.answers.comparison import Alternative
from foretune.forecasting.answers.future import Future
from foretune.records.protocols import Schedule

Answers = dict[str, Any]


def answer(
    future: Future,
    level: float,
    target: float | None,
    schedules: Mapping[str, Schedule] | None,
    shares: Sequence[float],
) -> Answers:
    """With `schedules`, even none, the answers include the comparison."""
    question = future.question
    steps, values = question.seen
    median, low, high = future.path(level)
    answers = {
        "metric": future.metric,
        "maximize": future.maximize,
        "until": future.until,
        "level": level,
        "assumptions": future.assumptions,
        "too_early": future.too_early,
        "latest": {"step": steps[-1], "value": values[-1]} if len(steps) else None,
        "final": future.final.summary(level),
        "best": future.best.summary(level),
        "chance_of_diverging": future.chance_of_diverging,
        "diverged_at": question.diverged_at,
        "blown_up_at": future.blown_up_at,
        "target": None,
        "comparison": None,
        "backtest": [
            {"from": test.start, "to": test.end, **test.forecast.summary(level), "actual": test.actual}
            | {"last_seen": test.last_seen, "covered": test.covers(level)}
            for test in future.backtest(shares)
        ],
        "path": {"steps": future.steps, "median": median, "low": low, "high": high},
    }
    if target is not None:
        reach = future.reach(target)
        step = reach.step.summary(level)
        answers["target"] = {"value": target, "chance": reach.chance, "already": reach.already, "step": step}
    if schedules is not None and question.is_open and question.until > question.curve.last_step:
        comparison = future.compare(schedules)
        answers["comparison"] = {
            "schedules": [_alternative(row, level) for row in comparison.alternatives],
            "best": comparison.best,
            "decays": [
                {"start": start} | _alternative(row, level) for start, row in comparison.decays.items()
            ],
            "best_decay_start": comparison.best_decay_start,
            "good_decay_starts": comparison.good_decay_starts,
        }
    return answers


def _alternative(row: Alternative, level: float) -> Answers:
    return {
        "name": row.name,
        "description": row.description,
        "final": row.final,
        "difference": row.difference.summary(level),
        "chance_better": row.chance_better,
    }
