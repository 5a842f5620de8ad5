"""The training loop of every forecaster: AdamW, warm-up and linear decay, clipping, early stopping."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from foretune.errors import UsageError

Progress = Callable[[int, int], object]
"""Called with the updates done and the updates planned."""


@dataclass(frozen=True)
class Training:
    updates: int
    rate: float = 3e-3
    weight_decay: float = 0.05  # of matrices only
    warmup: float = 0.05  # share of the updates
    checks: int = 20  # how many times the held-out loss is measured
    patience: int | None = None  # checks without a new best before training ends
    seconds: float | None = None  # the schedule is squeezed into this time if the updates would take longer

    def __post_init__(self) -> None:
        if self.updates < 0 or not self.rate > 0:
            raise UsageError(
                f"updates must be 0 or more and rate above 0, not {self.updates} and {self.rate}"
            )

    def share(self, done: int, elapsed: float) -> float:
        """How much of the training is over."""
        return max(done / self.updates, elapsed / self.seconds if self.seconds else 0) if self.updates else 1

    def rate_at(self, share: float) -> float:
        rise = (share + 1 / self.updates) / max(self.warmup, 1 / self.updates)
        return self.rate * min(rise, 1, (1 - share) / (1 - self.warmup))


@dataclass
class History:
    losses: list[float] = field(default_factory=list)  # one for each update
    held_out: dict[int, float] = field(default_factory=dict)  # by the updates done
    kept: int = 0  # the updates behind the weights that the module ends with


def train(
    module: nn.Module,
    loss: Callable[[int], Tensor],
    training: Training,
    *,
    validate: Callable[[], float] | None = None,
    progress: Progress | None = None,
) -> History:
    """Minimise `loss(update)`. With `validate`, the module ends with the weights that it scored lowest."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": training.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    history, lowest, best = History(), math.inf, None
    began, checks, stale = time.monotonic(), 0, 0
    while True:
        done = len(history.losses)
        share = min(training.share(done, time.monotonic() - began), 1)
        if validate and share * training.checks >= checks:  # the weights that it began with compete too
            module.eval()
            with torch.no_grad():
                history.held_out[done] = score = validate()
            checks, stale = math.floor(share * training.checks) + 1, stale + 1
            if score < lowest:
                lowest, history.kept, stale = score, done, 0
                best = {name: tensor.clone() for name, tensor in module.state_dict().items()}
        if share == 1 or stale == training.patience:
            break
        if progress and done:
            progress(round(share * training.updates), training.updates)
        module.train()
        for group in optimizer.param_groups:
            group["lr"] = training.rate_at(share)
        optimizer.zero_grad()
        with torch.enable_grad():
            value = loss(done)
            value.backward()
        if nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True).isfinite():
            optimizer.step()  # one bad batch must not poison the weights
        history.losses.append(value.item())
    if best is None:
        history.kept = len(history.losses)
    else:
        module.load_state_dict(best)
    if progress:
        progress(training.updates, training.updates)
    module.zero_grad()
    module.eval()
    return history
