"""foretune's samplers and its forecast stopper, in the shapes that `optuna.create_study` takes."""

import math
import secrets
import threading
import zlib
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from foretune.errors import UsageError
from foretune.guided import Guided
from foretune.integrations.guests import black_box_sampler, label
from foretune.integrations.optuna.mirror import Mirror
from foretune.integrations.optuna.records import VERDICT, curve_of, record_of
from foretune.integrations.optuna.spaces import config_of, parameter_of
from foretune.records.curve import Curve
from foretune.records.numbers import whole
from foretune.records.protocols import Forecaster, Sampler
from foretune.records.trial import Config, Decision, State, Trial
from foretune.samplers import make_sampler
from foretune.stoppers.divergence import Divergence
from foretune.study.settings import UNNAMED

# One for all, so that samplers and pruners can be pickled. Their work holds the interpreter's lock anyway.
_lock = threading.RLock()


class ForetuneSampler(BaseSampler):
    """`sampler` is a name or an object, as for a foretune `Study`. The space is learned from ended trials."""

    def __init__(self, sampler: str | Sampler = "auto", *, seed: int | None = None) -> None:
        self._sampler = black_box_sampler(sampler)
        self._seed = secrets.randbits(31) if seed is None else whole("seed", seed, 0)
        self._mirror: Mirror | None = None
        self._proposals: dict[int, Config] = {}  # of this process's running trials

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_mirror": None, "_proposals": {}}

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Empty: the whole config is chosen at the first suggestion, and handed out name by name."""
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        with _lock:
            if self._mirror is None or not self._mirror.shows(study):
                self._mirror, self._proposals = Mirror(study, self._seed), {}
            if trial.number not in self._proposals:
                self._proposals[trial.number] = self._propose(study, trial, self._mirror)
            proposal = self._proposals[trial.number]
        parameter = parameter_of(param_name, param_distribution)
        try:
            value = parameter.check(proposal[param_name])
        except (KeyError, UsageError):  # a parameter or a range that is new
            generator = np.random.default_rng([self._seed, trial.number, zlib.crc32(param_name.encode())])
            value = parameter.decode(generator.random())
        if isinstance(param_distribution, CategoricalDistribution):
            return next(one for one in param_distribution.choices if repr(label(one)) == repr(value))
        return value

    def _propose(self, study: Study, trial: FrozenTrial, mirror: Mirror) -> Config:
        for other in mirror.news():
            record = record_of(other, Curve())
            if other.state.is_finished():
                self._proposals.pop(other.number, None)
                mirror.put(record)
            elif other.number != trial.number and mirror.get(other.number) is None:
                config = self._proposals.get(other.number, {}) | record.config
                if config:
                    mirror.put(replace(record, config=config))
        search = mirror.search()
        make_sampler(self._sampler, search.space, search.objectives)  # which refuses what it cannot serve
        return (self._sampler.propose(search) or {}) if len(search.space) else {}


class ForecastPruner(BasePruner):
    """Prunes a trial whose forecast last report is unlikely to beat the best, and one that has diverged.

    `false_stops` is the share of studies that may lose the trial that would have won. The default is
    bolder than a study's, as Optuna's pruners are. A run's length is that of the longest complete trial.
    """

    def __init__(self, false_stops: float = 0.15, *, forecaster: Forecaster | None = None) -> None:
        self._stopper = Guided(false_stops, forecaster)
        self._mirror: Mirror | None = None
        self._running: dict[int, tuple[Curve, Divergence]] = {}
        self._shift = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_mirror": None, "_running": {}}

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        if not trial.intermediate_values:
            return False
        with _lock:
            decision = self._decide(study, trial)
        if decision is None or decision.action == "go on":
            return False
        numbers = {"forecast": decision.forecast, "spread": decision.spread}
        verdict = {name: one for name, one in numbers.items() if one is not None and math.isfinite(one)}
        study._storage.set_trial_system_attr(trial._trial_id, VERDICT, verdict | {"reason": decision.reason})
        return True

    def _decide(self, study: Study, trial: FrozenTrial) -> Decision | None:
        mirror = self._caught_up(study)
        curve, watch = self._followed(trial, mirror)
        if watch.hopeless:
            return Decision("stop", str(watch.trouble))
        if not mirror.steps:
            return None
        known = mirror.get(trial.number)
        earlier = known.decisions if known else ()
        if earlier and earlier[-1].action != "go on":
            return earlier[-1]
        record = Trial(trial.number, State.RUNNING, config_of(trial.params), curve, 0, decisions=earlier)
        decision = self._stopper.decide(mirror.put(record), mirror.search())
        if decision is not None:
            mirror.put(replace(record, decisions=(*earlier, replace(decision, step=curve.last_step))))
        return decision

    def _followed(self, trial: FrozenTrial, mirror: Mirror) -> tuple[Curve, Divergence]:
        """The trial's curve and its watch. Only new reports are read, unless they come out of order."""
        reports, known = trial.intermediate_values, self._running.get(trial.number)
        steps = sorted(islice(reversed(reports), len(reports) - len(known[0]))) if known else []
        if known is None or (steps and steps[0] + self._shift < known[0].last_step):
            known = Curve(horizon=mirror.steps), Divergence(mirror.objectives[0], mirror.steps)
            self._running[trial.number], steps = known, sorted(reports)
        for step in steps:
            known[0].append(step + self._shift, {UNNAMED: reports[step]})
            known[1].see(step + self._shift, reports[step])
        return known

    def _caught_up(self, study: Study) -> Mirror:
        mirror = self._mirror
        if mirror is not None and mirror.shows(study):
            ended = [trial for trial in mirror.news() if trial.state.is_finished()]
            if max(map(_length, ended), default=0) <= (mirror.steps or 0):
                self._put(mirror, ended)
                return mirror
        # Every judgement depends on the length of a run, so a longer one starts them afresh.
        mirror = self._mirror = Mirror(study)
        self._running, self._shift = {}, 0
        ended = [trial for trial in mirror.news() if trial.state.is_finished()]
        longest = max(ended, key=_length, default=None)
        if longest is not None and _length(longest):
            mirror.steps = _length(longest)
            self._shift = mirror.steps - max(longest.intermediate_values)
        self._put(mirror, ended)
        return mirror

    def _put(self, mirror: Mirror, ended: list[FrozenTrial]) -> None:
        for trial in ended:
            self._running.pop(trial.number, None)
            mirror.put(record_of(trial, curve_of(trial, UNNAMED, self._shift, mirror.steps)))


def _length(trial: FrozenTrial) -> int:
    """Of a complete trial. Where epochs are counted from 0, the report at 0 comes after the first."""
    reports = trial.intermediate_values
    if trial.state is not TrialState.COMPLETE or not reports:
        return 0
    return max(reports) + (0 in reports and 1 in reports)
