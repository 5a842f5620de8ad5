"""Cases for the samplers and the stoppers."""

from functools import partial

import foretune as ft
from benchmarks.search.tuners import minimize, peer_study, suggest
from benchmarks.timings import inputs
from benchmarks.timings.measuring import Row, case, fresh

SPACE = inputs.branching_space()
STOPPERS = {
    "`stoppers.Median`": "median",
    "`stoppers.ASHA`": "asha",
    "`stoppers.Hyperband`": "hyperband",
    "`stoppers.Patience`": "patience",
    "`stoppers.Cautious`": "cautious",
    "`stoppers.Screen`, from `stoppers.make_stopper`": "screen",
    "`Guided`, the default stopper": "guided",
}


def _search(tuner: str, space: ft.Space, trials: int):
    return partial(minimize, tuner, space, inputs.loss_of, trials, 0)


@case(100, "trials", small=15)
def whole_searches(trials):
    flat = inputs.flat_space()

    def grid():
        sampler = ft.samplers.make_sampler(ft.samplers.Grid(points=5), SPACE, ())
        ft.Study(SPACE, sampler=sampler, seed=0).optimize(inputs.black_box, trials)

    for label, name, space, yardstick, peer in (
        ("`samplers.Random`", "random", SPACE, "Optuna", "optuna random"),
        ("`samplers.Sobol`", "sobol", SPACE, None, None),
        ("`samplers.TPE`", "tpe", SPACE, "Rustuna", "rustuna tpe"),
        ("`samplers.CMAES`", "cmaes", flat, "Optuna", "optuna cmaes"),
        ("`samplers.ParticleSwarm`", "pso", flat, None, None),
        ("`samplers.NelderMead`", "nelder-mead", flat, None, None),
    ):
        yield Row(label, _search(name, space, trials), yardstick, peer and _search(peer, space, trials))
    yield Row("`samplers.Grid`, from `samplers.make_sampler`", grid)


def _next_three(space: ft.Space, history: int):
    import optuna

    ended = inputs.ended_trials(space, history)
    theirs = inputs.optuna_copy(space, ended)
    theirs.sampler = optuna.samplers.GPSampler(seed=0)
    their_call = partial(theirs.optimize, lambda trial: inputs.loss_of(suggest(trial, space)), n_trials=3)
    for label, name in (("`samplers.GP`", "gp"), ("`samplers.Auto`, the default", "auto")):
        study = ft.Study(space, sampler=name, seed=0)
        for trial in ended:
            study.add(trial.config, inputs.loss_of(trial.config))
        call = partial(study.optimize, inputs.black_box, more=3)
        yield Row(f"{label}: three more trials", call, "Optuna", their_call if name == "gp" else None, True)


@case(50, "earlier trials", small=15)
def gaussian_process(history):
    yield from _next_three(SPACE, history)


@case(12, "parameters, 60 trials", small=4)
def many_parameters(parameters):
    space = inputs.branching_space(parameters)
    yield Row("`samplers.TPE`", _search("tpe", space, 60), "Rustuna", _search("rustuna tpe", space, 60))
    yield from _next_three(space, 60)


def _stopped(name: str, trials: int, reports: int) -> None:
    stopper = ft.Guided() if name == "guided" else ft.stoppers.make_stopper(name)
    options = {"sampler": "random", "stopper": stopper, "store": ":memory:", "seed": 0}
    study = ft.Study(SPACE, minimize="val_loss", steps=inputs.STEPS, **options)
    study.optimize(partial(inputs.reporting, reports=reports), trials)


def _pruned_objective(trial) -> float:
    import optuna

    losses = inputs.losses(inputs.loss_of(suggest(trial, SPACE)), inputs.REPORTS, trial.number).tolist()
    for step, loss in enumerate(losses, 1):
        trial.report(loss, step)
        if trial.should_prune():
            raise optuna.TrialPruned
    return losses[-1]


def pruned(pruner, trials: int) -> None:
    peer_study("optuna random", 0, pruner=pruner()).optimize(_pruned_objective, n_trials=trials)


@case(30, "trials of 25 reports", small=6)
def stoppers(trials):
    from optuna import pruners

    peers = {
        "median": pruners.MedianPruner,
        "asha": pruners.SuccessiveHalvingPruner,
        "hyperband": pruners.HyperbandPruner,
        "patience": partial(pruners.PatientPruner, None, 10),
    }
    for label, name in STOPPERS.items():
        theirs = partial(pruned, peers[name], trials) if name in peers else None
        yield Row(label, partial(_stopped, name, trials, inputs.REPORTS), "Optuna", theirs)


@case(500, "reports, 8 trials", small=25)
def long_curves(reports):
    for label, name in STOPPERS.items():
        yield Row(label, partial(_stopped, name, 8, reports))


@case(6, "members, 10 generations", small=3)
def population(members):
    def search():
        sampler, space = ft.samplers.PBT(population=members), inputs.LIVE | {"saves": ft.Choice([True])}
        study = ft.Study(
            space, minimize="val_loss", steps=1000, sampler=sampler, store=fresh("runs.db"), seed=0
        )
        study.optimize(inputs.controlled, budget=members)
        study.schedule_of(study.best)

    yield Row("`samplers.PBT`, with a store", search)
