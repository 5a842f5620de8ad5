"""`ft.learn`: checks its arguments, opens the study, and follows a recipe."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from foretune.control.actions import Control
from foretune.errors import UsageError
from foretune.learning.budget import FEWEST_RUNS
from foretune.learning.recipes import Learned, default_recipe, paper_recipe
from foretune.learning.runs import Progress, RealRuns, flaw, own_trials
from foretune.records.trial import State
from foretune.run import Run
from foretune.space import Parameter, Space
from foretune.study.dispatch import log
from foretune.study.places import Store
from foretune.study.settings import whole
from foretune.study.study import Study

METHODS = ("simple", "ppo")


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
    method: str = "simple",
    paper: bool = False,
    start: Mapping[str, Any] | None = None,
    workers: int = 1,
    population: Callable[[Sequence[Run]], Any] | None = None,
    progress: Progress | None = None,
    job: str | None = None,
) -> Learned:
    """Learn a schedule of the live parameters, and the static ones, from at most `runs` calls of `train`.

    With the same `store`, the same call goes on where it was interrupted. docs/learn.md has the arguments.
    """
    space = Space(space)
    runs, workers = whole("runs", runs, FEWEST_RUNS), whole("workers", workers, 1)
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
    first = _paper_start(space, start or {}) if paper else {}

    study = Study(
        space,
        minimize=minimize,
        maximize=maximize,
        steps=steps,
        store=store,
        name=name,
        seed=seed,
        stopper="none",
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
    real = RealRuns(study, train, population, workers, progress or RealRuns.progress)
    return paper_recipe(real, runs, method, first) if paper else default_recipe(real, runs, method)


def _paper_start(space: Space, given: Mapping[str, Any]) -> dict[str, Any]:
    """The given values, and the middle of the space for the rest."""
    middle = space.decode([0.5] * len(space)) | space.check(given, partial=True)
    return space.complete({name: value for name, value in middle.items() if space.is_active(name, middle)}, 0)


def _pin(study: Study, settings: Mapping[str, Any]) -> None:
    """Stored runs only fit the recipe that made them. A search that never got going begins again."""
    before = study.metadata.get("learn")
    sound = [t for t in own_trials(study) if t.state is not State.FAILED and not flaw(study, t)]
    if before == settings and sound:
        log.warning(
            f"going on from the {len(sound)} runs in {study.store}; other training needs another store"
        )
        return
    if before and sum(trial.state is State.COMPLETE for trial in sound) > 1:
        key = next(key for key in settings if before.get(key) != settings[key])
        change = f"{key}={before.get(key)!r}, not {settings[key]!r}"
        raise UsageError(
            f"{study.store} holds a search with {f'another {key}' if key == 'space' else change}: "
            "pass the same, or use another store"
        )
    study.annotate(**{"learn": settings, "first trial": len(study.trials)})
