"""Learned schedules on the built-in tasks against PPO, "human" and Optuna's TPE.

python -m benchmarks.learn.builtin mnist1d --jobs 2

Every search keeps its runs in a store under --folder, so the command goes on where it was interrupted.
"""

from functools import partial
from pathlib import Path

import numpy as np
import torch

import foretune as ft
from benchmarks import harness
from benchmarks.estimates import student
from benchmarks.search.tuners import peer_study, suggest
from foretune.learning.builtin import HUMAN, PAPER_HOLDOUT, TEST_METRIC, human, learn_task, tested_runs
from foretune.learning.race import race
from foretune.learning.recipes import LEARNED, PLAIN, request_for
from foretune.learning.runs import RealRuns, Request
from foretune.tasks import Task, load_task

SIZES = {"mnist1d": (512, 64), "ptb": (96, 8)}  # real runs, and fresh seeds for each search's answer
DEFAULT_SHARE = 2  # the default recipe gets half of those runs
SEEDS = (0, 1, 2)
ARMS = ("simple", "paper-simple", "paper-ppo", "tpe", "ppo", HUMAN, "paper-human")
ROWS = {
    "default": ("Default recipe, half the runs", "simple", "answer"),
    "policy": ("- its SimPLe policy alone", "simple", LEARNED),
    "plain": ("- its best plain schedule alone", "simple", PLAIN),
    "ppo": ("`--method ppo`, the policy alone", "ppo", LEARNED),
    "paper-simple": ("`--paper` (SimPLe)", "paper-simple", LEARNED),
    "paper-ppo": ("`--paper --method ppo`", "paper-ppo", LEARNED),
    "tpe": ("Optuna's TPE, linear decay", "tpe", "answer"),
    HUMAN: ('"Human"', HUMAN, "answer"),
    "paper-human": ('"Human" on the data split of `--paper`', "paper-human", "answer"),
}
COMPARISONS = {
    "Default recipe against TPE": ("default", "tpe"),
    "Its policy alone against TPE": ("policy", "tpe"),
    "Its policy against its best plain schedule": ("policy", "plain"),
    "SimPLe against PPO, default recipe": ("policy", "ppo"),
    'SimPLe against "human", default recipe': ("policy", HUMAN),
    "SimPLe against PPO, `--paper`": ("paper-simple", "paper-ppo"),
    'SimPLe against "human", `--paper`': ("paper-simple", HUMAN),
    'SimPLe against "human", both on the split of `--paper`': ("paper-simple", "paper-human"),
}


def tune_with_optuna(task: Task, study: ft.Study, runs: int) -> Request:
    """Default TPE, a trial at a time. On a resume it proposes the same configs, whose runs are stored."""
    real = RealRuns(study, task.train)

    def objective(trial) -> float:
        config = suggest(trial, ft.Space(task.space))
        (made,) = real.get(f"trial {trial.number}", [Request(config)])
        assert np.allclose([made.config[name] for name in config], list(config.values())), (
            "the store holds another search"
        )
        return made.value if made.state == "complete" else 0.0  # TPE would learn nothing from a failed trial

    search = peer_study("optuna tpe", study.seed, direction="maximize")
    search.optimize(objective, runs)
    return Request(search.best_params)


def search_and_test(
    name: str, arm: str, seed: int, runs: int, fresh: int, folder: Path, workers: int
) -> dict:
    torch.set_num_threads(1)
    paper = arm.startswith("paper")
    task = load_task(name, holdout=PAPER_HOLDOUT if paper else None, device="cpu")
    store, picked = Path(folder, f"{name}-{arm}-{runs}-{seed}.db"), "answer"
    if arm == "tpe" or arm.endswith(HUMAN):
        study = ft.Study(
            task.space, maximize=task.objective.name, steps=task.steps, store=store, seed=seed, stopper="none"
        )
        entries = {picked: tune_with_optuna(task, study, runs) if arm == "tpe" else human(task)}
    else:
        method = arm.removeprefix("paper-")
        learned = learn_task(
            task, paper=paper, method=method, runs=runs, seed=seed, store=store, workers=workers
        )
        study, picked = learned.study, learned.picked
        entries = {key: request_for(policy, learned.config) for key, policy in learned.candidates.items()}
    # Studies with one seed draw the same fresh seeds, which pairs the arms.
    results = race(tested_runs(task, study, workers=workers), "check", entries, fresh)
    accuracy = {
        key: [trial.curve.last(TEST_METRIC) if trial.state == "complete" else 0.0 for trial in trials]
        for key, trials in results.items()
    }
    return {"accuracy": accuracy | {"answer": accuracy[picked]}, "picked": picked}


def summarise(results: dict[tuple[str, int], dict]) -> str:
    """Scores are (searches, fresh seeds), and intervals are over the searches."""
    scores = {
        row: 100 * np.array([results[arm, seed]["accuracy"][key] for seed in SEEDS])
        for row, (_, arm, key) in ROWS.items()
        if all((arm, seed) in results for seed in SEEDS)
    }
    methods = [
        (
            ROWS[row][0],
            f"{cells.mean():.2f}",
            student(cells.mean(1)).ends(".2f"),
            ", ".join(f"{mean:.2f}" for mean in cells.mean(1)),
        )
        for row, cells in scores.items()
    ]
    gains = {
        title: 100 * (scores[ours] - scores[theirs]) / scores[theirs].mean()
        for title, (ours, theirs) in COMPARISONS.items()
        if ours in scores and theirs in scores
    }
    comparisons = [
        (
            title,
            f"{cells.mean():+.1f}",
            student(cells.mean(1)).ends("+.1f"),
            f"{cells.mean(1).min():+.1f}",
        )
        for title, cells in gains.items()
    ]
    picks = [result["picked"] == LEARNED for (arm, _), result in results.items() if arm == "simple"]
    parts = [
        harness.table(["Method", "Test accuracy, %", "90% interval", "Each search"], methods),
        harness.table(["Paired comparison", "Relative gain, %", "90% interval", "Worst search"], comparisons),
        f"The default recipe picked its policy in {sum(picks)} of {len(picks)} searches." if picks else "",
    ]
    return "\n\n".join(filter(None, parts))


def size_of(name: str, arm: str) -> tuple[int, int]:
    runs, fresh = SIZES[name]
    return runs // DEFAULT_SHARE if arm in ("simple", "ppo") else runs, fresh


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("task", choices=SIZES)
    parser.add_argument("--jobs", type=int, default=1, help="searches at once")
    parser.add_argument("--workers", type=int, default=1, help="processes for the real runs of each search")
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=ARMS, help="none: only write the table")
    parser.add_argument("--folder", type=Path, default=harness.WORK / "learn")
    options = parser.parse_args()
    name, cache = options.task, options.folder / f"{options.task}.jsonl"
    options.folder.mkdir(parents=True, exist_ok=True)
    search = partial(search_and_test, folder=options.folder, workers=options.workers)
    cases = [(name, arm, seed, *size_of(name, arm)) for arm in options.arms for seed in SEEDS]
    harness.run_cached(search, cases, cache, options.jobs)
    results = {
        case[1:3]: result
        for case, result in harness.load_results(cache).items()
        if case[3:] == size_of(name, case[1])
    }
    harness.write_section(f"learn-{name}", summarise(results))


if __name__ == "__main__":
    main()
