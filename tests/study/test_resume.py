import os
import signal
import subprocess
import sys
import time

import pytest

import foretune as ft
from foretune.samplers import NAMED

SPACE = {"x": ft.Float(-1, 1), "y": ft.Float(-1, 1)}


def bowl(run):
    return run.config["x"] ** 2 + run.config["y"] ** 2


def history(study):
    return [
        (trial.number, trial.state, trial.config, trial.seed, trial.value, trial.curve)
        for trial in study.trials
    ]


@pytest.mark.parametrize("sampler", NAMED)
def test_restarts_and_ctrl_c_change_no_value(tmp_path, sampler):
    def pressed(run):
        if run.number == 12:
            signal.raise_signal(signal.SIGINT)
        return bowl(run)

    def study():
        return ft.Study(SPACE, store=tmp_path / "s.db", seed=1, sampler=sampler)

    study().optimize(bowl, 5)
    with pytest.raises(KeyboardInterrupt):
        study().optimize(pressed, 16)
    assert study().trials[-1].state == "interrupted"
    assert history(study().optimize(bowl, 16)) == history(
        ft.Study(SPACE, seed=1, sampler=sampler).optimize(bowl, 16)
    )
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_ctrl_c_between_trials_loses_none():
    study = ft.Study(SPACE)
    with pytest.raises(KeyboardInterrupt):
        study.optimize(bowl, 5, callback=lambda trial: signal.raise_signal(signal.SIGINT))
    assert [trial.state for trial in study.trials] == ["complete"]


TRAINING = """
import os, sys, foretune as ft

def train(run):
    state = run.load() or {"loss": 1 + run.config["x"], "epoch": 0}
    for epoch in range(state["epoch"], 6):
        state = {"loss": state["loss"] * (1 - run.controls["lr"]), "epoch": epoch + 1}
        run.report(loss=state["loss"], step=10 * (epoch + 1))
        if epoch == 2:
            run.save(state)
        if epoch == 4 and run.number == DOOMED:
            run.link.flush()
            os.kill(os.getpid(), 9)

def open_study(store, **more):
    space = {"x": ft.Float(0, 1), "lr": ft.Float(0.1, 0.5, live=True)}
    return ft.Study(space, minimize="loss", steps=60, store=store, seed=0, stopper="none", **more)
"""


def run_until_killed(store):
    program = f"DOOMED = 2\n{TRAINING}\nopen_study(sys.argv[1], retries=1).optimize(train, 4)"
    return subprocess.run([sys.executable, "-c", program, store], capture_output=True).returncode


def test_a_killed_trial_goes_on_from_its_checkpoint(tmp_path):
    names = {"DOOMED": None}
    exec(TRAINING, names)
    assert run_until_killed(tmp_path / "s.db") == -9
    study = names["open_study"](tmp_path / "s.db")
    assert [trial.state for trial in study.trials] == ["complete", "complete", "interrupted"]
    assert study.trials[2].curve.last_step == 50
    straight = names["open_study"](":memory:", folder=tmp_path).optimize(names["train"], 4)
    assert history(study.optimize(names["train"], 4)) == history(straight)
    assert history(ft.Study(store=tmp_path / "s.db")) == history(straight)
    assert study.trials[2].deaths == 1


def test_a_trial_that_always_kills_its_process_is_given_up(tmp_path):
    assert [run_until_killed(tmp_path / "s.db") for _ in range(3)] == [-9, -9, 0]
    trials = ft.Study(store=tmp_path / "s.db").trials
    assert [trial.state for trial in trials] == [
        "complete",
        "complete",
        "interrupted",
        "complete",
        "complete",
    ]
    assert "given up" in trials[2].reason


def test_kills_at_any_moment_lose_no_finished_trial(tmp_path):
    program = """
import sys, foretune as ft
study = ft.Study({"x": ft.Float(0, 1)}, store=sys.argv[1], sampler="random", retries=99)
train = lambda run: run.report(value=run.config["x"])
study.optimize(train, 10**9, callback=lambda t: print(t.number, flush=True))
"""
    acknowledged = []
    for delay in (0, 0.003, 0.011, 0.02):
        with subprocess.Popen(
            [sys.executable, "-c", program, tmp_path / "s.db"], stdout=subprocess.PIPE
        ) as process:
            first = process.stdout.readline()
            time.sleep(delay)
            process.kill()
            acknowledged += map(int, (first + process.stdout.read()).split())
    trials = ft.Study(store=tmp_path / "s.db").trials
    assert len(set(acknowledged)) == len(acknowledged) >= 4
    assert all(trials[number].value == trials[number].config["x"] for number in acknowledged)
    assert "running" not in {trial.state for trial in trials}


def test_a_retry_that_loads_nothing_starts_its_curve_again():
    def train(run):
        for step in (1, 2, 3):
            run.report(value=step, step=step)
            if step == 2 and not calls:
                calls.append(run.number)
                raise KeyboardInterrupt

    calls, study = [], ft.Study(SPACE)
    with pytest.raises(KeyboardInterrupt):
        study.optimize(train, 1)
    assert study.optimize(train, 1).best.curve.steps.tolist() == [1, 2, 3]


def test_a_living_process_keeps_its_trial(tmp_path):
    study = ft.Study(SPACE, store=tmp_path / "s.db")
    run = study.ask()
    program = "import sys, foretune as ft; print(ft.Study(store=sys.argv[1]).trials[0].state)"
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "s.db"]).strip() == b"running"
    assert study.tell(run, 1).state == "complete"


def test_a_study_with_steps_and_no_store_writes_a_new_file(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    first, second = ft.Study(SPACE, steps=5).optimize(bowl, 2), ft.Study(SPACE, steps=5)
    assert first.store != second.store
    assert first.store in caplog.text
    assert os.path.dirname(first.store) == str(tmp_path)
    assert len(ft.Study(store=first.store).trials) == 2


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"minimize": "acc"}, "maximize 'acc'.*minimize 'acc'"),
        ({"maximize": "f1"}, "'acc'.*'f1'"),
        ({}, "maximize 'acc'.*minimize"),
        ({"maximize": "acc", "steps": 20}, "10.*20.*extend=True"),
        ({"maximize": "acc", "steps": 5, "extend": True}, "10.*5"),
        ({"maximize": "acc", "limits": {"size": (0, 1)}}, "limits"),
    ],
)
def test_reopening_with_another_aim_is_refused(tmp_path, arguments, named):
    ft.Study(SPACE, maximize="acc", steps=10, store=tmp_path / "s.db").optimize(bowl, 1)
    with pytest.raises(ft.UsageError, match=named):
        ft.Study(SPACE, store=tmp_path / "s.db", **arguments)


def test_extended_and_recalled_runs_go_on_from_their_checkpoints(tmp_path):
    class StopsTheSecond:
        def reason_to_stop(self, trial, search):
            return "it is the second" if trial.number == 1 else None

    def train(run):
        for step in range((run.load() or 0) + 1, run.steps + 1):
            updates.append((run.number, step))
            run.report(value=1 / step, step=step)
            run.save(step)
            if run.should_stop:
                break

    updates, common = [], {"store": tmp_path / "s.db", "stopper": StopsTheSecond()}
    study = ft.Study(SPACE, steps=3, **common).optimize(train, 2)
    assert (study.trials[1].state, study.trials[1].reason) == ("stopped", "it is the second")
    study = ft.Study(SPACE, steps=6, extend=True, **common)
    study.resume(1)
    study.optimize(train, 2)
    assert sorted(updates) == [(number, step) for number in (0, 1) for step in range(1, 7)]
    assert [(t.state, len(t.curve), study.checkpoint(t)) for t in study.trials] == [("complete", 6, 6)] * 2


def test_a_changed_space_keeps_the_history_and_is_respected(tmp_path):
    old = ft.Study({"x": ft.Float(0, 1), "kind": ft.Choice(["a"])}, store=tmp_path / "s.db")
    old.optimize(lambda run: run.config["x"], 12)
    old.interrupt(old.ask())
    old.enqueue({"x": 0.5})
    new = ft.Study({"x": ft.Float(2, 3), "kind": ft.Choice(["a", "b"])}, store=tmp_path / "s.db")
    trials = new.optimize(lambda run: run.config["x"], 18).trials
    assert trials[:13] == old.trials[:13]
    assert [2 <= trial.config["x"] <= 3 for trial in trials[13:]] == [True] * 6


def test_a_new_study_under_an_old_name_meets_no_old_checkpoint(tmp_path):
    for _ in range(2):
        with ft.Study(SPACE, store=tmp_path / "s.db") as study:
            run = study.ask()
            assert run.load() is None
            run.save("weights")
        (tmp_path / "s.db").unlink()
