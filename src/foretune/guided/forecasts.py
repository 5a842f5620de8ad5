"""Forecasts of a study's runs, with finished siblings as context. Each is a function of the trials alone."""

import dataclasses
import functools
import math
from collections import OrderedDict
from collections.abc import Sequence

import numpy as np

from foretune.forecasting.pretrained.scale import Scale
from foretune.guided.outlook import Outlook
from foretune.guided.plans import plan_of
from foretune.records.curve import Curve, Floats
from foretune.records.protocols import Forecaster, Plan
from foretune.records.trial import Objective, Search
from foretune.stoppers.tracks import Track

_CONTEXT = 3
_NEIGHBOURS = 8
_SAMPLES = 512
_KEPT = 2048
_DOUBT_OF_GAIN, _DOUBT_UNPLANNED = 0.2, 0.45  # shares of the gain that is forecast


class ForecastError(Exception):
    """The forecaster raised an error."""


class Forecasts:
    """One study's forecasts. Those of the network are kept, since each takes some 20 ms."""

    def __init__(self, forecaster: Forecaster | None) -> None:
        self._forecaster = forecaster
        self._kept: OrderedDict[tuple, Outlook | None] = OrderedDict()

    def network(self, past: Track, index: int, siblings: Sequence[Track], search: Search) -> Outlook | None:
        """For objective number `index`, from the points of `past`. None if the forecaster has no answer."""
        if len(past.steps) < 2 or past.steps[0] == past.steps[-1] or not siblings:
            return None
        context = _nearest(past, index, siblings, _CONTEXT)
        # A run that was started again may have gone differently, so its number alone does not name its curve.
        key = index, *((one.trial.number, one.steps[-1], one.losses[-1, index]) for one in (past, *context))
        if key not in self._kept:
            self._kept[key] = self._ask(past, index, context, search)
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
        self._kept.move_to_end(key)
        return self._kept[key]

    def _ask(self, past: Track, index: int, context: Sequence[Track], search: Search) -> Outlook | None:
        objective, trial = search.objectives[index], past.trial
        curve, others = trial.curve.until(past.steps[-1]), [one.trial.curve for one in context]
        try:
            scale = _scale(objective, index, [past, *context])
            plan = plan_of(trial, curve, others, search)
            outlook = Outlook.of(scale, self._finals(curve, objective, others, plan, search))
        except Exception as error:  # whatever it is, the training that waits for this answer is worth more
            raise ForecastError(f"{type(error).__name__}: {error}") from error
        if outlook is None:
            return None
        # Siblings that all gained alike make the network too sure that this run will gain no more. With no
        # plan, it cannot even tell a bad run from one whose high rate is yet to decay.
        doubt = _DOUBT_UNPLANNED if plan is None else _DOUBT_OF_GAIN
        gain = max(scale.forward(objective.sign * past.losses[-1:, index])[0] - outlook.centre, 0)
        return dataclasses.replace(outlook, below=math.hypot(outlook.below, doubt * gain))

    def _finals(
        self, curve: Curve, objective: Objective, context: list[Curve], plan: Plan | None, search: Search
    ) -> Floats:
        from foretune.forecasting.pretrained.model import PretrainedForecaster

        forecaster = self._forecaster or PretrainedForecaster.shipped()
        sample = forecaster.sample
        if isinstance(forecaster, PretrainedForecaster):
            sample = functools.partial(forecaster.sample, last=1)
        paths = sample(
            curve,
            objective.name,
            until=float(search.steps or 0),
            plan=plan,
            maximize=objective.maximize,
            context=context,
            samples=_SAMPLES,
        )
        return paths.values[:, -1]


def by_analogy(past: Track, index: int, siblings: Sequence[Track], search: Search) -> Outlook:
    """With no network: the run gains what the siblings most like it gained from the same step."""
    objective, step = search.objectives[index], past.steps[-1]
    near = _nearest(past, index, siblings, _NEIGHBOURS)
    scale = _scale(objective, index, [past, *near])
    ours = scale.forward(objective.sign * past.smoothed().losses[-1:, index])[0]
    ends = [(one.smoothed().at(step)[index], one.losses[-1, index]) for one in near]
    theirs, finals = scale.forward(objective.sign * np.array(ends)).T
    gains = finals - theirs
    # Few siblings say little of how gains vary, and those far from the run say little of its own.
    variance = gains.var() + (gains.mean() / 2 / len(near)) ** 2 + (np.abs(ours - theirs).min() / 5) ** 2
    return Outlook.around(scale, float(ours + np.median(gains)), float(np.sqrt(variance)))


def ending_as(sibling: Track, search: Search) -> list[Outlook]:
    """For each objective, the certainty of a sibling's result."""
    outlooks = []
    for index, objective in enumerate(search.objectives):
        scale = _scale(objective, index, [sibling])
        outlooks.append(
            Outlook.around(scale, scale.forward(objective.sign * sibling.losses[-1:, index])[0], 0)
        )
    return outlooks


def _scale(objective: Objective, index: int, tracks: Sequence[Track]) -> Scale:
    losses = np.concatenate([track.losses[:, index] for track in tracks])
    return Scale.of(objective.name, objective.sign * losses, objective.maximize)


def _nearest(past: Track, index: int, siblings: Sequence[Track], count: int) -> list[Track]:
    """The siblings that were closest to the run over the later half of its steps so far."""
    steps = np.linspace(max(past.steps[0], past.steps[-1] / 2), past.steps[-1], 8)
    ours, *theirs = (np.interp(steps, one.steps, one.losses[:, index]) for one in (past, *siblings))
    distances = np.abs(np.array(theirs) - ours).mean(axis=1)
    return [siblings[place] for place in np.argsort(distances, kind="stable")[:count]]
