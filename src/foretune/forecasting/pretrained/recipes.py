"""Random training recipes for the simulator: groups of sibling runs, with schedules as people use them."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from foretune.forecasting.pretrained.dice import Dice
from foretune.forecasting.pretrained.tracks import POINTS

RUNS = 5  # in a group: two to forecast, and three that may be their context


class Recipes(NamedTuple):
    """Each broadcasts to (groups, RUNS, POINTS). Time and rate are 1 at the task's usual length and rate."""

    length: Tensor
    rate: Tensor
    decay: Tensor  # weight decay, as a multiple of the task's usual one
    momentum: Tensor
    dropout: Tensor
    shared: Tensor  # where the second run is still the first, before it branches off


def _stairs(run: Dice, progress: Tensor, heights: list[Tensor]) -> Tensor:
    """A sum of steps of the given heights, at random places."""
    return torch.stack([height * (progress > run.uniform(0.1, 0.98)) for height in heights]).sum(0)


def _shapes(run: Dice, progress: Tensor, warmup: Tensor) -> Tensor:
    """The rate as a share of its peak."""
    end = run.pick((0.85, 1.0), (0.15, run.uniform(0.7, 1)))
    after = ((progress - warmup) / (end - warmup)).clamp(0, 1)
    late = run.pick((0.7, run.uniform(0.05, 0.3)), (0.3, run.uniform(0.3, 0.9)))
    cooling = ((after - 1 + late) / late).clamp(0, 1)
    cut = run.pick((0.5, math.log(0.1)), (0.5, run.uniform(-2.5, -0.3)))
    cycles = run.uniform(2, 6).floor()
    floor = run.pick((0.5, 0.0), (0.2, 0.1), (0.3, run.log_uniform(0.002, 0.3)))
    falling = run.pick(
        (0.46, torch.cos(after * math.pi / 2) ** 2),
        (0.23, 1 - after),
        (0.04, (1 - after) ** run.log_uniform(0.5, 3)),
        (0.23, run.pick((0.65, 1 - cooling), (0.2, 1 - cooling.sqrt()), (0.15, 0.05**cooling))),
        (0.04, torch.cos(after * cycles * 0.999 % 1 * math.pi / 2) ** 2),
    )
    shape = run.pick(
        (0.62, floor + (1 - floor) * falling),
        (0.16, 1.0),
        (0.11, _stairs(run, progress, [cut, cut * run.chance(0.6), cut * run.chance(0.25)]).exp()),
        (0.03, run.log_uniform(0.003, 0.5) ** after),
        (0.03, (warmup.clamp(min=0.01) / progress).clamp(max=1).sqrt()),
        (0.05, _stairs(run, progress, [0.7 * run.normal() - 0.2 for _ in range(5)]).exp()),
    )
    return shape * (progress / warmup.clamp(min=1e-6)).clamp(max=1)


def _branch(group: Dice, rate: Tensor, progress: Tensor, start: Tensor) -> Tensor:
    """What someone might do instead from `start` on: scale the rate, hold it, or decay it now or later."""
    held = rate.gather(-1, (start * POINTS).long())
    begin = start + (1 - start) * group.pick((0.6, 0.0), (0.4, group.uniform(0, 0.95)))
    cooling = 1 - ((progress - begin) / (1 - begin)).clamp(0, 1)
    usual, extreme = group.log_uniform(0.1, 5), group.log_uniform(0.001, 300)
    factor = group.pick((0.27, 0.5), (0.2, 2.0), (0.31, usual), (0.15, extreme), (0.07, 0.0))
    return group.pick(
        (0.3, rate * factor),
        (0.1, held),
        (0.35, held * cooling),
        (0.15, rate * cooling),
        (0.1, held * factor * cooling),
    )


def draw_recipes(dice: Dice, groups: int, wildness: Tensor) -> Recipes:
    """`wildness` (groups, 1, 1) is the spread of the log of the peak rate around the task's usual one."""
    group, run = dice.of(groups, 1, 1), dice.of(groups, RUNS, 1)
    progress = (torch.arange(POINTS, device=dice.device) + 0.5) / POINTS
    length = (0.6 * run.normal() * group.chance(0.3)).exp()
    warmup = group.pick((0.3, 0.0), (0.66, group.log_uniform(0.005, 0.15)), (0.04, 0.3))
    shapes = _shapes(run, progress, (warmup / length).clamp(max=0.5))
    shapes = torch.where(group.chance(0.4), shapes[:, :1], shapes)
    varied = group.pick((0.4, 0.0), (0.3, 0.6), (0.3, 1.0))
    peak = (wildness * ((1 - varied**2).sqrt() * group.normal() + varied * run.normal())).exp()

    def wandering(spread: float) -> Tensor:
        moves = _stairs(run, progress, [0.6 * spread * run.normal() for _ in range(3)])
        return spread * run.normal() * group.chance(0.3) * (varied > 0) + moves * group.chance(0.1)

    rate = peak * shapes
    decay = wandering(1.5).exp()
    momentum = (1 - 0.1 * wandering(0.7).exp()).clamp(0, 0.995)
    dropout = (group.pick((0.5, 0.0), (0.5, group.uniform(0, 0.3))) + wandering(0.12)).clamp(0, 0.8)

    start = group.uniform(0.08, 0.9)
    second = group.chance(0.35) & (torch.arange(RUNS, device=dice.device) == 1)[:, None]
    shared = second & (progress < start)
    rate = torch.where(second, _branch(group, rate[:, :1], progress, start), rate).where(~shared, rate[:, :1])
    decay, momentum, dropout = (
        control.where(~shared, control[:, :1]) for control in (decay, momentum, dropout)
    )
    return Recipes(length.where(~second, length[:, :1]), rate, decay, momentum, dropout, shared)
