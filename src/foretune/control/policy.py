"""A learned schedule: it reads the curve so far and scales each control, once an interval."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from foretune.control.actions import HOLD, MOVES, Actions, choose, move
from foretune.control.frame import Frame
from foretune.control.network import Network
from foretune.forecasting import files
from foretune.forecasting.defaults import one_thread, torch_defaults
from foretune.forecasting.series import before, build_encoder
from foretune.records.curve import Curve, Floats
from foretune.records.protocols import Plan, Schedule, Setup
from foretune.records.trial import Objective

EVALUATION_TEMPERATURE = 0.3
KIND, FORMAT = "policy", 2  # format 1 had no `warmup` and `hold` in its frame, and takes their defaults
_REMEMBERED = 8192  # decisions


@dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """A `Schedule` with its own starting values. `ft.learn` makes one, and `ft.steer(policy=)` applies it.

    An action's logit is the network's plus a prior's. The prior is flat, or prefers actions that land
    within `spread` of the `anchor`, a path of levels (intervals, controls) that did well in real runs.

    Decisions depend on the curve and the run's seed alone, so one policy serves many runs, and a resumed run
    gets the same controls.
    """

    frame: Frame
    network: Network | None = None
    anchor: Floats | None = None
    temperature: float = EVALUATION_TEMPERATURE
    _decided: dict[tuple[int, bytes], tuple[Actions, Floats]] = field(default_factory=dict, init=False)

    @classmethod
    def plain(cls, frame: Frame) -> "Policy":
        """The policy that always holds."""
        return cls(frame, anchor=np.tile(frame.first_levels, (len(frame.ends), 1)), temperature=0)

    @property
    def start(self) -> dict[str, float]:
        """The starting value of each control. Around warm-up and decay, `lr` is the peak."""
        return dict(self.frame.start)

    @property
    def metrics(self) -> tuple[str, ...]:
        return tuple(self.frame.metrics)

    @property
    def objective(self) -> Objective:
        return self.frame.objective

    @property
    def steps(self) -> int:
        """The length of the runs that it was learned on. On other lengths its intervals stretch."""
        return self.frame.steps

    @property
    def base(self) -> Schedule | None:
        """The shape of the rate that the actions scale."""
        return self.frame.base

    @property
    def spread(self) -> Floats:
        """How far each control's level may stray from the anchor: less where its range is narrow."""
        return np.clip(np.diff(self.frame.limits, axis=0)[0] / 16, MOVES[HOLD + 1], 0.3)

    def prior(self, levels: Floats, intervals: int | slice) -> Floats:
        """Logits (..., controls, actions) for acting at `levels` (..., controls)."""
        if self.anchor is None:
            return np.zeros((*levels.shape, len(MOVES)))
        return -0.5 * (((levels - self.anchor[intervals])[..., None] + MOVES) / self.spread[:, None]) ** 2

    def inputs(self, previous: Tensor, levels: Floats, intervals: slice) -> tuple[Tensor, Tensor, Tensor]:
        """What the network reads, for the levels (batch, time, controls) before each decision."""
        held = torch.from_numpy(self.frame.values(levels) * self.frame.shares[intervals])
        static = torch.from_numpy(np.tile(np.array(self.frame.static, dtype=np.float64), (len(levels), 1)))
        return previous, held, static

    def decide(self, observed: Floats, seed: int) -> tuple[Actions, Floats]:
        """The actions of one run, and its levels from the start on, through as many intervals as observed.

        The last row of `observed` comes after the last decision, and is not read.
        """
        interval = len(observed) - 1
        if interval < 0:
            return np.zeros((0, len(self.frame.controls)), dtype=np.int64), self.frame.first_levels[None]
        key = seed, observed[:-1].tobytes()
        if (known := self._decided.get(key)) is not None:
            return known
        actions, levels = self.decide(observed[:-1], seed)
        logits = self.prior(levels[-1], interval)
        if self.network is not None:
            with torch_defaults(), one_thread(), torch.no_grad():
                previous = before(torch.from_numpy(observed)[None])
                inputs = self.inputs(previous, levels[None], slice(len(observed)))
                logits = logits + self.network(*inputs)[0][0, -1].double().numpy()
        uniform = np.random.default_rng([seed, interval]).random(len(logits))
        action = choose(logits, uniform, self.temperature)
        decided = (
            np.vstack([actions, action]),
            np.vstack([levels, move(levels[-1], action, self.frame.limits)]),
        )
        if len(self._decided) >= _REMEMBERED:
            self._decided.clear()
        self._decided[key] = decided
        return decided

    def plan(self, curve: Curve, setup: Setup) -> Plan:
        frame, steps = self.frame, setup.steps or self.steps
        files.require_names("this policy", "controls", frame.names, list(setup.start))
        frame.check_reports(curve, steps)
        observed = frame.observe(curve, steps)

        def controls(updates: Floats) -> dict[str, Floats]:
            intervals = frame.interval_of(updates, steps)
            levels = self.decide(observed[: intervals.max(initial=0) + 1], setup.seed)[1]
            planned = dict(zip(frame.names, frame.values(levels[1:])[intervals].T, strict=True))
            if "lr" in planned:
                planned["lr"] = planned["lr"] * frame.rate_shape(updates, steps)
            return planned

        return controls

    def export(
        self, steps: int | None = None, curve: Curve | None = None, seed: int = 0
    ) -> dict[str, list[float]]:
        """The controls of a typical run, or of the run with this `curve` and `seed`, as plain lists.

        Before update k, set each control to `numpy.interp(k, table["steps"], table[name])`.
        `ft.schedules.Table(**table)` does the same.
        """
        steps = steps or self.steps
        knots = np.unique(np.clip(self.frame.corners(steps)[:, None] + [-1, 0, 1], 0, steps - 1))
        planned = self.plan(curve or Curve(), Setup(self.start, steps, seed))(knots)
        return {"steps": knots.astype(int).tolist()} | {
            name: cells.tolist() for name, cells in planned.items()
        }

    def save(self, folder: files.Folder) -> Path:
        description = {
            "frame": self.frame.to_json(),
            "encoder": self.network and self.network.encoder.description,
            "anchor": None if self.anchor is None else self.anchor.tolist(),
            "temperature": self.temperature,
        }
        tensors: Mapping[str, Tensor] = self.network.state_dict() if self.network else {}
        return files.save(folder, kind=KIND, version=FORMAT, tensors=tensors, description=description)

    @classmethod
    def load(
        cls, folder: files.Folder, controls: Sequence[str] | None = None, metrics: Sequence[str] | None = None
    ) -> "Policy":
        """Given the names of controls or metrics, a policy that was learned for others is refused."""
        tensors, stored = files.load(folder, kind=KIND, version=FORMAT)
        frame = Frame.from_json(stored["frame"])
        files.require_names(folder, "controls", frame.names, controls)
        files.require_names(folder, "metrics", frame.metrics, metrics)

        def build() -> Network:
            return Network(build_encoder(stored["encoder"]), torch.ones(len(frame.controls)))

        network = files.restore(folder, build, tensors) if stored["encoder"] else None
        anchor = None if stored["anchor"] is None else np.array(stored["anchor"])
        return cls(frame, network, anchor, stored["temperature"])

    def __repr__(self) -> str:
        start = ", ".join(f"{name}={value:.3g}" for name, value in self.start.items())
        decisions = f"{len(self.frame.ends)} decisions in {self.steps} steps"
        return f"Policy(from {start}; {decisions}; reads {list(self.metrics)})"
