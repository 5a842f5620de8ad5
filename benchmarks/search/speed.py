"""The time of a whole ask and tell with 10 floats, in memory.

python -m benchmarks.search.speed
"""

import gc
import time
from collections.abc import Callable

import numpy as np
import optuna
import rustuna
import torch  # noqa: F401  (Optuna's GP loads it; it must be there when the threads are limited)
from threadpoolctl import threadpool_limits

import foretune as ft
from benchmarks import harness
from benchmarks.search.tuners import PEERS, peer_study

NAMES = [f"x{index}" for index in range(10)]
WEIGHTS = np.linspace(1, 3, 10).tolist()

# Sampler, trials beforehand, trials timed, repeats, and each peer with its target. A window of the GP's spans
# at least one refit of its kernel, and one of auto's several of its turns to the GP.
CASES = [
    ("tpe", 100, 20, 5, {"optuna tpe": 10, "rustuna tpe": None}),
    ("tpe", 1000, 20, 5, {"optuna tpe": None, "rustuna tpe": 2}),
    ("tpe", 10_000, 20, 1, {"optuna tpe": None, "rustuna tpe": 2}),
    ("gp", 50, 12, 3, {"optuna gp": 4}),
    ("gp", 200, 24, 1, {"optuna gp": 4}),
    ("gp", 500, 32, 1, {"optuna gp": 4}),
    ("auto", 50, 12, 3, {"optuna gp": None}),
    ("auto", 1000, 200, 1, {}),
    ("auto", 10_000, 2000, 1, {}),
]


def loss(values) -> float:
    return sum(weight * abs(value - 1) ** 1.5 for weight, value in zip(WEIGHTS, values, strict=True))


def filled(tuner: str, trials: int, seed: int) -> Callable[[], None]:
    """One ask and tell on a study that holds `trials` random results, the same ones for every tuner."""
    points = np.random.default_rng(seed).uniform(-5, 5, (trials, len(NAMES))).tolist()
    results = [(dict(zip(NAMES, point, strict=True)), loss(point)) for point in points]
    if tuner not in PEERS:
        study = ft.Study({name: ft.Float(-5, 5) for name in NAMES}, sampler=tuner, seed=seed)
        for config, value in results:
            study.add(config, value)

        def ours() -> None:
            run = study.ask()
            study.tell(run, loss(run.config.values()))

        return ours
    study, library = peer_study(tuner, seed), rustuna if tuner.startswith("rustuna") else optuna
    ranges = {name: library.distributions.FloatDistribution(-5, 5) for name in NAMES}
    for config, value in results:
        study.add_trial(library.create_trial(params=config, distributions=ranges, value=value))

    def theirs() -> None:
        trial = study.ask()
        study.tell(trial.number, loss([trial.suggest_float(name, -5, 5) for name in NAMES]))

    return theirs


def milliseconds(tuner: str, trials: int, window: int, repeats: int) -> float:
    """The mean over a window, after one trial that loads modules and fills caches; the median over seeds."""
    means = []
    for seed in range(repeats):
        step = filled(tuner, trials - 1, seed)
        gc.collect()
        with threadpool_limits(1):
            step()
            start = time.process_time()
            for _ in range(window):
                step()
            means.append((time.process_time() - start) / window * 1000)
    return float(np.median(means))


def main() -> None:
    harness.parser(__doc__).parse_args()
    rows = []
    for sampler, trials, window, repeats, peers in CASES:
        ours = milliseconds(sampler, trials, window, repeats)
        start = [f"`{sampler}`", f"{trials:,}", f"{ours:.3g}"]
        for peer, target in peers.items():
            theirs = milliseconds(peer, trials, window, repeats)
            verdict = "" if target is None else f"{target}x: {'met' if theirs / ours >= target else 'missed'}"
            rows.append([*start, peer, f"{theirs:.3g}", f"{theirs / ours:.1f}x", verdict])
        if not peers:
            rows.append([*start, "", "", "", ""])
    header = ["Sampler", "After trials", "ms a trial", "Peer", "Peer's ms", "As fast", "Target"]
    harness.write_section(
        "search-speed", f"{harness.table(header, rows)}\n\n{harness.machine()}; one thread."
    )


if __name__ == "__main__":
    main()
