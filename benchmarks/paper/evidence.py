"""Gathers what the tables and figures rest on, and makes what is not there yet."""

import json
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks.harness import load_results, run_cached
from benchmarks.paper import ablations, forecasts, searches, speed, synthetic
from benchmarks.paper.searches import METHODS, TITLES, Results, Scale


@dataclass(frozen=True)
class Evidence:
    """With `finished`, no search or fit is started, and what is lacking is left out."""

    scale: Scale
    jobs: int = 1
    finished: bool = False
    device: str = "cpu"  # for the synthetic curves

    def results(self, names: Iterable[str] = TITLES, methods: Iterable[str] = METHODS) -> Results:
        """These at least, and all others that are finished."""
        if not self.finished:
            searches.results(self.scale, list(product(names, methods)), self.jobs)
        return load_results(self.scale.cache)

    @cached_property
    def checks(self) -> dict[str, forecasts.Check]:
        results = self.results(methods=("simple", "ppo"))
        return {
            name: forecasts.check(self.scale, name, results) for name in TITLES if (name, "ppo") in results
        }

    def measure_costs(self) -> dict[str, speed.Costs]:
        """Timings are made afresh and in one go."""
        results = self.results(methods=("simple",))
        costs = {name: speed.measure(self.scale, name) for name in TITLES if (name, "simple") in results}
        if costs:
            self._timings.write_text(json.dumps({name: asdict(one) for name, one in costs.items()}))
        return costs

    def latest_costs(self) -> dict[str, speed.Costs]:
        stored = json.loads(self._timings.read_text()) if self._timings.exists() else {}
        if self.finished or stored.keys() == TITLES.keys():
            return {name: speed.Costs(**fields) for name, fields in stored.items()}
        return self.measure_costs()

    def sampled(self) -> synthetic.Sampled | None:
        seeds = self._seeds(synthetic.SEEDS)
        run = partial(synthetic.run, device=self.device)
        found = self._cached(run, product(synthetic.MODELS, seeds), "synthetic")
        return found and synthetic.Sampled(
            {model: [found[model, seed] for seed in seeds] for model in synthetic.MODELS}
        )

    def ablated(self) -> ablations.Ablations | None:
        found = self._cached(ablations.all_arms, product(self._seeds(ablations.SEEDS)), "ablations")
        return found and ablations.Ablations(list(found.values()))

    @property
    def _timings(self) -> Path:
        return self.scale.home / "speed.json"

    def _seeds(self, count: int) -> range:
        return range(self.scale.seed, self.scale.seed + count)

    def _cached(self, function: Callable, cases: Iterable[tuple], name: str) -> dict[tuple, Any] | None:
        """For an experiment whose size is fixed: all of its cases, or None."""
        cases, cache = list(cases), self.scale.folder / f"{name}.jsonl"
        if self.finished and not load_results(cache).keys() >= set(cases):
            return None
        return run_cached(function, cases, cache, self.jobs)
