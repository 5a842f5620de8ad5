"""On MNIST-1D: the worth of beta, and of starting the policy from the forecaster's weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

import foretune as ft
from benchmarks.estimates import Estimate, student
from benchmarks.harness import table
from benchmarks.paper.forecasts import Forecasts, accuracy_in
from foretune.control.policy import EVALUATION_TEMPERATURE, Policy
from foretune.control.rewards import Rewards
from foretune.control.training import Trainer, simulate, with_network
from foretune.forecasting.series import SeriesForecaster, new_encoder
from foretune.learning.builtin import PAPER_HOLDOUT, learn_task
from foretune.learning.corpus import series_of
from foretune.learning.rounds import PRACTICE, SIMULATED_RUNS
from foretune.learning.runs import own_trials
from foretune.plots.style import COLOURS, new_figure, tidy
from foretune.records.curve import Floats
from foretune.tasks import Task

SEEDS = 8
FITTED, HELD_OUT, TESTED = 256, 64, 24  # real runs
BATCHES = range(0, 41, 5)  # of simulated runs, after which the policy is scored inside the forecaster
EARLY = 10  # batches, after which it is also scored on real runs
PAPER, UNWEIGHTED, LOW, RANDOM = "Beta 0.8", "Beta 1", "Beta 0.2", "Beta 0.8, policy from random weights"
BETAS = {PAPER: 0.8, UNWEIGHTED: 1.0, LOW: 0.2}
MEASURES = {
    "error": "Forecast error, points",
    "simulated": "Simulated accuracy, mean over practice, %",
    "early": f"Test accuracy after {EARLY} batches, %",
    "final": f"Test accuracy after {BATCHES[-1]} batches, %",
}


@dataclass(frozen=True)
class Ablations:
    seeds: Sequence[dict[str, dict[str, Any]]]

    def values(self, arm: str, measure: str) -> Floats:
        """One for each seed."""
        return np.array([np.mean(seed[arm][measure]) for seed in self.seeds])

    def lead(self, arm: str, measure: str) -> Estimate:
        """The paper's setting minus `arm`, seed by seed."""
        return student(self.values(PAPER, measure) - self.values(arm, measure))


def all_arms(seed: int) -> dict[str, dict[str, Any]]:
    """The arms share a corpus, the forecaster's first weights and batches, and every seed after that."""
    torch.set_num_threads(1)
    task = ft.load_task("mnist1d", holdout=PAPER_HOLDOUT, device="cpu")
    corpus = learn_task(task, paper=True, method="ppo", runs=FITTED + HELD_OUT, seed=seed, store=":memory:")
    frame = corpus.policy.frame
    data = series_of(corpus.study.space, frame, own_trials(corpus.study))
    fitted, held_out = data[:-HELD_OUT], data[-HELD_OUT:]
    practise = partial(_practise, task, Rewards.fit(frame, fitted.values, changes=True), seed)
    arms = {}
    for arm, beta in BETAS.items():
        forecaster = SeriesForecaster.fit(fitted, beta=beta, calibration=0, seed=seed)
        error = {"error": Forecasts.of(forecaster, held_out, seed).errors.mean()}
        arms[arm] = error | practise(forecaster, with_network(Policy(frame), forecaster.encoder))
        if arm == PAPER:  # these are the weights that the forecaster itself began with
            arms[RANDOM] = error | practise(
                forecaster, with_network(Policy(frame), new_encoder(fitted, seed=seed))
            )
    return arms


def _practise(task: Task, rewards: Rewards, seed: int, forecaster: SeriesForecaster, policy: Policy) -> dict:
    trainer, simulated, real = Trainer(policy, PRACTICE), [], {}
    luck = np.random.default_rng([seed, 2]).integers(2**31, size=len(BATCHES) + TESTED).tolist()
    for done, own_luck in zip(BATCHES, luck, strict=False):
        if done:
            trainer.practise(forecaster, rewards, batches=BATCHES.step, runs=SIMULATED_RUNS, seed=own_luck)
        policy = trainer.policy(EVALUATION_TEMPERATURE)
        observed = simulate(policy, forecaster, SIMULATED_RUNS, seed).observed
        simulated.append(accuracy_in(observed)[:, -1].mean())
        if done in (EARLY, BATCHES[-1]):
            real[done] = _test(task, policy, luck[-TESTED:])
    return {"simulated": simulated, "early": real[EARLY], "final": real[BATCHES[-1]]}


def _test(task: Task, policy: Policy, seeds: Sequence[int]) -> list[float]:
    runs = [
        ft.Run(policy.start, live=list(task.space), steps=task.steps, schedule=policy, seed=s) for s in seeds
    ]
    return (100 * np.nan_to_num(task.test_population(runs))).tolist()


def ablation_table(ablations: Ablations) -> str:
    rows = [
        [arm, *(f"{student(ablations.values(arm, measure)):.2f}" for measure in MEASURES)]
        for arm in (*BETAS, RANDOM)
    ]
    for arm in (UNWEIGHTED, LOW, RANDOM):
        leads = [f"{ablations.lead(arm, measure):+.2f}" for measure in MEASURES]
        if arm == RANDOM:
            leads[0] = "same forecaster"
        rows.append([f"First row minus {'random weights' if arm == RANDOM else arm.lower()}", *leads])
    return table([f"Mean of {len(ablations.seeds)} seeds", *MEASURES.values()], rows)


def ablation_figure(ablations: Ablations) -> Figure:
    figure = new_figure(9, 3.2)
    levels, lead = map(tidy, figure.subplots(1, 2))
    curves = {arm: np.array([seed[arm]["simulated"] for seed in ablations.seeds]) for arm in (PAPER, RANDOM)}
    for axes, label, values, colour in (
        (levels, "from the forecaster", curves[PAPER], COLOURS[0]),
        (levels, "from random weights", curves[RANDOM], COLOURS[1]),
        (lead, None, curves[PAPER] - curves[RANDOM], COLOURS[2]),
    ):
        mean, low, high = np.transpose([student(column) for column in values.T])
        axes.plot(BATCHES, mean, color=colour, label=label)
        axes.fill_between(BATCHES, low, high, color=colour, alpha=0.2, lw=0)
        axes.set_xlabel(f"batches of {SIMULATED_RUNS} simulated runs")
    levels.set_ylabel("simulated final accuracy, %")
    levels.legend(frameon=False, loc="lower right")
    lead.set_ylabel("lead of the first, points")
    lead.axhline(0, color="black", linewidth=0.8)
    return figure
