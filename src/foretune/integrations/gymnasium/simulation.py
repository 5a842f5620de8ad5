"""A forecaster in the place of the training function, so that an episode costs no training."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from foretune.errors import UsageError
from foretune.forecasting import files
from foretune.forecasting.series import SeriesForecaster
from foretune.integrations.gymnasium.environment import TrainingEnv, starting_config
from foretune.learning.corpus import static_of
from foretune.records.curve import Curve, Floats
from foretune.records.intervals import midpoints
from foretune.records.numbers import whole
from foretune.records.protocols import Forecaster, Schedule
from foretune.run import Run
from foretune.space import Parameter, Space


class SimulatedEnv(TrainingEnv):
    """A `TrainingEnv` whose metrics are drawn from a forecaster.

    A `SeriesForecaster` simulates whole runs, on its own steps and metrics. Any other goes on from `curve`,
    the start of a real run, to `steps` in `intervals` parts.
    """

    def __init__(
        self,
        forecaster: Forecaster,
        space: Mapping[str, Parameter] | Space,
        *,
        minimize: str | None = None,
        maximize: str | None = None,
        config: Mapping[str, Any] | None = None,
        base: Schedule | None = None,
        static: Sequence[float] | None = None,
        curve: Curve | None = None,
        steps: int | None = None,
        intervals: int = 20,
    ) -> None:
        options: dict[str, Any] = {"minimize": minimize, "maximize": maximize, "config": config, "base": base}
        space = Space(space)
        if isinstance(forecaster, SeriesForecaster) and curve is None:
            if static is None and forecaster.encoder.shape.static:
                static = static_of(space, starting_config(space, config))  # as `ft.learn` fits them
            whole_runs, names = partial(_roll_out, forecaster, static), forecaster.metric_names
            super().__init__(
                whole_runs, space, steps=steps or int(forecaster.steps[-1]), metrics=names, **options
            )
            files.require_names("the forecaster", "controls", forecaster.control_names, self.controls)
            files.require_names("the forecaster", "metrics", names, self.metrics)
            return
        if not isinstance(forecaster, Forecaster) or not isinstance(curve, Curve):
            raise UsageError(
                "pass a SeriesForecaster, or another forecaster with the start of a run as curve="
            )
        if (steps := whole("steps", steps, 1)) <= curve.last_step:
            raise UsageError(f"the curve has reached step {curve.last_step}: pass a larger steps=")
        ends = np.unique(np.linspace(curve.last_step, steps, whole("intervals", intervals, 1) + 1).round())
        latest = {name: curve.last(name) for name in space.live if name in curve.control_names}
        options["config"] = latest | dict(config or {})
        go_on = partial(_go_on, forecaster, curve, minimize or maximize or "", maximize is not None, ends[1:])
        super().__init__(go_on, space, steps=steps, **options)
        curve.series(self.objective.name)  # which refuses an unknown name


def _mean_controls(run: Run, end: float) -> dict[str, float]:
    updates = np.floor(midpoints(run.step, end, 64))
    return {name: float(values.mean()) for name, values in run.plan(updates).items()}


def _roll_out(forecaster: SeriesForecaster, static: Sequence[float] | None, run: Run) -> None:
    rollout = forecaster.rollout(1, static, seed=run.seed)
    for end in forecaster.steps.tolist():
        controls = _mean_controls(run, end)
        values = rollout.step([controls[name] for name in forecaster.control_names])[0].tolist()
        run.report(dict(zip(forecaster.metric_names, values, strict=True)), step=end)
        if run.should_stop:
            break


def _go_on(forecaster: Forecaster, start: Curve, metric: str, maximize: bool, ends: Floats, run: Run) -> None:
    curve, generator = start.until(start.last_step), np.random.default_rng(run.seed)
    # A run that logged no controls is taken to have had the starting ones.
    unlogged = {name: [value] * len(curve) for name, value in run.controls.items()}
    curve = Curve(curve.steps, curve.metrics, unlogged | curve.controls)
    run.report({metric: curve.last(metric)}, step=curve.last_step)
    for end in ends.tolist():
        seed = int(generator.integers(2**31))
        paths = forecaster.sample(
            curve, metric, until=end, plan=run.plan, maximize=maximize, samples=1, seed=seed
        )
        metrics = {metric: float(paths.values[0, -1])}
        curve.append(end, metrics, _mean_controls(run, end))
        run.report(metrics, step=end)
