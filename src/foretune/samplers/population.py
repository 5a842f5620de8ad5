"""Population-based training: trials that go on from the best checkpoints so far, with mutated controls.

The run is cut into generations. At the end of each, a trial that trails the others there is stopped, and the
leaders' checkpoints become donors. A trial depends only on those before it, so nothing waits for a worker,
the first trial is a complete one, and a longer search begins with exactly the trials of a shorter one.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from foretune.errors import UsageError
from foretune.records.curve import Curve
from foretune.records.trial import GENERATION, UNFINISHED, Branch, Config, Decision, Search, State, Trial
from foretune.samplers.loop import require_count
from foretune.samplers.simple import Random
from foretune.space import Choice, Space
from foretune.space.levels import Control

_ATTEMPTS = 50
_ROUNDING = 1e-9


@dataclass(kw_only=True, eq=False)
class PBT(Random):
    """The sampler `pbt`, which is also the study's stopper. docs/population.md describes each option."""

    population: int = 6
    generations: int = 10
    survivors: float = 1 / 3
    fresh: float = 0.5
    factors: Sequence[float] = (0.5, 0.8, 1.25, 2.0)
    resample: float = 1 / 3
    keep: int | None = 3
    several_objectives: ClassVar[bool] = False
    _losses: dict[tuple[int, float], tuple[Curve, float]] = field(
        default_factory=dict, init=False, repr=False
    )

    def __post_init__(self) -> None:
        require_count(self, "population", 2)
        require_count(self, "generations", 2)
        if self.keep is not None:
            require_count(self, "keep", 1)
        for name, is_sound, wanted in (
            ("survivors", _is_within(self.survivors, 1) and self.survivors > 0, "a share above 0, up to 1"),
            ("fresh", _is_within(self.fresh, 1), "a share from 0 to 1"),
            ("resample", _is_within(self.resample, 1), "a chance from 0 to 1"),
            ("factors", _are_factors(self.factors), "a list of numbers above 0, such as [0.8, 1.25]"),
        ):
            if not is_sound:
                raise UsageError(f"PBT({name}={getattr(self, name)!r}) cannot work; give {wanted}")

    def check(self, space: Space, objectives: int) -> None:
        super().check(space, objectives)
        if not space.live:
            raise UsageError(
                "population-based training changes parameters during a run, and the space has no live one; "
                "mark some, as in ft.Float(1e-5, 1, log=True, live=True)"
            )

    def branch(self, search: Search) -> Branch | None:
        """After the first population, children of each generation in turn, evenly mixed with fresh starts."""
        members = [trial for trial in search.trials if trial.origin == "sampled" and GENERATION in trial.tags]
        later, share = len(members) - self.population, 1 - self.fresh
        children = math.ceil(later * share)
        if later < 0 or math.ceil((later + 1) * share) == children:
            return None
        # Until a run has ended, the study cannot know in which order the function saves and reports.
        if all(trial.state is State.RUNNING for trial in members) or not (leaders := self._leaders(search)):
            return None
        rng = np.random.default_rng([search.seed, len(search.trials), 1])
        generation = sorted(leaders)[children % len(leaders)]
        parent, step = leaders[generation][rng.integers(len(leaders[generation]))]
        siblings = (one for one in members if one.parent == parent.number)
        tried = [one.config for one in siblings if one.tags[GENERATION] == generation]
        for config in self._mutations(parent.config, search.space, rng):
            if config != parent.config and (self.replicates or config not in tried):
                return Branch(parent.number, step, config, generation)
        return None

    def _mutations(self, config: Config, space: Space, rng: np.random.Generator) -> Iterator[Config]:
        for _ in range(_ATTEMPTS):
            child = copy.deepcopy(config)
            for name in filter(config.__contains__, space.live):
                child[name] = self._mutated(name, config[name], space, rng)
            try:
                yield space.check(child)
            except UsageError:  # it breaks a constraint
                continue

    def _mutated(self, name: str, value: float, space: Space, rng: np.random.Generator) -> Any:
        parameter = space.parameters[name]
        assert not isinstance(parameter, Choice)
        if rng.random() < self.resample:
            return parameter.decode(rng.random())
        control = Control(name, parameter.low, parameter.high, parameter.step)
        return float(control.value(control.level(value) + math.log(rng.choice(self.factors))))

    def wants(self, trial: Trial, step: float, search: Search) -> bool:
        """The first checkpoint of each generation that the trial has trained its way into."""
        reached = max([trial.branched_at or 0, *trial.snapshots])
        is_new = self._generation(reached, search) < self._generation(step, search) < self.generations
        return is_new and trial.origin != "rerun"

    def donors(self, search: Search) -> set[tuple[int, float]]:
        """The leaders' snapshots, and those whose result is not in yet."""
        return {(trial.number, step) for group in self._leaders(search).values() for trial, step in group} | {
            (trial.number, step)
            for trial in search.trials
            for step in trial.snapshots
            if _is_pending(trial, step)
        }

    def winners(self, search: Search) -> set[int]:
        if self.keep is None:
            return set(range(len(search.trials)))
        complete = [one for one in search.trials if one.state is State.COMPLETE and one.origin != "rerun"]
        complete.sort(key=lambda trial: (trial.violation, search.objectives[0].sign * trial.values[0]))
        return {trial.number for trial in complete[: self.keep]}

    def _leaders(self, search: Search) -> dict[int, list[tuple[Trial, float]]]:
        """For each generation, the best snapshots at its start."""
        groups: dict[int, list[tuple[float, int, float]]] = {}
        for trial in search.trials:
            for step in () if trial.violation else trial.snapshots:
                if not _is_pending(trial, step) and (loss := self._loss(trial, step, search)) < math.inf:
                    groups.setdefault(self._generation(step, search), []).append((loss, trial.number, step))
        count = self._places(self.population)
        return {
            generation: [(search.trials[number], step) for _, number, step in sorted(group)[:count]]
            for generation, group in groups.items()
        }

    def decide(self, trial: Trial, search: Search) -> Decision | None:
        """At the start of each generation, only the leading share of the trials that got there go on."""
        objective, step = search.objectives[0], trial.curve.last_step
        passed = (one.step or 0 for one in reversed(trial.decisions) if one.action == "go on")
        generation = self._generation(step, search)
        if generation <= self._generation(next(passed, trial.branched_at or 0), search):
            return None
        if (
            objective.name not in trial.curve.metric_names
            or trial.curve.series(objective.name)[0][-1] != step
        ):
            return None  # this report is of other metrics
        rivals = [
            self._loss(other, step, search)
            for other in search.trials
            if other.number != trial.number
            and other.origin != "rerun"
            and (other.branched_at or 0) < step <= other.curve.last_step
        ]
        loss = self._loss(trial, step, search)
        place = 1 + sum(rival < loss for rival in rivals)
        places = self._places(len(rivals) + 1)
        value = f"{objective.name} {objective.sign * loss:.4g}"
        standing = f"{value} ranks {place} of {len(rivals) + 1} at step {step:g}"
        if place <= places:
            return Decision("go on", standing)
        return Decision("stop", f"{standing}, and only the best {places} go on")

    def reason_to_stop(self, trial: Trial, search: Search) -> str | None:
        decision = self.decide(trial, search)
        return decision.reason if decision and decision.action == "stop" else None

    def _places(self, contenders: int) -> int:
        return max(math.ceil(self.survivors * min(contenders, self.population) - _ROUNDING), 1)

    def _generation(self, step: float, search: Search) -> int:
        return int(step * self.generations / (search.steps or math.inf) + _ROUNDING)

    def _loss(self, trial: Trial, step: float, search: Search) -> float:
        """The objective at a step, as a loss; infinite where it is not known."""
        curve, objective = trial.curve, search.objectives[0]
        known = self._losses.get((trial.number, step))
        if known is not None and known[0] is curve:
            return known[1]
        loss = math.inf
        if objective.name in curve.metric_names:
            steps, values = curve.series(objective.name)
            loss = objective.sign * float(np.interp(step, steps, values, left=math.nan))
            loss = loss if math.isfinite(loss) else math.inf
            if steps[-1] > step or trial.state is not State.RUNNING:
                self._losses[trial.number, step] = (curve, loss)
        return loss

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_losses": {}}


def _is_pending(trial: Trial, step: float) -> bool:
    """A run may save before it reports, so its result there is certain only once it has gone further."""
    return trial.state in UNFINISHED and trial.curve.last_step <= step


def _is_within(number: Any, most: float) -> bool:
    return isinstance(number, Real) and 0 <= float(number) <= most


def _are_factors(factors: Any) -> bool:
    is_list = isinstance(factors, Sequence | np.ndarray) and len(factors) > 0
    return is_list and all(_is_within(factor, 1e6) and factor > 0 for factor in factors)
