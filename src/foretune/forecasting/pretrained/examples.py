"""Training examples: groups of runs, simulated or real, seen in the many ways that users' logs show them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from foretune.forecasting.pretrained.dice import Dice
from foretune.forecasting.pretrained.features import inputs_of
from foretune.forecasting.pretrained.recipes import RUNS
from foretune.forecasting.pretrained.scale import Kind, Scale
from foretune.forecasting.pretrained.tracks import POINTS, Tracks, join, table_of, tracks_of
from foretune.logs.names import higher_is_better
from foretune.records.curve import Curve

FEWEST_POINTS = 6


class Examples(NamedTuple):
    """The arguments of `Network.loss`."""

    tokens: Tensor
    answers: Tensor
    asked: Tensor
    twins: Tensor


class Family(NamedTuple):
    """Real runs of one task. `weight` is how often it is drawn, relative to the others."""

    curves: Sequence[Curve]
    metric: str
    weight: float = 1.0


class Library:
    """Real runs, drawn in groups like the simulator's."""

    def __init__(self, families: Sequence[Family], device: torch.device | str = "cpu") -> None:
        parts, spans, mates, weights = [], [], [], []
        start = 0
        for curves, metric, weight in families:
            values = [
                curve.series(metric)[1] if metric in curve.metric_names else np.empty(0) for curve in curves
            ]
            usable = [
                n for n, run in enumerate(values) if len(run) >= FEWEST_POINTS and np.isfinite(run[:3]).all()
            ]
            if not usable:
                continue
            scale = Scale.of(metric, np.concatenate(values), maximize=bool(higher_is_better(metric)))
            parts.append(tracks_of([table_of(curves[n], metric, scale) for n in usable], metric, scale))
            # Runs that branch from one another begin with the same values.
            _, kin = np.unique([values[n][:4] for n in usable], axis=0, return_inverse=True)
            order = np.argsort(kin, kind="stable")
            mate = np.empty(len(usable), int)
            mate[order] = np.roll(order, 1)
            mates.append(start + mate)
            spans += [(start, len(usable))] * len(usable)
            weights += [weight / len(usable)] * len(usable)
            start += len(usable)
        self.size = start
        if start:
            self.tracks = join(parts).map(lambda field: field.to(device))
            self.spans, self.mates, self.weights = (
                torch.as_tensor(np.asarray(x), device=device) for x in (spans, np.concatenate(mates), weights)
            )

    def draw(self, dice: Dice, groups: int) -> Tracks:
        first = torch.multinomial(self.weights, groups, replacement=True, generator=dice.generator)
        start, count = self.spans[first, :1], self.spans[first, 1:]
        index = start + (dice.of(groups, RUNS).uniform() * count).long().minimum(count - 1)
        index[:, 0] = first
        index[:, 1] = self.mates[first].where(dice.of(groups).chance(0.5), index[:, 1])
        tracks = self.tracks.take(index)
        # A run is never its own context.
        itself = (index[:, :, None] == index[:, None, :2]).any(-1) & (
            torch.arange(RUNS, device=dice.device) > 1
        )
        return _varied(tracks._replace(value=tracks.value.masked_fill(itself[..., None], torch.nan)), dice)


def _varied(tracks: Tracks, dice: Dice) -> Tracks:
    """A plausible neighbour of each real task, so that a few hundred tasks are not learned by heart."""
    group = dice.of(len(tracks.step), 1, 1)
    steps = tracks.step / tracks.step[:, :1, -1:].clamp(min=1e-9)
    finite = tracks.value[:, :1].isfinite()
    late = tracks.value[:, :1].where(finite & (steps[:, :1] > 0.3), torch.nan)
    level = late.nanmedian(-1, keepdim=True).values.nan_to_num(0)
    motion = (late - level).abs().nanmedian(-1, keepdim=True).values.nan_to_num(0)
    stretch, lift = (0.2 * group.normal()).exp(), group.pick((0.8, 0.0), (0.2, group.log_uniform(0.05, 2)))
    wave = torch.sin(group.log_uniform(0.5, 3) * (steps + 0.03).log() + group.uniform(0, 7))
    drift = motion * group.uniform(0, 0.8) * wave * (steps / 0.1).clamp(max=1)
    noise = motion * group.pick((0.8, 0.0), (0.2, group.log_uniform(0.02, 1)))
    shift, logarithmic = 0.4 * group.normal(), (tracks.kind == Kind.LOG)[..., None]

    def vary(values: Tensor) -> Tensor:
        draws = dice.of(*values.shape).normal()
        draws[:, 1] = draws[:, 0]  # so that branches still share their past
        moved = (values - level) * stretch + drift + noise * draws
        return level + torch.where(logarithmic, torch.logaddexp(moved, lift.log()), moved + shift)

    controls = tracks.controls.clone()
    controls[..., 0] *= (0.6 * group.normal()).exp()
    controls[..., 1] *= (0.6 * group.normal()).exp()
    step = tracks.step * group.log_uniform(0.4, 4)
    return tracks._replace(
        step=step, value=vary(tracks.value), companion=vary(tracks.companion), controls=controls
    )


def _as_logged(tracks: Tracks, dice: Dice) -> Tracks:
    """Fewer and uneven reports, steps counted in epochs, and missing columns."""
    group, point = dice.of(len(tracks.step), 1, 1), dice.of(len(tracks.step), 1, POINTS)
    measured = ~tracks.value.isnan()
    rank, total = measured.cumsum(-1), measured.sum(-1, keepdim=True)
    stride = (
        (total[:, :1] / group.pick((0.35, POINTS), (0.65, group.log_uniform(12, 200)))).floor().clamp(min=1)
    )
    kept = (total - rank) % stride.long() == 0
    kept &= point.chance(group.pick((0.85, 1.0), (0.15, group.uniform(0.4, 1)))) | (rank == total)
    kept &= (tracks.step > 0) | group.chance(0.4)
    kept &= rank > total * group.pick((0.88, 0.0), (0.12, group.uniform(0, 0.2)))  # the log of a resumed run
    value = tracks.value.where(kept, torch.nan)

    epoch = tracks.step[:, :1, -1:] * stride / total[:, :1].clamp(min=1)
    from_zero = group.chance(0.5) & (tracks.step[:, :1, :1] > 0)
    step = torch.where(
        group.chance(0.35), (tracks.step / epoch - from_zero.float()).clamp(min=0), tracks.step
    )

    controls = tracks.controls.clone()
    others = controls[..., 1:]
    still = (others / others[:, :1, :1] - 1).nan_to_num(0).abs().amax((1, 2), keepdim=True) < 0.01
    controls[..., 1:] = others.masked_fill(still & group.chance(0.7)[..., None], torch.nan)
    controls = controls.masked_fill(group.chance(0.2)[..., None], torch.nan)

    linear = group.chance(0.06) & (tracks.kind == Kind.LOG)[..., None]
    plain = (
        (value - value[:, :1].where(value[:, :1].isfinite(), torch.inf).amin(-1, keepdim=True))
        .clamp(max=20)
        .exp()
    )
    return Tracks(
        step,
        value.where(~linear | value.isinf(), plain),
        tracks.companion.masked_fill(linear | group.chance(0.3), torch.nan),
        controls,
        tracks.kind.masked_fill(linear[..., 0], Kind.LINEAR),
        tracks.split * group.chance(0.85)[..., 0],
    )


def _step_at(tracks: Tracks, chosen: Tensor, share: Tensor, least: int) -> Tensor:
    """The step of the chosen point that is `share` of the way through them, and at least the `least`th."""
    count = chosen.sum(-1, keepdim=True)
    rank = (share * count).round().clamp(min=least).minimum(count)
    return tracks.step.gather(-1, (chosen.cumsum(-1) >= rank).int().argmax(-1, keepdim=True))


def examples_of(groups: Tracks, dice: Dice, with_context: bool) -> Examples:
    """Two examples from each group (groups, RUNS): its first two runs, each with the others as context."""
    groups = _as_logged(groups, dice)
    count = len(groups.step)
    pair, group = groups.take((slice(None), slice(2))), dice.of(count, 1, 1)
    run = dice.of(count, 2, 1)
    measured, finite = ~pair.value.isnan(), pair.value.isfinite()
    end = group.pick((0.75, 1.0), (0.25, group.uniform(0.3, 1)))
    share = run.pick(
        (0.4, run.uniform(0.2, 0.55)), (0.45, run.uniform(0.05, 0.97)), (0.15, run.log_uniform(0.01, 0.2))
    )
    until = _step_at(pair, measured, end, FEWEST_POINTS)
    alive = (pair.step * finite).amax(-1, keepdim=True)
    now = _step_at(pair, measured, share * end, 3)
    # The end of a stable phase is where people ask what a decay would gain.
    rate = pair.controls[..., 0].nan_to_num(0)
    stable = (pair.step * (finite & (rate > 0.99 * rate.amax(-1, keepdim=True)))).amax(-1, keepdim=True)
    now = stable.where(run.chance(0.3) & (stable > 0.4 * until) & (stable < 0.97 * until), now).minimum(alive)

    # Two runs that share a past are cut where they part, or before, to show how their futures go together.
    rows = torch.cat([torch.stack([pair.step, pair.value, pair.companion], -1), pair.controls], -1)
    differs = ~rows[:, 0].isclose(rows[:, 1], rtol=1e-6, atol=0, equal_nan=True).all(-1)
    common = finite[:, :1] & (differs.cumsum(-1) == 0)[:, None]
    fork = _step_at(
        pair.take((slice(None), slice(1))), common, group.pick((0.7, 1.0), (0.3, group.uniform(0.3, 1))), 3
    )
    twins = (common.sum(-1, keepdim=True) > 3) & differs.any(-1)[:, None, None] & (fork < until[:, :1])
    now = torch.where(twins, fork, now).clamp(min=1e-6)
    twins &= until[:, :1] == until[:, 1:]

    # Sometimes only one side is known: a log without a plan, or a plan for a log without rates.
    controls = pair.controls.masked_fill(((pair.step > now) & group.chance(0.08))[..., None], torch.nan)
    controls = controls.masked_fill(((pair.step < now) & group.chance(0.05))[..., None], torch.nan)
    tracks = pair._replace(controls=controls).map(lambda field: field.flatten(0, 1))

    context = None
    if with_context:
        context = groups.take((slice(None), slice(2, None)))
        other = dice.of(count, RUNS - 2, 1)
        seen = context.step <= context.step[..., -1:] * other.pick((0.75, 1.0), (0.25, other.uniform(0.1, 1)))
        seen &= torch.arange(RUNS - 2, device=dice.device)[:, None] < group.pick(
            (0.2, 1.0), (0.2, 2.0), (0.6, 3.0)
        )
        context = context._replace(value=context.value.where(seen, torch.nan)).map(
            lambda x: x.repeat_interleave(2, 0)
        )

    inputs = inputs_of(tracks, now.flatten(0, 1), until.flatten(0, 1), context)
    answers = inputs.frame.squash(tracks.value.gather(-1, inputs.points))
    enough = (finite & (pair.step <= now)).sum(-1).flatten() >= 2
    return Examples(inputs.tokens, answers, inputs.asked & enough[:, None], twins.flatten())
