"""Pausing and thawing, and budgets in full runs. The oracle is a run that nothing disturbs."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as some

import foretune as ft
from foretune.records.trial import Decision

SPACE = {"x": ft.Float(0, 1), "lr": ft.Float(0.05, 0.2, live=True)}
EPOCHS = 10
pytestmark = pytest.mark.usefixtures("in_scratch")


@dataclass
class Training:
    order: str = "report save check"
    every: int = 1
    loads: bool = True
    counts: bool = False  # whether it leaves the step to be counted from its reports
    epochs: int = 0

    def __call__(self, run):
        epoch, loss = (self.loads and run.load()) or (0, 1.0)
        while epoch < EPOCHS:
            epoch, loss = epoch + 1, loss * (1 - run.controls["lr"])
            self.epochs += 1
            for action in self.order.split():
                if action == "report":
                    run.report(loss=run.config["x"] + loss, step=None if self.counts else epoch)
                elif action == "save" and epoch % self.every == 0:
                    needs_step = self.every > 1 and self.order.startswith("save")
                    run.save((epoch, loss), step=epoch if needs_step else None)
                elif action == "check" and run.should_stop:
                    return


@dataclass
class Freezer:
    """Pauses a run from step 3 on, and thaws the lowest `x` once `wait` runs are paused."""

    wait: int = 1

    def reason_to_stop(self, trial, search):
        raise AssertionError("decide comes first")

    def decide(self, trial, search):
        action = "pause" if trial.curve.last_step >= 3 else "go on"
        return Decision(action, f"at {trial.curve.last_step}", trial.config["x"], 0.5)

    def thaw(self, search):
        paused = [trial for trial in search.trials if trial.state == "paused"]
        if len(paused) >= self.wait:
            return min(paused, key=lambda trial: trial.config["x"]).number, "it leads"
        return None


def study(stopper, store=":memory:", **options):
    options = {"steps": EPOCHS, "sampler": "random", "seed": 0, "folder": Path.cwd()} | options
    return ft.Study(SPACE, minimize="loss", store=store, stopper=stopper, **options)


def states(study):
    return [trial.state.value for trial in study.trials]


@pytest.mark.parametrize("counts", [False, True])
@pytest.mark.parametrize(
    ("order", "every", "redone"),
    [
        ("report save check", 1, 0),
        ("save report check", 1, 0),
        ("report check save", 1, 7),
        ("report save check", 2, 4),
    ],
)
def test_a_run_that_is_paused_again_and_again_ends_as_if_it_never_was(order, every, redone, counts):
    train = Training(order, every, counts=counts)
    frozen = study(Freezer()).optimize(train, 2)
    straight = study("none").optimize(Training(order, every, counts=counts), 2)
    assert [(t.state, t.value, t.curve) for t in frozen.trials] == [
        (t.state, t.value, t.curve) for t in straight.trials
    ]
    assert sum(one.action == "thaw" for one in frozen.trials[0].decisions) >= 3
    assert frozen.used * EPOCHS == pytest.approx(train.epochs)
    assert train.epochs == sum(trial.trained for trial in frozen.trials) <= 2 * (EPOCHS + redone)


def test_decisions_are_stored_with_their_steps_and_forecasts():
    first = study(Freezer(wait=9), "s.db")
    run = first.ask()
    first.execute(Training(), run)
    trial = ft.Study(store="s.db").trials[0]
    x = trial.config["x"]
    assert (trial.state, trial.reason, trial.forecast, trial.forecast_spread) == ("paused", "at 3", x, 0.5)
    assert (trial.saves, trial.saved_at, run.stop_reason, first.best) == (True, 3, "at 3", None)
    assert list(trial.decisions) == [
        Decision(action, f"at {step}", x, 0.5, step)
        for step, action in enumerate(["go on", "go on", "pause"], 1)
    ]


@pytest.mark.parametrize("train", [Training(loads=False), Training("report check")])
def test_a_run_that_could_not_go_on_is_stopped_and_not_paused(train):
    stopped = study(Freezer()).optimize(train, 3)
    assert states(stopped) == ["stopped"] * 3
    assert stopped.trials[0].decisions[-1].action == "stop"


def test_a_run_that_ignores_its_pause_is_complete():
    assert states(study(Freezer()).optimize(Training("report save"), 2)) == ["complete"] * 2


def test_the_leader_is_finished_and_the_rest_wait_for_a_larger_budget():
    train = Training()
    first = study(Freezer(wait=9), "s.db").optimize(train, 4)
    assert sorted(states(first)) == ["complete", "stopped", "stopped", "stopped"]
    assert first.best.config["x"] == min(trial.config["x"] for trial in first.trials)
    assert {trial.reason for trial in first.trials} == {None, "at 3; it was paused when the budget ran out"}
    assert states(study(Freezer(), "s.db").optimize(train, 4)) == states(first)
    assert states(study(Freezer(), "s.db").optimize(train, 5)) == ["complete"] * 5
    assert train.epochs == 5 * EPOCHS


def test_a_stopped_run_with_no_checkpoint_is_thawed_from_its_start():
    class SecondChance(Freezer):
        def thaw(self, search):
            return (0, "again") if search.trials and search.trials[0].state == "stopped" else None

    train = Training("report check")
    thawed = study(SecondChance()).optimize(train, 1)
    assert thawed.best.curve.steps.tolist() == list(range(1, 11))
    assert train.epochs == thawed.trials[0].trained == sum(range(3, 11))


def test_when_the_time_is_up_a_stopped_run_is_finished_so_that_there_is_a_best():
    study = ft.Study(SPACE, minimize="loss", steps=EPOCHS, stopper=Freezer(), store=":memory:")
    study.optimize(Training(loads=False), budget=9, seconds=0.5, callback=lambda _: time.sleep(0.5))
    assert [trial.state for trial in study.trials] == ["complete"]


def test_a_run_that_is_asked_for_after_a_budget_is_judged_under_none():
    class Watching:
        def reason_to_stop(self, trial, search):
            budgets.append(search.compute)

    budgets = []
    study = ft.Study(SPACE, minimize="loss", steps=EPOCHS, stopper=Watching(), store=":memory:")
    study.optimize(Training(), budget=2).ask().report(loss=1, step=1)
    assert budgets[-2:] == [2, None]


def test_a_stopper_that_thaws_a_complete_run_is_refused():
    class Confused(Freezer):
        def thaw(self, search):
            return (0, "again") if search.trials else None

    with pytest.raises(ft.UsageError, match=r"Confused\.thaw named trial 0"):
        study(Confused()).optimize(Training(), 2)


def test_a_stopper_that_fails_costs_no_run(caplog):
    class Broken(Freezer):
        decide = thaw = staticmethod(lambda *_: 1 / 0)

    survived = study(Broken()).optimize(Training(), 2)
    assert states(survived) == ["complete"] * 2
    assert ["ZeroDivisionError" in one.reason for one in survived.best.decisions] == [True]
    assert "Broken.thaw failed" in caplog.text


def test_revised_forecasts_reach_the_trials_and_the_samplers():
    class Reviser(Freezer):
        def revise(self, search):
            stale = [trial for trial in search.trials if trial.state == "paused" and trial.forecast != -1]
            self.changes = search.changes
            return {trial.number: Decision("pause", "revised", -1, 0.1) for trial in stale}

    revised = study(stopper := Reviser(wait=9))
    revised.execute(Training(), revised.ask())
    revised.ask()
    trial = revised.trials[0]
    assert (trial.state, trial.reason, trial.forecast, trial.decisions[-1].step) == ("paused", "at 3", -1, 3)
    assert stopper.changes == [0, 0, 0, 1]


def in_another_process(code):
    program = f"from test_freezer import *\n{code}"
    return subprocess.Popen(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    )


def test_a_kill_loses_neither_paused_runs_nor_a_thawed_one():
    code = """
def doomed(run):
    if run.number == 2 and run.load():
        os.kill(os.getpid(), 9)
    Training()(run)
class Last(Freezer):
    def thaw(self, search):
        return (2, "it is the last") if len(search.trials) == 3 else None
study(Last(), "s.db").optimize(doomed, 3)
"""
    assert in_another_process(code).wait() == -9
    reopened, train = study(Freezer(), "s.db"), Training()
    assert states(reopened) == ["paused", "paused", "interrupted"]
    straight = study("none").optimize(Training(), 3)
    assert [t.curve for t in reopened.optimize(train, 3).trials] == [t.curve for t in straight.trials]
    assert (train.epochs, reopened.used) == (21, 3)


def test_processes_share_paused_runs_and_one_budget():
    other = in_another_process(
        "s = study(Freezer(3), 's.db'); print(file=open('up', 'w')); s.optimize(Training(), budget=12)"
    )
    while not Path("up").exists() and other.poll() is None:
        os.sched_yield()
    shared = study(Freezer(3), "s.db").optimize(Training(), budget=12)
    assert other.wait() == 0
    assert 10 < shared.used <= 12
    assert set(states(shared)) <= {"complete", "stopped"}
    assert all(t.trained == len(t.curve) == t.curve.last_step for t in shared.trials)


def test_workers_pause_and_thaw_within_the_budget():
    shared = study(Freezer(3), "s.db").optimize(Training("save report check"), budget=5.5, workers=2)
    assert 3.5 < shared.used <= 5.5
    assert shared.best.curve.steps.tolist() == list(range(1, 11))
    assert any(one.action == "thaw" for one in shared.best.decisions)


def test_a_budget_counts_over_all_calls_and_says_when_it_is_spent(caplog):
    plain, train = study("none"), Training("report")
    assert len(plain.optimize(train, budget=3).trials) == 3
    assert not caplog.text
    assert len(plain.optimize(train, budget=3.5).trials) == 3
    assert "3.5 full runs is already spent" in caplog.text
    assert len(plain.optimize(train, trials=4, budget=9).trials) == plain.used == 4


@pytest.mark.parametrize("steps", [None, EPOCHS])
def test_a_function_that_only_returns_costs_a_full_run(steps):
    assert len(study("none", steps=steps).optimize(lambda run: 1.0, budget=4).trials) == 4


def test_without_steps_the_longest_complete_run_is_the_unit():
    class AllButTheFirst:
        def reason_to_stop(self, trial, search):
            return "late" if trial.number and trial.curve.last_step == 5 else None

    assert len(study(AllButTheFirst(), steps=None).optimize(Training("report check"), budget=3).trials) == 4


def test_failures_that_cost_nothing_do_not_go_on_for_ever():
    with pytest.raises(ft.UsageError, match="before their first step"):
        study("none").optimize(lambda run: 1 / (run.number == 0), budget=3)


@pytest.mark.parametrize("budget", [0.5, -1, float("nan"), float("inf"), "3", True])
def test_a_budget_that_cannot_work_is_refused(budget):
    with pytest.raises(ft.UsageError, match="full runs"):
        study("none").optimize(Training(), budget=budget)


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    budget=some.floats(1, 5),
    stopper=some.sampled_from(
        [lambda: Freezer(1), lambda: Freezer(3), lambda: Freezer(99), ft.stoppers.Screen]
    ),
    order=some.sampled_from(["report save check", "save report check", "report check save", "report check"]),
    every=some.sampled_from([1, 2, 4]),
)
def test_a_budget_is_never_passed_and_ends_with_a_complete_run(budget, stopper, order, every):
    train = Training(order, every)
    spent = study(stopper()).optimize(train, budget=budget)
    assert train.epochs / EPOCHS == pytest.approx(spent.used)
    assert budget - 1 < spent.used <= budget + 1e-6
    assert spent.best is not None
    assert "paused" not in states(spent)
