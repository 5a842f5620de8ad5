"""The default recipe's search: from the shipped models and earlier runs to the best design."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import qmc

from foretune.control.frame import Frame
from foretune.control.pilot.schedule import Pilot
from foretune.control.policy import Policy
from foretune.learning.corpus import frame_of
from foretune.learning.cube import Cube
from foretune.learning.designs import BEND, RATE, WARMUP, Design, design_of, middle_of
from foretune.learning.earlier import Source, agrees
from foretune.learning.planning import planned
from foretune.learning.runs import CHECK, RealRuns, Request, own_trials
from foretune.learning.surface import Outcome, Surface, final_loss
from foretune.messages import log
from foretune.records.trial import Config, State, Trial

_DESIGNED_STAGES = ("earlier", "survey", "search", "planned", "shapes")
_RUNS_A_SEED = 32  # a shared seed's luck cancels, but one seed alone would be fitted to
_MOST_REPEATS = 3  # of the best runs of earlier sources
_SPREAD, _SPREAD_OF_A_KNOWN_RATE = 0.6, 0.2  # of the survey, as shares of each range
_RUNS_FOR_RAMPS = 36  # with fewer, noise hides what ramps do, and they stay as planned
_MOST_CONTEXT = 8


@dataclass(frozen=True)
class Found:
    config: Config  # of the best design
    shaped: Policy
    plain: Policy  # the best plain schedule with the same static parameters
    lead: float = 0.0  # by how much the model expects the first to beat the second
    notes: Sequence[str] = ()


class DesignSearch:
    """Each stage's runs are stored, and each choice is a function of them, so it goes on after any break."""

    def __init__(self, runs: RealRuns, sources: Sequence[Source]) -> None:
        self._runs, self._study, self._sources = runs, runs.study, sources
        self._space, self._objective = runs.study.space, runs.study.objectives[0]
        self._centre = Design({})  # its shape is where the search of shapes sets out from
        self._cube = Cube(self._space, self._centre)
        self._earlier: list[Outcome] = []
        self._notes: list[str] = []
        self._outcomes: dict[int, Outcome | None] = {}  # by trial
        self._frames: dict[int, Frame] = {}
        self._fitted: tuple[int, Surface] | None = None

    def find(self, count: int) -> Found:
        """Spend `count` runs."""
        runs, width = self._runs, len(self._space)
        count -= self._repeat_earlier(count)
        known = len(self._earlier) + runs.spent_before
        if runs.remember("steers", lambda: count > 1 and known <= width and RATE in self._space.live):
            config = runs.remember("start", self._start)
            schedule = Pilot().aimed_at(self._objective) if RATE in config else None
            count -= len(runs.get("steered", [Request(config, schedule, self._seed(0))]))
        size = min(max(width + 1, 4), 12, max(count // 3, 1)) - known
        survey = runs.remember("survey", partial(self._spread_out, min(max(size, 0), count)))
        count -= len(runs.get("survey", [Request(config, seed=self._seed(0)) for config in survey]))
        size = min(2 * width + 3 - known - len(survey), count // 2)
        count -= self._propose("search", runs.remember("search", lambda: max(size, 0)), shapes=False)
        if count and (plan := runs.remember("plan", self._plan)):
            self._centre, self._fitted = Design(**plan), None
            count -= len(runs.get("planned", [lambda: self._request(self._centre)]))
        elif count:
            self._notes.append(
                "The pre-trained forecaster made no plan: it needs more reports, or other controls."
            )
        self._propose("shapes", count, shapes=True)
        return self._found(runs.remember("answer", self._choose))

    def _repeat_earlier(self, count: int) -> int:
        """Run each source's best again. If it ends as it did there, all its runs are evidence."""
        sources = [
            one.outcomes(self._space, self._objective, f"source {n}") for n, one in enumerate(self._sources)
        ]
        sources = [outcomes for outcomes in sources if outcomes and outcomes[0].loss < math.inf]
        tried = [trial.config for trial in own_trials(self._study)]
        configs = self._runs.remember(
            "earlier",
            lambda: [one[0].design.config for one in sources if one[0].design.config not in tried][
                : min(_MOST_REPEATS, count // 2)
            ],
        )
        self._runs.get("earlier", [Request(config, seed=self._seed(0)) for config in configs])
        for outcomes in sources:
            config = outcomes[0].design.config
            repeats = [one.loss for trial, one in self._own() if trial.config == config]
            if repeats and agrees(outcomes, repeats[0]):
                self._earlier += outcomes
                self._notes.append(f"{len(outcomes)} earlier runs counted as evidence.")
            elif repeats:
                there, here = (self._objective.sign * loss for loss in (outcomes[0].loss, repeats[0]))
                self._notes.append(
                    f"{len(outcomes)} earlier runs only suggest where to start: "
                    f"the best of them ended at {there:.4g}, and here at {here:.4g}."
                )
                log.warning(self._notes[-1])
        return len(configs)

    def _start(self) -> Config:
        sound = [one for _, one in self._own() if one.loss < math.inf]
        return min(sound, key=lambda one: one.loss).design.config if sound else middle_of(self._space, {})

    def _spread_out(self, count: int) -> list[Config]:
        """A Latin hypercube around the middle. Rates keep close to the one that the shipped policy found."""
        space, generator = self._space, self._runs.generator("survey")
        centre = np.full(len(space), 0.5)
        spread = np.where(self._cube.is_choice[: len(space)], 1, _SPREAD)
        for trial, outcome in self._own():
            rate = outcome.design.config.get(RATE)
            if (
                trial.tags["stage"] == "steered"
                and rate
                and outcome.loss < math.inf
                and rate != trial.config[RATE]
            ):
                centre[space.columns[RATE]] = space.parameters[RATE].encode(rate)
                spread[space.columns[RATE]] = _SPREAD_OF_A_KNOWN_RATE
        points = centre + spread * (qmc.LatinHypercube(len(space), rng=generator).random(count) - 0.5)
        configs = map(space.decode, points.clip(0, 1))
        return [config if space.allows(config) else space.complete({}, generator) for config in configs]

    def _propose(self, stage: str, count: int, shapes: bool) -> int:
        requests: list[Callable[[], Request]] = [partial(self._next, shapes)] * count
        return len(self._runs.get(stage, requests))

    def _next(self, shapes: bool) -> Request:
        pending = [
            _design(trial)
            for trial in self._study.trials
            if trial.state is State.RUNNING and "stage" in trial.tags
        ]
        generator = self._runs.generator(f"run {len(own_trials(self._study)) + len(pending)}")
        if not (surface := self._surface()):
            return self._request(Design(self._space.complete({}, generator)), len(pending))
        names = self._shapes() if shapes else []
        if len(self._earlier) // 4 + len(self._own()) < _RUNS_FOR_RAMPS:
            names = [name for name in names if name in (WARMUP, BEND)]
        free = self._free([*self._space.names], names)
        fixed = replace(self._centre, config=self._start())
        return self._request(surface.promising(free, fixed, pending, generator), len(pending))

    def _request(self, design: Design, pending: int = 0) -> Request:
        seed = self._seed(len(own_trials(self._study)) + pending)
        frames = self._plain_frames()
        if design.is_plain or not frames:  # until a plain run has ended, the intervals are not known
            return Request(design.config, seed=seed)
        frame = replace(
            frames[0], metrics=frames[0].metrics[:1], typical=[row[:1] for row in frames[0].typical]
        )
        shape = {name: value for name, value in asdict(design).items() if name != "config"}
        return Request(design.config, design.policy(self._space, frame), seed, {"shape": shape})

    def _seed(self, position: int) -> int:
        return self._runs.common_seeds(position // _RUNS_A_SEED + 1)[-1]

    def _plan(self) -> dict[str, Any] | None:
        if not (ranked := self._ranked()):
            return None
        (best, outcome), name = ranked[0], self._objective.name
        curves = [trial.curve for trial, _ in ranked[1:_MOST_CONTEXT]]
        curves += [record.curve for source in self._sources for record in source.records[:_MOST_CONTEXT]]
        context = [one for one in curves if name in one.metric_names and len(one.series(name)[0]) > 1]
        design = planned(self._space, self._frame(best), outcome.design, best.curve, context)
        return asdict(design) if design else None

    def _choose(self) -> dict[str, Any]:
        """By the model's mean, for the best single run is partly the luckiest."""
        ranked, surface, space = self._ranked(), self._surface(), self._space
        if not (ranked and surface):
            raise self._runs.all_bad()
        (best, outcome), generator = ranked[0], self._runs.generator("answer")
        # What a run reports, and the shape of its own scheduler, are only known for settings that were run.
        held = {parent for condition in space.conditions.values() for parent in condition}
        numbers = [name for name, column in space.columns.items() if not self._cube.is_choice[column]]
        names = [name for name in (space.live if self._has_own_shape() else numbers) if name not in held]
        shaped = surface.best(self._free(names, self._shapes()), outcome.design, generator)
        plain = surface.best(
            self._free([n for n in space.live if n not in held], []), Design(shaped.config), generator
        )
        lead = np.subtract(*surface.expected([plain, shaped]))
        return {"like": best.number, "shaped": asdict(shaped), "plain": plain.config, "lead": float(lead)}

    def _found(self, answer: Mapping[str, Any]) -> Found:
        frame = self._frame(self._study.trials[answer["like"]])
        shaped, plain = Design(**answer["shaped"]), Design(answer["plain"])
        policies = shaped.policy(self._space, frame), plain.policy(self._space, frame)
        return Found(shaped.config, *policies, answer["lead"], self._notes)

    def _free(self, parameters: Sequence[str], shapes: Sequence[str]) -> NDArray[np.bool_]:
        return np.append(np.isin(self._space.names, parameters), np.isin(self._cube.shapes, shapes)).astype(
            bool
        )

    def _shapes(self) -> list[str]:
        return self._cube.families if self._has_own_shape() else self._cube.shapes

    def _has_own_shape(self) -> bool:
        return any(frame.own_shape for frame in self._plain_frames())

    def _plain_frames(self) -> list[Frame]:
        for trial in own_trials(self._study):
            is_plain = _follows_design(trial) and "shape" not in trial.tags
            if is_plain and trial.state is State.COMPLETE and trial.number not in self._frames:
                self._frames[trial.number] = frame_of(self._study, trial, decays=True)
        return list(self._frames.values())

    def _frame(self, trial: Trial) -> Frame:
        frame = frame_of(self._study, trial, decays=True)
        return frame if self._has_own_shape() else replace(frame, own_shape=None)

    def _own(self) -> list[tuple[Trial, Outcome]]:
        trials = [trial for trial in own_trials(self._study) if trial.tags["stage"] != CHECK]
        if self._has_own_shape():  # the rates that these recorded cannot be told apart from the scheduler's
            trials = [trial for trial in trials if _follows_design(trial)]
        for trial in trials:
            if trial.number not in self._outcomes:
                self._outcomes[trial.number] = self._outcome(trial)
        return [(trial, outcome) for trial in trials if (outcome := self._outcomes[trial.number])]

    def _outcome(self, trial: Trial) -> Outcome | None:
        loss = final_loss(trial.curve, self._objective) if trial.state is State.COMPLETE else math.inf
        if _follows_design(trial):
            return Outcome(_design(trial), loss, trial.seed)
        design = design_of(self._space, trial.config, trial.curve, self._study.steps or 0, clip=True)
        return Outcome(design, loss, trial.seed) if design else None

    def _ranked(self) -> list[tuple[Trial, Outcome]]:
        """The complete runs of this search, by what the model expects of their designs."""
        sound = [(trial, outcome) for trial, outcome in self._own() if outcome.loss < math.inf]
        if not (sound and (surface := self._surface())):
            return []
        expected = surface.expected([outcome.design for _, outcome in sound])
        return [sound[place] for place in np.lexsort(np.array([[one.loss for _, one in sound], expected]))]

    def _surface(self) -> Surface | None:
        outcomes = [*self._earlier, *(outcome for _, outcome in self._own())]
        if self._has_own_shape():
            outcomes = [
                replace(one, design=Design(one.design.config, ramps=one.design.ramps)) for one in outcomes
            ]
        if not any(outcome.loss < math.inf for outcome in outcomes):
            return None
        if self._fitted is None or self._fitted[0] != len(outcomes):
            generator = self._runs.generator(f"surface {len(outcomes)}")
            self._fitted = len(outcomes), Surface(self._cube.variants(self._centre), outcomes, generator)
        return self._fitted[1]


def _follows_design(trial: Trial) -> bool:
    return trial.tags["stage"] in _DESIGNED_STAGES


def _design(trial: Trial) -> Design:
    return Design(trial.config, **trial.tags.get("shape", {}))
