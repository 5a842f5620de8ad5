"""A fast simulator of training dynamics: groups of sibling runs on random tasks.

A loss is a floor, plus a power law in the progress made, plus noise that follows the rate with several lags
(as in the noisy quadratic model). Plateaus, memorisation, spikes and divergence are laid over that.
"""

import math
from types import SimpleNamespace

import torch
from torch import Tensor
from torch.nn import functional

from foretune.forecasting.pretrained.dice import Dice
from foretune.forecasting.pretrained.recipes import RUNS, Recipes, draw_recipes
from foretune.forecasting.pretrained.scale import MARGIN, Kind
from foretune.forecasting.pretrained.tracks import POINTS, Tracks

# Kinds of task, with their shares: one pass over a corpus; long, strongly regularised training; small data;
# fine-tuning; anything.
SHARES = (0.27, 0.26, 0.18, 0.13, 0.16)

# For each kind, a log-uniform range. Time, rate and the usual final loss are 1.
RANGES = {
    # The loss before training, the share of the final one that more training would remove, and how fast.
    "start": [(2.5, 4.5), (1.7, 12), (1.3, 30), (1.2, 12), (1.02, 300)],
    "left": [(0.04, 0.17), (0.03, 0.45), (0.02, 0.8), (0.02, 0.7), (0.002, 0.97)],
    "power": [(0.35, 1.0), (0.35, 1.8), (0.3, 2), (0.25, 1.5), (0.15, 3)],
    # The rates past which progress gets no faster, and past which training is unstable.
    "saturation": [(0.7, 20), (0.1, 10), (0.3, 20), (0.3, 20), (0.1, 30)],
    "limit": [(4, 100), (3, 60), (2, 100), (3, 100), (1.5, 100)],
    # The noise floor at rate 1, the speed of its slowest lag, and the powers of the rate in each.
    "heat": [(0.052, 0.2), (0.14, 1.4), (0.01, 0.5), (0.01, 0.3), (0.001, 1.5)],
    "heat_power": [(0.3, 0.9), (0.35, 1.1), (0.5, 1.5), (0.5, 1.3), (0.3, 2)],
    "cooling": [(3, 60), (2, 60), (3, 200), (3, 100), (1, 300)],
    "cooling_power": [(0.3, 1.7), (0.4, 1.4), (0.3, 1.2), (0.3, 1.2), (0.2, 1.5)],
    # How soon the training data is memorised, and what that costs in validation.
    "memory": [(1e-4, 0.05), (0.02, 1.5), (0.5, 40), (0.2, 12), (0.003, 30)],
    "overfit": [(0.02, 0.3), (0.005, 0.15), (0.02, 0.7), (0.02, 0.5), (0.003, 0.8)],
    # Noise in the validation and the training loss, and slow departures from the laws above.
    "jitter": [(1e-4, 3e-3), (0.002, 0.04), (0.003, 0.12), (0.001, 0.05), (2e-4, 0.3)],
    "batch_jitter": [(5e-4, 0.04), (5e-4, 0.02), (0.002, 0.15), (0.005, 0.25), (5e-4, 0.4)],
    "drift": [(0.004, 0.035), (0.01, 0.1), (0.02, 0.2), (0.02, 0.2), (0.01, 0.3)],
    # How far people stray from the usual rate, and the absolute length and rate.
    "wildness": [(0.35, 1.0), (0.2, 0.8), (0.5, 3), (0.3, 1.5), (0.5, 4)],
    "updates": [(2e3, 5e5), (1e4, 1e6), (300, 1e5), (200, 5e4), (100, 1e6)],
    "adam_rate": [(3e-4, 2.5e-3), (1e-4, 6e-3), (2e-4, 1e-2), (1e-5, 1e-3), (1e-5, 3e-2)],
}
SGD_SHARES = (0.0, 0.3, 0.4, 0.15, 0.3)
LAGS = 4

Task = SimpleNamespace


def _draw_tasks(group: Dice) -> Task:
    kind = group.index(SHARES)
    bounds = torch.tensor(list(RANGES.values()), device=group.device).log()[:, kind]
    drawn = {
        name: torch.lerp(bound[..., 0], bound[..., 1], group.uniform()).exp()
        for name, bound in zip(RANGES, bounds, strict=True)
    }
    sgd = group.chance(torch.tensor(SGD_SHARES, device=group.device)[kind])
    return Task(**drawn, sgd=sgd, corpus=kind == 0, tame=kind < 2, few_epochs=(kind == 3) & group.chance(0.6))


def _follow(target: Tensor, keep: Tensor) -> Tensor:
    """x[t] = keep[t] x[t-1] + (1 - keep[t]) target[t] from x = 0, by doubling instead of a loop over time."""
    x = (1 - keep) * target
    keep = keep.expand_as(x)
    for shift in (2**power for power in range(int(math.log2(POINTS)))):
        x = x + keep * functional.pad(x, (shift, -shift))
        keep = keep * functional.pad(keep, (shift, -shift))
    return x


class _Simulation:
    """The stages of one batch. Every tensor broadcasts to (groups, RUNS, POINTS)."""

    def __init__(self, dice: Dice, groups: int) -> None:
        self.group, self.run = dice.of(groups, 1, 1), dice.of(groups, RUNS, 1)
        self.point = dice.of(groups, RUNS, POINTS)
        self.task = task = _draw_tasks(self.group)
        self.recipes: Recipes = draw_recipes(dice, groups, task.wildness)
        self.elapsed = (torch.arange(POINTS, device=dice.device) + 1) / POINTS
        self.dt = self.recipes.length / POINTS
        # Siblings may differ in settings that no curve shows, such as width.
        self.unlike = self.group.pick((0.55, 0.0), (0.45, self.group.log_uniform(0.03, 1)))
        boost = (0.1 / (1 - self.recipes.momentum)) ** torch.where(task.sgd, 0.9, 0.15)
        self.rate = self.recipes.rate * boost + 1e-9
        self.strain = self.rate / (task.limit * self._own(0.5))
        speed = self.rate * (1 + 1 / task.saturation) / (1 + self.rate / task.saturation)
        speed = speed / (1 + self.group.log_uniform(0.3, 30) * self.strain**2)
        self.speed = speed * (1 - self.recipes.dropout) ** self.group.uniform(0.5, 3) * self._own(0.6)
        self.progress = (self.speed * self.dt).cumsum(-1)

    def _twin(self, draws: Tensor) -> Tensor:
        """A branch repeats its parent's draws for as long as the two are one run."""
        shared = self.recipes.shared
        return torch.where(shared if draws.shape[-1] == POINTS else shared[..., :1], draws[:, :1], draws)

    def _own(self, spread: float) -> Tensor:
        return (spread * self.unlike * self._twin(self.run.normal())).exp()

    def _wander(self, clock: Tensor, dice: Dice) -> Tensor:
        """A smooth random function of the log of a clock, of about unit size."""
        waves = [
            torch.sin(
                self.group.log_uniform(0.5, 5) * (clock + 0.02).log()
                + self._twin(dice.uniform(0, 7).expand(self.run.shape))
            )
            for _ in range(3)
        ]
        return torch.stack(waves).sum(0) * 0.8

    def _bias(self) -> Tensor:
        """What is left to learn, from 1 down to 0."""
        task, group = self.task, self.group
        end = task.left / (task.start - 1 + task.left)

        def law(progress: Tensor, power: Tensor) -> Tensor:
            return (1 + progress * (end ** (-1 / power) - 1).clamp(max=1e12)) ** -power

        wait = group.pick((0.85, 0.0), (0.15, group.log_uniform(0.005, 0.4))) * torch.where(
            task.tame, 0.15, 1.0
        )
        progress = self.progress * torch.sigmoid(4 * (self.progress / (wait * self._own(0.5) + 1e-12)).log())
        # Weight decay and the size of the model can each put an end to progress.
        cap = group.log_uniform(0.15, 3) * self._own(0.5)
        progress = torch.where(
            group.chance(0.25) & ~task.corpus, -cap * torch.expm1(-progress / cap), progress
        )
        other = task.power * group.log_uniform(0.5, 3)
        bias = torch.lerp(law(progress, task.power), law(progress, other), group.uniform(0, 0.7))
        # A slow, steady fall, as when the loss includes a penalty on the weights.
        steady = torch.exp(-((self.progress * group.log_uniform(0.2, 15)) ** group.uniform(0.8, 1.5)))
        bias = torch.lerp(bias, steady, (group.chance(0.2) & ~task.corpus) * group.log_uniform(0.03, 0.7))
        # A skill that is learned all at once, after a plateau.
        moment = group.log_uniform(0.02, 2) * (0.2 * self._twin(self.run.normal())).exp()
        unlearned = torch.sigmoid(-group.uniform(3, 12) * (self.progress / moment).log())
        share = group.chance(torch.where(task.tame, 0.04, 0.14)) * (end * group.log_uniform(0.3, 6)).clamp(
            max=0.7
        )
        return torch.lerp(bias, unlearned, share)

    def _heat(self) -> Tensor:
        """The noise floor, which is 1 once it has settled at rate 1."""
        task, group = self.task, self.group
        settled = (self.rate * self.recipes.decay ** group.uniform(0, 0.8)).clamp(max=300) ** task.heat_power
        pace = task.cooling * self.rate**task.cooling_power * self.dt
        tilt = group.uniform(-0.7, 1.2)
        weights = torch.stack([tilt * lag + 0.5 * group.normal() for lag in range(LAGS)]).softmax(0)
        lagged = sum(weights[lag] * _follow(settled, torch.exp(-pace * 5**lag)) for lag in range(LAGS))
        return lagged * (self.progress + 0.05) ** -group.uniform(-0.1, 0.35)

    def _memorised(self, heat: Tensor) -> tuple[Tensor, Tensor]:
        """How far the training data is learned by heart, as the training and the validation loss show it."""
        task, group, recipes = self.task, self.group, self.recipes
        hindrance = recipes.decay ** group.uniform(0, 0.6) * (recipes.dropout * group.uniform(1, 6)).exp()
        seen = (self.speed / hindrance * self.dt).cumsum(-1) * task.memory * self._own(0.7)
        # With few epochs the training loss falls in stairs: data helps only when it comes round again.
        epochs = group.log_uniform(2, 20).floor()
        lap = ((self.elapsed * epochs - 1e-4).floor() / epochs * POINTS).long().clamp(min=0)
        stairs = torch.where(task.few_epochs, seen.gather(-1, lap.expand_as(seen)), seen)
        blur, sharpness = 1 + group.log_uniform(0.05, 5) * heat, group.uniform(1, 2.5)
        return torch.log1p((stairs / blur) ** sharpness), torch.log1p((seen / blur) ** sharpness)

    def _noise(self, size: Tensor) -> Tensor:
        """Multiplicative noise: partly correlated in time, partly skewed upwards."""
        draws = self._twin(self.point.normal())
        keep = self.group.pick((0.5, 0.0), (0.5, self.group.uniform(0.3, 0.95)))
        slow = _follow(self._twin(self.point.normal()), keep) * ((1 + keep) / (1 - keep)).sqrt()
        skewed = draws + self.group.uniform(0, 0.6) ** 2 * (draws**2 - 1)
        return (size * torch.lerp(skewed, slow, self.group.uniform(0, 0.6))).clamp(-3, 8).exp()

    def _accidents(self) -> tuple[Tensor, Tensor]:
        """The log of the spikes that a run recovers from, and whether it has broken for good."""
        group, strain = self.group, self.strain
        often = (
            group.pick((0.75, 0.0), (0.25, group.log_uniform(0.3, 10))) * self.rate.clamp(max=3)
            + 40 * strain**3
        )
        size = (
            group.log_uniform(0.01, 0.4)
            * (0.8 * self._twin(self.point.normal())).exp()
            * (1 + strain.clamp(max=8))
        )
        kicks = size * (self._twin(self.point.uniform()) < (often * self.dt).clamp(max=0.3))
        keep = group.uniform(0.05, 0.85)
        hazard = (3 * strain.clamp(max=30) ** 4 + 0.03 * strain) * self.dt * (self.elapsed + 0.02) ** -0.7
        broken = (self._twin(self.point.uniform()) < hazard).cumsum(-1) > 0
        return (_follow(kicks, keep) / (1 - keep)).clamp(max=25), broken

    def _losses(self) -> tuple[Tensor, Tensor, Tensor]:
        """The training loss, the validation loss, and the part of that which accuracy follows."""
        task, group, dropout = self.task, self.group, self.recipes.dropout
        heat, (spikes, broken) = self._heat(), self._accidents()
        harm = 1 + group.log_uniform(0.01, 0.5) * torch.log1p(3 * self.strain.cummax(-1).values)
        floor = (1 - task.left) * self._own(0.12) * (task.jitter * self._twin(self.run.normal())).exp()
        floor = floor * harm * (1 + group.uniform(0, 0.4) * dropout)
        excess = (task.start - floor).clamp(min=0) * self._bias()
        warm = task.heat * self._own(0.4) * heat * (1 + group.uniform(0, 0.5) * excess.clamp(max=3))
        drift = self._wander(self.progress, group) + 0.3 * self._wander(self.elapsed, self.run)
        wobble = (task.drift * drift * (1 - excess / task.start) ** 2).exp()
        by_heart, overfit = self._memorised(heat)

        kept = group.pick((0.5, 0.0), (0.5, group.uniform(0, 0.8)))
        recall = kept + (1 - kept) * torch.exp(-group.log_uniform(0.15, 1.3) * by_heart)
        # Augmentation and dropout make the training loss the harder of the two, and slower to fall.
        harder = group.pick((0.55, 0.0), (0.45, group.log_uniform(0.03, 3))) * (task.memory > 0.03)
        train = ((floor + (excess + warm) * wobble) * recall + harder) * task.start / (task.start + harder)
        # An unannounced change of recipe, such as the end of an augmentation.
        change = group.chance(0.06) * (self.elapsed > group.uniform(0.5, 0.95)) * group.uniform(-0.2, 0.05)
        train = train * (1 + 0.3 * dropout) * self._noise(task.batch_jitter)
        train = train * (spikes * group.uniform() + change).exp()

        # Validating an average of the weights takes most of the noise away.
        calm = group.pick((0.87, 1.0), (0.13, group.uniform(0.1, 0.6)))
        loss = floor + (excess + calm * warm) * wobble
        restless = torch.lerp(
            self.rate.clamp(max=20) ** 0.7, torch.ones_like(heat), group.log_uniform(0.02, 1)
        )
        shake = self._noise(task.jitter * calm * restless * (1 + excess.clamp(max=2)).sqrt()) * spikes.exp()
        gap = task.overfit * overfit ** group.uniform(0.8, 1.3) * wobble
        validation, ranking = (loss + gap) * shake, (loss + gap * group.uniform(0, 0.6) ** 2) * shake

        fate = self._twin(self.run.uniform())  # a broken run overflows, explodes, or stays at chance
        since = broken.cumsum(-1) / POINTS * self._twin(self.run.log_uniform(0.1, 5))
        healing = group.chance(0.4) * 8 * since ** group.uniform(1, 3)
        blown = functional.softplus(self._twin(self.run.uniform(0, 4)) ** 2 - healing).exp()
        blown = blown * self._noise(group.log_uniform(0.002, 2))
        wreck = torch.where(fate < 0.45, torch.inf, task.start * torch.where(fate < 0.7, blown, 1.0))
        train, validation, ranking = (torch.where(broken, wreck, x) for x in (train, validation, ranking))
        return train, validation, ranking

    def _error_odds(self, losses: Tensor) -> Tensor:
        """The track of an accuracy that is 1 at a loss of 0, and at chance at the starting loss."""
        group = self.group
        chance = group.pick((0.4, 0.1), (0.2, 0.5), (0.4, group.log_uniform(0.001, 0.3)))
        usual, bend = torch.sigmoid(0.8 + 1.4 * group.normal()), group.uniform(0.5, 1.6)
        skill, usual_skill = (
            (1 - (loss / (self.task.start + 0.3)) ** bend).clamp(min=1e-6)
            for loss in (losses, torch.ones_like(usual))
        )
        accuracy = chance + (1 - chance) * usual ** (skill.log() / usual_skill.log())
        count = group.log_uniform(200, 1e5).round()
        accuracy = (accuracy * count).round() / count
        return ((1 - accuracy + MARGIN) / (accuracy + MARGIN)).log()

    def tracks(self) -> Tracks:
        task, group, recipes = self.task, self.group, self.recipes
        # Some logs begin with a measurement before any training.
        untrained = group.chance(0.35) & (self.elapsed == self.elapsed[0])
        losses = torch.where(untrained, task.start, torch.stack(self._losses()))
        scored, held_out = group.chance(0.2), group.chance(0.68)
        train, validation = torch.where(scored, self._error_odds(losses[::2]), losses[:2].log())
        rate = recipes.rate * task.adam_rate * torch.where(task.sgd, 70.0, 1.0)
        decay = torch.where(task.sgd, group.log_uniform(2e-5, 1e-3), group.log_uniform(0.005, 0.2))
        return Tracks(
            step=self.elapsed * ~untrained * recipes.length * task.updates,
            value=torch.where(held_out, validation, train),
            companion=torch.where(held_out, train, validation),
            controls=torch.stack([rate, recipes.decay * decay, recipes.momentum, recipes.dropout], -1),
            kind=torch.where(scored, int(Kind.ODDS), int(Kind.LOG))[..., 0].expand(-1, RUNS),
            split=torch.where(held_out, 1.0, -1.0)[..., 0].expand(-1, RUNS),
        )


def simulate(dice: Dice, groups: int) -> Tracks:
    """Tracks of shape (groups, RUNS). In a third of the groups, the second run branches off the first."""
    return _Simulation(dice, groups).tracks()
