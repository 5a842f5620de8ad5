"""Random search, TPE, the Gaussian process and its variants.

python -m benchmarks.lecture [part]
"""

import argparse
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import harness
from benchmarks.lecture import grids, models
from benchmarks.lecture.clock import Method, simulate, with_first_trial
from benchmarks.lecture.problem import Problem
from benchmarks.lecture.report import Claim, Comparison, claims_table, draw, results_table
from foretune.samplers import GP, TPE, Random

SAMPLERS = {"Random": Method(Random()), "TPE": Method(TPE()), "GP": Method(GP())}
VARIANTS = {
    "Random": Method(Random()),
    "Point estimate": Method(GP(samples=1)),
    "Integrated": Method(GP()),
    "Per second": Method(GP(per_second=True)),
    "3 workers": Method(GP(), 3),
    "5 workers": Method(GP(), 5),
}

_CENTRED = "Random from the centre"


def _beats_random(method: str) -> list[Claim]:
    return [Claim(f"{method} beats {floor.lower()}", method, floor) for floor in ("Random", _CENTRED)]


_OF_SAMPLERS = [*_beats_random("TPE"), *_beats_random("GP")]
_OF_VARIANTS = [
    *_beats_random("Integrated"),
    Claim("Integrated beats the point estimate", "Integrated", "Point estimate"),
    *(
        Claim(f"{variant}: ahead of integrated in time", variant, "Integrated", "time")
        for variant in ("Per second", "3 workers", "5 workers")
    ),
]
_MEAN_RUNS = 20  # the time for a search of a grid, as a multiple of its mean run's


def _searches(
    file: Path, build: Callable[[int], Problem], methods: dict, seeds: int, trials: int, seconds: float = 0
) -> dict[str, list[dict]]:
    problem = cache(build)

    def search(name: str, seed: int, trials: int, seconds: float) -> dict:
        return simulate(problem(seed), methods[name], seed, trials, seconds)

    cases = [(name, seed, trials, seconds) for seed in range(seeds) for name in methods]
    results = harness.run_cached(search, cases, file)
    searches = {name: [results[name, seed, trials, seconds] for seed in range(seeds)] for name in methods}
    # TPE and the GP open at the centre of the ranges, which can be a head start that owes nothing to a model.
    random, modelled, *_ = searches.values()
    return {"Random": random, _CENTRED: list(map(with_first_trial, random, modelled))} | searches


def _samplers(options: argparse.Namespace) -> list[tuple[Comparison, list[Claim]]]:
    trials = options.trials or 50
    boston = _searches(options.cache / "boston.jsonl", models.boston, SAMPLERS, options.seeds or 30, trials)
    convex = _searches(options.cache / "convex.jsonl", models.convex, SAMPLERS, options.seeds or 16, trials)
    return [
        (Comparison("Boston housing", "unexplained variance", 1, trials, 0, boston), _OF_SAMPLERS),
        (
            Comparison("Network on convex shapes", "error", 0.5, trials, 0, convex),
            [*_OF_SAMPLERS, Claim("TPE beats GP", "TPE", "GP")],
        ),
    ]


def _variants(options: argparse.Namespace) -> list[tuple[Comparison, list[Claim]]]:
    trials, compared = options.trials or 40, []
    for name, title, grid in (
        ("mnist", "Logistic regression on MNIST", grids.logistic_grid()),
        ("cifar", "Network on CIFAR-10", grids.cifar_grid(options.cifar)),
    ):
        durations, mistakes = grids.tabulate(grid, options.cache / f"{name}-runs.jsonl")
        seconds = float(f"{_MEAN_RUNS * durations.mean():.2g}")
        build, file = partial(grids.looked_up, durations, mistakes), options.cache / f"{name}.jsonl"
        searches = _searches(file, build, VARIANTS, options.seeds or 40, trials, seconds)
        compared.append((Comparison(title, "error", 0.9, trials, seconds, searches), _OF_VARIANTS))
    return compared


def main() -> None:
    parts = {"samplers": _samplers, "variants": _variants}
    parser = harness.parser(__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="by default, both")
    parser.add_argument("--cifar", type=Path, help="a folder with CIFAR-10; by default it is downloaded")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--trials", type=int, help="of each search")
    parser.add_argument(
        "--cache",
        type=Path,
        default=harness.WORK / "lecture",
        help="after a change to a sampler, delete all in it but the grids, *-runs.jsonl",
    )
    options = parser.parse_args()
    for part in [options.part] if options.part else parts:
        with threadpool_limits(1):
            compared = parts[part](options)
        draw([comparison for comparison, _ in compared], harness.IMAGES / f"lecture-{part}.png")
        tables = (f"{results_table(each)}\n\n{claims_table(each, claims)}" for each, claims in compared)
        harness.write_section(f"lecture-{part}", "\n\n".join(tables))


if __name__ == "__main__":
    main()
