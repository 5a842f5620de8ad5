"""The default recipe and the paper's, from the first real run to the answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from foretune.control.policy import Policy
from foretune.forecasting.series import SeriesForecaster
from foretune.learning.budget import Budget, divide
from foretune.learning.corpus import branch_of, frame_of
from foretune.learning.earlier import Source
from foretune.learning.race import race, winner
from foretune.learning.reasons import oddities, why_picked
from foretune.learning.rounds import Learner, Round
from foretune.learning.runs import CHECK, RealRuns, Request, own_trials
from foretune.learning.search import DesignSearch, Found
from foretune.messages import log
from foretune.records.trial import Config, State, Trial
from foretune.schedules import Constant
from foretune.study.study import Study

PLAIN, LEARNED = "best plain schedule", "learned policy"


@dataclass(frozen=True)
class Learned:
    """The result of `ft.learn`. docs/learn.md describes each field."""

    policy: Policy
    config: Config
    picked: str
    candidates: Mapping[str, Policy] = field(repr=False)
    final: Mapping[str, Sequence[Trial]] = field(repr=False)
    forecaster: SeriesForecaster | None = field(repr=False)
    rounds: Sequence[Round] = field(repr=False)
    study: Study = field(repr=False)
    reasons: Sequence[str] = field(default=(), repr=False)

    @property
    def store(self) -> str | None:
        return self.study.store

    @property
    def spent(self) -> dict[str, int]:
        """The real runs of each stage that have ended."""
        return dict(Counter(trial.tags["stage"] for trial in own_trials(self.study)))


def default_recipe(runs: RealRuns, total: int, method: str, sources: Sequence[Source]) -> Learned:
    """Search designs, learn a policy around the best, and race it against the best plain schedule."""
    budget = divide(total, method, paper=False, spent=runs.spent_before)
    return _conclude(runs, DesignSearch(runs, sources).find(budget.search), budget)


def first_recipe(runs: RealRuns, total: int) -> Learned:
    """The answer of a search that the first release took as far as its final race, from what it stored."""
    trials = own_trials(runs.study)
    stages = Counter(trial.tags["stage"] for trial in trials)
    config = next(trial.config for trial in trials if trial.tags["stage"] == "final")
    best = next(trial for trial in trials if trial.config == config and trial.state is State.COMPLETE)
    plain = Policy.plain(frame_of(runs.study, best, decays=True))
    budget = Budget(
        ppo=tuple(count for stage, count in stages.items() if stage.startswith("PPO")),
        rounds=tuple(count for stage, count in stages.items() if stage.startswith("round")),
        final=max(total // 16, 1),
        practice=min(max(total // 4, 4), 30),
    )
    return _conclude(runs, Found(config, plain, plain), budget)


def _conclude(runs: RealRuns, found: Found, budget: Budget) -> Learned:
    study, leg, objective = runs.study, runs.leg, runs.study.objectives[0]
    trials = [
        trial
        for trial in own_trials(study)
        if trial.tags["stage"] != CHECK
        and (trial.number < leg or not trial.tags["stage"].startswith(("PPO", "round", "final")))
    ]
    branch = branch_of(study.space, found.config)
    corpus = [trial for trial in trials if branch_of(study.space, trial.config) == branch]
    learner = Learner(runs, found.config, found.shaped, corpus)
    learner.run_ppo(budget.ppo)
    learner.run_simple(budget.rounds, budget.practice)

    candidates = {PLAIN: found.plain, LEARNED: learner.policy}
    entries = {name: request_for(policy, found.config) for name, policy in candidates.items()}
    final = race(runs, "final", entries, budget.final)
    learner.note_real(final[LEARNED])
    learner.calibrate([*final[PLAIN], *final[LEARNED]])
    picked = winner(final, objective, {LEARNED: found.lead})
    reasons = [why_picked(picked, final, objective), *found.notes, *oddities(trials, objective)]
    if study.metadata.get("reasons") != reasons:
        study.annotate(reasons=reasons)
    config = found.config | candidates[picked].start
    return Learned(
        candidates[picked],
        config,
        picked,
        candidates,
        final,
        learner.forecaster,
        learner.rounds,
        study,
        reasons,
    )


def request_for(policy: Policy, config: Config) -> Request:
    """Each candidate has its own starting values, and they share the rest of `config`."""
    return Request(config | policy.start, policy)


def paper_recipe(runs: RealRuns, total: int, method: str, start: Mapping[str, Any]) -> Learned:
    """Fixed starting values and no base shape. PPO collects a corpus, and SimPLe goes on from it."""
    study = runs.study
    # One run at constant controls shows when the function reports, and what. If it goes bad, try others.
    requests = [Request(dict(start), Constant())]
    while (pilots := runs.get("pilot", requests))[-1].state is not State.COMPLETE:
        if len(requests) >= total // 2:
            break
        # An error may be no fault of the values.
        once_more = len(pilots) == 1 and pilots[0].state is State.FAILED
        requests.append(Request(dict(start) if once_more else None, Constant()))
    if (pilot := pilots[-1]).state is not State.COMPLETE:
        raise runs.all_bad()
    if pilot.config != start:
        log.warning(f"the run from {dict(start)} went bad ({pilots[0].reason}); starting from {pilot.config}")

    budget = divide(total, method, paper=True, spent=len(pilots))
    learner = Learner(runs, pilot.config, Policy(frame_of(study, pilot, decays=False)), [pilot])
    learner.run_ppo(budget.ppo)
    learner.run_simple(budget.rounds, budget.practice)
    policy = learner.policy
    return Learned(
        policy, dict(pilot.config), LEARNED, {LEARNED: policy}, {}, learner.forecaster, learner.rounds, study
    )
