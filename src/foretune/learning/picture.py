"""Works out what the picture in a search's report shows."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from foretune.control.policy import Policy
from foretune.forecasting.series import SeriesForecaster
from foretune.learning.corpus import series_of
from foretune.learning.race import loss_of
from foretune.learning.recipes import LEARNED, Learned
from foretune.learning.runs import own_trials
from foretune.plots.learning import Band, Picture
from foretune.records.curve import Floats
from foretune.records.trial import State, Trial

Compared = Mapping[str, Sequence[Trial]]


def picture_of(learned: Learned, compared: Compared, summary: Mapping[str, Any]) -> Picture:
    policy, forecaster, trials = learned.candidates[LEARNED], learned.forecaster, own_trials(learned.study)
    frame, ends = policy.frame, learned.policy.frame.ends
    seen, control = len(ends) // 4, "lr" if "lr" in policy.start else frame.names[0]
    table = None if compared else policy.export()
    return Picture(
        summary=summary,
        policy=LEARNED,
        compared=compared,
        bands=None if forecaster is None else list(_bands(learned, forecaster, compared, seen)),
        calibrated=forecaster is None or bool((forecaster.stretch != 1).any()),
        forecast_from=ends[seen - 1] if seen else None,
        control=control,
        planned=(table["steps"], table[control]) if table else None,
        edges=[0, *frame.ends],
        multiples=_multiples(policy, compared.get(LEARNED, ())),
        base="the scheduler" if frame.own_shape else "warm-up and decay" if frame.decays else None,
        stages=[trial.tags["stage"].rstrip(" 0123456789") for trial in trials],
        losses=np.array([loss_of(trial, policy.objective) for trial in trials]),
    )


def _bands(learned: Learned, forecaster: SeriesForecaster, compared: Compared, seen: int) -> Iterator[Band]:
    """For the first complete run of each schedule, from its first `seen` intervals."""
    for name in sorted(compared, key=lambda name: name != LEARNED):
        complete = [trial for trial in compared[name] if trial.state is State.COMPLETE]
        data = series_of(learned.study.space, learned.policy.frame, complete[:1])
        if data is not None and len(data.steps) > seen:
            paths = forecaster.simulate(data.controls, data.static, data.values[:, :seen], samples=400)
            quantiles = np.nanquantile(paths[0, :, :, 0], [0.05, 0.5, 0.95], axis=0)
            yield Band(name, data.steps, quantiles, data.values[0, :, 0])


def _multiples(policy: Policy, trials: Sequence[Trial]) -> dict[str, Floats]:
    frame, multiples = policy.frame, {}
    seen = [(frame.observe(t.curve, frame.steps), t.seed) for t in trials] or [(np.array(frame.typical), 0)]
    levels = np.mean([policy.decide(*run)[1][1:] for run in seen], axis=0) - frame.first_levels
    for control, path in zip(frame.controls, levels.T, strict=True):
        name, start = control.name, f"from {frame.start[control.name]:.2g}"
        label = f"1 - {name} ({name} {start})" if control.complement else f"{name} ({start})"
        multiples[label] = np.exp(path)
    return multiples
