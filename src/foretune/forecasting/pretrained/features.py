"""What the network reads: tracks cut into tokens, described relative to the latest observation.

A sequence is the context runs (if any), the past and the future, with `TOKENS` positions each. Future
positions carry times and controls only.
"""

import copy
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from foretune.forecasting.pretrained.scale import Kind
from foretune.forecasting.pretrained.tracks import Tracks

TOKENS = 32
CONTEXT_RUNS = 3
FEATURES = 57
SMALLEST_SCALE = 2e-4
WIDEST = 10.0  # of a squashed value


def _for_each_run(rows: Tensor) -> Tensor:
    """The context runs of a batch are described together, as a batch of (batch * CONTEXT_RUNS)."""
    return rows.repeat_interleave(CONTEXT_RUNS, 0)


class Frame(NamedTuple):
    """Where a track stands and how much it has lately moved, each (batch, 1)."""

    anchor: Tensor
    scale: Tensor
    unit: Tensor  # the size of a large move: 1 on a logarithmic scale

    def squash(self, values: Tensor) -> Tensor:
        return torch.asinh((values - self.anchor) / self.scale)

    def restore(self, squashed: Tensor) -> Tensor:
        return self.anchor + self.scale * torch.sinh(squashed.clamp(-WIDEST, WIDEST))


class Inputs(NamedTuple):
    tokens: Tensor  # (batch, positions, FEATURES)
    frame: Frame
    points: Tensor  # (batch, TOKENS): the point of the track that each future position stands for
    asked: Tensor  # (batch, TOKENS): false at the front where there are fewer future points than positions


class _Groups:
    """The chosen points of each track in `TOKENS` groups of consecutive points, aligned to the end."""

    def __init__(self, chosen: Tensor) -> None:
        total = chosen.sum(-1, keepdim=True)
        group = TOKENS - 1 - (total - chosen.cumsum(-1)) * TOKENS // total.clamp(min=TOKENS)
        self.index = group.where(chosen, TOKENS)
        places = torch.arange(chosen.shape[-1], device=chosen.device).expand_as(chosen)
        self.count = self.reduce(chosen.float(), "sum")
        self.present = self.count > 0
        self.last = self.reduce(places, "amax")

    def reduce(self, values: Tensor, how: str) -> Tensor:
        """Over each group's finite values; 0 where it has none."""
        index = self.index.where(values.isfinite(), TOKENS)
        empty = values.new_zeros((len(values), TOKENS + 1))
        return empty.scatter_reduce(-1, index, values, how, include_self=False)[:, :TOKENS]

    def has(self, values: Tensor) -> Tensor:
        return self.reduce(values.isfinite().float(), "sum") > 0


def _interpolate(at: Tensor, steps: Tensor, values: Tensor) -> Tensor:
    right = torch.searchsorted(steps.contiguous(), at.contiguous()).clamp(1, steps.shape[-1] - 1)
    before, after = steps.gather(-1, right - 1), steps.gather(-1, right)
    share = ((at - before) / (after - before).clamp(min=1e-20)).clamp(0, 1)
    return torch.lerp(values.gather(-1, right - 1), values.gather(-1, right), share)


def _filled(values: Tensor) -> Tensor:
    """Each gap takes the last finite value before it, or else the first one after it."""
    finite = values.isfinite()
    places = torch.arange(values.shape[-1], device=values.device) * finite
    first = finite.int().argmax(-1, keepdim=True)
    return values.gather(-1, places.cummax(-1).values.maximum(first))


def _frame(groups: _Groups, values: Tensor, linear: Tensor) -> Frame:
    past = values.where(groups.index < TOKENS, torch.nan)
    finite = past.isfinite()
    latest = (groups.has(values) * torch.arange(TOKENS, device=values.device)).argmax(-1, keepdim=True)
    anchor = groups.reduce(values, "mean").gather(-1, latest)
    distance = (past - anchor).abs().where(finite, 0)
    recent = finite & (2 * finite.cumsum(-1) >= finite.sum(-1, keepdim=True))
    unit = torch.where(linear, distance.amax(-1, keepdim=True) + 1e-6, 1.0)
    spread = (distance * recent).sum(-1, keepdim=True) / recent.sum(-1, keepdim=True).clamp(min=1)
    return Frame(anchor, spread + SMALLEST_SCALE * unit, unit)


def _levels(groups: _Groups, values: Tensor, frame: Frame) -> list[Tensor]:
    """Nine numbers on the values in each group."""
    centred = (values - frame.anchor) / frame.scale
    has, mean = groups.has(values), groups.reduce(centred, "mean")
    roughness = groups.reduce((centred - functional.pad(mean, (0, 1)).gather(-1, groups.index)).abs(), "mean")
    change = (mean - mean.roll(1, -1)) * functional.pad(has, (1, -1))
    numbers = [
        torch.ones_like(mean),
        mean.asinh(),
        mean.clamp(-4, 4) / 2,
        _filled(centred).gather(-1, groups.last).asinh(),
        groups.reduce(centred, "amin").asinh(),
        (mean * frame.scale / frame.unit * 5).asinh(),
        (roughness * 30).asinh() / 2,
        (change * 16).asinh() / 2,
        (frame.scale / frame.unit / 0.03).log().expand_as(mean) / 2,
    ]
    return [number.where(has, 0) for number in numbers]


class _Clock:
    """A run's time and controls, relative to those of the forecast run at its latest observation."""

    def __init__(self, tracks: Tracks, now: Tensor, until: Tensor, leader: "_Clock | None" = None) -> None:
        self.tracks, self.now, self.until = tracks, now, until
        rate, past = tracks.controls[..., 0], tracks.step <= now
        self.peak: Tensor = (
            leader.peak if leader else rate.where(past, 0).nan_to_num(0).amax(-1, keepdim=True)
        )
        self.known = rate.isfinite() & (self.peak > 0)
        self.rate = (rate / self.peak).where(self.known, 1).clamp(0, 1e4)
        self.edges = functional.pad(tracks.step / now, (1, 0))
        widths = self.edges.diff(dim=-1).double()  # double, since short windows are differences of these sums
        self.summed, self.rooted = (
            functional.pad((x * widths).cumsum(-1), (1, 0)) for x in (self.rate, self.rate.sqrt())
        )
        latest = past.sum(-1, keepdim=True).clamp(min=1) - 1
        self.summed_now: Tensor = leader.summed_now if leader else self.summed.gather(-1, latest + 1) + 1e-9
        self.others = torch.stack(
            [
                (tracks.controls[..., 1] / 1e-3 + 1e-4).log() / 4,
                ((1.001 - tracks.controls[..., 2]) / 0.1).log() / 2,
                tracks.controls[..., 3] * 4,
            ],
            -1,
        )
        self.others_now: Tensor = (
            leader.others_now if leader else self.others.gather(1, latest[..., None].expand(-1, 1, 3))
        )

    def for_each_run(self) -> "_Clock":
        clock = copy.copy(self)
        vars(clock).update({name: _for_each_run(x) for name, x in vars(self).items() if name != "tracks"})
        return clock

    def summed_at(self, times: Tensor) -> Tensor:
        return _interpolate(times.double(), self.edges.double(), self.summed)

    def mean_rate(self, start: Tensor, end: Tensor) -> Tensor:
        return ((self.summed_at(end) - self.summed_at(start)) / (end - start).clamp(min=1e-9)).float()

    def describe(self, groups: _Groups, start: Tensor | float) -> list[Tensor]:
        """Twenty-one numbers on each group's place in time and its controls."""
        time = self.edges.gather(-1, groups.last + 1)
        before = functional.pad(time, (1, -1)).where(functional.pad(groups.present, (1, -1)), start)
        rate, closing = self.mean_rate(before, time), self.mean_rate(torch.lerp(before, time, 0.75), time)
        summed = (self.summed.gather(-1, groups.last + 1) / self.summed_now).float()
        rates = [
            torch.ones_like(rate),
            (2 * rate).asinh(),
            closing.clamp(0, 16).sqrt(),
            (closing + 1e-3).log() / 3,
            (2 * self.mean_rate(0.85 * time, time)).asinh(),
            (summed + 0.003).log(),
            (self.rooted.gather(-1, groups.last + 1).float() + 0.003).log(),
        ]
        others = self.others.gather(1, groups.last[..., None].expand(-1, -1, 3))
        return [
            (time + 0.01).log(),
            time.asinh(),
            (time * self.now / self.until).clamp(max=4),
            (time - before + 1e-3).log() / 3 + 1,
            (self.until / self.now).log().expand_as(time),
            *(number * self.known.gather(-1, groups.last) for number in rates),
            *others.isfinite().float().unbind(-1),
            *others.unbind(-1),
            *(4 * (others - self.others_now)).unbind(-1),
        ]


def _beside(clock: _Clock, other: _Clock, points: Tensor, frame: Frame) -> list[Tensor]:
    """Four numbers on how a context run stood at the steps of the forecast run's points."""
    time = clock.edges.gather(-1, points + 1)
    steps, finite = other.edges[:, 1:], other.tracks.value.isfinite()
    values = _interpolate(functional.pad(time, (0, 1), value=1.0), steps, _filled(other.tracks.value))
    there = time <= 1.001 * (steps * finite).amax(-1, keepdim=True)
    ratio = (other.mean_rate(0.95 * time, time) + 0.01) / (clock.mean_rate(0.95 * time, time) + 0.01)
    numbers = [
        torch.ones_like(time),
        frame.squash(values[:, :-1]),
        ((values[:, :-1] - values[:, -1:]) / frame.scale).asinh(),
        ratio.log() * clock.known.gather(-1, points),
    ]
    return [number.where(there & finite.any(-1, keepdim=True), 0) for number in numbers]


def _block(numbers: list[Tensor], present: Tensor) -> Tensor:
    """Numbers that a part of the sequence lacks come last, and are zero."""
    stacked = torch.stack([number.expand_as(present) for number in numbers], -1).nan_to_num(0, 0, 0)
    return functional.pad(stacked.clamp(-WIDEST, WIDEST) * present[..., None], (0, FEATURES - len(numbers)))


def _context(
    context: Tracks, clock: _Clock, frame: Frame, whole: list[Tensor], points: Tensor
) -> tuple[Tensor, Tensor]:
    """The context runs' own tokens, and (batch, 4 * CONTEXT_RUNS, points) on how they stood at `points`."""
    batch, clock, frame = len(points), clock.for_each_run(), Frame(*map(_for_each_run, frame))
    other = _Clock(context.map(lambda field: field.flatten(0, 1)), clock.now, clock.until, clock)
    groups = _Groups(~other.tracks.value.isnan())
    numbers = [
        *map(_for_each_run, whole),
        *other.describe(groups, 0.0),
        *[torch.zeros_like(clock.now)] * (4 * CONTEXT_RUNS),
        *_levels(groups, other.tracks.value, frame),
    ]
    beside = torch.stack(_beside(clock, other, _for_each_run(points), frame), 1)
    return _block(numbers, groups.present).view(batch, -1, FEATURES), beside.view(batch, 4 * CONTEXT_RUNS, -1)


def inputs_of(tracks: Tracks, now: Tensor, until: Tensor, context: Tracks | None = None) -> Inputs:
    """Ask how tracks (batch,) go on from step `now` to step `until`, both (batch, 1).

    Of the points after `now`, only the steps, the controls and which values are not NaN are read.
    `context` is (batch, CONTEXT_RUNS); a missing run has no values.
    """
    observed = tracks.step <= now
    past = _Groups(observed & tracks.value.isfinite())
    future = _Groups(~observed & (tracks.step <= until) & ~tracks.value.isnan())
    linear = (tracks.kind == Kind.LINEAR)[:, None]
    frame, clock = _frame(past, tracks.value, linear), _Clock(tracks, now, until)
    # The companion may have been measured at other points than the metric.
    companion = _filled(tracks.companion.where(observed, torch.nan))
    companion_frame = _frame(past, companion, linear)
    odds = (tracks.kind == Kind.ODDS)[:, None]
    absolute = (clock.known | ~observed).all(-1, keepdim=True)
    whole = [
        torch.ones_like(now),
        linear.float(),
        odds.float(),
        odds * frame.anchor / 2,
        tracks.split[:, None],
        now.clamp(0.5, 1e6).log() / 3 - 2,  # counts of tokens or samples go far beyond those of updates
        absolute * (clock.peak / 1e-3).log() / 3,
    ]
    blocks, beside = [], now.new_zeros((len(now), 4 * CONTEXT_RUNS, 2 * TOKENS))
    if context is not None:
        block, beside = _context(context, clock, frame, whole, torch.cat([past.last, future.last], -1))
        blocks.append(block)
    beside_past, beside_future = (half.unbind(1) for half in beside.split(TOKENS, -1))
    paired = _levels(past, companion, companion_frame)
    gap = (5 * (past.reduce(companion, "mean") - past.reduce(tracks.value, "mean"))).asinh() * paired[0]
    seen = [*_levels(past, tracks.value, frame), past.count.log() / 2, gap, *paired[:2], *paired[5:]]
    blocks.append(_block([*whole, *clock.describe(past, 0.0), *beside_past, *seen], past.present))
    blocks.append(_block([*whole, *clock.describe(future, 1.0), *beside_future], future.present))
    return Inputs(torch.cat(blocks, 1), frame, future.last, future.present)
