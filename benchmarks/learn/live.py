"""`ft.learn` with 32 and 128 runs against Optuna's TPE with 128, on the held-out live tasks.

python -m benchmarks.live.peers && python -m benchmarks.learn.live

The search with 128 runs extends the one with 32. Its runs are stored, so the command goes on after a break.
"""

import time

import numpy as np
import torch

import foretune as ft
from benchmarks import harness
from benchmarks.clocks import cpu_seconds
from benchmarks.estimates import student
from benchmarks.live import peers
from benchmarks.live.tasks import LEARN_TASKS, LIVE, TASKS
from foretune.learning.recipes import LEARNED

FOLDER = harness.WORK / "learn-live"
CACHE = FOLDER / "results.jsonl"
BUDGETS = (peers.BUDGET, peers.LONG_BUDGET)


def search_and_test(name: str, runs: int, seed: int) -> dict:
    torch.set_num_threads(1)
    task, training = TASKS[name], []
    task.data()

    def train(run: ft.Run) -> None:
        training.append(cpu_seconds(lambda: task.train(run)))

    start, store = time.process_time(), FOLDER / f"{name}-{seed}.db"
    learned = ft.learn(
        train, task.space, minimize="val_loss", steps=task.steps, runs=runs, seed=seed, store=store
    )
    own = time.process_time() - start - sum(training)
    assert sum(learned.spent.values()) == runs
    fresh = [
        ft.Run(learned.config, live=LIVE, steps=task.steps, seed=fresh, schedule=learned.policy)
        for fresh in peers.FRESH_SEEDS
    ]
    return {"test": [task.test(run) for run in fresh], "picked": learned.picked, "own_seconds": own}


def summarise() -> str:
    ours, theirs = harness.load_results(CACHE), harness.load_results(peers.CACHE)
    rows, notes = [], []
    for runs in BUDGETS:
        gains = []
        for name in LEARN_TASKS:
            pairs = [
                (ours[name, runs, seed], theirs[name, "tpe", peers.LONG_BUDGET, seed])
                for seed in peers.SEARCHES
                if (name, runs, seed) in ours and (name, "tpe", peers.LONG_BUDGET, seed) in theirs
            ]
            if not pairs:
                continue
            own, peer = np.array(
                [[peers.score(one["test"], pair[1]["untrained"]) for one in pair] for pair in pairs]
            ).T
            gains.append(100 * (peer - own) / peer.mean())
            rows.append(_row(runs, name, f"{own.mean():.4g}", f"{peer.mean():.4g}", gains[-1]))
        if gains:
            rows.append(_row(runs, "**all**", "", "", np.concatenate(gains)))
        if done := [result for case, result in ours.items() if case[1] == runs]:
            picks = sum(result["picked"] == LEARNED for result in done)
            seconds = np.median([result["own_seconds"] for result in done])
            notes.append(
                f"With {runs} runs, the answer was the learned policy in {picks} of {len(done)} searches, "
                f"and a call took a median of {seconds:.0f} s of CPU besides the training."
            )
    header = ["Runs", "Task", "Test loss", "TPE with 128", "Gain, %", "90% interval", "Each search"]
    return harness.table(header, rows) + "\n\n" + "\n".join(notes)


def _row(runs: int, name: str, own: str, peer: str, gains: np.ndarray) -> tuple:
    ends = student(gains).ends("+.1f") if len(gains) > 1 else "-"
    each = ", ".join(f"{gain:+.1f}" for gain in gains) if own else f"worst {gains.min():+.1f}"
    return runs, name, own, peer, f"{gains.mean():+.1f}", ends, each


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="searches at once")
    parser.add_argument("--runs", type=int, nargs="*", default=BUDGETS, help="none: only write the table")
    parser.add_argument("--searches", type=int, nargs="+", default=peers.SEARCHES, help="their seeds")
    options = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    for runs in options.runs:
        cases = [(name, runs, seed) for seed in options.searches for name in LEARN_TASKS]
        harness.run_cached(search_and_test, cases, CACHE, options.jobs)
    harness.write_section("learn-live", summarise())


if __name__ == "__main__":
    main()
