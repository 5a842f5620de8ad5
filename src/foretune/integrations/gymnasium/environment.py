"""A training function as an environment: an episode is a run, and an action scales its live parameters."""

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from foretune.control.actions import FACTORS, limits_of, move
from foretune.errors import UsageError
from foretune.integrations.gymnasium.episode import Episode
from foretune.records.curve import Floats
from foretune.records.numbers import whole
from foretune.records.protocols import Schedule
from foretune.records.trial import Config
from foretune.run import Run
from foretune.schedules import Constant
from foretune.space import Parameter, Space
from foretune.space.levels import Control
from foretune.study.settings import read_objectives
from foretune.tasks import Task

Observation = NDArray[np.float32]

_REACH = 20.0  # of a metric's arcsinh: 2e8 in its own units


def starting_config(space: Space, given: Mapping[str, Any] | None) -> Config:
    """What is not given starts in the middle of its range."""
    given = space.check(given or {}, partial=True)
    return space.check(space.decode(space.encode(given)) | given)


class TrainingEnv(gymnasium.Env[Observation, NDArray[np.int64]]):
    """A built-in task, or `train(run)` with its space, length and objective. See docs/integrations.md."""

    def __init__(
        self,
        train: Task | Callable[[Run], Any],
        space: Mapping[str, Parameter] | Space | None = None,
        *,
        steps: int | None = None,
        minimize: str | None = None,
        maximize: str | None = None,
        metrics: Sequence[str] | None = None,
        config: Mapping[str, Any] | None = None,
        base: Schedule | None = None,
    ) -> None:
        objectives = read_objectives(minimize, maximize)
        if isinstance(task := train, Task):
            train, space, steps = task.train, space or task.space, steps or task.steps
            objectives, config = objectives or (task.objective,), {**task.start, **(config or {})}
            metrics = task.metrics if metrics is None else metrics
        if not callable(train) or space is None or len(objectives) != 1:
            raise UsageError(
                "an environment takes a task, or a function with its space, steps= and one of minimize= and "
                "maximize="
            )
        self._train, self._base, space = train, base or Constant(), Space(space)
        self.objective, self.steps = objectives[0], whole("steps", steps, 1)
        self.config = starting_config(space, config)
        others = [metrics] if isinstance(metrics, str) else metrics or ()
        self.metrics = tuple(dict.fromkeys([self.objective.name, *others]))
        self.controls = tuple(name for name in space.live if name in self.config)
        if not self.controls:
            raise UsageError("an agent would have nothing to set: make a parameter live, with live=True")
        self._controls = [Control.of(name, space.parameters[name]) for name in self.controls]
        self._limits = limits_of(self._controls)
        self.action_space = gymnasium.spaces.MultiDiscrete([len(FACTORS)] * len(self.controls))
        low = np.array([0] * (1 + len(self.controls)) + [-_REACH] * len(self.metrics), dtype=np.float32)
        self.observation_space = gymnasium.spaces.Box(low, np.where(low, -low, 1), dtype=np.float32)
        self.run: Run | None = None  # the latest episode's, with its curve
        self._episode: Episode | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Start a run, and train under the starting values up to its first report."""
        super().reset(seed=seed)
        self.close()
        start = {name: self.config[name] for name in self.controls}
        self._levels: Floats = np.array([control.level(start[control.name]) for control in self._controls])
        run_seed, name = int(self.np_random.integers(2**31)), self.objective.name
        episode = Episode(self._train, self.config, start, name, self.steps, self._base, run_seed)
        self._episode, self.run = episode, episode.run
        self._abandon = weakref.finalize(self, episode.abandon)
        if not self._advance(start):
            raise UsageError(
                f"the function ended with no report of {name!r}; it reported {episode.run.curve.metric_names}"
            )
        self._score = first = self._latest_score()
        if not math.isfinite(first):
            self.close()
            raise UsageError(f"{name!r} is not finite at the first report: start from another config=")
        self._scale = abs(first) or 1.0
        self._floor = first - self._scale
        return self._observe(start)

    def step(self, action: NDArray[np.int64]) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if self._episode is None:
            raise UsageError("no episode is under way: call reset() first")
        if not self.action_space.contains(action := np.atleast_1d(action)):
            raise UsageError(
                f"an action is a whole number from 0 to 6 for each of {self.controls}, not {action}"
            )
        run, self._levels = self._episode.run, move(self._levels, action, self._limits)
        controls = {
            one.name: float(one.value(at)) for one, at in zip(self._controls, self._levels, strict=True)
        }
        reported = self._advance(controls)
        if reported and (ignored := [name for name in self.controls if name not in run.curve.control_names]):
            self.close()
            raise UsageError(f"the function ignores {ignored}: call run.bind, or apply run.controls yourself")
        # No run that survives can score as low as one that diverges.
        score, previous = self._latest_score(), self._score
        diverged = not math.isfinite(score)
        self._score = self._floor - self._scale if diverged else max(score, self._floor)
        observation, info = self._observe(controls)
        ended = diverged or not reported or bool(run.step >= self.steps)
        if ended and reported and not diverged:  # what the function does after its loop is still done
            run.stop_reason = "the episode has reached its steps"
            while self._advance(controls):
                pass
        if ended:
            self.close()
        return observation, self._score - previous, ended, False, info | {"diverged": diverged}

    def close(self) -> None:
        if self._episode is not None:
            self._episode = None
            self._abandon()

    def _advance(self, controls: Mapping[str, float]) -> bool:
        assert self._episode is not None
        episode, self._episode = self._episode, None  # an error or the function's end leaves no episode
        if reported := episode.advance(controls):
            self._episode = episode
        return reported

    def _latest_score(self) -> float:
        assert self.run is not None
        return -self.objective.sign * float(self.run.curve.series(self.objective.name)[1][-1])

    def _observe(self, controls: Mapping[str, float]) -> tuple[Observation, dict[str, Any]]:
        assert self.run is not None
        latest = {name: value for name in self.metrics if (value := self.run.curve.last(name)) is not None}
        if self.run.step >= self.steps and (missing := [name for name in self.metrics if name not in latest]):
            raise UsageError(
                f"{missing} were never reported; the names seen are {self.run.curve.metric_names}"
            )
        values = np.arcsinh([latest.get(name, 0.0) for name in self.metrics])
        low, high = self._limits
        parts = [
            [min(self.run.step / self.steps, 1)],
            np.clip((self._levels - low) / np.maximum(high - low, 1e-12), 0, 1),
            np.clip(np.nan_to_num(values, nan=self.objective.sign * _REACH), -_REACH, _REACH),
        ]
        info = {"step": self.run.step, "metrics": latest, "controls": dict(controls)}
        return np.concatenate(parts).astype(np.float32), info
