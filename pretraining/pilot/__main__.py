"""Builds the pilot's forecaster in rounds: real runs, a fit, and real runs under the planner with that fit.

python -m pretraining.pilot

Each task's runs are kept in a file of their own, so the same command goes on where it stopped.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from foretune.control.pilot.forecaster import RateForecaster
from pretraining.pilot import collect, fitting, tasks
from pretraining.pilot.flight import Log
from pretraining.zoo import sources


def fit(paths: Sequence[Path], networks: int, updates: int) -> RateForecaster:
    rng, logs = np.random.default_rng(0), map(Log.load, paths)
    data = fitting.Examples.join([fitting.examples_of(log, way) for log in logs for way in (None, rng, rng)])
    known = fitting.ranges(data)
    return fitting.ensemble([fitting.train(data, known, seed, updates) for seed in range(networks)], known)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", type=int, default=260, help="new ones in each round, up to 1,000")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--networks", type=int, default=3)
    parser.add_argument("--updates", type=int, default=2500, help="of each network")
    parser.add_argument("--sources", type=Path, default=sources.DEFAULT_PATH)
    parser.add_argument("--out", type=Path, default=Path("work/pilot"), help="gets logs/ and weights/")
    options = parser.parse_args(arguments)
    if not options.sources.exists():
        parser.error(f"{options.sources} is missing: write it with python -m pretraining.zoo.sources")
    folder, forecaster = options.out / "logs", None
    folder.mkdir(parents=True, exist_ok=True)
    for round_ in range(options.rounds):
        first = round_ * tasks.LATER_ROUNDS
        for number in range(first, first + options.tasks):
            if not (path := folder / f"{number:05d}.npz").exists():
                if forecaster is None:
                    log = collect.explore(number, options.sources)
                else:
                    log = collect.practise(number, options.sources, forecaster)
                log.save(path)
                print(log.name, flush=True)
        networks = options.networks if round_ == options.rounds - 1 else 1
        forecaster = fit(sorted(folder.glob("*.npz")), networks, options.updates)
        print(forecaster.save(options.out / "weights"), flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # the moments of dead units would otherwise slow every update
    main()
