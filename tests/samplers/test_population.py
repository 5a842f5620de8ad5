"""Population-based training, through real studies. The oracle is one run under the exported schedule."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import foretune as ft
from foretune.samplers import PBT

SPACE = {"lr": ft.Float(1e-3, 0.5, log=True, live=True), "start": ft.Float(1, 2)}
STEPS, EPOCH = 50, 5
pytestmark = pytest.mark.usefixtures("in_scratch")


def descend(weight, rates, first):
    """Noisy descent on a parabola. Every rate leaves its mark on the result."""
    for update, rate in enumerate(rates, first):
        weight -= rate * (weight + np.sin(update))
    return float(weight)


@dataclass
class Training:
    order: str = "report save check"
    every: int = 1
    loads: bool = True
    dies_at: tuple | None = None

    def __call__(self, run):
        step, weight = (self.loads and run.load()) or (0, run.config["start"])
        assert step == run.step
        while step < STEPS:
            weight, step = descend(weight, run.plan(range(step, step + EPOCH))["lr"], step), step + EPOCH
            for action in self.order.split():
                if action == "report":
                    run.report(loss=(weight - 0.3) ** 2, step=step)
                elif action == "save" and step % (EPOCH * self.every) == 0:
                    run.save((step, weight))
                elif action == "check" and run.should_stop:
                    return
            if (run.number, step) == self.dies_at:
                os.kill(os.getpid(), 9)


def study(store=":memory:", space=SPACE, sampler="pbt", **options):
    options = {"steps": STEPS, "seed": 0, "folder": Path.cwd()} | options
    return ft.Study(space, minimize="loss", store=store, sampler=sampler, **options)


def coarse(store=":memory:"):
    """A child trains for two reports before it is judged."""
    return study(store, sampler=PBT(generations=5))


def history(study):
    return [(t.state, t.config, t.parent, t.branched_at, t.seed, t.value, t.curve) for t in study.trials]


def assert_children_replay(search):
    """Each child is where one run from step 0 would be: weights, step and settings came from one snapshot."""
    children = [trial for trial in search.trials if trial.parent is not None]
    assert len(children) >= 4
    for child in children:
        parent, table = search.trials[child.parent], search.schedule_of(child)
        assert (child.config["start"], child.seed) == (parent.config["start"], parent.seed)
        assert child.config["lr"] != parent.config["lr"]
        assert child.curve.until(child.branched_at) == parent.curve.until(child.branched_at)
        assert child.trained == child.curve.last_step - child.branched_at > 0
        rates = np.interp(range(child.curve.last_step), table.steps, table.controls["lr"])
        assert (descend(child.config["start"], rates, 0) - 0.3) ** 2 == pytest.approx(child.value)


@pytest.mark.parametrize(
    "train", [Training(), Training("save report check"), Training("report check save"), Training(every=3)]
)
def test_a_child_equals_one_run_under_its_exported_schedule(train):
    assert_children_replay(study().optimize(train, 26))


def test_a_function_that_reads_its_config_gets_a_schedule_of_steps():
    def train(run):
        weight = run.load() or run.config["start"]
        while run.step < STEPS and not run.should_stop:
            weight = descend(weight, [run.config["lr"]] * EPOCH, run.step)
            run.report(loss=(weight - 0.3) ** 2, step=run.step + EPOCH)
            run.save(weight)

    assert_children_replay(study().optimize(train, 16))


def test_a_child_is_rerun_under_its_whole_schedule():
    search = study().optimize(Training(), 30)
    reruns = search.rerun(Training(), top=4, seeds=1)
    assert any(one.trial.parent is not None for one in reruns)
    assert [one.mean for one in reruns] == pytest.approx([one.trial.value for one in reruns])


@pytest.mark.parametrize("schedule", [None, ft.schedules.Cosine()])
def test_a_rerun_child_has_the_shape_of_its_own_scheduler_once(schedule):
    import torch

    def train(run):
        weight = torch.tensor(run.config["start"], dtype=torch.float64)
        optimizer = torch.optim.SGD([weight], lr=run.config["lr"])
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, run.config["lr"], STEPS + 1)
        run.bind(optimizer, scheduler=scheduler)
        if state := run.load():
            weight.copy_(state[0])
            optimizer.load_state_dict(state[1])
            scheduler.load_state_dict(state[2])
        while run.step < STEPS and not run.should_stop:
            weight.grad = weight + np.sin(run.step)
            optimizer.step()
            scheduler.step()
            if run.step % EPOCH == 0:
                run.report(loss=(weight.item() - 0.3) ** 2)
                run.save([weight, optimizer.state_dict(), scheduler.state_dict()])

    search = study(sampler=PBT(population=2, fresh=0), stopper="none", schedule=schedule).optimize(train, 5)
    reruns = search.rerun(train, top=5, seeds=1)
    assert sum(one.trial.parent is not None for one in reruns) == 3
    assert [one.mean for one in reruns] == pytest.approx([one.trial.value for one in reruns])


def test_workers_share_one_population():
    search = study("s.db").optimize(Training(), 24, workers=2)
    assert len(search.trials) == 24
    assert_children_replay(search)


def test_a_budget_goes_to_many_short_trials_and_ends_with_a_complete_one():
    search = study().optimize(Training(), budget=8)
    assert 7 < search.used <= 8
    assert len(search.trials) > 12
    assert search.best.curve.last_step == STEPS
    assert all("ranks" in trial.reason for trial in search.trials if trial.state == "stopped")


def test_five_and_five_equal_ten_and_a_kill_changes_nothing():
    straight = coarse().optimize(Training(), 10)
    child = next(trial for trial in straight.trials if trial.parent is not None)
    assert coarse("s.db").optimize(Training(), 5).best is not None
    moment = (child.number, child.branched_at + EPOCH)
    program = f"from test_population import *; coarse('s.db').optimize(Training(dies_at={moment}), 10)"
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    assert subprocess.run([sys.executable, "-c", program], env=environment).returncode == -9
    assert history(coarse("s.db").optimize(Training(), 10)) == history(straight)
    twice = study().optimize(Training(), budget=3).optimize(Training(), budget=6)
    assert history(twice) == history(study().optimize(Training(), budget=6))


def test_disk_use_is_bounded_and_the_winner_keeps_its_checkpoint():
    search, counts = study(), []
    search.optimize(Training(), 60, callback=lambda _: counts.append(len(list(search.folder.glob("*/*")))))
    donors, winners, newest = 2 * 9, 3, 10
    assert max(counts) <= donors + winners + newest
    assert search.checkpoint(search.best)[0] == STEPS


def test_checkpoints_from_before_the_population_are_never_deleted():
    study("s.db", sampler="random", stopper="none").optimize(Training(), 6)
    search = study("s.db", sampler=PBT(keep=1)).optimize(Training(), 12)
    assert [search.checkpoint(number)[0] for number in range(6)] == [STEPS] * 6


def test_a_donor_whose_file_is_gone_has_no_child():
    search = study().optimize(Training(), 6)
    for path in search.folder.glob("*/*"):
        path.unlink()
    assert search.optimize(Training(), 7).trials[6].parent is None


def test_mutations_keep_to_bounds_types_and_constraints_and_leave_zero():
    space = SPACE | {
        "dropout": ft.Float(0, 0.9, live=True),
        "decay": ft.Float(0, 0.1, live=True),
        "batch": ft.Int(2, 20, step=2, live=True),
        "shift": ft.Normal(0, 1, live=True),
        "kind": ft.Choice([(1, 2), None]),
    }
    sampler = PBT(population=2, fresh=0, resample=0, survivors=0.5, factors=[0.1, 10])
    search = study(space=space, sampler=sampler, constraints=lambda config: config["batch"] != 20)
    first = {"lr": 0.5, "start": 1.0, "dropout": 0.0, "decay": 0.0, "batch": 2, "shift": 0.0, "kind": (1, 2)}
    search.enqueue(first)

    def prefers_the_first(run):
        for step in range((run.load() or 0) + 10, STEPS + 1, 10):
            run.report(loss=run.number, step=step)
            run.save(step)
            if run.should_stop:
                return

    children = [trial.config for trial in search.optimize(prefers_the_first, 23).trials if trial.parent == 0]
    assert len(children) == 20
    assert all(repr(search.space.check(config)) == repr(config) for config in children)
    assert {type(config["batch"]) for config in children} == {int}
    assert all(any(config[name] > 0 for config in children) for name in ("dropout", "decay"))
    assert max(config["dropout"] for config in children) == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("train", "named"),
    [
        (Training("report check"), "saved no checkpoint"),
        (Training(loads=False), "never called"),
        (Training(every=10), "before its end"),
    ],
)
def test_a_function_that_cannot_be_a_parent_is_refused_after_one_trial(train, named):
    search = study()
    with pytest.raises(ft.UsageError, match=named):
        search.optimize(train, 9)
    assert len(search.trials) == 1


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: study(steps=None), "steps="),
        (lambda: study(space={"x": ft.Float(0, 1)}), "live=True"),
        (lambda: study(maximize="accuracy"), "2 objectives"),
        (lambda: PBT(population=1), "population .*not 1"),
        (lambda: PBT(survivors=0), "survivors=0"),
        (lambda: PBT(fresh=2), "fresh=2"),
        (lambda: PBT(factors=[]), "factors"),
        (lambda: PBT(keep=0), "keep .*not 0"),
    ],
)
def test_what_cannot_work_is_refused(make, named):
    with pytest.raises(ft.UsageError, match=named):
        make()


def test_loaded_optimiser_state_does_not_bring_back_the_parents_controls():
    import torch

    def train(run):
        weight = torch.nn.Parameter(torch.tensor(run.config["start"], dtype=torch.float64))
        optimizer = torch.optim.SGD([weight], lr=1, momentum=0.5)
        run.bind(optimizer)
        if state := run.load():
            weight.data = state["weight"]
            optimizer.load_state_dict(state["optimizer"])
        while run.step < STEPS and not run.should_stop:
            for _ in range(EPOCH):
                weight.grad = weight.detach() + np.sin(run.step)
                optimizer.step()
            run.save({"weight": weight.data, "optimizer": optimizer.state_dict()})
            run.report(loss=(weight.item() - 0.3) ** 2)

    space = SPACE | {"weight_decay": ft.Float(0, 0.5, live=True)}
    search = study(space=space, sampler=PBT(population=2, fresh=0)).optimize(train, 6)
    for child in search.trials[2:]:
        assert child.curve.last("weight_decay") == pytest.approx(child.config["weight_decay"])
        replay = ft.Run(
            child.config, steps=STEPS, schedule=search.schedule_of(child), folder=str(child.number)
        )
        train(replay)
        assert replay.curve.until(child.curve.last_step).last("loss") == pytest.approx(child.value)


@pytest.mark.filterwarnings("ignore:something besides foretune")
@pytest.mark.parametrize("binds_first", [True, False])
@pytest.mark.parametrize("peak", [None, 0.1])
def test_a_child_that_writes_its_rate_by_hand_gets_its_own_peak_once(peak, binds_first):
    import torch

    def train(run):
        own, weight = peak or run.config["lr"], torch.zeros((), dtype=torch.float64)
        optimizer = torch.optim.SGD([weight], lr=own)
        if binds_first:
            run.bind(optimizer)
        if state := run.load():
            optimizer.load_state_dict(state)
        if not binds_first:
            run.bind(optimizer)
        while run.step < STEPS and not run.should_stop:
            shape, weight.grad = (1 + np.cos(run.step / 16 + 0.1).item()) / 2, torch.ones_like(weight.zero_())
            optimizer.param_groups[0]["lr"] = own * shape
            optimizer.step()
            assert -weight.item() == pytest.approx(run.config["lr"] * shape)
            if run.step % EPOCH == 0:
                run.report(loss=run.config["lr"])
                run.save(optimizer.state_dict())

    search = study(sampler=PBT(population=2, fresh=0))
    search.enqueue({"lr": 0.1})
    assert [trial.traceback for trial in search.optimize(train, 6).trials] == [None] * 6
    assert search.trials[-1].parent is not None


def test_the_command_exports_the_schedule_as_plain_data():
    from foretune.cli.app import app
    from foretune.logs.schedule_file import read_schedule

    def export(*arguments):
        return CliRunner().invoke(app, ["export", "s.db", "--schedule", *arguments], catch_exceptions=False)

    search = study("s.db").optimize(Training(), 12)
    child = next(trial for trial in search.trials if trial.parent is not None)
    table = ft.schedules.Table(**json.loads(export(str(child.number), "--json").stdout))
    assert len(table.steps) < 10
    assert table.controls["lr"].tolist() == search.schedule_of(child).controls["lr"].tolist()
    export("best", "--out", "best.csv")
    steps, controls = read_schedule(Path("best.csv"))
    rates = np.interp(range(STEPS), steps, controls["lr"])
    assert (descend(search.best.config["start"], rates, 0) - 0.3) ** 2 == pytest.approx(search.best.value)
    with pytest.raises(ft.UsageError, match="no trial '12'"):
        export("12")


def test_a_shape_that_the_exporter_does_not_know_comes_out_as_the_recorded_means():
    search = study("s.db", schedule=ft.schedules.Cosine()).optimize(Training(), 16)
    assert_children_replay(search)
    table = ft.Study(store="s.db").schedule_of(search.best)
    rates = np.interp(range(STEPS), table.steps, table.controls["lr"])
    assert rates.reshape(-1, EPOCH).mean(axis=1) == pytest.approx(search.best.curve.control("lr")[1])
