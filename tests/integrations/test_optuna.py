import copy
import math
import pickle

import numpy as np
import optuna
import pytest
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState, create_trial

import foretune as ft
from foretune.integrations.optuna import ForecastPruner, ForetuneSampler, import_study

optuna.logging.set_verbosity(optuna.logging.ERROR)


def branching(trial):
    rate = trial.suggest_float("lr", 1e-4, 1, log=True)
    loss = (math.log10(rate) + 2) ** 2 + trial.suggest_float("dropout", 0, 0.5, step=0.1)
    loss += trial.suggest_categorical("norm", [None, True, 2, 0.5, "layer"]) != "layer"
    if trial.suggest_categorical("optimizer", ["sgd", "adam"]) == "sgd":
        if trial.suggest_categorical("heavy", [False, True]):
            loss -= trial.suggest_float("momentum", 0.5, 0.99)
    else:
        loss += trial.suggest_int("batch", 16, 128, step=16) / 128
    for layer in range(trial.suggest_int("layers", 1, 3)):
        loss += 1 / trial.suggest_int(f"width_{layer}", 8, 256, log=True)
    return loss


def randomly(objective, trials, **options):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), **options)
    study.optimize(objective, trials, catch=RuntimeError)
    return study


def test_a_conditional_space_and_its_trials_come_over_whole():
    source = randomly(branching, 60)
    study = import_study(source)
    assert study.space == ft.Space({name: EXPECTED[name] for name in [*study.space.names, *EXPECTED]})
    assert [repr(trial.config) for trial in study.trials] == [repr(trial.params) for trial in source.trials]
    assert (study.best.number, study.best.value) == (source.best_trial.number, source.best_value)
    study.optimize(lambda run: branching(optuna.trial.FixedTrial(run.config)), 3)
    assert [trial.state for trial in study.trials[60:]] == ["complete"] * 3


EXPECTED = {
    "lr": ft.Float(1e-4, 1.0, log=True),
    "dropout": ft.Float(0.0, 0.5, step=0.1),
    "norm": ft.Choice([None, True, 2, 0.5, "layer"]),
    "optimizer": ft.Choice(["sgd", "adam"]),
    "heavy": ft.Choice([False, True], when={"optimizer": "sgd"}),
    "momentum": ft.Float(0.5, 0.99, when={"heavy": True}),
    "batch": ft.Int(16, 128, step=16, when={"optimizer": "adam"}),
    "layers": ft.Int(1, 3),
    "width_0": ft.Int(8, 256, log=True),
    "width_1": ft.Int(8, 256, log=True, when={"layers": [2, 3]}),
    "width_2": ft.Int(8, 256, log=True, when={"layers": 3}),
}


def eventful(trial):
    if trial.number == 0:
        raise RuntimeError
    x = trial.suggest_float("x", 0, 1)
    trial.set_user_attr("note", {"file": "a.pt"})
    for step in (20, 10):
        trial.report(math.nan if trial.number == 4 else x + step, step)
    if trial.number in (2, 4):
        raise optuna.TrialPruned
    return math.inf if trial.number == 3 else x


def test_every_state_and_importing_again(tmp_path):
    source = randomly(eventful, 5, direction="maximize", storage=f"sqlite:///{tmp_path}/optuna.db")
    running = source.ask({"x": FloatDistribution(0, 1)})
    source.enqueue_trial({"x": 0.25})
    for _ in range(2):
        study = import_study(source, store=tmp_path / "ours.db")
    states = ["failed", "complete", "stopped", "diverged", "diverged", "interrupted"]
    assert [trial.state for trial in study.trials] == states
    assert study.best.number == 1
    assert study.objectives[0].maximize
    pruned, x = study.trials[2], source.trials[2].params["x"]
    assert pruned.curve == ft.Curve([10, 20], {"value": [x + 10, x + 20]})
    assert pruned.value == x + 20
    assert pruned.seconds == source.trials[2].duration.total_seconds()
    assert study.best.tags["note"] == {"file": "a.pt"}

    source.tell(running, 7.0)
    assert [trial.state for trial in import_study(source, study).trials] == [*states, "complete"]
    study.optimize(lambda run: 0.0, 2)
    assert [trial.origin for trial in study.trials[7:]] == ["queued", "sampled"]


def test_two_studies_of_one_name_both_come_over():
    study = import_study(randomly(eventful, 3, study_name="same"))
    assert len(import_study(randomly(eventful, 3, study_name="same"), study).trials) == 6


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
def test_several_objectives_and_constraints():
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        trial.set_constraint("small", x - 0.7)
        return x, x * x + y

    source = randomly(objective, 30, directions=["maximize", "minimize"])
    source.set_metric_names(["gain", "cost"])
    study = import_study(source)
    assert [one.name for one in study.objectives] == ["cost", "gain"]
    assert study.trials[0].values == tuple(source.trials[0].values[::-1])
    assert sorted(trial.number for trial in study.front) == [trial.number for trial in source.best_trials]


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_moving_ranges_odd_choices_and_conditions_on_floats():
    def objective(trial):
        top = trial.suggest_float("top", 1, 2)
        trial.suggest_int("count", trial.number, 50 + trial.number, step=5)
        trial.suggest_categorical("kind", [int, (1, 2)])
        return trial.suggest_float("under", 0, top) if top > 1.5 else top

    source = randomly(objective, 20)
    study = import_study(source)
    assert study.space.parameters["count"] == ft.Int(0, 69)
    assert study.space.parameters["kind"] == ft.Choice(["<class 'int'>", (1, 2)])
    assert ["under" in trial.config for trial in study.trials] == ["under" in t.params for t in source.trials]
    study.optimize(lambda run: run.config["top"], 2)
    steered = optuna.create_study(sampler=ForetuneSampler(seed=0))
    steered.optimize(objective, 20)
    assert {trial.params["kind"] for trial in steered.trials} == {int, (1, 2)}
    assert all(trial.params.get("under", 0) <= trial.params["top"] for trial in steered.trials)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (lambda: ["sqlite:///optuna.db"], "pass an Optuna study"),
        (lambda: [optuna.create_study()], "no trial"),
        (lambda: [randomly(eventful, 2), ft.Study({"x": ft.Float(0, 1)}, maximize=True)], "same directions"),
        (lambda: [randomly(eventful, 2), ft.Study({"y": ft.Float(0, 1)})], "'x' is not in the space"),
    ],
)
def test_an_import_that_cannot_work_is_refused(arguments, complaint):
    with pytest.raises(ft.UsageError, match=complaint):
        import_study(*arguments())


def bowl(trial):
    return sum((trial.suggest_float(name, -5, 5) - 1.5) ** 2 for name in "xy")


def searched(objective, trials, sampler="auto", **options):
    study = optuna.create_study(sampler=ForetuneSampler(sampler, seed=0), **options)
    study.optimize(objective, trials, catch=RuntimeError)
    return study


@pytest.mark.parametrize("sampler", ["auto", "tpe", "cmaes", "pso", "nelder-mead"])
def test_samplers_beat_random_search(sampler):
    trials = 25 if sampler == "auto" else 120
    found = searched(lambda trial: -bowl(trial), trials, sampler, direction="maximize")
    assert -found.best_value < randomly(bowl, trials).best_value


def test_the_sampler_learns_a_conditional_space():
    study = searched(branching, 150, "tpe")
    assert study.best_value < randomly(branching, 150).best_value
    assert study.best_params["momentum"] > 0.8


def test_a_seeded_search_goes_on_after_pickling_as_if_it_had_not_stopped():
    halted = pickle.loads(pickle.dumps(searched(bowl, 12, "tpe")))
    halted.optimize(bowl, 12)
    assert [one.params for one in halted.trials] == [one.params for one in searched(bowl, 24, "tpe").trials]


def test_a_finite_space_is_covered_before_anything_repeats():
    study = searched(lambda t: t.suggest_int("a", 1, 4) + t.suggest_categorical("b", [0, 1, 2]), 14)
    assert len({tuple(trial.params.values()) for trial in study.trials[:12]}) == 12
    assert len(study.trials) == 14


def test_trials_in_flight_get_different_configs():
    study = searched(bowl, 10)
    trials = [study.ask() for _ in range(4)]
    values = [bowl(trial) for trial in trials]
    assert len(set(values)) == 4
    study.optimize(bowl, 8, n_jobs=3)
    assert len({trial.params["x"] for trial in study.trials}) > 18


def test_early_failures_several_objectives_and_a_narrowed_range():
    def objective(trial, top=5):
        x = trial.suggest_float("x", -5, top)
        if x < -3:
            raise RuntimeError
        y = trial.suggest_float("y", -5, 5)
        return (x - 3) ** 2 + y * y, abs(y - 1)

    study = searched(objective, 20, directions=["minimize", "minimize"])
    study.optimize(lambda trial: objective(trial, 0), 10, catch=RuntimeError)
    assert np.median([trial.params["x"] for trial in study.trials[-6:]]) > -1.5


def test_the_sampler_works_under_hyperband():
    study = searched(decaying, 20, "tpe", pruner=optuna.pruners.HyperbandPruner())
    assert {trial.state for trial in study.trials} == {TrialState.COMPLETE, TrialState.PRUNED}


def decaying(trial, sign=1, every=1):
    level = 1 + trial.suggest_float("level", 0, 3)
    noise = np.random.default_rng(trial.number).normal(0, 0.005, 20)
    for epoch in range(20):
        trial.report(sign * (level + 2 / (1 + epoch) + noise[epoch]), epoch * every)
        if trial.should_prune():
            raise optuna.TrialPruned
    return sign * (level + 0.1 + noise[-1])


@pytest.mark.parametrize(("sign", "every"), [(1, 1), (-1, 100)])
def test_the_pruner_keeps_the_winner_and_saves_most_steps(sign, every):
    options = {"direction": "minimize" if sign > 0 else "maximize"}
    whole, pruned = (
        randomly(lambda trial: decaying(trial, sign, every), 16, pruner=pruner, **options)
        for pruner in (optuna.pruners.NopPruner(), ForecastPruner())
    )
    assert pruned.best_value == whole.best_value
    assert sum(len(trial.intermediate_values) for trial in pruned.trials) < 0.6 * 16 * 20
    for trial in pruned.get_trials(states=[TrialState.PRUNED]):
        verdict = trial.system_attrs["foretune:1"]
        assert "forecast" in verdict["reason"]
        assert verdict["forecast"] == pytest.approx(whole.trials[trial.number].value, abs=1)


def test_a_new_process_prunes_from_the_stored_trials(tmp_path):
    storage = f"sqlite:///{tmp_path}/optuna.db"
    name = randomly(decaying, 4, storage=storage, pruner=optuna.pruners.NopPruner()).study_name
    study = optuna.load_study(
        study_name=name, storage=storage, sampler=ForetuneSampler(), pruner=copy.deepcopy(ForecastPruner())
    )
    study.enqueue_trial({"level": 3.0})
    study.optimize(decaying, 2)
    assert study.trials[4].state is TrialState.PRUNED
    assert "forecast" in import_study(study).trials[4].reason


def test_divergence_is_pruned_with_no_other_trial_and_silence_is_not():
    study = optuna.create_study(pruner=ForecastPruner())
    trial = study.ask()
    assert not trial.should_prune()
    trial.report(1.0, 0)
    assert not trial.should_prune()
    trial.report(math.nan, 1)
    assert trial.should_prune()


def test_a_trial_that_outlasts_the_complete_ones_is_not_judged_by_their_length():
    study = optuna.create_study(pruner=ForecastPruner())
    study.add_trial(create_trial(value=1.0, intermediate_values={step: 3.0 - step for step in range(3)}))
    trial = study.ask()
    for step in range(2, 8):
        trial.report(9.0 - step, step)
        assert not trial.should_prune()


def test_reports_out_of_order_are_read_in_order():
    trial = optuna.create_study(pruner=ForecastPruner()).ask()
    for step, value in [(5, 1e6), (6, 2e6), (7, 3e6)]:
        trial.report(value, step)
        assert not trial.should_prune()
    trial.report(1.0, 2)
    assert trial.should_prune()


@pytest.mark.parametrize(("sampler", "complaint"), [("pbt", "checkpoints"), ("tpee", "no sampler")])
def test_a_sampler_that_cannot_serve_is_refused(sampler, complaint):
    with pytest.raises(ft.UsageError, match=complaint):
        ForetuneSampler(sampler)


def test_the_pruner_goes_on_when_later_trials_bring_new_parameters():
    def objective(trial):
        for index in range(trial.number + 1):
            trial.suggest_float(f"x{index}", 0, 1)
        for epoch in range(10):
            trial.report(
                loss := (5 if trial.number == 4 else 1 - 0.1 * trial.number) + 1 / (1 + epoch), epoch
            )
            if trial.should_prune():
                raise optuna.TrialPruned
        return loss

    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), pruner=ForecastPruner())
    study.optimize(objective, n_trials=5)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 4 + ["PRUNED"]
