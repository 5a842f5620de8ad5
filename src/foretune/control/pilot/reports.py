"""A run's reports as the pilot reads them: two series of bounded size, and signs of trouble."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from foretune.control.pilot.features import BINS, error_rate
from foretune.records.curve import Curve, Floats
from foretune.records.trial import Objective

_HELD_OUT_LOSS = re.compile(r"(val|valid|validation|eval|dev)\W?_?loss", re.IGNORECASE)
_TRAINING_LOSS = re.compile(r"(train(ing)?\W?_?)?loss", re.IGNORECASE)
_PATIENCE = 0.25  # of the run, in which a first held-out loss is still expected
_BLOW_UP = 10  # times the worst early loss
_EARLY = 3  # reports, or all of those in the first part of the run
_CHANGES = 3  # from one part of the run to the next, before a curve counts as flat or rising


@dataclass
class _Series:
    sums: list[float] = field(default_factory=lambda: [0.0] * BINS)
    counts: list[int] = field(default_factory=lambda: [0] * BINS)
    through: float = -1  # the step of the last report taken in
    early: float = 0  # the worst early value, or the last that raised an alarm
    troubled: bool = False

    def take(self, steps: Floats, values: Floats, length: int) -> None:
        new = (steps > self.through) & np.isfinite(values)
        self.through = float(steps[-1])
        self.early = float(values[new & (steps == 0)].max(initial=self.early))
        new &= steps > 0  # the forecaster never saw a loss from before training
        parts = np.clip(np.ceil(steps[new] * BINS / length).astype(int) - 1, 0, BINS - 1)
        # One at a time, so that the sums do not depend on when the run was saved.
        for part, value in zip(parts.tolist(), values[new].tolist(), strict=True):
            if not part or sum(self.counts) < _EARLY:
                self.early = max(self.early, value)
            self.sums[part] += value
            self.counts[part] += 1

    def means(self) -> Floats:
        return np.divide(self.sums, self.counts, out=np.full(BINS, np.nan), where=np.array(self.counts) > 0)


@dataclass(frozen=True)
class Reading:
    held_out: Floats
    training: Floats
    aim: int  # an index into `features.AIMS`
    remarks: list[str]  # on what was left out, and why
    strange: str | None  # why the curve gives no ground for a forecast


class Reports:
    def __init__(self, objective: Objective | None, steps: int) -> None:
        self._objective, self._steps = objective, steps
        self._series: dict[str, _Series] = {}
        self._metrics: list[str] = []
        self._names: tuple[str | None, str | None] = None, None

    def take(self, curve: Curve) -> None:
        for name in filter(None, self._roles(curve)):
            if curve.last(name) is not None:
                self._series.setdefault(name, _Series()).take(*curve.series(name), self._steps)

    def trouble(self, curve: Curve) -> str | None:
        """What the latest report shows to have gone wrong. It is said once, until the metric recovers."""
        found = None
        for name in filter(None, self._roles(curve)):
            if (value := curve.last(name)) is None or not curve.last_step:
                continue
            series = self._series.get(name) or self._series.setdefault(name, _Series())
            if math.isfinite(value):
                series.troubled = False
                if 0 < _BLOW_UP * series.early < value and self._shows_leaps(name):
                    found, series.early = f"{name} is {value:.4g}, up from {series.early:.4g}", value
            elif not (series.troubled or _is_placeholder(*curve.series(name))):
                found, series.troubled = f"{name} is {value}", True
        return found

    def _shows_leaps(self, name: str) -> bool:
        """A training loss may be that of one batch, which is often ten times that of another."""
        held_out = self._names[0]
        if name == held_out:
            return not self._is_maximized(name)
        has_better = held_out in self._series and not self._is_maximized(held_out)
        return not (has_better or self._is_maximized(name)) and sum(self._series[name].counts) >= _EARLY

    def read(self, curve: Curve, time: float) -> Reading:
        self.take(curve)
        remarks: list[str] = []
        held_out, training = self._names
        series = [self._losses(name, remarks) for name in self._names]
        if self._objective:
            aim = 2 if held_out is None else int("loss" not in held_out.lower() or self._objective.maximize)
        else:
            aim = 2 if held_out is None and training is not None and time > _PATIENCE else 0
        if not remarks and np.isnan(series).all():
            remarks.append("no loss has been reported")
        role, strange = int(aim == 2), None
        changes = np.diff(series[role][~np.isnan(series[role])])
        if len(changes) >= _CHANGES and not changes.any():
            strange, series[role] = f"{self._names[role]} is flat", np.full(BINS, np.nan)
        elif len(changes) >= _CHANGES and changes.min() > 0:
            strange = f"{self._names[role]} has only got worse"
        return Reading(series[0], series[1], aim, remarks, strange)

    def state(self) -> dict[str, Any]:
        return {name: vars(series) for name, series in self._series.items()}

    def restore(self, state: dict[str, Any]) -> None:
        self._series, self._metrics = {name: _Series(**series) for name, series in state.items()}, []

    def _roles(self, curve: Curve) -> tuple[str | None, str | None]:
        """The names of the held-out metric and of the training loss."""
        if (names := [*self._series, *curve.metric_names]) != self._metrics:
            self._metrics = names
            held_out, training = (
                next(filter(pattern.fullmatch, names), None) for pattern in (_HELD_OUT_LOSS, _TRAINING_LOSS)
            )
            if self._objective:
                name = self._objective.name
                of_training = "train" in name.lower() or _TRAINING_LOSS.fullmatch(name)
                held_out, training = (None, name) if of_training else (name, training)
            self._names = held_out, training
        return self._names

    def _is_maximized(self, name: str) -> bool:
        return self._objective == Objective(name, maximize=True)

    def _losses(self, name: str | None, remarks: list[str]) -> Floats:
        """The metric as a positive number that falls, which is all that the forecaster knows."""
        if name not in self._series:
            return np.full(BINS, np.nan)
        values = self._series[name].means()
        least, most = np.fmin.reduce(values), np.fmax.reduce(values)
        if self._is_maximized(name):
            values = error_rate(values / (100 if most > 1 else 1)) if least >= 0 and most <= 100 else -values
        if (values < 0).any():
            remarks.append(f"{name} is left out, as it is no positive loss and no accuracy")
            return np.full(BINS, np.nan)
        return np.maximum(values, 1e-30)


def _is_placeholder(steps: Floats, values: Floats) -> bool:
    """Whether a metric is only not measured yet: programs report infinity for that, or NaN at step 0."""
    return not steps[-1] or bool(np.isinf(values).all())
