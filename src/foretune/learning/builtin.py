"""Learning on a built-in task, and scoring schedules on its test data."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from foretune.learning.api import learn
from foretune.learning.recipes import Learned
from foretune.learning.runs import RealRuns, Request
from foretune.run import Run
from foretune.study.study import Study
from foretune.tasks import Task

HUMAN, TEST_METRIC = "human", "test_accuracy"
PAPER_HOLDOUT = 0.05


def learn_task(task: Task, *, paper: bool = False, data: str | None = None, **options: Any) -> Learned:
    return learn(
        task.train,
        task.space,
        maximize=task.objective.name,
        steps=task.steps,
        population=task.train_population,
        paper=paper,
        start=task.start if paper else None,
        job=f"{task.name} at the {task.size} size" + (f" from {data}" if data else ""),
        **options,
    )


def human(task: Task) -> Request:
    return Request(dict(task.human_config), task.human_schedule)


def tested_runs(task: Task, study: Study, **options: Any) -> RealRuns:
    """Runs whose curves end with the accuracy on the test data. No recipe makes or reads such a run."""
    population = partial(_test_together, task) if task.test_population else None
    return RealRuns(study, partial(_test, task), population, **options)


def _test(task: Task, run: Run) -> None:
    accuracy = task.test(run)
    run.report({TEST_METRIC: accuracy}, step=run.step)


def _test_together(task: Task, runs: Sequence[Run]) -> None:
    assert task.test_population is not None
    for run, accuracy in zip(runs, task.test_population(runs), strict=True):
        run.report({TEST_METRIC: accuracy}, step=run.step)
