"""The pilot's tasks: the zoo's recipes, cut to a few seconds and spread over what users bring to `steer`."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from foretune import schedules
from foretune.records.curve import Curve, Floats
from foretune.records.protocols import Setup
from pretraining.zoo import feed, recipes
from pretraining.zoo.networks import Layout
from pretraining.zoo.plans import usual_controls
from pretraining.zoo.population import Population
from pretraining.zoo.recipes import Recipe, log_uniform, one_of, pick

REPORTS = 20
FIRST_RECIPE = 100_000  # past those of the general forecaster's corpus
LATER_ROUNDS = 1000  # the first of the tasks that are longer, and more often short of data
_WORK = 3e7  # of one run, in the units of `Layout.work`
_SHAPES = {
    "linear": schedules.Linear(),
    "cosine": schedules.Cosine(warmup=0),
    "warm cosine": schedules.Cosine(warmup=0.1),
    "constant": schedules.Constant(),
    "steps": schedules.Step(),
}


@dataclass(frozen=True)
class Task:
    recipe: Recipe
    layout: Layout
    inputs: Tensor
    targets: Tensor
    controls: dict[str, float]  # `lr` is a guess at the best peak
    shape_name: str
    new_head: bool  # whether a fine-tuning starts its last layer afresh

    @property
    def shape(self) -> Floats:
        """The rate of each update over the peak."""
        plan = _SHAPES[self.shape_name].plan(Curve(), Setup({"lr": 1.0}, self.recipe.steps))
        return plan(np.arange(self.recipe.steps, dtype=np.float64))["lr"]

    def population(self, members: int) -> Population:
        """Members with the same weights and the same batches, so that only their rates set them apart."""
        torch.manual_seed(self.recipe.number)
        alone = self._population(1)
        alone.initialise()
        if self.recipe.prelude:
            self._pretrain(alone)
        population = self._population(members)
        population.weights.copy_(alone.weights)
        for statistic, learned in zip(population.statistics, alone.statistics, strict=True):
            statistic.copy_(learned)
        population.restart()
        return population

    def _population(self, members: int) -> Population:
        recipe = replace(self.recipe, population=members)
        with torch.random.fork_rng():  # the same wrong labels each time
            torch.manual_seed(recipe.number)
            return Population(recipe, self.layout, feed.Feed(recipe, self.inputs, self.targets))

    def _pretrain(self, alone: Population) -> None:
        recipe, fresh = self.recipe, alone.weights.clone()
        usual = usual_controls(recipe)
        for report in range(recipe.prelude):
            rate = usual["lr"] * min((report + 1) / 4, 1 - report / recipe.prelude)
            controls = {k: np.full((recipe.interval, 1), v) for k, v in (usual | {"lr": rate}).items()}
            alone.begin_interval(report * recipe.interval, controls)
            for _ in range(recipe.interval):
                alone.update()
        if self.new_head:
            head = self.layout.matrices[-1][0]
            alone.weights[:, head:] = fresh[:, head:]


def draw(number: int, sources: Path) -> Task:
    recipe = recipes.draw("small", FIRST_RECIPE + number)
    rng = recipe.rng(6)
    recipe, later = _varied(rng, recipe), number >= LATER_ROUNDS
    if later and recipe.goal in ("classify", "regress") and rng.random() < 0.15:
        recipe = replace(recipe, examples=int(log_uniform(rng, 800, 6000)))
    inputs, targets = feed.load(recipe, sources, torch.device("cpu"))
    layout = feed.measure(recipe, inputs, targets)
    recipe = _sized(rng, recipe, layout, long_share=0.45 if later else 0.25)
    controls = _controls(rng, recipe)
    if later and not recipe.is_adaptive:
        controls["lr"] *= 1.5
    if recipe.goal in ("classify", "regress") and rng.random() < 0.4:  # data that nobody standardised
        scale, shift = one_of(rng, (0.3, 0.3), (0.3, 0.15), (0.25, 0.5), (1, 1), (3, 0))
        inputs = inputs * scale + shift
    if recipe.goal == "regress" and rng.random() < 0.3:
        scale = log_uniform(rng, 0.2, 10)
        targets = (targets + one_of(rng, 0, 2)) * scale
        controls["lr"] /= 1 if recipe.is_adaptive else max(scale, 1)
    shape = pick(rng, dict(zip(_SHAPES, (85, 5, 4, 3, 3), strict=True)))
    return Task(recipe, layout, inputs, targets, controls, shape, new_head=rng.random() < 0.7)


def _varied(rng: np.random.Generator, recipe: Recipe) -> Recipe:
    dense = recipe.family in ("mlp", "autoencoder")
    if recipe.family == "autoencoder" and rng.random() < 0.5:
        recipe = replace(recipe, family="mlp", source="teacher", goal="classify", coarse=False)
        recipe = replace(recipe, classes=one_of(rng, 2, 3, 7, 26))
    adaptive = 1 if dense or recipe.family == "convnet" else 2.5
    optimizers = {
        "sgd": 1.2,
        "momentum": 3,
        "nesterov": 0.7,
        "rmsprop": 0.25,
        "adam": 1,
        "adamw": 4 * adaptive,
    }
    recipe = replace(
        recipe,
        optimizer=pick(rng, optimizers),
        clip=recipe.clip * (rng.random() < 0.55),
        gain=one_of(rng, recipe.gain, 0.58),
        averaging=0,
        same_order=True,
        mixup=recipe.mixup * (rng.random() < 0.25),
        dropout=rng.random() < 0.15,
        norm_last=rng.random() < 0.35,
        prelude=int(rng.random() < 0.13),
    )
    recipe = replace(recipe, embedding_spread=one_of(rng, 0.02, 0.2, 1, 1) / recipe.gain)
    if dense and rng.random() < 0.3:
        recipe = replace(recipe, width=one_of(rng, 96, 128, 128, 192, 256), depth=min(recipe.depth, 2))
    elif recipe.family == "mlp" and rng.random() < 0.08:
        recipe = replace(recipe, depth=one_of(rng, 0, 0, 6))
    elif recipe.family == "language" and rng.random() < 0.25:
        recipe = replace(recipe, width=48)
    if recipe.prelude:
        recipe = replace(recipe, examples=int(log_uniform(rng, 200, 5000)), label_noise=0)
    return recipe


def _sized(rng: np.random.Generator, recipe: Recipe, layout: Layout, long_share: float) -> Recipe:
    def affordable(batch: int) -> float:
        return _WORK / layout.update_work(batch)

    batch, long = recipe.batch, rng.random() < long_share
    steps = rng.uniform(1500, 5000) if long else log_uniform(rng, 160, 1500)
    while affordable(batch) < 250 and batch > (8 if recipe.goal == "next token" else 16):
        batch //= 2
    steps = min(steps, max(affordable(batch) * (1 if steps < 1500 else 2.5), rng.uniform(160, 320)))
    interval = int(steps / REPORTS)
    return replace(
        recipe,
        batch=batch,
        reports=REPORTS,
        interval=interval,
        prelude=recipe.prelude * int(rng.uniform(600, 1500) / interval),
        validation=int(np.clip(batch * steps / 12, 200, 2000)),
    )


def _controls(rng: np.random.Generator, recipe: Recipe) -> dict[str, float]:
    controls = usual_controls(recipe)
    if controls["momentum"] and rng.random() < 0.2:
        controls["momentum"] = one_of(rng, 0.5, 0.8, 0.95, 0.95)
        if not recipe.optimizer.startswith("adam"):
            controls["lr"] *= ((1 - controls["momentum"]) / 0.1) ** 0.7
    if recipe.optimizer == "adamw":
        controls["weight_decay"] = one_of(rng, 0.01, 0.01, 0.01, 0.05, 0.1, log_uniform(rng, 0.01, 1))
    elif rng.random() < (0.15 if recipe.optimizer in ("adam", "rmsprop") else 0.5):
        controls["weight_decay"] = one_of(rng, 1e-4, 5e-4, log_uniform(rng, 1e-5, 5e-3))
    controls["dropout"] = one_of(rng, 0.1, 0.1, 0.2, 0.4) if recipe.dropout else 0
    controls["lr"] *= (0.25 if recipe.prelude else 1.3) * 10 ** rng.uniform(-0.18, 0.18)
    return controls
