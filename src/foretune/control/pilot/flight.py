"""The pilot at work on one bound run: it watches the updates, and keeps its state with the optimiser's."""

import base64
import bisect
import json
import math
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors.numpy

from foretune.control.binding import read_note
from foretune.control.pilot import moments, probe
from foretune.control.pilot.features import Traits
from foretune.control.pilot.forecaster import RateForecaster
from foretune.control.pilot.navigator import Adjustment, Navigator
from foretune.control.pilot.reports import Reports
from foretune.errors import UsageError
from foretune.messages import log
from foretune.records.curve import Curve
from foretune.records.protocols import Plan, Setup

if TYPE_CHECKING:
    from foretune.control.pilot.schedule import Pilot

FEWEST_STEPS = 100
_STATE_KEY, _STATE_VERSION = "foretune_pilot", 1


class Flight:
    """The `Schedule` of one run under a `Pilot`. `decisions` lists what it did, and why."""

    def __init__(self, pilot: "Pilot", run: Any, peak: float) -> None:
        self.pilot, self.base = pilot, pilot.base
        self._run, self._binding, self._peak, self._steps = run, run.binding, peak, int(run.steps)
        optimizer = self._binding.optimizer
        self._ticks = moments.ticks(self._steps)
        self._forecaster = pilot.forecaster or RateForecaster.shipped()
        self._shape = self.base.plan(Curve(), Setup({"lr": 1.0}, self._steps))
        self._unfit = probe.unknown(optimizer)
        if self._steps < FEWEST_STEPS:
            self._unfit = f"the run has fewer than {FEWEST_STEPS} updates (steps= counts those, not epochs)"
        self._probe = None if self._unfit else probe.Probe(optimizer)
        limits = pilot.limits(self._probe, peak, run.ranges.get("lr"))
        self._navigator = Navigator(self._forecaster, pilot.planner, limits, pilot.advise)
        self._reports = Reports(pilot.objective, self._steps)
        self._shapes: dict[int, float] = {}  # of the sampled updates
        self._done = 0  # ticks
        self._opening = self._closing = 0.0  # the updates from which `_before` and `_after` have work
        self._planned: tuple[float, Plan] | None = None
        self._loaded: dict[str, Any] | None = None
        if self._unfit:
            self._navigator.end(0, f"{self._unfit}: the base schedule runs at your peak")
            log.warning("the rate is not adapted, since %s", self._unfit)
        else:
            self._navigator.start()
        self._note_loaded()
        self._binding.watch(self._before, self._after)
        self._binding.keep(
            optimizer.register_state_dict_post_hook(self._save),
            optimizer.register_load_state_dict_post_hook(self._load),
        )

    @property
    def decisions(self) -> list[Adjustment]:
        return list(self._navigator.decisions)

    @property
    def best_peak(self) -> float | None:
        """The peak rate that the latest forecast finds best for this task; None if there is no forecast."""
        return None if self._navigator.heading.best is None else self._peak * 10**self._navigator.heading.best

    def engage(self, run: Any) -> "Flight | Pilot":
        return self.pilot.engage(run)

    def next_decision(self, step: int) -> float:
        index = bisect.bisect_right(self._ticks, step)
        return self._ticks[index] if index < len(self._ticks) else math.inf

    def plan(self, curve: Curve, setup: Setup) -> Plan:
        navigator, now = self._navigator, self._binding.clock
        if self._loaded and self._loaded["step"] == now:
            self._restore(self._loaded)
        if not navigator.has_ended and (trouble := self._reports.trouble(curve)):
            navigator.alarm(now, trouble)
        level = 0.0 if self._has_lost_its_past() else navigator.heading.level
        if self._planned is None or self._planned[0] != level:
            start = {
                name: value * 10**level if name == "lr" else value for name, value in setup.start.items()
            }
            self._planned = level, self.base.plan(curve, Setup(start, setup.steps))
        return self._planned[1]

    def _has_lost_its_past(self) -> bool:
        return self._probe is not None and not self._probe.has_begun and self._binding.clock > 0

    def _before(self) -> None:
        if (now := self._binding.clock) < self._opening:
            return
        navigator, self._loaded = self._navigator, None
        if self._probe and not self._probe.has_begun:
            if now:
                reason = "the run was resumed without the pilot's state: the base schedule runs at your peak"
                navigator.end(now, reason)
                log.warning(reason)
            self._probe.begin()
        if not self._opening:
            self._find_next_work()
        if now >= self._steps:
            navigator.hold(now, f"the run has gone past its {self._steps} steps: the last rate holds")
            self._done = len(self._ticks) + 1
            self._find_next_work()
        elif self._probe and now >= self._opening:
            self._probe.sample(now)
            self._shapes[now] = self._binding.rate() / (self._peak * 10**navigator.heading.level)

    def _after(self) -> None:
        if (now := self._binding.clock) < self._closing or self._probe is None:
            return
        navigator, shapes, self._shapes = self._navigator, self._shapes, {}
        level, self._done = navigator.heading.level, bisect.bisect_right(self._ticks, now)
        if (measured := self._probe.measure()) is None:
            navigator.hold(now, "too few updates were made to judge the rate")
        else:
            adaptive, momentum, decay = probe.habits(self._binding.optimizer)
            traits = Traits(
                self._steps, adaptive, momentum, decay * self._peak, self._probe.sizes, self._probe.weights
            )
            shape = sum(shapes.values()) / len(shapes)
            usual = self._shape(np.array(list(shapes), dtype=np.float64))["lr"].mean()
            reading = self._reports.read(self._run.curve, now / self._steps)
            is_own_shape = not math.isclose(shape, usual, rel_tol=0.02)
            navigator.tick(now, traits, measured, shape, is_own_shape, reading)
        self._find_next_work()
        if navigator.heading.level != level:
            self._run.replan()

    def _find_next_work(self) -> None:
        if self._done < len(self._ticks) and not self._navigator.has_ended:
            self._closing = self._ticks[self._done]
            self._opening = self._closing - moments.WINDOW
        else:
            self._opening = self._steps if self._done <= len(self._ticks) else math.inf
            self._closing = math.inf
        self._binding.idle_until(self._opening)

    def _wake(self) -> None:
        """Look at the very next update, which is where a run begins or a loaded state is given up."""
        self._opening = 0
        self._binding.idle_until(0)

    def _save(self, _: Any, state: dict[str, Any]) -> None:
        """As text in the first group, which is all that every tool keeps of an optimiser's extras."""
        if self._probe is None or self._run.errors:
            return
        try:
            state["param_groups"][0][_STATE_KEY] = json.dumps(self._state(self._probe))
        except Exception as error:  # the user's checkpoint matters more than the pilot
            self._binding.planner.rescue(error)

    def _state(self, samples: probe.Probe) -> dict[str, Any]:
        self._reports.take(self._run.curve)
        plain, arrays = self._navigator.state()
        return {
            "version": _STATE_VERSION,
            "steps": self._steps,
            "step": self._binding.clock,
            "advise": self.pilot.advise,
            "done": self._done,
            "shapes": list(self._shapes.items()),
            "course": plain,
            "reports": self._reports.state(),
            "arrays": [_as_text(arrays), _as_text(samples.state())],
        }

    def _load(self, _: Any) -> None:
        try:
            self._note_loaded()
        except UsageError:
            raise
        except Exception as error:
            self._binding.planner.rescue(error)
        self._wake()
        self._run.replan()

    def _note_loaded(self) -> None:
        """A loaded state waits until the run is at its step, since a study may load the two in any order."""
        note = read_note(self._binding.optimizer.param_groups[0].pop(_STATE_KEY, None), _STATE_VERSION)
        fits = note and self._probe and (note["steps"], note["advise"]) == (self._steps, self.pilot.advise)
        self._loaded = note if fits else None

    def _restore(self, note: dict[str, Any]) -> None:
        assert self._probe is not None
        arrays, samples = (safetensors.numpy.load(base64.b64decode(text)) for text in note["arrays"])
        self._loaded = None
        if samples and len(samples["origin"]) != len(self._probe.sizes):
            return  # other matrices are trained now
        self._navigator.restore(note["course"], arrays)
        self._probe.restore(samples)
        self._reports.restore(note["reports"])
        self._done, self._shapes = note["done"], dict(note["shapes"])
        self._wake()


def _as_text(arrays: dict[str, Any]) -> str:
    packed = safetensors.numpy.save({name: np.ascontiguousarray(values) for name, values in arrays.items()})
    return base64.b64encode(packed).decode()
