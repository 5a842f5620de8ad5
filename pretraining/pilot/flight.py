"""Trains a task's members side by side, and logs what the pilot would see of each."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from foretune.control.pilot import moments
from foretune.control.pilot.moments import Marks, Samples
from foretune.records.curve import Floats
from pretraining.pilot.tasks import REPORTS, Task

METRICS = ("val_loss", "val_accuracy", "train_loss", "batch_loss")


@dataclass(frozen=True)
class Log:
    """A task's runs. A level is the peak rate in decades from the task's guess."""

    name: str
    traits: Floats  # steps, `Recipe.is_adaptive`, momentum, decay at level 0, and `has_own_shape`
    sizes: Floats  # (matrices,) of those sampled
    weights: Floats  # () in all matrices
    shape: Floats  # (ticks,) the mean over the window before each
    levels: Floats  # (members, ticks + 1), in force up to each tick and then to the end
    moments: Samples  # (members, ticks, matrices, moments.NAMES)
    reports: Floats  # (members, REPORTS, METRICS)
    finals: Floats  # (members, METRICS), on more validation examples
    parents: NDArray[np.int64]  # (members, 2): the member that it became a copy of and the tick, or -1

    @property
    def steps(self) -> int:
        return int(self.traits[0])

    @property
    def has_own_shape(self) -> bool:
        """Whether the rate follows another shape than foretune's linear decay."""
        return bool(self.traits[4])

    def save(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        with partial.open("wb") as file:
            np.savez(file, **vars(self))
        partial.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Log":
        with np.load(path) as file:
            return cls(
                **{field.name: file[field.name] for field in fields(cls)} | {"name": str(file["name"])}
            )


Driver = Callable[[Log, int], None]
"""After a tick, sets the next column of `levels`, and any `parents` that members go on from."""


def fly(task: Task, first_levels: Floats, drive: Driver) -> Log:
    recipe, members, shape = task.recipe, len(first_levels), task.shape
    population, ticks = task.population(members), moments.ticks(recipe.steps)
    coordinates, log = _coordinates(task), _empty_log(task, members)
    log.levels[:, 0] = first_levels

    def sampled(values: Tensor) -> Samples:
        return values.index_select(1, coordinates).view(members, -1, moments.COORDINATES).numpy()

    def watch(batch_losses: Tensor, gradient: Tensor) -> None:
        losses.append(batch_losses.numpy())
        if step >= opening:
            weights.append(sampled(population.weights))
            gradients.append(sampled(gradient))

    marks, start, tick = Marks.at_start(sampled(population.weights)), 0, 0
    weights: list[Samples] = []
    gradients: list[Samples] = []
    losses: list[Samples] = []
    for end in sorted({*ticks, *range(recipe.interval, recipe.steps + 1, recipe.interval)}):
        opening = ticks[tick] - moments.WINDOW if tick < len(ticks) else recipe.steps
        rates = task.controls["lr"] * shape[start:end, None] * 10 ** log.levels[:, tick]
        population.begin_interval(start, task.controls | {"lr": rates})
        for step in range(start, end):  # noqa: B007 (`watch` reads it)
            population.update(watch)
        start = end
        if end in ticks:
            log.shape[tick] = shape[end - len(gradients) : end].mean()
            window = np.stack([*weights, sampled(population.weights)]), np.stack(gradients)
            log.moments[:, tick], marks = moments.measure(*window, marks)
            weights, gradients = [], []
            drive(log, tick)
            if (copied := log.parents[:, 1] == tick).any():
                rows = np.where(copied, log.parents[:, 0], np.arange(members))
                population.copy_members(rows.tolist())
                marks = Marks(*(each[rows] for each in vars(marks).values()))
            tick += 1
        if end % recipe.interval == 0:
            population.validate(max(recipe.validation // 5, 64))
            row = [*population.scores[1].numpy(), np.mean(losses, 0), losses[-1]]
            log.reports[:, end // recipe.interval - 1] = np.transpose(row)
            losses.clear()
    population.validate()
    log.finals[:] = log.reports[:, -1]
    log.finals[:, :2] = population.scores[1].numpy().T
    return log


def _sampled_matrices(task: Task) -> list[tuple[int, int, int, int]]:
    return [task.layout.matrices[index] for index in moments.chosen(len(task.layout.matrices))]


def _coordinates(task: Task) -> Tensor:
    rng, parts = task.recipe.rng(7), []
    for offset, rows, columns, used in _sampled_matrices(task):
        row, column = np.divmod(np.sort(moments.coordinates(rows * used, rng)), used)
        parts.append(offset + row * columns + column)
    return torch.from_numpy(np.concatenate(parts))


def _empty_log(task: Task, members: int) -> Log:
    recipe, controls = task.recipe, task.controls
    ticks, matrices = len(moments.ticks(recipe.steps)), _sampled_matrices(task)
    decay = controls["lr"] * controls["weight_decay"] * (recipe.optimizer not in ("adam", "rmsprop"))
    return Log(
        f"{recipe.task}-{recipe.goal}{'-tuning' * bool(recipe.prelude)}",
        np.array(
            [recipe.steps, recipe.is_adaptive, controls["momentum"], decay, task.shape_name != "linear"]
        ),
        np.array([rows * used for _, rows, _, used in matrices], dtype=np.float64),
        np.array(sum(rows * used for _, rows, _, used in task.layout.matrices), dtype=np.float64),
        np.zeros(ticks),
        np.zeros((members, ticks + 1)),
        np.zeros((members, ticks, len(matrices), len(moments.NAMES)), dtype=np.float32),
        np.full((members, REPORTS, len(METRICS)), np.nan),
        np.zeros((members, len(METRICS))),
        np.full((members, 2), -1),
    )
