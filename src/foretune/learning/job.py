"""The whole job behind `foretune learn`: learn, check on fresh runs, and write the results to a folder."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foretune.control import policy
from foretune.errors import UsageError
from foretune.executors import Workers
from foretune.forecasting import files
from foretune.learning import builtin
from foretune.learning.api import learn
from foretune.learning.budget import FEWEST_RUNS
from foretune.learning.race import race
from foretune.learning.recipes import Learned, request_for
from foretune.learning.report import Comparison, write_report
from foretune.learning.runs import CHECK, Progress, RealRuns, Request
from foretune.run import Run
from foretune.schedules import Constant
from foretune.tasks import Task


@dataclass(frozen=True, kw_only=True)
class Options:
    out: Path
    runs: int  # in all, the fresh ones included
    seed: int
    progress: Progress
    store: str | None = None
    check: int | None = None  # fresh seeds for each schedule
    method: str = "simple"
    paper: bool = False
    workers: Workers = 1
    earlier: Sequence[str] | None = None

    def prepare(self, schedules: int) -> tuple[int, dict[str, Any]]:
        """Make the folder. Returns the fresh seeds for each of so many schedules, and `learn`'s arguments."""
        seeds = self.check
        if seeds is None:
            seeds = min(max(self.runs // (8 * schedules), 2), 32) if self.runs >= 6 * schedules + 4 else 0
        if (left := self.runs - seeds * schedules) < FEWEST_RUNS:
            raise UsageError(
                f"--runs {self.runs} leaves {max(left, 0)} runs to learn from, and that takes {FEWEST_RUNS}: "
                f"raise it{', or lower --check' if seeds else ''}"
            )
        files.check_writable(self.out / "policy", kind=policy.KIND, version=policy.FORMAT)
        self.out.mkdir(parents=True, exist_ok=True)
        passed = {
            name: getattr(self, name)
            for name in ("seed", "method", "paper", "workers", "progress", "earlier")
        }
        return seeds, passed | {"runs": left, "store": self.store or self.out / "runs.db"}


def run_task(task: Task, data: Path | None, options: Options) -> dict[str, Any]:
    seeds, arguments = options.prepare(2 if options.paper else 3)
    learned = builtin.learn_task(task, data=data.resolve().name if data else None, **arguments)
    runs = builtin.tested_runs(task, learned.study, workers=options.workers, progress=options.progress)
    comparison = _compare(learned, runs, {builtin.HUMAN: builtin.human(task)}, builtin.TEST_METRIC, seeds)
    return _write(options.out, task.name, learned, comparison)


def run_function(
    title: str, train: Callable[[Run], Any], problem: Mapping[str, Any], options: Options
) -> dict[str, Any]:
    """`problem` holds the space, the steps, the objective and the job's label, as `learn` takes them."""
    seeds, arguments = options.prepare(2)
    learned = learn(train, **problem, **arguments)
    runs = RealRuns(learned.study, train, None, options.workers, options.progress)
    baselines = {"starting values held": Request(learned.config, Constant())} if options.paper else {}
    return _write(
        options.out, title, learned, _compare(learned, runs, baselines, learned.policy.objective.name, seeds)
    )


def _compare(
    learned: Learned, runs: RealRuns, baselines: Mapping[str, Request], metric: str, seeds: int
) -> Comparison:
    if not seeds:
        return Comparison(learned.final, learned.policy.objective.name, fresh=False)
    entries = {name: request_for(one, learned.config) for name, one in learned.candidates.items()}
    return Comparison(race(runs, CHECK, {**entries, **baselines}, seeds), metric, fresh=True)


def _write(out: Path, title: str, learned: Learned, comparison: Comparison) -> dict[str, Any]:
    written = {"policy": learned.policy.save(out / "policy"), "schedule": out / "schedule.json"}
    written["schedule"].write_text(json.dumps(learned.policy.export()) + "\n")
    if learned.forecaster is not None:
        written["forecaster"] = learned.forecaster.save(out / "forecaster")
    summary = write_report(out, f"A learned schedule for {title}", learned, comparison)
    written |= {"report": out / "report.html", "picture": out / "report.png"}
    return summary | {"files": {name: str(path) for name, path in written.items()}}
