"""Learned schedules on the built-in tasks against PPO, "human" and Optuna's TPE.

    python -m benchmarks.learn mnist1d --jobs 2

Every search keeps its runs in a store under --folder, so the command goes on where it was interrupted.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import torch
from scipy import stats

import foretune as ft
from benchmarks.harness import WORK, load_results, run_cached, table, write_section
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
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    real = RealRuns(study, task.train)

    def objective(trial: optuna.Trial) -> float:
        config = {name: trial.suggest_float(name, p.low, p.high, log=p.log) for name, p in task.space.items()}
        (made,) = real.get(f"trial {trial.number}", [Request(config)])
        assert np.allclose([made.config[name] for name in config], list(config.values())), (
            "the store holds another search"
        )
        return made.value if made.state == "complete" else 0.0  # TPE would learn nothing from a failed trial

    search = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=study.seed))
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
    return {
        "accuracy": accuracy | {"answer": accuracy[picked]},
        "picked": picked,
    }


def over_searches(values: np.ndarray) -> tuple[float, float]:
    """Student's 90% interval of the mean of (searches, seeds). A bootstrap of three would be too narrow."""
    means = values.mean(1)
    return stats.t.interval(0.9, len(means) - 1, means.mean(), stats.sem(means))


def summarise(results: dict[tuple[str, int], dict]) -> str:
    scores = {
        row: 100 * np.array([results[arm, seed]["accuracy"][key] for seed in SEEDS])
        for row, (_, arm, key) in ROWS.items()
        if all((arm, seed) in results for seed in SEEDS)
    }
    methods = [
        (
            ROWS[row][0],
            f"{cells.mean():.2f}",
            "{:.2f} to {:.2f}".format(*over_searches(cells)),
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
            "{:+.1f} to {:+.1f}".format(*over_searches(cells)),
            f"{cells.mean(1).min():+.1f}",
        )
        for title, cells in gains.items()
    ]
    picks = [result["picked"] == LEARNED for (arm, _), result in results.items() if arm == "simple"]
    parts = [
        table(["Method", "Test accuracy, %", "90% interval", "Each search"], methods),
        table(["Paired comparison", "Relative gain, %", "90% interval", "Worst search"], comparisons),
        f"The default recipe picked its policy in {sum(picks)} of {len(picks)} searches." if picks else "",
    ]
    return "\n\n".join(filter(None, parts))


def size_of(name: str, arm: str) -> tuple[int, int]:
    runs, fresh = SIZES[name]
    return runs // DEFAULT_SHARE if arm in ("simple", "ppo") else runs, fresh


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("task", choices=SIZES)
    parser.add_argument("--jobs", type=int, default=1, help="searches at once")
    parser.add_argument("--workers", type=int, default=1, help="processes for the real runs of each search")
    parser.add_argument("--arms", nargs="*", choices=ARMS, default=ARMS, help="none: only write the table")
    parser.add_argument("--folder", type=Path, default=WORK / "learn")
    arguments = parser.parse_args()
    name, cache = arguments.task, arguments.folder / f"{arguments.task}.jsonl"
    arguments.folder.mkdir(parents=True, exist_ok=True)
    search = partial(search_and_test, folder=arguments.folder, workers=arguments.workers)
    cases = [(name, arm, seed, *size_of(name, arm)) for arm in arguments.arms for seed in SEEDS]
    run_cached(search, cases, cache, arguments.jobs)
    results = {
        case[1:3]: result
        for case, result in load_results(cache).items()
        if case[3:] == size_of(name, case[1])
    }
    write_section(f"learn-{name}", summarise(results))


if __name__ == "__main__":
    main()
