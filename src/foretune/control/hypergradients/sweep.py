"""The hypergradient: a run forward with sparse checkpoints, then backward through each stretch replayed.

With a checkpoint every sqrt(steps) updates, 2 sqrt(steps) states are held at once and training runs twice.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from foretune.control.hypergradients.adjoint import Slopes, clip_factor, dot, through_clip
from foretune.control.hypergradients.curvature import (
    METHODS,
    Linearised,
    advance_with_graph,
    choose_method,
    has_small_graph,
    validation_slopes,
)
from foretune.control.hypergradients.job import InnerRun, Snapshot, TrainingJob
from foretune.control.hypergradients.layers import groups_of
from foretune.control.hypergradients.schedule import LayerSchedule
from foretune.errors import UnknownNameError, UsageError
from foretune.records.curve import Floats

CHAOS = 300.0


@dataclass(frozen=True, eq=False, repr=False)
class Hypergradient:
    """The validation loss of a run, and its derivative in each value of the run's `LayerSchedule`.

    `growth[k]` is how much more the loss feels a change of the weights before update k than one at the end.
    A run that diverged has an infinite loss and NaN for the rest.
    """

    loss: float
    rates: Floats
    momenta: Floats
    scales: Floats
    penalties: Mapping[str, Tensor]
    growth: Floats

    @property
    def chaotic(self) -> bool:
        """Whether training magnifies small changes so much that the gradient says nothing of larger ones."""
        return not self.growth.max() <= CHAOS

    def __repr__(self) -> str:
        return f"Hypergradient(loss={self.loss:.5g}, growth up to {self.growth.max():.3g})"


def hypergradient(
    job: TrainingJob,
    schedule: LayerSchedule | None = None,
    seed: int = 0,
    *,
    method: str = "auto",
    most_growth: float = math.inf,
) -> Hypergradient:
    """The gradient of the validation loss through a whole run, by default at the optimiser's own settings.

    `method` is how second derivatives are found. With `most_growth`, slopes are scaled down wherever they
    have grown by more than that, and the result is no longer the exact gradient of a chaotic run.
    """
    if method != "auto" and method not in METHODS:
        raise UnknownNameError(f"there is no method {method!r}; choose from auto, {', '.join(METHODS)}")
    schedule = job.schedule(penalties=True) if schedule is None else schedule
    stretch = math.ceil(math.sqrt(job.steps))
    # Fused attention has no second derivative, and its dropout would draw other numbers than the plain one's.
    with job.started(schedule, seed) as run, sdpa_kernel(SDPBackend.MATH):
        checkpoints, losses = [], np.zeros(job.steps)
        for step in range(job.steps):
            if step % stretch == 0:
                checkpoints.append(run.snapshot())
            losses[step] = run.advance()
            if not math.isfinite(losses[step]):
                return _diverged(schedule)
        end = run.snapshot()
        if method == "auto":
            method = job.notes["method"] = job.notes.get("method") or choose_method(run, checkpoints[-1])
        keeps_graphs = method == "autograd" and has_small_graph(run, checkpoints[-1])
        run.restore(end)
        sweep = _Sweep(run, end, losses, method, most_growth)
        if not math.isfinite(sweep.loss):
            return _diverged(schedule)
        while checkpoints:
            sweep.undo_stretch(checkpoints.pop(), keeps_graphs)
    return sweep.result()


def _diverged(schedule: LayerSchedule) -> Hypergradient:
    rates, momenta, scales = (one * np.nan for one in (schedule.rates, schedule.momenta, schedule.scales))
    penalties = {name: penalty * math.nan for name, penalty in schedule.penalties.items()}
    return Hypergradient(math.inf, rates, momenta, scales, penalties, np.full(schedule.steps, np.nan))


class _Sweep:
    """The slopes of the validation loss in the state of a run, on their way from its end to its start."""

    def __init__(self, run: InnerRun, end: Snapshot, losses: Floats, method: str, most_growth: float) -> None:
        self._after, self._spares = end, list[Snapshot]()
        self._run, self._losses, self._method, self._most_growth = run, losses, method, most_growth
        self.loss, in_weights, self._in_buffers = validation_slopes(run, method)
        schedule, penalties, groups = run.schedule, run.attachment.penalties, groups_of(run.optimizer)
        self._slopes = [
            Slopes(slope, schedule.algorithm, penalties.get(weight))
            for weight, slope in zip(run.weights, in_weights, strict=True)
        ]
        self._groups = [run.optimizer.param_groups[groups[weight]] for weight in run.weights]
        self._layers = np.repeat(np.arange(len(schedule.layers)), list(map(len, schedule.layers.values())))
        self._table = np.zeros((schedule.steps, len(schedule.layers), 2))  # the slopes in rates and momenta
        self._growth, self._shrunk = np.zeros(schedule.steps), 1.0
        self._final_size = self._size() or 1.0

    def _size(self) -> float:
        return math.sqrt(torch.stack([dot(slopes.weight, slopes.weight) for slopes in self._slopes]).sum())

    def undo_stretch(self, checkpoint: Snapshot, keeps_graphs: bool) -> None:
        """Graphs that are kept from the replay spare each step a third pass through the model."""
        run, replayed = self._run, list[tuple[Snapshot, Linearised | None]]()
        run.restore(checkpoint)
        for left in reversed(range(self._after.step - checkpoint.step)):
            before = run.snapshot(self._spares.pop() if self._spares else None)
            replayed.append((before, advance_with_graph(run, before) if keeps_graphs and left else None))
            if left and not keeps_graphs:
                run.advance()
        while replayed:
            before, step = replayed.pop()
            if step:
                run.restore(before, luck=False)  # an activation checkpoint runs its part again
            self._undo(before, step or METHODS[self._method](run, before))
            self._spares.append(self._after)
            self._after = before

    def _undo(self, before: Snapshot, step: Linearised) -> None:
        run = self._run
        self._check_replay(step.loss.item(), before.step)
        run.set_controls()
        gradients = {
            index: one.detach().to_dense() for index, one in enumerate(step.gradients) if one is not None
        }
        factor, norm = clip_factor(list(gradients.values()), run.job.clip) if run.job.clip else (1.0, 0.0)
        in_gradients, in_controls = {}, []
        for index, gradient in gradients.items():  # the optimiser passes over a weight with no gradient
            in_gradients[index], *controls = self._slopes[index].undo(
                run.attachment.updates.settings(self._groups[index], self._layers[index]),
                before.weights[index],
                gradient if factor == 1 else gradient * factor,
                before.moments[index],
                self._after.moments[index],
            )
            in_controls += controls
        through_clip(list(in_gradients.values()), list(gradients.values()), factor, norm)
        found = step.pull([in_gradients.get(index) for index in range(len(run.weights))], self._in_buffers)
        for slopes, more in zip(self._slopes, found, strict=True):
            if more is not None:
                slopes.weight.add_(more)
        in_layers = torch.stack(in_controls).view(-1, 2).cpu().numpy()
        np.add.at(self._table[before.step], self._layers[list(gradients)], in_layers)
        self._note_growth(before.step)

    def _check_replay(self, loss: float, step: int) -> None:
        # Loose enough for a GPU, whose sums come in any order.
        if abs(loss - self._losses[step]) > 1e-3 * max(abs(self._losses[step]), abs(self._losses[0])):
            raise UsageError(
                f"step {step} had a loss of {self._losses[step]:.5g}, and {loss:.5g} when it was run again: "
                "keep the model's state in buffers, and draw from the global random number generators"
            )

    def _note_growth(self, step: int) -> None:
        growth = self._size() / self._final_size
        self._growth[step] = growth * self._shrunk
        if growth > self._most_growth:
            factor = self._most_growth / growth
            self._shrunk = min(self._shrunk / factor, 1e100) if factor else 1e100
            for slopes in self._slopes:
                slopes.shrink(factor)
            for slope in self._in_buffers.values():
                slope.mul_(factor)

    def result(self) -> Hypergradient:
        schedule = self._run.schedule
        in_scales = [
            float(dot(one.weight, raw)) for one, raw in zip(self._slopes, self._run.unscaled, strict=True)
        ]
        penalties = zip(schedule.names, (slopes.penalty for slopes in self._slopes), strict=True)
        return Hypergradient(
            self.loss,
            self._table[..., 0],
            self._table[..., 1],
            np.bincount(self._layers, in_scales).astype(np.float64),
            {name: slope for name, slope in penalties if slope is not None},
            self._growth,
        )
