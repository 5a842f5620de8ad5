"""How much quicker a simulated run is than a real one, with and without what the forecaster cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from statistics import median

import torch

import foretune as ft
from benchmarks.clocks import cpu_seconds
from benchmarks.harness import machine, table
from benchmarks.paper.searches import TITLES, Scale, learned_by
from foretune.control.training import simulate
from foretune.forecasting.series import SeriesForecaster
from foretune.learning.budget import divide
from foretune.learning.corpus import series_of
from foretune.learning.rounds import SIMULATED_RUNS
from foretune.learning.runs import own_trials

_REPEATS = 7


@dataclass(frozen=True)
class Costs:
    """In CPU seconds. SimPLe's policy steers the real run and the simulated ones."""

    real: float  # a run
    simulated: float  # a run, in a batch
    fitting: float  # the forecaster, over all rounds
    real_runs: int
    simulated_runs: int

    @property
    def forecaster(self) -> float:
        return self.real_runs * self.real + self.fitting

    @property
    def speed_up(self) -> float:
        return self.real / self.simulated

    @property
    def whole_speed_up(self) -> float:
        """Making the search's simulated runs for real, against collecting, fitting and simulating."""
        return self.simulated_runs * self.real / (self.forecaster + self.simulated_runs * self.simulated)

    @property
    def break_even(self) -> float:
        return self.forecaster / (self.real - self.simulated)


def measure(scale: Scale, name: str) -> Costs:
    task = scale.task(name)
    learned = learned_by(scale, task, "simple")
    policy, pilots = learned.policy, learned.spent["pilot"]
    budget = divide(scale.runs, "simple", paper=True, spent=pilots)
    torch.set_num_threads(1)
    run = ft.Run(learned.config, live=list(task.space), steps=task.steps, schedule=policy, seed=scale.seed)
    real = cpu_seconds(partial(task.train, run)) * task.steps / run.step  # one that diverges ends early
    batch = partial(simulate, policy, learned.forecaster, SIMULATED_RUNS, scale.seed)
    return Costs(
        real=real,
        simulated=median(cpu_seconds(batch) for _ in range(_REPEATS)) / SIMULATED_RUNS,
        fitting=cpu_seconds(partial(_fit_again, learned, pilots + sum(budget.ppo), budget.rounds[1:])),
        real_runs=sum(learned.spent.values()),
        simulated_runs=len(budget.rounds) * budget.practice * SIMULATED_RUNS,
    )


def _fit_again(learned: ft.Learned, seen: int, rounds: tuple[int, ...]) -> None:
    """The fits of the search, on the same runs."""
    trials = own_trials(learned.study)
    series = partial(series_of, learned.study.space, learned.policy.frame)
    forecaster = SeriesForecaster.fit(series(trials[:seen]), calibration=0)
    for count in rounds:
        forecaster.refit(series(trials[:seen]), series(trials[seen : seen + count]))
        seen += count


def speed_table(costs: Mapping[str, Costs]) -> str:
    rows = {
        "A real run, s": lambda one: f"{one.real:.1f}",
        "A simulated run, ms": lambda one: f"{1000 * one.simulated:.2f}",
        "**Speed-up, the forecaster given**": lambda one: f"{one.speed_up:,.0f}",
        "Real runs collected": lambda one: f"{one.real_runs:,}",
        "Collecting them, s": lambda one: f"{one.real_runs * one.real:,.0f}",
        "Fitting, s": lambda one: f"{one.fitting:.1f}",
        "Runs that the search simulated": lambda one: f"{one.simulated_runs:,}",
        "**Speed-up with collecting and fitting**": lambda one: f"{one.whole_speed_up:,.0f}",
        "Simulated runs to break even": lambda one: f"{one.break_even:,.0f}",
    }
    cells = [[title, *map(cell, costs.values())] for title, cell in rows.items()]
    return f"{table(['CPU time, one thread', *map(TITLES.get, costs)], cells)}\n\n{machine()}."
