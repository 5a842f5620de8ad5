"""The time that guided search takes, beside the training that it stands for.

python -m benchmarks.guided.overhead
"""

import time

import numpy as np
import torch

import foretune as ft
from benchmarks import harness
from benchmarks.live.tasks import TEST

STEPS, SECONDS = 10_000, 10
CASES = [(20, {"budget": 16}), (1000, {"budget": 8}), (20, {"trials": 32}), (20, {"trials": 400})]


def measure(reports: int, limit: dict[str, int]) -> list:
    """Runs take no time here: each reads off a noisy curve that depends on its config."""
    space = ft.Space(TEST["price-mlp-adamw"].space)
    steps = np.linspace(0, STEPS, reports + 1)[1:]

    def train(run: ft.Run) -> None:
        floor = 0.5 + ((np.array(space.encode(run.config)) - 0.6) ** 2) @ [4, 1, 1, 0.5, 0.5]
        noise = np.random.default_rng(run.seed).normal(0, 0.01, reports)
        for step, loss in zip(steps.tolist(), (floor + 20 / np.sqrt(steps) + noise).tolist(), strict=True):
            run.report(val_loss=loss, train_loss=0.9 * loss, step=step, controls=run.controls)
            if run.should_stop:
                break

    start = time.perf_counter()
    study = ft.Study(space, minimize="val_loss", steps=STEPS, store=":memory:", seed=0)
    trials = study.optimize(train, **limit).trials
    seconds, runs = time.perf_counter() - start, sum(trial.trained for trial in trials) / STEPS
    return [
        ", ".join(f"`{name}={value}`" for name, value in limit.items()),
        reports,
        len(trials),
        f"{runs:.1f}",
        f"{1000 * seconds / len(trials):.0f}",
        f"{seconds / (runs * SECONDS):.1%}",
    ]


def main() -> None:
    harness.parser(__doc__).parse_args()
    torch.set_num_threads(1)
    header = ["Search", "Reports a run", "Trials", "Full runs' worth", "ms a trial", "Overhead"]
    table = harness.table(header, [measure(*case) for case in CASES])
    harness.write_section("guided-overhead", f"{table}\n\n{harness.machine()}; one thread.")


if __name__ == "__main__":
    main()
