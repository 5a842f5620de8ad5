"""Reads a PyTorch optimiser for the pilot: its kind, and a fixed sample of its weights and gradients."""

import re
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from foretune.control.pilot import moments
from foretune.control.pilot.moments import Marks, Samples

_KNOWN = re.compile("adam|sgd|rmsprop", re.IGNORECASE)
_SELF_TUNING = re.compile("free|adapt|asgd", re.IGNORECASE)


def matrices(optimizer: Optimizer) -> list[tuple[Tensor, dict[str, Any]]]:
    """The real weights of two or more dimensions that the optimiser trains, each with its group."""
    return [
        (weights, group)
        for group in optimizer.param_groups
        for weights in group["params"]
        if not is_lazy(weights) and weights.ndim > 1 and weights.numel() and weights.is_floating_point()
        if weights.requires_grad
    ]


def unknown(optimizer: Optimizer) -> str | None:
    """Why the pilot cannot read this optimiser, if it cannot."""
    name, found = type(optimizer).__name__, matrices(optimizer)
    lineage = " ".join(kind.__name__ for kind in type(optimizer).__mro__)
    if not _KNOWN.search(lineage) or _SELF_TUNING.search(lineage):
        return f"{name} is neither SGD nor of the Adam family"
    if not found:
        return "the optimiser trains no weight matrix"
    if any(type(weights.data) is not Tensor for weights, _ in found):
        return "the weights are sharded or quantised"
    return None


def habits(optimizer: Optimizer) -> tuple[bool, float, float]:
    """Whether it is adaptive, its momentum, and its weight decay for each unit of the rate."""
    group = max(matrices(optimizer), key=lambda pair: pair[0].numel())[1]
    adaptive = "eps" in group
    momentum = group["betas"][0] if "betas" in group else group.get("momentum", 0)
    # Adam's coupled decay is rescaled with the gradient, so it sets no pace of forgetting.
    decoupled = group.get("decoupled_weight_decay", "adamw" in type(optimizer).__name__.lower())
    return adaptive, float(momentum), float(group.get("weight_decay", 0)) * (decoupled or not adaptive)


class Probe:
    """Samples stay on their devices until `measure`, which is the only call that waits for one."""

    def __init__(self, optimizer: Optimizer) -> None:
        found, rng = matrices(optimizer), np.random.default_rng(0)
        self._optimizer = optimizer
        self._sampled = [found[index] for index in moments.chosen(len(found))]
        self.sizes = np.array([weights.numel() for weights, _ in self._sampled], dtype=np.float64)
        self.weights = sum(weights.numel() for weights, _ in found)
        self._places = [
            torch.from_numpy(np.sort(moments.coordinates(weights.numel(), rng)))
            for weights, _ in self._sampled
        ]
        self._marks: Marks | None = None
        self._window: dict[int, Tensor] = {}  # by update: weights, then gradients, of each matrix

    @property
    def has_begun(self) -> bool:
        return self._marks is not None

    def begin(self) -> None:
        self._marks = Marks.at_start(_on_host(self._joined(self._weights())))

    def sample(self, update: int) -> None:
        """Before an update. One that is skipped and tried again takes the place of its first try."""
        rows = self._joined(self._weights() + self._gradients())
        if (scale := getattr(self._optimizer, "grad_scale", None)) is not None:  # a fused step unscales later
            rows = rows.float()
            rows[len(self._sampled) :] /= scale.to(rows.device)
        self._window[update] = rows

    def measure(self) -> Samples | None:
        """The moments of the updates sampled since the last call, or None if they are too few."""
        window, self._window = self._window, {}
        if len(window) < moments.SHORTEST_WINDOW or self._marks is None:
            return None
        now = self._joined(self._weights())
        rows = _on_host(torch.cat([*(rows.to(now.device) for rows in window.values()), now]))
        rows = rows.reshape(-1, len(self._sampled), moments.COORDINATES)
        weights, gradients = rows[::2], rows[1::2]
        if not np.isfinite(gradients).all() and np.isfinite(weights).all():  # GradScaler skipped some
            made = np.isfinite(gradients).all((1, 2))
            weights, gradients = weights[np.r_[made, True]], gradients[made]
            if len(gradients) < moments.SHORTEST_WINDOW:
                return None
        measured, self._marks = moments.measure(weights, gradients, self._marks)
        return measured

    def state(self) -> dict[str, Samples]:
        marks = vars(self._marks) if self._marks else {}
        return marks | {str(update): _on_host(rows) for update, rows in self._window.items()}

    def restore(self, state: dict[str, Samples]) -> None:
        marks = {name: rows for name, rows in state.items() if not name.isdigit()}
        self._marks = Marks(**marks) if marks else None
        updates = sorted(int(name) for name in state if name.isdigit())
        self._window = {update: torch.from_numpy(state[str(update)].copy()) for update in updates}

    def _weights(self) -> list[Tensor]:
        rows = []
        for index, (weights, _) in enumerate(self._sampled):
            if self._places[index].device != weights.device:
                self._places[index] = self._places[index].to(weights.device)
            rows.append(weights.data.reshape(-1).index_select(0, self._places[index]))
        return rows

    def _gradients(self) -> list[Tensor]:
        rows = []
        for (weights, group), places in zip(self._sampled, self._places, strict=True):
            gradient = weights.grad
            if gradient is None:
                row = weights.data.new_zeros(len(places))
            elif gradient.is_sparse:  # the whole of an embedding's could be too large to fill in
                width = weights[0].numel()
                picked = gradient.data.index_select(0, places // width).to_dense().flatten(1)
                row = picked.gather(1, (places % width)[:, None])[:, 0]
            else:
                row = gradient.data.reshape(-1).index_select(0, places)
            rows.append(-row if group.get("maximize") else row)
        return rows

    def _joined(self, rows: list[Tensor]) -> Tensor:
        device = rows[0].device
        return torch.stack([row if row.device == device else row.to(device) for row in rows])


def _on_host(rows: Tensor) -> Samples:
    return rows.to("cpu", torch.float32).numpy()
