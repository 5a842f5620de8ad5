"""Sampling from a fitted model: a point at a time for closed loops, or whole runs under known controls."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from foretune.errors import UsageError
from foretune.forecasting.defaults import threads_for, torch_defaults
from foretune.forecasting.series.decoder import Decoder

_CACHE_BYTES = 2**25  # runs are sampled in groups whose keys and values fit in this
_FEWEST_ROWS = ((2**27, 512), (2**29, 64))  # bytes allowed to reach so many, since each step has a fixed cost
_MAX_CACHE_BYTES = 2**33


def as_tensor(model: Decoder, name: str, cells: Any, shape: tuple[int | None, ...]) -> Tensor:
    """Raw numbers on the model's device. None in `shape` allows any size, and one row serves every run."""
    try:
        tensor = (
            cells.detach() if isinstance(cells, Tensor) else torch.tensor(np.asarray(cells, dtype=np.float64))
        )
        tensor = tensor.to(model.encoder.point.device, torch.float64)
        if tensor.ndim == len(shape) - 1:
            tensor = tensor[None]
        if tensor.ndim != len(shape) or tensor.shape[-1] != shape[-1]:
            raise ValueError(f"it is {tuple(tensor.shape)}")
        return tensor.expand([-1 if size is None else size for size in shape])
    except (TypeError, ValueError, RuntimeError) as error:
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise UsageError(f"{name} must be numbers of shape ({wanted}): {error}") from error


class Rollout:
    """A batch of simulated runs. Each `step` takes the controls of the next interval and draws its metrics.

    `prefix` is (values, controls) of points already seen. Each run is then continued `copies` times, in
    neighbouring rows. The random numbers depend on the seed and the batch, never on the controls.
    """

    @torch_defaults()
    def __init__(
        self,
        model: Decoder,
        batch: int,
        static: Any = None,
        prefix: tuple[Any, Any] | None = None,
        seed: int = 0,
        *,
        copies: int = 1,
        points: int | None = None,
    ) -> None:
        most = _MAX_CACHE_BYTES // model.encoder.cache_bytes(points)
        if not 1 <= batch * copies <= most:
            raise UsageError(
                f"a rollout of this model holds 1 to {most} runs, not {batch * copies}: change it"
            )
        shape, device = model.encoder.shape, model.encoder.point.device
        self._model, self._noise = model, torch.Generator(device).manual_seed(seed)
        self._static = None if static is None else as_tensor(model, "static", static, (batch, shape.static))
        self._memory = model.encoder.new_memory(batch, points)
        self._previous = torch.full((batch, shape.metrics), torch.nan, dtype=torch.float64, device=device)
        self.diverged = torch.zeros(batch, dtype=torch.bool, device=device)
        if prefix is not None:
            self._read(as_tensor(model, "prefix", prefix[0], (batch, None, shape.metrics)), prefix[1])
        if copies > 1:
            self._memory = self._memory.repeat(copies)
            self._previous = self._previous.repeat_interleave(copies, 0)
            self.diverged = self.diverged.repeat_interleave(copies, 0)
            self._static = None if self._static is None else self._static.repeat_interleave(copies, 0)

    @torch.no_grad()
    def _read(self, values: Tensor, controls: Any) -> None:
        if values.shape[1]:
            self._model.read(values, self._controls(controls, values.shape[:2]), self._static, self._memory)
            self._previous, self.diverged = values[:, -1], ~values.isfinite().all(2).all(1)

    def _controls(self, controls: Any, leading: tuple[int, ...]) -> Tensor:
        count = self._model.encoder.shape.controls
        if controls is not None:
            return as_tensor(self._model, "controls", controls, (*leading, count))
        if count:
            raise UsageError(f"this forecaster was fitted with {count} controls: pass their values")
        return self._previous.new_zeros((*leading, 0))

    @property
    def points(self) -> int:
        """How many points each run has so far."""
        return self._memory.points

    @torch.no_grad()
    @torch_defaults()
    def step(self, controls: Any = None) -> Tensor:
        """(batch, controls) to float64 (batch, metrics), in raw units. A diverged run stays NaN."""
        settings = self._controls(controls, self.diverged.shape)
        if not (settings.isfinite().all(1) | self.diverged).all():
            raise UsageError(f"a control for point {self.points} is not finite: give the value to simulate")
        with threads_for(self._model.encoder.width):
            values = self._model.draw(self._previous, settings, self._static, self._memory, self._noise)
        self.diverged = self.diverged | values.isnan().any(1)
        self._previous = values.masked_fill(self.diverged[:, None], torch.nan)
        return self._previous.clone()


def simulate(
    model: Decoder, controls: Tensor, static: Tensor | None, prefix: Tensor, samples: int, seed: int
) -> Tensor:
    """(runs, samples, points, metrics) on the CPU. These and the `controls` cover the prefix too."""
    encoder, (runs, points, _), seen = model.encoder, controls.shape, prefix.shape[1]
    paths = torch.empty((runs, samples, points, encoder.shape.metrics), dtype=torch.float64)
    paths[:, :, :seen] = prefix[:, None]
    each = encoder.cache_bytes(points)
    fewest = max(min(allowed // each, count) for allowed, count in _FEWEST_ROWS)
    rows = max(_CACHE_BYTES * (16 if controls.is_cuda else 1) // each, fewest, 1)
    together, seeds = max(rows // samples, 1), torch.Generator().manual_seed(seed)
    for first in range(0, runs, together):
        group = slice(first, first + together)
        for part in paths[group].split(rows, dim=1):
            rollout = Rollout(
                model,
                len(part),
                None if static is None else static[group],
                (prefix[group], controls[group, :seen]),
                int(torch.randint(2**62, (), generator=seeds)),
                copies=part.shape[1],
                points=points,
            )
            for point in range(seen, points):
                values = rollout.step(controls[group, point].repeat_interleave(part.shape[1], 0))
                part[:, :, point] = values.unflatten(0, part.shape[:2])
    return paths
