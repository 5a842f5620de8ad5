"""Each tuner behind one call: minimise a function of a config over a foretune space, at default settings."""

import logging
import warnings
from collections.abc import Callable

import numpy as np

import foretune as ft

PEERS = ("optuna gp", "optuna tpe", "optuna cmaes", "rustuna tpe", "hyperopt tpe", "optuna random")


def suggest(trial, space: ft.Space) -> dict:
    """Draw a config from a trial of Optuna or Rustuna. Parents must be declared before their children."""
    config = {}
    for name, parameter in space.parameters.items():
        if parameter.when and not space.is_active(name, config):
            continue
        if isinstance(parameter, ft.Choice):
            config[name] = trial.suggest_categorical(name, parameter.options)
        else:
            draw = trial.suggest_int if isinstance(parameter, ft.Int) else trial.suggest_float
            config[name] = draw(name, parameter.low, parameter.high, log=parameter.log)
    return config


def peer_study(tuner: str, seed: int | None, **options):
    """`tuner` names Optuna or Rustuna and a sampler, as in `PEERS`. `options` go to `create_study`."""
    library, method = tuner.split()
    kind = {"gp": "GP", "tpe": "TPE", "cmaes": "CmaEs", "random": "Random"}[method] + "Sampler"
    if library == "rustuna":
        import rustuna

        return rustuna.create_study(sampler=getattr(rustuna.samplers, kind)(seed=seed), **options)
    import optuna

    optuna.logging.set_verbosity(logging.ERROR)
    sampler = getattr(optuna.samplers, kind)(seed=seed)
    # Hyperband draws a trial's bracket from the study's name.
    return optuna.create_study(study_name=f"search {seed}", sampler=sampler, **options)


def _hyperopt(space: ft.Space, function: Callable, trials: int, seed: int) -> None:
    from hyperopt import fmin, hp, pyll, tpe

    def branch(parent: str | None, value) -> dict:
        """Hyperopt nests a conditional parameter under each option that switches it on."""
        return {
            name: node(name)
            for name in space.names
            if (
                value in space.conditions.get(name, {}).get(parent, ())
                if parent
                else name not in space.conditions
            )
        }

    nodes = {}

    def node(name: str):
        parameter = space.parameters[name]
        if name in nodes:
            return nodes[name]
        if isinstance(parameter, ft.Choice):
            made = hp.choice(name, [(option, branch(name, option)) for option in parameter.options])
        else:
            margin = 0.499 * isinstance(parameter, ft.Int)
            ends = np.array([parameter.low - margin, parameter.high + margin])
            ends, kind = (np.log(ends), "loguniform") if parameter.log else (ends, "uniform")
            if margin:
                made = (pyll.scope.int(getattr(hp, f"q{kind}")(name, *ends, 1)), {})
            else:
                made = (getattr(hp, kind)(name, *ends), {})
        return nodes.setdefault(name, made)

    def flatten(tree: dict) -> dict:
        config = {}
        for name, (value, children) in tree.items():
            config |= {name: value} | flatten(children)
        return config

    rng = np.random.default_rng(seed)
    fmin(
        lambda tree: function(flatten(tree)),
        branch(None, None),
        tpe.suggest,
        trials,
        rstate=rng,
        verbose=False,
    )


def minimize(tuner: str, space: ft.Space, function: Callable[[dict], float], trials: int, seed: int) -> None:
    """`tuner` is one of `PEERS`, or the name of a foretune sampler."""
    if tuner == "hyperopt tpe":
        _hyperopt(space, function, trials, seed)
    elif tuner in PEERS:
        with warnings.catch_warnings(action="ignore"):
            peer_study(tuner, seed).optimize(lambda trial: function(suggest(trial, space)), n_trials=trials)
    else:
        study = ft.Study(space, sampler=tuner, seed=seed)
        for _ in range(trials):
            run = study.ask()
            study.tell(run, function(run.config))
