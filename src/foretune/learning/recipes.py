"""The default recipe and the paper's, from the first real run to the answer."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from foretune.control.policy import Policy
from foretune.errors import UsageError
from foretune.forecasting.series import SeriesForecaster
from foretune.learning.budget import divide
from foretune.learning.corpus import frame_of, kind_of
from foretune.learning.race import loss_of, race, winner
from foretune.learning.rounds import Learner, Round
from foretune.learning.runs import RealRuns, Request, own_trials
from foretune.records.trial import Config, State, Trial
from foretune.schedules import Constant
from foretune.study.dispatch import SpaceUsedUpError, log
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

    @property
    def store(self) -> str | None:
        return self.study.store

    @property
    def spent(self) -> dict[str, int]:
        """The real runs of each stage that have ended."""
        return dict(Counter(trial.tags["stage"] for trial in own_trials(self.study)))


def default_recipe(runs: RealRuns, total: int, method: str) -> Learned:
    """Search plain schedules, learn a policy around the best, and let real runs choose between the two."""
    study, budget = runs.study, divide(total, method, paper=False)
    objective = study.objectives[0]

    (seed,) = runs.common_seeds(1)
    # The forecaster needs runs from all over the space, wherever the sampler soon settles.
    spread = _spread_out(study, min(budget.search // 3, 4 * len(study.space) + 8))
    searched = runs.get("survey", [Request(config, seed=seed) for config in spread])
    searched += runs.get("search", [Request(seed=seed)] * (budget.search - len(spread)))
    ranked = sorted(_complete(study, searched), key=lambda trial: loss_of(trial, objective))
    leaders = {str(trial.number): trial for trial in ranked[: budget.heat[0]]}
    heat = race(
        runs, "heat", {name: Request(trial.config) for name, trial in leaders.items()}, budget.heat[1]
    )
    best = leaders[winner({name: [trial, *heat[name]] for name, trial in leaders.items()}, objective)]

    plain = Policy.plain(frame_of(study, best, decays=True))
    tried = [*searched, *(trial for trials in heat.values() for trial in trials)]
    corpus = [t for t in tried if kind_of(study.space, t.config) == kind_of(study.space, best.config)]
    learner = Learner(runs, best.config, plain, corpus)
    learner.run_ppo(budget.ppo)
    learner.run_simple(budget.rounds, budget.practice)

    candidates = {PLAIN: plain, LEARNED: learner.policy}
    final = race(
        runs, "final", {name: Request(best.config, one) for name, one in candidates.items()}, budget.final
    )
    learner.note_real(final[LEARNED])
    learner.calibrate([*final[PLAIN], *final[LEARNED]])
    picked = winner(final, objective)
    return Learned(
        candidates[picked],
        dict(best.config),
        picked,
        candidates,
        final,
        learner.forecaster,
        learner.rounds,
        study,
    )


def paper_recipe(runs: RealRuns, total: int, method: str, start: Mapping[str, Any]) -> Learned:
    """Fixed starting values and no base shape. PPO collects a corpus, and SimPLe goes on from it."""
    study = runs.study
    # One run at constant controls shows when the function reports, and what. If it goes bad, try others.
    requests = [Request(dict(start), Constant())]
    while (pilots := runs.get("pilot", requests))[-1].state is not State.COMPLETE:
        if len(requests) >= total // 2:
            break
        once_more = (
            len(pilots) == 1 and pilots[0].state is State.FAILED
        )  # an error may be no fault of the values
        requests.append(Request(dict(start) if once_more else None, Constant()))
    pilot = _complete(study, pilots)[0]
    if pilot.config != start:
        log.warning(f"the run from {dict(start)} went bad ({pilots[0].reason}); starting from {pilot.config}")

    budget = divide(total - len(pilots), method, paper=True)
    learner = Learner(runs, pilot.config, Policy(frame_of(study, pilot, decays=False)), [pilot])
    learner.run_ppo(budget.ppo)
    learner.run_simple(budget.rounds, budget.practice)
    policy = learner.policy
    return Learned(
        policy, dict(pilot.config), LEARNED, {LEARNED: policy}, {}, learner.forecaster, learner.rounds, study
    )


def _spread_out(study: Study, count: int) -> list[Config]:
    sobol = Study(study.space, sampler="sobol", seed=study.seed)
    with suppress(SpaceUsedUpError):
        for _ in range(count):
            sobol.tell(sobol.ask(), 0.0)
    return [trial.config for trial in sobol.trials]


def _complete(study: Study, trials: Sequence[Trial]) -> list[Trial]:
    if complete := [trial for trial in trials if trial.state is State.COMPLETE]:
        return complete
    study.annotate(**{"first trial": len(study.trials)})  # the next call begins again
    raise UsageError(
        f"all of the first {len(trials)} runs diverged or failed (the last: {trials[-1].reason}): "
        "mend the function or narrow the space, and call again"
    )
