"""Checks that each small task is a real one: it beats a simple model, and a rate ten times off hurts.

python -m benchmarks.tasks.realism --lm1b FOLDER --en-de FOLDER --cifar10 FOLDER
"""

import time
from itertools import islice

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

import foretune as ft
from benchmarks import harness
from benchmarks.estimates import student
from foretune.tasks import Task

FACTORS = (1, 0.1, 10)
CACHE = harness.WORK / "task_realism.jsonl"
SEEDS = (101, 102, 103)


def train(name: str, data: str | None, factor: float, seed: int) -> dict[str, float]:
    torch.set_num_threads(1)
    task = ft.load_task(name, data=data)
    config = {**task.human_config, "lr": task.human_config["lr"] * factor}
    run = ft.Run(config, live=list(task.space), steps=task.steps, schedule=task.human_schedule, seed=seed)
    start = time.process_time()
    accuracy = task.test(run)
    return {"accuracy": float(np.nan_to_num(accuracy)), "seconds": time.process_time() - start}


def bigram_accuracy(task: Task) -> float:
    """Counted on all of the training text, and scored on the same test tokens as the Transformer."""
    training = task.train.__self__

    def pairs(batches) -> tuple[np.ndarray, np.ndarray]:
        parts = [
            (inputs[scored[0]] if scored else inputs.flatten(), labels) for inputs, labels, *scored in batches
        ]
        return tuple(torch.cat(side).numpy() for side in zip(*parts, strict=True))

    tokens, size = training.tokens(), training.size
    counts = np.zeros((tokens["vocabulary"], tokens["vocabulary"]))
    epoch = tokens["train"].size // (size.batch * size.context)
    np.add.at(counts, pairs(islice(training.batches(0), epoch)), 1)
    previous, following = pairs(training.fixed_batches("test"))
    return float(np.mean(counts.argmax(1)[previous] == following))


def bar(task: Task) -> str:
    if task.name == "cifar10":
        return "40.0"
    if task.name == "mnist1d":
        examples = task.train.__self__.examples()
        linear = LogisticRegression(max_iter=1000).fit(*examples["all"])
        return f"{100 * linear.score(*examples['test']):.1f} (linear)"
    return f"{100 * bigram_accuracy(task):.1f} (bigram)"


def main() -> None:
    parser = harness.parser(__doc__)
    for name in ("lm1b", "en-de", "cifar10"):
        parser.add_argument(f"--{name}", dest=name, metavar="FOLDER", help="default: the public source")
    parser.add_argument("--jobs", type=int, default=1)
    options = vars(parser.parse_args())
    rows = []
    for name in ("mnist1d", "ptb", "lm1b", "en-de", "cifar10"):
        task = ft.load_task(name, data=options.get(name))
        cases = [(name, options.get(name), factor, seed) for factor in FACTORS for seed in SEEDS]
        results = list(harness.run_cached(train, cases, CACHE, options["jobs"]).values())
        human, *off = 100 * np.reshape([result["accuracy"] for result in results], (len(FACTORS), -1))
        changes = [f"{student(each - human):+.1f}" for each in off]
        seconds = np.median([result["seconds"] for result in results])
        rows.append(
            [f"`{name}`", f"{human.mean():.1f} ({human.min():.1f})", bar(task), *changes, f"{seconds:.1f}"]
        )
    header = ["Task", "Accuracy (worst seed)", "To beat", "Rate / 10", "Rate x 10", "CPU seconds"]
    harness.write_section(
        "tasks-realism", f"{harness.table(header, rows)}\n\nOne thread; {harness.machine()}."
    )


if __name__ == "__main__":
    main()
