"""A training job in the pieces that can be run again, and one run of it with its checkpoints."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from foretune.control.hypergradients.adjoint import Moments
from foretune.control.hypergradients.feed import Feed, Place
from foretune.control.hypergradients.layers import (
    algorithm_of,
    find_layers,
    groups_of,
    settings_of,
    trained_weights,
)
from foretune.control.hypergradients.schedule import LayerSchedule
from foretune.control.luck import Luck, seeded
from foretune.errors import UsageError
from foretune.records.curve import Curve
from foretune.records.numbers import whole
from foretune.records.protocols import Schedule, Setup
from foretune.schedules import Constant


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """`steps` updates of a model and its optimiser from `build()`, on `loss(model, batch)`.

    `batches` is a list that repeats, a `DataLoader`, or a function of the step. `validate(model)` returns the
    loss to tune for, or yields parts that add up to it. `clip` limits the norm of each gradient.
    """

    build: Callable[[], tuple[nn.Module, Optimizer]]
    loss: Callable[[nn.Module, Any], Tensor]
    batches: Any
    validate: Callable[[nn.Module], Tensor | Iterable[Tensor]]
    _: KW_ONLY
    steps: int
    clip: float | None = None
    notes: dict[str, Any] = field(default_factory=dict, init=False, repr=False)  # what earlier runs found out

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", whole("steps", self.steps, 1))
        if self.clip is not None and not self.clip > 0:
            raise UsageError(
                f"clip is the largest norm of a gradient, so it must be above 0, not {self.clip!r}"
            )
        for name in ("build", "loss", "validate"):
            if isinstance(value := getattr(self, name), nn.Module) or not callable(value):
                raise UsageError(
                    f"{name} must be a function, not a {type(value).__name__}: "
                    "the job takes build(), loss(model, batch), batches and validate(model)"
                )
        with seeded(0, Feed(self.batches).generators):
            first, second = (
                {*model.parameters(), *model.buffers()} for model, _ in (self.made(), self.made())
            )
        if first & second:
            raise UsageError(
                "build returns the same weights each time, and runs would train them on top of each other: "
                "make a new model in it, or a copy.deepcopy of yours"
            )

    def made(self) -> tuple[nn.Module, Optimizer]:
        built = self.build()
        if not (isinstance(built, tuple) and len(built) == 2 and isinstance(built[0], nn.Module)):
            raise UsageError(f"build must return (model, optimizer), not a {type(built).__name__}")
        algorithm_of(built[1])
        trained_weights(*built)
        return built

    def schedule(self, shape: Schedule | None = None, *, penalties: bool = False) -> LayerSchedule:
        """The optimiser's own settings, with its rates as the peaks of `shape`, by default a constant.

        With `penalties`, each weight has its own, at the optimiser's weight decay.
        """
        if isinstance(shape, type) or not hasattr(shape or Constant(), "plan"):
            raise UsageError(f"the rate's shape is a schedule, such as ft.schedules.Cosine(), not {shape!r}")
        with seeded(0):
            model, optimizer = self.made()
        weights, index = trained_weights(model, optimizer), groups_of(optimizer)
        groups = {name: optimizer.param_groups[index[weight]] for name, weight in weights.items()}
        layers = find_layers(weights, optimizer)
        peaks, momenta = np.array([settings_of(groups[names[0]]) for names in layers.values()]).T
        if not peaks.max() > 0:
            raise UsageError("the optimiser has no rate to start from: build it with lr= above 0")
        plan = (shape or Constant()).plan(Curve(), Setup({"lr": peaks.max()}, self.steps))
        return LayerSchedule(
            algorithm_of(optimizer),
            layers,
            np.outer(plan(np.arange(self.steps, dtype=np.float64))["lr"], peaks / peaks.max()),
            np.tile(momenta, (self.steps, 1)),
            np.ones(len(layers)),
            {
                name: torch.full_like(weight, groups[name]["weight_decay"])
                for name, weight in (weights.items() if penalties else ())
            },
        )

    @contextmanager
    def started(self, schedule: LayerSchedule, seed: int) -> Iterator["InnerRun"]:
        seed = whole("seed", seed, 0)
        if not isinstance(schedule, LayerSchedule) or schedule.steps != self.steps:
            raise UsageError(f"the job needs a layer schedule of {self.steps} steps, as job.schedule() gives")
        feed = Feed(self.batches)
        with seeded(seed, feed.generators):
            yield InnerRun(self, schedule, feed)

    def train(self, schedule: LayerSchedule, seed: int = 0) -> nn.Module:
        """A model trained under `schedule`, as by a plain loop after `torch.manual_seed(seed)`."""
        with self.started(schedule, seed) as run:
            run.finish()
        return run.model

    def evaluate(self, schedule: LayerSchedule, seed: int = 0) -> float:
        """The validation loss after training; infinite if the run diverges."""
        with self.started(schedule, seed) as run:
            if not run.finish():
                return math.inf
            with torch.no_grad():
                loss = sum(float(part) for part in run.validation())
        return loss if math.isfinite(loss) else math.inf


@dataclass(frozen=True, slots=True)
class Snapshot:
    step: int
    weights: list[Tensor]
    moments: list[Moments]
    buffers: list[Tensor]
    luck: Luck
    place: Place


class InnerRun:
    """The user's own model and optimiser under a layer schedule, a step at a time."""

    def __init__(self, job: TrainingJob, schedule: LayerSchedule, feed: Feed) -> None:
        self.job, self.schedule, self.feed, self.step = job, schedule, feed, 0
        self.model, self.optimizer = job.made()
        self.attachment = schedule.attach(self.optimizer, self.model)
        self.weights = [self.attachment.weights[name] for name in schedule.names]
        self.unscaled = [weight.detach().clone() for weight in self.weights]
        self.attachment.begin()
        self.has_weight_norm = any(name.endswith(("_v", ".original1")) for name in schedule.names)
        self._slots = [
            (module, name)
            for module in self.model.modules()
            for name, _ in module.named_buffers(recurse=False, remove_duplicate=False)
        ]

    @property
    def buffers(self) -> list[Tensor]:
        """Looked up each time, since a module may replace its buffer as well as write into it."""
        return [getattr(module, name) for module, name in self._slots]

    def loss(self, batch: Any) -> Tensor:
        return _checked_loss(self.job.loss(self.model, batch), "loss")

    def validation(self) -> Iterator[Tensor]:
        modes = {module: module.training for module in self.model.modules()}
        self.model.eval()
        parts = self.job.validate(self.model)
        for part in parts if isinstance(parts, Iterator | list) else [parts]:
            yield _checked_loss(part, "validate")
        for module, mode in modes.items():
            module.training = mode

    def set_controls(self) -> None:
        updates = self.attachment.updates
        updates.rates[:] = self.schedule.rates[self.step].tolist()
        updates.momenta[:] = self.schedule.momenta[self.step].tolist()

    def advance(self) -> float:
        """Take a step, and return the training loss before it."""
        loss = self.loss(self.feed.batch(self.step))
        loss.backward()
        self.update()
        return loss.item()

    def update(self) -> None:
        if self.job.clip is not None:
            nn.utils.clip_grad_norm_(self.weights, self.job.clip)
        self.set_controls()
        self.optimizer.step()
        for weight in self.weights:
            weight.grad = None
        self.step += 1

    def finish(self) -> bool:
        """Whether the end was reached with no divergence."""
        return all(math.isfinite(self.advance()) for _ in range(self.step, self.job.steps))

    def held(self) -> tuple[list[Tensor], list[Moments]]:
        return [one.detach() for one in self.weights], [self.optimizer.state[one] for one in self.weights]

    def hold(self, weights: list[Tensor], moments: list[Moments]) -> None:
        for weight, values, state in zip(self.weights, weights, moments, strict=True):
            weight.data, self.optimizer.state[weight] = values, state

    def snapshot(self, spare: Snapshot | None = None) -> Snapshot:
        """It takes over the tensors of `spare`, because fresh memory costs more than the copy itself."""
        weights, moments = self.held()
        olds = zip(spare.weights, spare.moments, strict=True) if spare else [(None, {})] * len(weights)
        for index, (old, old_state) in enumerate(olds):
            weights[index] = _copy(weights[index], old)
            moments[index] = {name: _copy(one, old_state.get(name)) for name, one in moments[index].items()}
        luck = Luck(self.feed.generators)
        return Snapshot(self.step, weights, moments, _copies(self.buffers), luck, self.feed.place)

    def restore(self, snapshot: Snapshot, *, luck: bool = True) -> None:
        """Go back. Weights and moments are not copied, so a step from here uses the snapshot up."""
        self.hold(snapshot.weights, snapshot.moments)
        for (module, name), buffer in zip(self._slots, _copies(snapshot.buffers), strict=True):
            module._buffers[name] = buffer
        if luck:
            snapshot.luck.restore()
        self.step, self.feed.place = snapshot.step, snapshot.place


def _copy(tensor: Tensor, into: Tensor | None) -> Tensor:
    return tensor.clone() if into is None or into.is_sparse else into.copy_(tensor)


def _copies(tensors: list[Tensor]) -> list[Tensor]:
    """Tied tensors stay tied."""
    copies = {tensor: tensor.detach().clone() for tensor in tensors}
    return [copies[tensor] for tensor in tensors]


def _checked_loss(loss: Any, source: str) -> Tensor:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
        raise UsageError(f"{source} must give a tensor that holds one number, not {found}")
    if torch.is_grad_enabled() and not loss.requires_grad:
        raise UsageError(
            f"{source} gave a number with no gradient: compute a loss, not an accuracy, from the model "
            "that is passed in, outside torch.no_grad()"
        )
    return loss
