"""What real runs tell the recipes: the frame of the job, the forecaster's data, and where good runs lie."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foretune.control.frame import Frame, OwnShape
from foretune.forecasting.series import SeriesData
from foretune.learning.race import loss_of
from foretune.records.curve import Curve, Floats
from foretune.records.intervals import interval_means
from foretune.records.trial import Config, State, Trial
from foretune.space import Choice, Space
from foretune.space.levels import Control
from foretune.study.study import Study

_MOST_METRICS = 4
_MOST_INTERVALS, _PAPER_INTERVALS = 32, 100
_KNOTS = 4
_MOST_PIECES = 256  # of a recorded shape
_SAME_SHAPE = 0.02  # of the peak; a run with no bound optimiser only records estimates of its mean rates
_OF_TRAINING = re.compile(r"loss|acc|error|perplexity|ppl", re.IGNORECASE)  # as opposed to times and counters
_OF_TEST = re.compile(r"(?<![a-z])test", re.IGNORECASE)


def frame_of(study: Study, trial: Trial, decays: bool) -> Frame:
    """The frame around a complete run with a plain schedule. Decisions fall on its reports."""
    curve, objective, space = trial.curve, study.objectives[0], study.space
    assert study.steps is not None
    ends = np.unique(curve.series(objective.name)[0])
    ends = ends[ends > 0]
    if len(ends) > (_MOST_INTERVALS if decays else _PAPER_INTERVALS):
        ends = np.unique(ends[np.searchsorted(ends, ends[-1] * (np.arange(1, 21) / 20))])

    def helps(name: str) -> bool:
        steps, values = curve.series(name)
        throughout = steps[0] <= ends[0] and steps[-1] >= ends[-1] and np.isfinite(values).all()
        return bool(throughout and _OF_TRAINING.search(name) and not _OF_TEST.search(name))

    others = [name for name in curve.metric_names if name != objective.name and helps(name)]
    metrics = [objective.name, *others][:_MOST_METRICS]
    start = {name: trial.config[name] for name in space.live if name in trial.config}
    data = SeriesData.from_curves([curve], metrics, list(start), steps=ends)
    rates = (
        data.controls[0, :, list(start).index("lr")] / start["lr"] if start.get("lr") else np.ones(len(ends))
    )
    frame = Frame(
        controls=[Control.of(name, space.parameters[name]) for name in start],
        start=start,
        metrics=metrics,
        objective=objective,
        steps=study.steps,
        ends=ends.tolist(),
        typical=np.nan_to_num(data.values[0]).tolist(),
        rate_shares=np.maximum(rates, 1e-9).tolist(),
        static=static_of(space, trial.config),
        decays=decays,
    )
    return replace(frame, own_shape=_own_shape(frame, curve)) if start.get("lr") else frame


def _own_shape(frame: Frame, curve: Curve) -> OwnShape | None:
    """The run's mean rates between its reports, unless they are those of the shape that it was given."""
    ends = np.unique(curve.control("lr")[0])
    ends = ends[ends > 0]
    ends = ends[np.linspace(0, len(ends) - 1, min(len(ends), _MOST_PIECES)).round().astype(int)]
    shares = interval_means(*curve.control("lr"), ends) / frame.start["lr"]
    if np.allclose(shares, frame.mean_shape(ends), rtol=0, atol=_SAME_SHAPE):
        return None
    return OwnShape((ends / frame.steps).tolist(), np.maximum(shares, 1e-9).tolist(), frame.steps)


def static_of(space: Space, config: Config) -> list[float]:
    return [
        parameter.encode(config[name])
        for name, parameter in space.parameters.items()
        if name in config and not (parameter.live or isinstance(parameter, Choice))
    ]


def branch_of(space: Space, config: Config) -> dict[str, object]:
    """The choices of a config, and which other parameters are active. Runs of one branch are comparable."""
    return {
        name: value if isinstance(space.parameters[name], Choice) else ... for name, value in config.items()
    }


def series_of(space: Space, frame: Frame, trials: Sequence[Trial]) -> SeriesData | None:
    """The runs that hold at least one interval of the frame. Those that diverged are among them."""

    def usable(trial: Trial) -> bool:
        curve = trial.curve
        if trial.state is State.FAILED or not {*frame.metrics, *frame.names} <= {
            *curve.metric_names,
            *curve.control_names,
        }:
            return False
        blown = trial.state is State.DIVERGED or not np.isfinite(curve.series(frame.objective.name)[1]).all()
        return blown or min(curve.series(name)[0][-1] for name in frame.metrics) >= frame.ends[0]

    if not (kept := list(filter(usable, trials))):
        return None
    static = np.array([static_of(space, trial.config) for trial in kept])
    curves = [_marked(trial, frame) for trial in kept]
    return SeriesData.from_curves(curves, frame.metrics, frame.names, static, frame.ends)


def _marked(trial: Trial, frame: Frame) -> Curve:
    """A run that was stopped as it blew up is still finite, and would pass for a short, healthy one."""
    if trial.state is not State.DIVERGED:
        return trial.curve
    curve = trial.curve.until(trial.curve.last_step)
    curve.append(curve.last_step, {frame.objective.name: np.nan})
    return curve


def anchor_of(frame: Frame, groups: Sequence[Sequence[Trial]]) -> Floats | None:
    """The mean path of levels over the best of each group of runs, weighted by rank as in CMA-ES."""
    curves, weights = [], []
    for trials in groups:
        whole = [t for t in trials if t.state is State.COMPLETE and t.curve.last_step >= frame.ends[-1]]
        best = sorted(whole, key=lambda trial: loss_of(trial, frame.objective))[: max(len(trials) // 4, 3)]
        curves += [trial.curve for trial in best]
        weights += [np.log((len(best) + 1) / rank) for rank in range(1, len(best) + 1)]
    if not curves:
        return None
    data = SeriesData.from_curves(curves, frame.metrics[:1], frame.names, steps=frame.ends)
    return np.average(frame.levels_applied(data.controls), axis=0, weights=weights)


def smooth_noise(frame: Frame, generator: np.random.Generator) -> Floats:
    """(intervals, controls): straight lines between a few normal draws.

    Independent noise in each interval averages out within a run, and tells little about slow trends.
    """
    knots = generator.standard_normal((len(frame.controls), _KNOTS))
    times = np.linspace(0, _KNOTS - 1, len(frame.ends))
    return np.stack([np.interp(times, np.arange(_KNOTS), draws) for draws in knots], -1)
