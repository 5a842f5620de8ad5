"""Steers the live tasks from good and bad rates, beside the schedules that need no tuning.

python -m benchmarks.steering
python -m benchmarks.steering --split dev
python -m benchmarks.steering --overhead
"""

import argparse
import hashlib
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch

import foretune as ft
from benchmarks import harness
from benchmarks.live import tasks
from benchmarks.steering_peers import CACHE, best_rate, final_loss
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
    caps = np.array([_untrained(name) for name in names])[:, None, None]
    raw = {method: np.reshape(losses, (len(names), len(STARTS), seeds)) for method, losses in found.items()}
    capped = {method: np.fmin(losses, caps) for method, losses in raw.items()}
    return Results(names, rates, capped, {method: losses > 0.95 * caps for method, losses in capped.items()})


def _untrained(name: str) -> float:
    task = tasks.TASKS[name]
    return task.loss(task.build(task.usual | {"lr": 1.0}, 0)[0], tasks.TESTING)


def _with_interval(statistic, *seeds: np.ndarray, style: str) -> str:
    """A statistic of means over seeds, with a 90% interval from resampling the seeds in pairs."""
    count = len(seeds[0])
    draws = np.random.default_rng(0).integers(count, size=(4000, count))
    low, high = np.quantile(statistic(*(each[draws].mean(1) for each in seeds)), [0.05, 0.95])
    return f"{statistic(*(each.mean() for each in seeds)):{style}} ({low:{style}} to {high:{style}})"


def targets(results: Results) -> str:
    def closed(plain: float, best: float, own: float) -> float:
        return (plain - own) / (plain - best)

    rows = []
    for index, name in enumerate(results.names):
        plain, own = results.losses["linear"][index], results.losses["pilot"][index]
        low, high = (_with_interval(closed, plain[at], plain[1], own[at], style=".0%") for at in (0, 2))
        kept = _with_interval(lambda best, own: own / best - 1, plain[1], own[1], style="+.1%")
        rows.append(
            [
                name,
                f"{results.rates[index]:.2g}",
                " / ".join(f"{loss:.4g}" for loss in plain.mean(1)),
                low,
                kept,
                high,
            ]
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
            _with_interval(np.expm1, behind.mean(0), style="+.1%"),
            f"{(behind.mean(1) > 0).sum()} of {len(best)}",
        )
        diverged = results.diverged[method]
        counts = f"{diverged.sum()} ({(diverged & ~results.diverged['linear']).sum()})"
        rows.append([LABELS[method], *cells, *(["", ""] if method == "pilot" else versus), counts])
    header = ["Method", "From 0.1x", "From 1x", "From 10x", "All starts", "Against `ft.steer`"]
    return harness.table(
        [*header, "Tasks where `ft.steer` wins", "Diverged (where linear decay did not)"], rows
    )


def overhead(name: str, steps: int) -> list[str]:
    """A steered and a plain copy take turns, so that both meet the same machine."""
    task, block = tasks.TASKS[name], 10
    (inputs, labels), config = task.data()[0], task.usual | {"lr": best_rate(name)}
    copies = [task.build(config, 0) for _ in range(2)]
    steer = ft.steer  # imports are no part of a run
    start = time.process_time()
    run = steer(copies[1][1], steps=steps)
    seconds = np.zeros((steps // block, 2))
    seconds[0, 1] = time.process_time() - start
    scheduler = task.linear_decay(copies[0][1])
    scheduler.lr_lambdas = [lambda k: min((k + 1) / (0.05 * steps), (steps - k) / (0.95 * steps))]
    for index, cells in enumerate(seconds):
        batches = torch.randint(len(inputs), (block, task.batch))
        for side in (0, 1) if index % 2 else (1, 0):
            (model, optimizer), start = copies[side], time.process_time()
            for rows in batches:
                optimizer.zero_grad()
                loss = torch.nn.functional.cross_entropy(
                    model(inputs[rows]).flatten(0, -2), labels[rows].flatten()
                )
                loss.backward()
                optimizer.step()
                if not side:
                    scheduler.step()
            if side and run.step % (steps // 20) == 0:
                run.report(train_loss=loss)
            cells[side] += time.process_time() - start
    plain, added = seconds[:, 0], seconds[:, 1] - seconds[:, 0]
    share = "{:.1%} ({:.1%} to {:.1%})".format(*harness.interval(added / plain.mean()))
    return [name, f"{steps:,}", f"{plain.sum():.1f}", f"{added.sum() * 1e3:.0f}", share]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--split", choices=["test", "dev"], default="test")
    parser.add_argument("--seeds", type=int, default=4, help="against linear decay")
    parser.add_argument("--peer-seeds", type=int, default=2, help="against the other methods")
    parser.add_argument("--overhead", action="store_true", help="time steering; needs a quiet machine")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    if options.overhead:
        rows = [overhead("digits-mlp-sgd", 24_000), overhead("prose-transformer-adamw", 4000)]
        header = ["Task", "Updates", "Plain run, s", "Added by `ft.steer`, ms", "Share (90% interval)"]
        harness.write_section("steering-overhead", f"{harness.table(header, rows)}\n\n{harness.machine()}.")
    elif options.split == "dev":
        results = measure(list(tasks.DEV), ["pilot", "linear", "losses"], options.peer_seeds)
        harness.write_section("steering-development", comparison(results))
    else:
        results = measure(list(tasks.TEST), ["pilot", "linear"], options.seeds)
        harness.write_section("steering-targets", targets(results))
        results = measure(list(tasks.TEST), list(LABELS)[:-1], options.peer_seeds)
        harness.write_section("steering-comparison", comparison(results))


if __name__ == "__main__":
    main()
