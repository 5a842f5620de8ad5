import math

import numpy as np
import pytest

import foretune as ft
from foretune.study.loop import SearchError

SPACE = {"x": ft.Float(-1, 1), "n": ft.Int(1, 9)}


def bowl(run):
    return run.config["x"] ** 2 + run.config["n"]


def states(study):
    return [trial.state for trial in study.trials]


def test_a_study_minimises_the_returned_number_in_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = ft.Study(SPACE, seed=0)
    assert study.best is None
    study.optimize(bowl, trials=12)
    assert states(study) == ["complete"] * 12
    assert study.best.value == min(trial.config["x"] ** 2 + trial.config["n"] for trial in study.trials)
    assert study.best.curve.series("value")[1].tolist() == [study.best.value]
    assert list(tmp_path.iterdir()) == []


def test_the_returned_number_wins_over_the_last_report():
    def train(run):
        run.report({"val/acc": 0.9}, step=1)
        run.report({"val/acc": 0.5}, step=2)
        return 0.7 if run.number else None

    study = ft.Study(SPACE, maximize="val/acc").optimize(train, 2)
    assert [trial.value for trial in study.trials] == [0.5, 0.7]
    assert study.best.number == 1


def test_the_budget_counts_all_calls_but_not_imports(caplog):
    study = ft.Study(SPACE)
    study.add({"x": 0, "n": 1}, 1.0)
    study.optimize(bowl, 3).optimize(bowl, 3)
    assert len(study.trials) == 4
    assert "already spent" in caplog.text
    assert len(study.optimize(bowl, more=2).trials) == 6
    assert study.best.origin == "imported"
    assert type(study.best.config["x"]) is float


def test_a_time_budget_starts_no_trial_once_it_is_over():
    study = ft.Study(SPACE, sampler="random")
    assert study.optimize(bowl, seconds=0).trials == []
    assert set(states(study.optimize(bowl, seconds=0.2))) == {"complete"}


def test_a_space_that_is_used_up_ends_the_search(caplog):
    study = ft.Study({"n": ft.Int(1, 4)}).optimize(lambda run: run.config["n"], 10)
    assert sorted(trial.value for trial in study.trials) == [1, 2, 3, 4]
    assert caplog.text.count("used up") == 1
    with pytest.raises(ft.UsageError, match="used up"):
        study.ask()


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_result_that_is_not_finite_is_never_the_best(bad):
    study = ft.Study(SPACE).optimize(lambda run: 5.0 if run.number == 1 else bad, 3)
    assert states(study) == ["diverged", "complete", "diverged"]
    assert study.best.number == 1


def test_an_exception_fails_one_trial_and_keeps_its_traceback():
    study = ft.Study(SPACE).optimize(lambda run: 1 / (run.number % 2), 8)
    assert states(study) == ["failed", "complete"] * 4
    assert study.trials[0].reason == "ZeroDivisionError: division by zero"
    assert "1 / (run.number % 2)" in study.trials[0].traceback


def test_a_search_stops_when_its_first_trials_all_fail():
    study = ft.Study(SPACE)
    with pytest.raises(SearchError, match="KeyError: 'y'") as caught:
        study.optimize(lambda run: run.config["y"], 100)
    assert 'run.config["y"]' in str(caught.value.__cause__)
    assert states(study) == ["failed"] * 5


@pytest.mark.parametrize(
    ("result", "named"),
    [(None, "None"), ("0.5", "string '0.5'"), (np.ones(3), "array of shape (3,)"), ([1, 2], "list")],
)
def test_a_result_that_is_no_number_is_named(result, named):
    study = ft.Study(SPACE).optimize(lambda run: result, 1)
    assert study.trials[0].state == "failed"
    assert named in study.trials[0].reason
    run = study.ask()
    with pytest.raises(ft.UsageError) as caught:
        study.tell(run, result)
    assert named in str(caught.value)
    assert study.tell(run, np.float32(2)).value == 2


def test_an_objective_that_is_never_reported_fails_at_once_with_the_names_seen():
    study = ft.Study(SPACE, minimize="val_loss")
    with pytest.raises(SearchError, match=r"'val_loss'.*'loss', 'acc'"):
        study.optimize(lambda run: run.report(loss=1, acc=0), 10)
    assert states(study) == ["failed"]


def test_a_first_trial_far_from_steps_stops_the_search_and_the_count_can_be_mended(tmp_path):
    def train(run):
        run.report(loss=1, step=300)

    with pytest.raises(SearchError, match=r"300.*12000"):
        ft.Study(SPACE, minimize="loss", steps=12_000, store=tmp_path / "s.db").optimize(train, 9)
    study = ft.Study(SPACE, minimize="loss", steps=300, store=tmp_path / "s.db")
    assert states(study.optimize(train, 2)) == ["complete"] * 2


def test_queued_configs_run_first_and_once(tmp_path):
    for _ in range(2):
        study = ft.Study(SPACE, store=tmp_path / "s.db")
        study.enqueue({"x": 0.25, "n": 2})
        study.enqueue({"n": 7})
        study.optimize(bowl, more=3)
    assert [trial.origin for trial in study.trials] == ["queued"] * 2 + ["sampled"] * 4
    assert study.trials[0].config == {"x": 0.25, "n": 2}
    assert study.trials[1].config["n"] == 7
    with pytest.raises(ft.UsageError, match="'xx'"):
        study.enqueue({"xx": 0.1})


def test_constraints_hold_for_parameters_and_limits_for_outcomes():
    study = ft.Study(
        SPACE, minimize="loss", constraints=[lambda c: c["n"] != 5], limits={"size": (None, 4)}, seed=0
    )
    study.optimize(lambda run: {"loss": -run.config["n"], "size": run.config["n"]}, 30)
    assert all(trial.config["n"] != 5 for trial in study.trials)
    assert [trial.violation for trial in study.trials] == [
        max(t.config["n"] - 4, 0) / 4 for t in study.trials
    ]
    assert study.best.config["n"] == 4


def test_many_runs_can_be_open_each_with_its_own_schedule_seed_and_tags(tmp_path):
    space = {"lr": ft.Float(0.01, 1, live=True)}
    study = ft.Study(space, minimize="loss", steps=10, store=tmp_path / "s.db")
    runs = [
        study.ask({"lr": 0.5}, ft.schedules.Constant(rate), seed=7, tags={"rate": rate})
        for rate in (0.1, 0.2)
    ]
    for run in reversed(runs):
        run.report(loss=9, step=0)
        run.report(loss=run.controls["lr"], step=10)
        study.tell(run)
    study.annotate(round=(1, "a"))
    again = ft.Study(store=tmp_path / "s.db")
    assert [(t.value, t.seed, t.tags) for t in again.trials] == [
        (0.1, 7, {"rate": 0.1}),
        (0.2, 7, {"rate": 0.2}),
    ]
    assert again.metadata == {"round": (1, "a")}
    with pytest.raises(ft.UsageError, match="ended already"):
        study.tell(runs[0], 1)
    with pytest.raises(ft.UsageError, match="ended already"):
        runs[0].report(loss=1)
    with pytest.raises(ft.UsageError, match="did not come from this study"):
        again.tell(study.ask(), 1)


def test_execute_treats_errors_and_ctrl_c_as_optimize_does():
    def interrupted(run):
        raise KeyboardInterrupt

    study = ft.Study(SPACE)
    assert study.execute(lambda run: 1 / 0, study.ask()).state == "failed"
    with pytest.raises(KeyboardInterrupt):
        study.execute(interrupted, study.ask(tags={"mine": True}))
    assert study.execute(bowl, study.ask()).number == 2
    assert states(study) == ["failed", "interrupted", "complete"]


def test_editing_the_config_leaves_the_record_alone():
    def train(run):
        run.config.pop("layers").append(3)
        return 0

    assert ft.Study({"layers": ft.Choice([[1, 2]])}).optimize(train, 1).best.config == {"layers": [1, 2]}


def test_an_imported_curve_is_kept_and_judged(tmp_path):
    curve = ft.Curve([1, 2, 3], {"loss": [3, None, 1]}, {"lr": [0.1, 0.1, 0]})
    study = ft.Study(SPACE, minimize="loss", store=tmp_path / "s.db")
    study.add({"x": 0, "n": 1}, curve=curve)
    study.add({"x": 0, "n": 2}, curve=ft.Curve([1, 2], {"loss": [0.1, math.nan]}))
    again = ft.Study(store=tmp_path / "s.db")
    assert (again.best.value, again.best.curve, states(again)) == (1, curve, ["complete", "diverged"])


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"minimize": "a", "maximize": "a"}, "twice"),
        ({"minimize": 3}, "minimize="),
        ({"steps": 0}, "steps"),
        ({"seed": -1}, "seed"),
        ({"sampler": "tpee"}, "tpee"),
        ({"stopper": "mediam"}, "mediam"),
        ({"stopper": ft.stoppers.ASHA}, "stopper="),
        ({"schedule": "cosine"}, "schedule="),
        ({"limits": {"size": 3}}, "size"),
        ({"minimize": ["a", "b"], "sampler": "nelder-mead"}, "objectives"),
    ],
)
def test_bad_arguments_are_refused_before_a_file_is_made(tmp_path, arguments, named):
    with pytest.raises(ft.UsageError, match=named):
        ft.Study(SPACE, store=tmp_path / "s.db", **arguments)
    assert list(tmp_path.iterdir()) == []


def test_editing_the_best_config_leaves_the_record_alone():
    study = ft.Study(SPACE).optimize(bowl, 2)
    study.best.config.pop("x")
    assert study.best in study.trials
    assert all("x" in trial.config for trial in study.trials)


def test_a_config_on_which_the_function_exits_is_given_up_in_the_end():
    def train(run):
        if run.number == 0:
            raise SystemExit(1)
        return 0

    study = ft.Study(SPACE)
    for _ in range(3):
        with pytest.raises(SystemExit):
            study.optimize(train, 2)
    assert states(study.optimize(train, 2)) == ["interrupted", "complete", "complete"]


def test_going_on_with_runs_of_the_wrong_length_is_not_silent(caplog):
    study = ft.Study(SPACE, steps=100, store=":memory:")
    with pytest.raises(SearchError):
        study.optimize(lambda run: run.report(value=1, step=10), 3)
    study.optimize(lambda run: run.report(value=1, step=10), 3)
    assert "ended at step 10, but the study has steps=100" in caplog.text
