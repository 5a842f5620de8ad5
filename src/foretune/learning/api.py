"""`ft.learn`: checks its arguments, opens the study, and follows a recipe."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from foretune.errors import UsageError
from foretune.executors import Processes, Ray, Workers
from foretune.learning.budget import FEWEST_RUNS
from foretune.learning.designs import middle_of
from foretune.learning.earlier import Earlier, read_earlier, source_of
from foretune.learning.recipes import Learned, default_recipe, first_recipe, paper_recipe
from foretune.learning.runs import Progress, RealRuns, counts_updates, flaw, own_trials
from foretune.messages import log, short
from foretune.records.numbers import whole
from foretune.records.trial import Objective, State
from foretune.run import Run
from foretune.space import Parameter, Space
from foretune.space.levels import Control
from foretune.store.places import Store
from foretune.study.news import announce
from foretune.study.study import Study

METHODS = ("simple", "ppo")
RECIPE = 2  # of the default recipe's stages in a store; the first release wrote no number


def learn(
    train: Callable[[Run], Any],
    space: Mapping[str, Parameter] | Space,
    *,
    minimize: str | None = None,
    maximize: str | None = None,
    steps: int,
    runs: int = 256,
    seed: int = 0,
    store: Store = None,
    name: str | None = None,
    earlier: Earlier = None,
    method: str = "simple",
    paper: bool = False,
    start: Mapping[str, Any] | None = None,
    workers: Workers = 1,
    population: Callable[[Sequence[Run]], Any] | None = None,
    progress: Progress | None = None,
    job: str | None = None,
) -> Learned:
    """Learn a schedule of the live parameters, and the static ones, from at most `runs` calls of `train`.

    With the same `store`, the same call goes on where it was interrupted, and more `runs` extend the search.
    docs/learn.md has the arguments.
    """
    space = Space(space)
    runs = whole("runs", runs, FEWEST_RUNS)
    workers = workers if isinstance(workers, Processes | Ray) else whole("workers", workers, 1)
    steps, seed = whole("steps", steps, 1), whole("seed", seed, 0)
    if not callable(train):
        raise UsageError(f"pass the training function itself, which takes a run, not {train!r}")
    if [type(given) for given in (minimize, maximize) if given is not None] != [str]:
        raise UsageError(
            "learn needs one reported metric to aim at: pass minimize= or maximize= with its name"
        )
    if method not in METHODS:
        raise UsageError(f"there is no method {method!r}: choose from {', '.join(METHODS)}")
    if not any(parameter.live and not parameter.when for parameter in space.parameters.values()):
        raise UsageError(
            "learn needs a parameter to schedule in every run, as in ft.Float(1e-5, 1, log=True, live=True); "
            "for static parameters alone, use a Study"
        )
    for live in space.live:
        Control.of(live, space.parameters[live])
    if start is not None and not paper:
        raise UsageError("start= is for paper=True: the default recipe learns its starting values")
    if earlier is not None and paper:
        raise UsageError("earlier= is for the default recipe: the paper's collects its own runs")
    first = middle_of(space, dict(start or {})) if paper else {}
    objective = Objective(str(maximize if minimize is None else minimize), minimize is None)
    sources = read_earlier(earlier, objective)

    study = Study(
        space,
        minimize=minimize,
        maximize=maximize,
        steps=steps,
        store=store,
        name=name,
        seed=seed,
        stopper="none",  # `runs` counts calls, so a run that is cut short would save nothing
    )
    settings = {
        "runs": runs,
        "steps": steps,
        "seed": seed,
        "method": method,
        "paper": bool(paper),
        "job": job,
    }
    _pin(study, settings | {"start": first, "space": space.to_json()})
    real = RealRuns(study, train, population, workers, progress or partial(_announce, study, runs))
    with study.keeping_workers():
        if paper:
            return paper_recipe(real, runs, method, first)
        if "recipe" not in study.metadata:
            return first_recipe(real, runs)
        sources = [source for source in sources if source.place != (study.store, study.name)]
        others = [trial for trial in study.trials if not trial.tags.keys() & {"stage", "repeats"}]
        return default_recipe(
            real, runs, method, [source_of(others, [objective], steps, objective), *sources]
        )


def _announce(study: Study, runs: int, stage: str, done: int, total: int) -> None:
    if counts_updates(stage):
        if done == total:
            announce(f"{stage} trained")
    elif done:
        best = study.ledger.best
        lead = f"; the best {study.objectives[0].name} so far is {short(best.value)}" if best else ""
        announce(f"{len(own_trials(study))} of {runs} runs are done ({stage}){lead}")


def _pin(study: Study, settings: Mapping[str, Any]) -> None:
    """Stored runs only fit the job that made them. A search that never got going begins again.

    With more runs, it goes on in a new *leg*, to which all runs so far are data. So does one that the first
    release left before its final race.
    """
    before, trials = study.metadata.get("learn", {}), own_trials(study)
    sound = [trial for trial in trials if trial.state is not State.FAILED and not flaw(study, trial)]
    grows = before and not settings["paper"] and before["runs"] < settings["runs"]
    compared = {**settings, "runs": before["runs"]} if grows else settings
    if before == compared and sound:
        log.warning(
            f"going on from the {len(sound)} runs in {study.store}; other training needs another store"
        )
        is_current = settings["paper"] or "recipe" in study.metadata
        if grows or not (is_current or any(trial.tags["stage"] == "final" for trial in trials)):
            study.annotate(learn=settings, recipe=RECIPE, leg=len(study.trials))
        return
    if before and sum(trial.state is State.COMPLETE for trial in sound) > 1:
        key = next(key for key in compared if before.get(key) != compared[key])
        change = f"{key}={before.get(key)!r}, not {settings[key]!r}"
        raise UsageError(
            f"{study.store} holds a search with {f'another {key}' if key == 'space' else change}: "
            "pass the same, or use another store and name this one as earlier runs"
        )
    study.annotate(**{"learn": settings, "recipe": RECIPE, "leg": 0, "first trial": len(study.trials)})
