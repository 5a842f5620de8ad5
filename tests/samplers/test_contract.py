"""What every sampler promises."""

import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

import foretune as ft
from foretune.records.trial import State
from foretune.samplers import NAMED

pytestmark = pytest.mark.filterwarnings("error")

BLIND = ("random", "grid", "sobol")
every = pytest.mark.parametrize("name", NAMED)
learners = pytest.mark.parametrize("name", [name for name in NAMED if name not in BLIND])
models = pytest.mark.parametrize("name", ["auto", "gp", "tpe"])

SQUARE = {"x": ft.Float(0, 1), "y": ft.Float(0, 1)}
RICH = {
    "lr": ft.Float(1e-5, 1, log=True),
    "drop": ft.Float(0, 0.5, step=0.1),
    "width": ft.Int(1, 512, log=True),
    "shift": ft.Normal(0, 1),
    "gain": ft.LogNormal(0, 1),
    "fixed": ft.Int(3, 3),
    "optimizer": ft.Choice(["sgd", None, True, (1, 2)]),
    "kind": ft.Choice([1, 1.0], when={"optimizer": ["sgd", None]}),
    "momentum": ft.Float(0.5, 0.99, when={"kind": 1}),
}


def bowl(config):
    return (config["x"] - 0.8) ** 2 + (config["y"] - 0.25) ** 2


def rich(config):
    if config["lr"] > 0.2:
        return math.nan
    return (
        math.log10(config["lr"] * 100) ** 2
        + config["shift"] ** 2
        + config.get("momentum", 0.7)
        + config["drop"]
    )


def trials_for(name):
    return 30 if name in ("auto", "gp") else 120


@every
def test_proposals_are_valid_typed_and_a_function_of_the_trials_and_the_seed(bench, name):
    """Trials end out of order and in every way, and some run again; a restart changes no proposal."""
    space = ft.Space(RICH, lambda config: config["width"] * config["drop"] < 100)
    live, rng, running = bench(name, space, seed=3), np.random.default_rng(0), []
    endings = [
        {"state": State.INTERRUPTED},
        {"state": State.FAILED},
        {"state": State.STOPPED, "values": (0.1,)},
    ]
    for step in range(24 if name in ("auto", "gp") else 90):
        expected = live.reopened(name).start().config
        running.append(live.start())
        assert repr(running[-1].config) == repr(expected) == repr(space.check(expected))
        while len(running) > rng.integers(3):
            trial = running.pop(rng.integers(len(running)))
            ending = {"values": (rich(trial.config),), "violation": max(trial.config["gain"] - 2, 0)}
            live.finish(trial, endings[rng.integers(3)] if rng.random() < 0.2 else ending)
        if step % 11 == 10 and live.trials[step - 8].state != State.RUNNING:
            live.finish(live.trials[step - 8], {"state": State.RUNNING, "values": ()})
            running.append(live.trials[step - 8])
    assert len(set(map(repr, live.configs))) == len(live.trials)


@pytest.mark.parametrize("name", [name for name in NAMED if name != "grid"])
def test_seeds_share_no_trial(bench, name):
    first, second = (set(map(repr, bench(name, SQUARE, seed).run(bowl, 4).configs)) for seed in (0, 1))
    assert not first & second


@every
@pytest.mark.parametrize("finish", [True, False])
def test_a_finite_space_is_used_up_without_a_repeat(bench, name, finish):
    parameters = {
        "a": ft.Int(1, 6, log=True),
        "b": ft.Choice(["p", "q"]),
        "c": ft.Float(0, 1, step=0.5, when={"b": "q"}),
    }
    search = bench(name, ft.Space(parameters, lambda config: config["a"] * config["c"] < 5))
    while trial := search.start():
        if finish:
            search.finish(trial, abs(trial.config["a"] - 2) + trial.config.get("c", 0.2))
    assert len(search.trials) == len(set(map(repr, search.configs))) == 6 * 4 - 2


@every
@pytest.mark.parametrize("space", [{}, {"a": ft.Choice([1, 2, 3])}, {"a": ft.Int(0, 2), "b": ft.Float(1, 1)}])
def test_replicates_are_proposed_only_on_request(bench, name, space):
    assert len(bench(name, space).run(lambda config: config.get("a", 0), 14).trials) == (3 if space else 1)
    again = bench(NAMED[name](replicates=True), space).run(lambda config: config.get("a", 0), 14)
    assert len(again.trials) == 14


@every
def test_constraints_that_nothing_meets_are_an_error(bench, name):
    with pytest.raises(ft.UsageError, match="constraints"):
        bench(name, ft.Space({"a": ft.Int(0, 9)}, lambda config: config["a"] > 9)).start()


@every
@pytest.mark.parametrize(
    "values", [[1.0], [math.nan], [1e308, -1e308, 0.0, 1e-308], [0.0] * 9 + [math.inf, 1e-300]]
)
def test_flat_and_extreme_results_do_no_harm(bench, name, values):
    search = bench(name, SQUARE)
    search.run(lambda config: values[len(search.trials) % len(values)], 14)
    assert len({repr(search.search.space.check(config)) for config in search.configs}) == 14


@every
def test_a_sampler_in_use_can_be_sent_to_a_worker(bench, name):
    search = bench(name, SQUARE).run(bowl, 6)
    assert pickle.loads(pickle.dumps(search.sampler)).propose(search.search) == search.start().config


@learners
def test_maximising_mirrors_minimising_and_both_find_the_optimum(bench, name):
    down = bench(name, SQUARE).run(bowl, trials_for(name))
    assert down.best < 3e-4  # 120 random trials do this one time in nine
    assert (
        bench(name, SQUARE, maximize=True).run(lambda config: -bowl(config), 15).configs == down.configs[:15]
    )


@learners
@pytest.mark.parametrize("ending", [math.nan, {"state": State.FAILED}])
def test_late_trials_avoid_where_trials_fail(bench, name, ending):
    """The loss falls towards the failing quarter, as it does with a learning rate."""
    count = trials_for(name) + 10

    def loss(config):
        return ending if config["x"] > 0.75 else (config["x"] - 0.68) ** 2 + (config["y"] - 0.3) ** 2

    search = bench(name, SQUARE).run(loss, count)
    assert np.mean([config["x"] > 0.75 for config in search.configs[count // 2 :]]) < 0.2
    assert search.best < 2e-3


@learners
def test_an_interrupted_trial_is_no_evidence(bench, name):
    def proposals(state, value):
        search = bench(name, SQUARE)
        for x in (0.79, 0.8, 0.81):
            search.finish(search.start({"x": x, "y": 0.25}, "queued"), {"state": state, "values": (value,)})
        return search.run(bowl, 12).configs

    assert proposals(State.INTERRUPTED, -5.0) == proposals(State.INTERRUPTED, 5.0)


@learners
def test_outcome_constraints_move_the_search_to_their_boundary(bench, name):
    def outcome(config):
        return {"values": (bowl(config),), "violation": max(config["x"] - 0.3, 0)}

    assert bench(name, SQUARE).run(outcome, trials_for(name) + 10).best < 0.25 + 0.03


@learners
def test_imported_results_are_used(bench, name):
    def needle(config):
        return -math.exp(-((config["x"] - 0.9) ** 2 + (config["y"] - 0.1) ** 2) * 30)

    search = bench(name, SQUARE)
    for x, y in [*np.random.default_rng(0).random((30, 2)).tolist(), (0.88, 0.13)]:
        search.finish(search.start({"x": x, "y": y}, "imported"), needle({"x": x, "y": y}))
    new = search.run(needle, 10).configs[-10:]
    assert np.median([math.dist((config["x"], config["y"]), (0.9, 0.1)) for config in new]) < 0.35


@every
def test_a_changed_space_is_respected(bench, name):
    old = SQUARE | {"kind": ft.Choice(["a", "b"]), "gone": ft.Int(0, 3)}
    new = {
        "x": ft.Float(0.1, 0.6, log=True),
        "y": ft.Float(-1, 1),
        "kind": ft.Choice(["c", "b"]),
        "added": ft.Int(0, 3),
    }
    search = bench(name, old).run(bowl, 14).reopened(name, new).run(bowl, 12)
    assert all(search.search.space.check(config) == config for config in search.configs[14:])
    assert len(search.trials) == 26


@models
def test_the_history_is_used_after_the_space_widens(bench, name):
    search = bench("sobol", SQUARE).run(bowl, 40).reopened(name, SQUARE | {"x": ft.Float(-1, 1)}).run(bowl, 5)
    assert np.median([bowl(config) for config in search.configs[40:]]) < 0.03


@models
def test_stopped_trials_steer_the_search(bench, name):
    def outcome(config):
        return {"state": State.STOPPED if bowl(config) > 0.01 else State.COMPLETE, "values": (bowl(config),)}

    assert bench(name, SQUARE).run(outcome, trials_for(name) // 2).best < 3e-3


@models
def test_several_objectives_spread_along_the_front(bench, name):
    def pair(config):  # the front is y = 0.3, and concave
        return config["x"], 1 - config["x"] ** 2 + 4 * (config["y"] - 0.3) ** 2

    search = bench(name, SQUARE, objectives=("a", "b")).run(pair, trials_for(name))
    on_front = [config["x"] for config in search.configs if abs(config["y"] - 0.3) < 0.06]
    assert len(on_front) > len(search.trials) / 3  # random search: an eighth
    assert np.histogram(on_front, 3, (0, 1))[0].min() > 0


@pytest.mark.parametrize("name", ["cmaes", "pso", "nelder-mead"])
def test_a_sampler_for_one_objective_refuses_two(name):
    with pytest.raises(ft.UsageError, match="cannot serve 2 objectives"):
        ft.Study(SQUARE, minimize=["a", "b"], sampler=name)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: "tpee", "no sampler 'tpee'.*tpe"),
        (lambda: ft.samplers.TPE, "propose"),
        (lambda: ft.samplers.TPE(candidates=0), "TPE: candidates .*not 0"),
        (lambda: ft.samplers.GP(samples=1.5), "samples .*not 1.5"),
        (lambda: ft.samplers.TPE(startup=None), "startup .*not None"),
        (lambda: "gp", "use 'tpe'"),
    ],
)
def test_a_sampler_that_cannot_work_is_refused_before_any_trial(make, cause):
    with pytest.raises(ft.UsageError, match=cause):
        ft.Study({"word": ft.Choice(range(600))}, sampler=make())


def test_a_count_may_be_written_as_a_float(bench):
    plain, written = (bench(ft.samplers.TPE(startup=count), SQUARE).run(bowl, 12) for count in (10, 1e1))
    assert written.configs == plain.configs


def test_tpe_never_loads_scipy():
    program = """
import sys, foretune as ft
ft.Study({"x": ft.Float(0, 1)}, sampler="tpe").optimize(lambda run: run.config["x"], trials=20)
print("scipy" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


@learners
def test_late_trials_fail_less_than_random_ones_when_the_best_lies_past_the_edge(bench, name):
    def loss(config):
        return math.nan if config["x"] > 0.75 else bowl(config)

    search = bench(name, SQUARE).run(loss, 64)
    assert np.mean([config["x"] > 0.75 for config in search.configs[32:]]) < 0.25
    assert search.best < 0.02
    assert search.reopened(name).start().config == search.start().config


@models
def test_late_trials_avoid_a_failing_band_around_the_best_value(bench, name):
    def loss(config):
        return math.nan if 0.25 < config["x"] < 0.5 else (config["x"] - 0.37) ** 2 + (config["y"] - 0.4) ** 2

    search = bench(name, SQUARE).run(loss, 80)
    assert np.mean([0.25 < config["x"] < 0.5 for config in search.configs[40:]]) < 0.25
    assert search.best < 0.02


@models
def test_forecasts_steer_the_search_where_last_values_mislead(bench, name):
    def outcome(config):
        if bowl(config) < 0.01:
            return bowl(config)
        forecast = {"forecast": bowl(config), "forecast_spread": 0.01}
        return {"state": State.PAUSED, "values": (9 - bowl(config),), **forecast}

    assert bench(name, SQUARE).run(outcome, trials_for(name) // 2).best < 3e-3
