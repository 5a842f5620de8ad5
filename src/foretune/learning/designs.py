"""A design: a config, and a few numbers that shape its schedule. The default recipe searches among these."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from foretune.control.frame import Frame
from foretune.control.policy import Policy
from foretune.errors import UsageError
from foretune.learning.corpus import static_of
from foretune.records.curve import Curve, Floats
from foretune.records.intervals import interval_means, midpoints
from foretune.records.trial import Config
from foretune.schedules import Linear
from foretune.space import Choice, Space
from foretune.space.levels import Control

RATE, WARMUP, BEND = "lr", "warm-up", "bend"
WARMUPS = (0.01, 0.4)  # the shortest and the longest, as shares of the run
_LONGEST_HOLD = 0.8
_STEEPEST = 3.0  # of a ramp, in levels over the whole run
_SLACK = 0.02  # of a range: how far outside it a fitted value may fall
_PIECES = 20  # of a recorded curve


def family_of(name: str) -> str:
    """Controls of one family share a ramp, so that nine dropouts cost the search one dimension."""
    return next((word for word in ("dropout", "weight_decay") if word in name), name)


def reach_of(control: Control) -> float:
    """How far a control's level moves under a ramp of 1."""
    return min(float(np.ptp(control.limits)) / 2, _STEEPEST)


def rate_shares(warmup: Floats | float, bend: Floats | float, times: Floats) -> Floats:
    """The rate over its peak at `times` in [0, 1]. A design's policy follows this as its actions allow."""
    decay = (1 - warmup) * (1 - _LONGEST_HOLD * np.maximum(bend, 0))
    rise, fall = np.minimum(times / warmup, 1), np.minimum((1 - times) / decay, 1)
    return rise * fall * np.exp(_STEEPEST * np.minimum(bend, 0) * times)


def mean_share(warmup: Floats | float, bend: Floats | float) -> Floats:
    return rate_shares(warmup, bend, (np.arange(32) + 0.5) / 32).mean(-1)


def middle_of(space: Space, given: Config) -> Config:
    """The given values, and the middle of the space for the rest where its constraints allow that."""
    middle = space.decode([0.5] * len(space)) | space.check(given, partial=True)
    active = {name: value for name, value in middle.items() if space.is_active(name, middle)}
    return space.complete(active if space.allows(active) else given, 0)


@dataclass(frozen=True)
class Design:
    """With only a config, it is the plain schedule: warm-up, linear decay, and all else held."""

    config: Config
    warmup: float = Linear().warmup
    bend: float = 0.0  # up to 1, a hold before the decay; down to -1, a decay that sags
    ramps: Mapping[str, float] = field(default_factory=dict)  # from -1 to 1, for each family of controls

    @property
    def is_plain(self) -> bool:
        return self == Design(self.config)

    def policy(self, space: Space, like: Frame) -> Policy:
        """The policy that follows this design, for the job whose reports `like` describes."""
        start = {name: self.config[name] for name in space.live if name in self.config}
        frame = replace(
            like,
            controls=[Control.of(name, space.parameters[name]) for name in start],
            start=start,
            static=static_of(space, self.config),
            warmup=self.warmup,
            hold=_LONGEST_HOLD * max(self.bend, 0.0),
        )
        ends = np.array(frame.ends, dtype=np.float64)
        frame = replace(frame, rate_shares=np.maximum(frame.mean_shape(ends), 1e-9).tolist())
        tilt = _STEEPEST * min(self.bend, 0.0)
        moves = [
            tilt if control.name == RATE else reach_of(control) * self.ramps.get(family_of(control.name), 0)
            for control in frame.controls
        ]
        last = np.clip(frame.first_levels + moves, *frame.limits)
        times = np.minimum((ends + np.append(0, ends[:-1])) / (2 * frame.steps), 1)
        anchor = frame.first_levels + times[:, None] * (last - frame.first_levels)
        return Policy(frame, anchor=anchor, temperature=0)


def design_of(space: Space, config: Config, curve: Curve, steps: float, clip: bool = False) -> Design | None:
    """The design nearest to what a run of `steps` recorded, with the middle of the space for what it did not.

    None if it lies outside the space, unless `clip`, or if it tells of no parameter at all.
    """
    values = {name: config[name] for name in space.names if name in config}
    ramps: dict[str, float] = {}
    shape: dict[str, float] = {}
    for name in space.live:
        at, cells = curve.control(name) if name in curve.control_names else (np.zeros(0), np.zeros(0))
        if not (known := np.isfinite(cells) & (at > 0)).any():
            continue
        control, at, length = Control.of(name, space.parameters[name]), at[known], max(steps, at[-1])
        ends = np.unique(at[np.linspace(0, len(at) - 1, _PIECES + 1).round().astype(int)])
        means, starts = interval_means(at, cells[known], ends), np.append(0, ends[:-1])
        if name == RATE:
            first, shape = _rate_of(means, starts / length, ends / length)
        elif np.ptp(levels := control.level(means)) > 1e-6:
            slope, level = np.polyfit((starts + ends) / (2 * length), levels, 1)
            first = float(control.value(level))
            ramps[family_of(name)] = float(np.clip(slope / (reach_of(control) or 1), -1, 1))
        else:
            first = float(means[0])
        # A config is exact, unless the run's schedule brought values of its own.
        if not np.isclose([first, means.max()], values.get(name, np.nan), rtol=0.15, atol=0).any():
            values[name] = first
    values = _inside(space, values, np.inf if clip else _SLACK)
    try:
        return Design(middle_of(space, values), ramps=ramps, **shape) if values else None
    except UsageError:  # it breaks a condition or a constraint of today's space
        return None


def _inside(space: Space, values: Config, slack: float) -> Config:
    """The nearest values that the space holds; none if one of them is further off than `slack`."""
    inside = {}
    for name, value in values.items():
        parameter = space.parameters[name]
        unit = parameter.encode(value)
        if not abs(unit - 0.5) <= 0.5 + slack:
            return {}
        is_held = isinstance(parameter, Choice) or (0 <= unit <= 1 and not parameter.step)
        inside[name] = value if is_held else parameter.decode(min(max(unit, 0), 1))
    return inside


def _rate_of(means: Floats, starts: Floats, ends: Floats) -> tuple[float, dict[str, float]]:
    """The peak and the shape that fit these mean rates best. Of equally good ones, the plain shape."""
    warmups, bends = np.array(list(product([0.05, 0.01, 0.1, 0.2, 0.4], [0, -1, -0.5, 0.3, 0.6, 1]))).T
    shares = rate_shares(warmups[:, None, None], bends[:, None, None], midpoints(starts, ends, 16)).mean(2)
    peaks = shares @ means / (shares**2).sum(1)
    best = np.argmin(np.round(((peaks[:, None] * shares - means) ** 2).sum(1) / (means @ means or 1), 3))
    return float(peaks[best]), {"warmup": float(warmups[best]), "bend": float(bends[best])}
