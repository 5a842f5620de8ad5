"""The outer loop: steps down the hypergradient, each on a fresh seed, and backs off from chaos."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from foretune.control.hypergradients.job import TrainingJob
from foretune.control.hypergradients.schedule import LayerSchedule
from foretune.control.hypergradients.sweep import CHAOS, Hypergradient, hypergradient
from foretune.errors import UnknownNameError, UsageError
from foretune.messages import log
from foretune.records.numbers import whole
from foretune.records.protocols import Schedule
from foretune.schedules import Linear

KINDS = ("rates", "momenta", "scales", "penalties")
_KNOTS = 6
_MOST_GROWTH = 10.0
_CHECKS = 3  # fresh seeds on which the result must beat the start
_FIRST_PENALTY = {"SGD": 1e-4, "Adam": 1e-5, "AdamW": 1e-2}  # where there is no weight decay to start from


@dataclass(frozen=True)
class Round:
    loss: float
    growth: float
    backed_off: bool


@dataclass(frozen=True)
class Tuned:
    """`loss` and `start_loss` are mean validation losses on the same fresh seeds."""

    schedule: LayerSchedule
    loss: float
    start_loss: float
    rounds: Sequence[Round]

    def __repr__(self) -> str:
        return (
            f"Tuned(loss {self.start_loss:.4g} to {self.loss:.4g} in {len(self.rounds)} rounds, "
            f"{sum(one.backed_off for one in self.rounds)} backed off; {self.schedule})"
        )


def tune_by_gradient(
    job: TrainingJob,
    *,
    tune: str | Collection[str] = KINDS,
    rounds: int = 30,
    start: Schedule | None = None,
    step_size: float = 0.06,
    seed: int = 0,
    method: str = "auto",
    callback: Callable[[Round], object] | None = None,
) -> Tuned:
    """Tune the kinds of value in `tune` with one hypergradient a round.

    `start` is a layer schedule, or a shape for the optimiser's rates, by default warm-up and linear decay.
    `step_size` is about the relative change of a value in one round.
    """
    kinds = {tune} if isinstance(tune, str) else set(tune)
    if not kinds or kinds - set(KINDS):
        raise UnknownNameError(f"tune= takes some of {', '.join(KINDS)}, not {tune!r}")
    rounds, seed = whole("rounds", rounds, 1), whole("seed", seed, 0)
    if not 0 < step_size <= 1:
        raise UsageError(f"step_size is a relative change, above 0 and up to 1, not {step_size!r}")
    first = start if isinstance(start, LayerSchedule) else job.schedule(start or Linear())
    seeds = np.random.default_rng(seed).integers(2**31, size=rounds + _CHECKS).tolist()
    dials, history = _Dials(_with_penalties(job, first) if "penalties" in kinds else first, kinds), []
    for number in range(rounds):
        found = hypergradient(job, dials.schedule(), seeds[number], method=method, most_growth=_MOST_GROWTH)
        growth = float(np.nan_to_num(found.growth, nan=math.inf).max())
        if found.chaotic:
            dials.back_off(max((CHAOS / growth) ** 0.1, 0.5) * 0.9)
        else:
            dials.descend(found, step_size * min(2 * (1 - number / rounds), 1))
        history.append(Round(found.loss, growth, found.chaotic))
        if callback:
            callback(history[-1])
    last = dials.schedule()
    loss, start_loss = (
        float(np.mean([job.evaluate(one, s) for s in seeds[rounds:]])) for one in (last, first)
    )
    if min(loss, start_loss) == math.inf:
        raise UsageError(f"training still diverges after {rounds} rounds: lower the rate, or mend the loss")
    if loss > start_loss:
        log.warning(
            "tuning ended at a loss of %.4g, above its start's %.4g: keeping the start", loss, start_loss
        )
        return Tuned(first, start_loss, start_loss, history)
    return Tuned(last, loss, start_loss, history)


def _with_penalties(job: TrainingJob, schedule: LayerSchedule) -> LayerSchedule:
    """Penalties move by factors, so a weight that the user has exempted stays exempt."""
    penalties = schedule.penalties or job.schedule(penalties=True).penalties
    if not any(penalty.any() for penalty in penalties.values()):
        penalties = {name: one + _FIRST_PENALTY[schedule.algorithm] for name, one in penalties.items()}
    return replace(schedule, penalties=penalties)


class _Dials:
    """Logarithms of factors on a schedule's values. Each is a sum of parts, from shared by all to its own.

    A shared part pools the noisy slopes of its members, so broad changes are learned before fine ones.
    """

    def __init__(self, start: LayerSchedule, kinds: Collection[str]) -> None:
        self._start, self._kinds = start, kinds
        steps, layers = start.rates.shape
        shapes: dict[str, list[tuple[int, ...]]] = {
            "rates": [(1, 1), (1, layers), (_KNOTS, 1), (_KNOTS, layers), (steps, layers)],
            "momenta": [(1, 1), (1, layers)],
            "scales": [(1,), (layers,)],
            "penalties": [(), (len(start.penalties),)],
        }
        self._parts = {
            kind: [torch.zeros(shape, dtype=torch.float64, device="cpu") for shape in shapes[kind]]
            for kind in KINDS
        }
        self._parts["penalties"] += map(torch.zeros_like, start.penalties.values())
        self._moving = [
            part.requires_grad_() for kind in KINDS if kind in kinds for part in self._parts[kind]
        ]
        self._optimizer = torch.optim.Adam(self._moving, betas=(0.7, 0.9), eps=1e-12)
        self._calm = [part.detach().clone() for part in self._moving]

    def _values(self) -> list[Tensor]:
        """Rates, momenta, scales, and then the penalties of each parameter."""
        start, parts = self._start, self._parts
        rates, momenta, scales = map(torch.from_numpy, (start.rates, start.momenta, start.scales))
        *broad, fine = parts["rates"]
        stretched = (
            functional.interpolate(p.T[None], start.steps, mode="linear", align_corners=True) for p in broad
        )
        rates = rates * sum((part[0].T for part in stretched), fine / 4).exp()
        if "momenta" in self._kinds:
            slack = 1 - momenta
            moved = (slack * torch.add(*parts["momenta"]).exp()).clamp(1e-3, 1)
            if start.algorithm == "SGD" and "rates" in self._kinds:
                rates = rates * moved / slack  # the speed that momentum builds up stays as it was
            momenta = 1 - moved
        shared, by_tensor, *by_weight = parts["penalties"]
        penalties = [
            penalty * (2 * (shared + by_tensor[index]).to(own) + own).exp()
            if "penalties" in self._kinds
            else penalty
            for index, (penalty, own) in enumerate(zip(start.penalties.values(), by_weight, strict=True))
        ]
        return [rates, momenta, scales * torch.add(*parts["scales"]).exp(), *penalties]

    @torch.no_grad()
    def schedule(self) -> LayerSchedule:
        rates, momenta, scales, *penalties = self._values()
        return replace(
            self._start,
            rates=rates.numpy(),
            momenta=momenta.numpy(),
            scales=scales.numpy(),
            penalties=dict(zip(self._start.penalties, penalties, strict=True)),
        )

    @torch.enable_grad()
    def descend(self, found: Hypergradient, step_size: float) -> None:
        slopes = [*map(torch.from_numpy, (found.rates, found.momenta, found.scales))]
        slopes += [found.penalties[name] for name in self._start.penalties]
        self._optimizer.zero_grad()
        pairs = zip(self._values(), slopes, strict=True)
        torch.stack(
            [(value * slope.to(value)).sum().cpu().double() for value, slope in pairs]
        ).sum().backward()
        # Rounds differ in the size of their gradients by far more than in their worth.
        torch.nn.utils.clip_grad_norm_(self._moving, 1e-3 * abs(found.loss) or 1.0)
        self._calm = [part.detach().clone() for part in self._moving]
        self._optimizer.param_groups[0]["lr"] = step_size
        self._optimizer.step()

    @torch.no_grad()
    def back_off(self, factor: float) -> None:
        """Go half way back to the last calm round, and multiply every rate by `factor` if rates are tuned."""
        for part, calm in zip(self._moving, self._calm, strict=True):
            part.lerp_(calm, 0.5)
        if "rates" in self._kinds:
            for shared in (self._moving[0], self._calm[0]):
                shared += math.log(factor)
