"""Steers the live tasks from good and bad rates, beside the schedules that need no tuning.

python -m benchmarks.steering
python -m benchmarks.steering --split dev
"""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch

import foretune as ft
from benchmarks import harness
from benchmarks.estimates import ratio_of_means, student
from benchmarks.live import tasks
from benchmarks.steering.peers import CACHE, best_rate, final_loss
from foretune.control import pilot
from foretune.records.protocols import Setup

STARTS = (0.1, 1.0, 10.0)
TIMES = np.linspace(0, 1, 201)  # at which a run's factor is kept
LABELS = {
    "pilot": "`ft.steer`",
    "linear": "Linear decay",
    "schedule-free": "Schedule-Free",
    "plateau": "ReduceLROnPlateau",
    "prodigy": "Prodigy with decay",
    "replay": "The pilot's mean schedule, replayed",
    "losses": "Planning from losses alone",
}


class LossPlanner:
    """At each report, keeps, triples or thirds the peak, as the general forecaster expects to end best."""

    def __init__(self, rate: float) -> None:
        self.start, self._peak = {"lr": rate}, rate

    def plan(self, curve: ft.Curve, setup: Setup):
        def at(peak: float):
            return ft.schedules.Linear(peak).plan(curve, setup)

        if len(curve) >= 2 and curve.last_step < setup.steps and np.isfinite(curve.last("val_loss")):
            peaks = [self._peak / 3, self._peak * 3]
            question = {"until": setup.steps, "plan": at(self._peak), "others": [at(peak) for peak in peaks]}
            forecaster = ft.PretrainedForecaster.shipped()
            changes = forecaster.differences(curve, "val_loss", maximize=False, samples=100, **question)
            chances = (changes < 0).mean(1)
            if chances.max() > 0.6:
                self._peak = float(
                    np.clip(peaks[chances.argmax()], *self.start["lr"] * np.array([1 / 300, 30]))
                )
        return at(self._peak)


@cache
def version() -> str:
    """Results of the pilot are cached for as long as its weights and its planner stay the same."""
    folder = Path(pilot.__file__).parent
    return hashlib.sha256(
        (folder / "weights/model.json").read_bytes() + repr(ft.Pilot().planner).encode()
    ).hexdigest()[:12]


def steered(name: str, method: str, rate: float, seed: int, _version: str) -> tuple[float, list[float]]:
    """The test loss, and the factor on the peak at TIMES, in decades."""
    task = tasks.TASKS[name]
    model, optimizer = task.build(task.usual | {"lr": rate}, seed)
    run = ft.steer(optimizer, steps=task.steps, policy=LossPlanner(rate) if method == "losses" else None)
    for metrics in task.intervals(model, optimizer, seed):
        run.report(metrics)
    assert not run.errors, run.errors
    steps, levels = [each.step for each in run.decisions], np.log10([each.factor for each in run.decisions])
    kept = levels[np.searchsorted(steps, TIMES * task.steps, "right") - 1] if steps else np.zeros(0)
    return task.loss(model, tasks.TESTING), kept.round(3).tolist()


@dataclass(frozen=True)
class Results:
    """Test losses (tasks, starts, seeds) by method. One that ends above the untrained loss counts as that."""

    names: list[str]
    rates: list[float]
    losses: dict[str, np.ndarray]
    diverged: dict[str, np.ndarray]


def measure(names: list[str], methods: list[str], seeds: int) -> Results:
    rates = [best_rate(name) for name in names]
    runs = [
        (name, rate * start, seed)
        for name, rate in zip(names, rates, strict=True)
        for start in STARTS
        for seed in range(seeds)
    ]

    def cached(function, cases: list[tuple]) -> list:
        return list(map(harness.run_cached(function, dict.fromkeys(cases), CACHE).get, cases))

    def with_foretune(method: str) -> list:
        mark = version() * (method == "pilot")
        return cached(steered, [(name, method, rate, seed, mark) for name, rate, seed in runs])

    def replayed(name: str, _: str, rate: float, seed: int, _version: str) -> float:
        task = tasks.TASKS[name]
        model, optimizer = task.build(task.usual | {"lr": rate}, seed)
        shape = task.linear_decay(optimizer).lr_lambdas[0]
        factors = 10 ** mean_levels[np.arange(task.steps + 1) * (len(TIMES) - 1) // task.steps]
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda k: shape(k) * factors[k])
        list(task.intervals(model, optimizer, seed, scheduler))
        return task.loss(model, tasks.TESTING)

    found = {}
    for method in methods:
        if method in ("pilot", "losses"):
            found[method] = [loss for loss, _ in with_foretune(method)]
        elif method == "replay":
            mean_levels = np.mean([levels for _, levels in with_foretune("pilot")], 0)
            found[method] = cached(
                replayed, [(name, method, rate, seed, version()) for name, rate, seed in runs]
            )
        else:  # Prodigy takes no rate
            cases = [(name, method, 1.0 if method == "prodigy" else rate, seed) for name, rate, seed in runs]
            found[method] = cached(final_loss, cases)
    caps = np.array([tasks.TASKS[name].untrained_loss(tasks.TESTING) for name in names])[:, None, None]
    raw = {method: np.reshape(losses, (len(names), len(STARTS), seeds)) for method, losses in found.items()}
    capped = {method: np.fmin(losses, caps) for method, losses in raw.items()}
    return Results(names, rates, capped, {method: losses > 0.95 * caps for method, losses in capped.items()})


def targets(results: Results) -> str:
    rows = []
    for index, name in enumerate(results.names):
        plain, own = results.losses["linear"][index], results.losses["pilot"][index]
        low, high = (ratio_of_means(plain[at] - own[at], plain[at] - plain[1]) for at in (0, 2))
        kept = ratio_of_means(own[1] - plain[1], plain[1])
        losses = " / ".join(f"{loss:.4g}" for loss in plain.mean(1))
        rows.append(
            [name, f"{results.rates[index]:.2g}", losses, f"{low:.0%}", f"{kept:+.1%}", f"{high:.0%}"]
        )
    header = ["Task", "Best rate", "Linear decay at 0.1x / 1x / 10x"]
    return harness.table([*header, "Gap closed from 0.1x", "Loss from 1x", "Gap closed from 10x"], rows)


def comparison(results: Results) -> str:
    best = results.losses["linear"][:, 1].mean(-1)[:, None, None]
    excess = {method: np.log(losses / best) for method, losses in results.losses.items()}
    rows = []
    for method, logs in excess.items():
        cells = [f"{np.expm1(part.mean()):+.1%}" for part in (*logs.swapaxes(0, 1), logs)]
        behind = (logs - excess["pilot"]).mean(1)  # (tasks, seeds)
        versus = (
            f"{student(behind.mean(0)).through(np.expm1):+.1%}",
            f"{(behind.mean(1) > 0).sum()} of {len(best)}",
        )
        diverged = results.diverged[method]
        counts = f"{diverged.sum()} ({(diverged & ~results.diverged['linear']).sum()})"
        rows.append([LABELS[method], *cells, *(["", ""] if method == "pilot" else versus), counts])
    header = ["Method", "From 0.1x", "From 1x", "From 10x", "All starts", "Against `ft.steer`"]
    return harness.table(
        [*header, "Tasks where `ft.steer` wins", "Diverged (where linear decay did not)"], rows
    )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--split", choices=["test", "dev"], default="test")
    parser.add_argument("--seeds", type=int, default=4, help="against linear decay")
    parser.add_argument("--peer-seeds", type=int, default=2, help="against the other methods")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    if options.split == "dev":
        results = measure(list(tasks.DEV), ["pilot", "linear", "losses"], options.peer_seeds)
        harness.write_section("steering-development", comparison(results))
    else:
        results = measure(list(tasks.TEST), ["pilot", "linear"], options.seeds)
        harness.write_section("steering-targets", targets(results))
        results = measure(list(tasks.TEST), list(LABELS)[:-1], options.peer_seeds)
        harness.write_section("steering-comparison", comparison(results))


if __name__ == "__main__":
    main()
