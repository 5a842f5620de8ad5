"""The public face of a forecaster of series: fit, sample, refit, save and load."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foretune.errors import UnknownNameError, UsageError
from foretune.forecasting import files
from foretune.forecasting.defaults import torch_defaults
from foretune.forecasting.fitting import History, Progress
from foretune.forecasting.series.calibration import measure_stretch, no_stretch, stretch_paths
from foretune.forecasting.series.data import SeriesData, on_grid
from foretune.forecasting.series.decoder import Decoder
from foretune.forecasting.series.encoder import Encoder
from foretune.forecasting.series.layouts import build_model, new_model
from foretune.forecasting.series.rollout import Rollout, as_tensor, simulate
from foretune.forecasting.series.training import fit_model, split, training_for
from foretune.records.curve import Curve, Floats
from foretune.records.intervals import midpoints
from foretune.records.protocols import Paths, Plan

_KIND, _FORMAT = "series forecaster", 1
_EXAMPLES = 16  # schedules of the fitted runs, kept to stand in for controls that are not known
_MAX_VALUES = 2**27


class SeriesForecaster(nn.Module):
    """Samples how a multivariate series goes on, under given controls. Make one with `fit` or `load`."""

    stretch: Tensor
    examples: Tensor

    def __init__(
        self, model: Decoder, metric_names: Sequence[str], control_names: Sequence[str], steps: Any
    ) -> None:
        super().__init__()
        self.model, self.metric_names, self.control_names = model, tuple(metric_names), tuple(control_names)
        self.steps: Floats = np.array(steps, dtype=np.float64)
        self.history = History()
        self.register_buffer("stretch", no_stretch(len(metric_names)))
        self.register_buffer("examples", torch.zeros(_EXAMPLES, self.points, len(control_names)))

    @property
    def encoder(self) -> Encoder:
        return self.model.encoder

    @property
    def points(self) -> int:
        return len(self.steps)

    @classmethod
    @torch_defaults()
    def fit(
        cls,
        data: Any,
        controls: Any = None,
        static: Any = None,
        *,
        updates: int | None = None,
        batch: int = 16,
        rate: float = 6e-3,
        held_out: float = 0.12,
        calibration: float = 0.1,
        seed: int = 0,
        device: str | torch.device = "cpu",
        progress: Progress | None = None,
        **sizes: Any,
    ) -> "SeriesForecaster":
        """Fit to a `SeriesData`, to curves, or to an array (runs, points, metrics) with its controls.

        `held_out` and `calibration` are the shares of the runs that pick the weights and that set the width
        of intervals. `sizes` are `layout` ("interval" or "paper"), `layers`, `width`, `heads`, `base`,
        `digits` and `beta`.
        """
        data = _as_data(data, controls, static)
        if not np.isfinite(data.values).any():
            raise UsageError("every run diverged at its first point: there is nothing to fit")
        rows, stop, calibrate = split(data, held_out, calibration)
        self = cls(new_model(data, seed=seed, **sizes), data.metric_names, data.control_names, data.steps)
        chosen = np.random.default_rng(seed).choice(
            np.flatnonzero(data.lengths == data.lengths.max()), _EXAMPLES
        )
        self.examples[:] = self.encoder.control_scale(torch.tensor(data.controls[chosen]))
        self.to(_device(device))
        chances = np.bincount(rows, minlength=len(data)).astype(np.float64)
        training = training_for(len(rows), updates, rate)
        self.history = fit_model(self.model, data, chances, stop, training, batch, seed, progress)
        if len(calibrate):
            self.calibrate(data[calibrate], seed=seed)
        return self

    @torch_defaults()
    def refit(
        self,
        old: Any,
        new: Any = None,
        *,
        new_share: float = 0.3,
        updates: int | None = None,
        batch: int = 16,
        rate: float = 3e-3,
        held_out: float = 0.12,
        calibration: float | None = None,
        seed: int = 0,
        progress: Progress | None = None,
    ) -> "SeriesForecaster":
        """More updates, in place, with `new_share` of each batch from the `new` runs. The scales stay.

        Only new runs are held out, for the old may have been trained on. By default a tenth of them renew the
        calibration, if there is one.
        """
        if not 0 < new_share < 1:
            raise UsageError(f"new_share must lie between 0 and 1, not {new_share}")
        if calibration is None:
            calibration = 0.1 if (self.stretch != 1).any() else 0
        data = self._matching(old)
        chances = np.full(len(data), (1 - new_share) / len(data))
        stop = calibrate = np.zeros(0, dtype=np.int64)
        if new is not None:
            fresh = self._matching(new)
            rows, stop, calibrate = (part + len(data) for part in split(fresh, held_out, calibration))
            data, chances = data + fresh, np.pad(chances, (0, len(fresh)))
            chances[rows] = new_share / len(rows)
        training = training_for(int((chances > 0).sum()), updates, rate, length=0.5)
        self.history = fit_model(self.model, data, chances, stop, training, batch, seed, progress)
        if len(calibrate):
            self.calibrate(data[calibrate], seed=seed)
        return self

    @torch_defaults()
    def calibrate(self, data: Any, *, seed: int = 0) -> None:
        """Set the width of intervals from runs that the forecaster was not fitted on."""
        self.stretch[:] = measure_stretch(self.model, self._matching(data), seed)

    def rollout(
        self, batch: int, static: Any = None, prefix: tuple[Any, Any] | None = None, seed: int = 0
    ) -> Rollout:
        """Runs to simulate in a closed loop, from nothing or from a `prefix` of (values, controls)."""
        return Rollout(self.model, batch, static, prefix, seed)

    @torch_defaults()
    def simulate(
        self,
        controls: Any = None,
        static: Any = None,
        prefix: Any = None,
        *,
        points: int | None = None,
        samples: int = 100,
        seed: int = 0,
        calibrated: bool = True,
    ) -> Floats:
        """Paths (runs, samples, points, metrics) that start with `prefix` (runs, seen, metrics), if any.

        `controls` (runs, points, controls) cover the prefix too. A path is NaN from where it diverges.
        """
        shape = self.encoder.shape
        if controls is None and shape.controls:
            raise UsageError(
                f"this forecaster needs the controls {list(self.control_names)}: pass their values"
            )
        if controls is None:
            controls = np.zeros((1, self.points if points is None else max(points, 0), 0))
        settings = as_tensor(self.model, "controls", controls, (None, None, shape.controls))[:, :points]
        seen = as_tensor(
            self.model,
            "prefix",
            np.zeros((1, 0, shape.metrics)) if prefix is None else prefix,
            (None, None, shape.metrics),
        )
        features = None if static is None else as_tensor(self.model, "static", static, (None, shape.static))
        runs = max(len(settings), len(seen), 1 if features is None else len(features))
        length = settings.shape[1]
        if not max(seen.shape[1], 1) <= length <= self.points:
            raise UsageError(
                f"cannot sample {length} points after a prefix of {seen.shape[1]}: "
                f"they include the prefix, and the forecaster was fitted on {self.points}"
            )
        if not 0 < runs * samples * length * shape.metrics <= _MAX_VALUES:
            raise UsageError(f"{samples} samples of {runs} runs must make 1 to 2**27 values: change either")
        paths = simulate(
            self.model,
            as_tensor(self.model, "controls", settings, (runs, None, shape.controls)),
            None if features is None else as_tensor(self.model, "static", features, (runs, shape.static)),
            as_tensor(self.model, "prefix", seen, (runs, None, shape.metrics)),
            samples,
            seed,
        )
        if calibrated:
            stretch_paths(self.model, self.stretch, paths, seen.shape[1])
        return paths.numpy()

    @torch_defaults()
    def sample(
        self,
        curve: Curve,
        metric: str,
        *,
        until: float,
        plan: Plan | None = None,
        maximize: bool = False,
        context: Sequence[Curve] = (),
        samples: int = 1000,
        seed: int = 0,
    ) -> Paths:
        """The `Forecaster` protocol. Fitting has already told what a direction or siblings could."""
        if metric not in self.metric_names:
            raise UnknownNameError(
                f"this forecaster has no metric {metric!r}; it has: {', '.join(self.metric_names)}"
            )
        if until > self.steps[-1]:
            raise UsageError(
                f"this forecaster was fitted up to step {self.steps[-1]:g}: it cannot reach {until:g}"
            )
        for what, needed, found in (
            ("metrics", self.metric_names, curve.metric_names),
            ("controls", self.control_names, curve.control_names),
        ):
            if len(curve) and not set(needed) <= set(found):
                files.require_names("this forecaster", what, needed, found)
        grid = self.steps[: np.searchsorted(self.steps, until) + 1]
        values, past = np.zeros((0, len(self.metric_names))), np.zeros((0, len(self.control_names)))
        if len(curve):
            values, past = on_grid(curve, self.metric_names, self.control_names, grid)
        controls = self._future_controls(past, grid, plan)
        each = -(-samples // len(controls))
        paths = torch.from_numpy(
            self.simulate(controls, prefix=values, samples=each, seed=seed, calibrated=False)
        )
        paths = paths.transpose(0, 1).flatten(0, 1)[None, :samples]
        stretch_paths(self.model, self.stretch, paths, len(values))
        drawn = paths[0, :, :, self.metric_names.index(metric)].numpy()
        if len(grid) > 1 and until < grid[-1]:
            share = (until - grid[-2]) / (grid[-1] - grid[-2])
            drawn[:, -1] = (1 - share) * drawn[:, -2] + share * drawn[:, -1]
        first = min(int(np.searchsorted(grid, curve.last_step, "right")) if len(curve) else 0, len(grid) - 1)
        return Paths(np.append(grid[first:-1], until), drawn[:, first:])

    def _future_controls(self, past: Floats, grid: Floats, plan: Plan | None) -> Floats:
        """(schedules, points, controls). What the plan leaves open moves as it did in the fitted runs."""
        seen, scale = len(past), self.encoder.control_scale
        scaled = self.examples[:, : len(grid)].clone()
        if seen:
            scaled += scale(torch.tensor(past[-1], device=scaled.device)) - scaled[:, seen - 1 : seen]
        controls = scale.inverse(scaled.nan_to_num(0)).cpu().numpy()
        updates = np.floor(midpoints(np.append(min(grid[0], 0), grid[:-1]), grid, 64))
        planned = plan(updates.ravel()) if plan else {}
        for column, name in enumerate(self.control_names):
            if name in planned:
                controls[:, :, column] = np.reshape(planned[name], updates.shape).mean(1)
        controls[:, :seen] = past
        return controls[:1] if set(self.control_names) <= set(planned) else controls

    def save(self, folder: files.Folder) -> Path:
        description = {
            "shape": self.encoder.description,
            "metrics": self.metric_names,
            "controls": self.control_names,
            "steps": self.steps.tolist(),
        }
        return files.save(
            folder, kind=_KIND, version=_FORMAT, tensors=self.state_dict(), description=description
        )

    @classmethod
    def load(
        cls,
        folder: files.Folder,
        metric_names: Sequence[str] | None = None,
        control_names: Sequence[str] | None = None,
        device: str | torch.device = "cpu",
    ) -> "SeriesForecaster":
        """Given names, a forecaster that was made for others is refused."""
        tensors, stored = files.load(folder, kind=_KIND, version=_FORMAT)
        self = files.restore(
            folder,
            lambda: cls(build_model(stored["shape"]), stored["metrics"], stored["controls"], stored["steps"]),
            tensors,
        )
        files.require_names(folder, "metrics", self.metric_names, metric_names)
        files.require_names(folder, "controls", self.control_names, control_names)
        return self.to(_device(device))

    def _matching(self, data: Any) -> SeriesData:
        """Runs with this forecaster's columns and steps, or a refusal."""
        if _are_curves(data):
            unknown = np.full((len(data), self.encoder.shape.static), np.nan)
            return SeriesData.from_curves(data, self.metric_names, self.control_names, unknown, self.steps)
        data = _as_data(data, None, None)
        if (
            (data.metric_names, data.control_names) != (self.metric_names, self.control_names)
            or data.static.shape[1] != self.encoder.shape.static
            or not np.array_equal(data.steps, self.steps[: len(data.steps)])
        ):
            raise UsageError(
                f"{data} does not match {self}: give the same columns, in order, at the same steps"
            )
        return data

    def __repr__(self) -> str:
        return (
            f"SeriesForecaster({self.points} points to step {self.steps[-1]:g}, "
            f"metrics={list(self.metric_names)}, controls={list(self.control_names)}, "
            f"{self.encoder.shape.static} static)"
        )


def _are_curves(data: Any) -> bool:
    return isinstance(data, Sequence) and len(data) > 0 and all(isinstance(run, Curve) for run in data)


def _as_data(data: Any, controls: Any, static: Any) -> SeriesData:
    if isinstance(data, SeriesData) and controls is None and static is None:
        return data
    if _are_curves(data) and controls is None:
        return SeriesData.from_curves(data, static=static)
    if isinstance(data, SeriesData) or _are_curves(data):
        raise UsageError("curves and SeriesData carry their own controls: pass controls= only with an array")
    return SeriesData(data, controls, static)


def _device(name: str | torch.device) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise UsageError(f"there is no device {name!r}: use 'cpu' or 'cuda'") from error
    if device.type != "cpu" and not (
        device.type == "cuda" and (device.index or 0) < torch.cuda.device_count()
    ):
        raise UsageError(f"the device {str(device)!r} is not available here: use 'cpu'")
    return device
