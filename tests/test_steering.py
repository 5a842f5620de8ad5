import copy
import json
import math

import numpy as np
import pytest
import torch
from torch import nn

import foretune as ft
from foretune.control.actions import Control
from foretune.control.frame import Frame
from foretune.records.protocols import Setup
from foretune.records.trial import Objective
from foretune.space import pack
from foretune.tuning.joining import RANGES, VARIABLE

STEPS = 60


@pytest.fixture
def policy():
    """A real policy that halves the rate at every decision, and holds the dropout."""
    controls = [Control("lr", 1e-6, 1), Control("dropout", 0, 0.5)]
    start, ends = {"lr": 0.4, "dropout": 0.2}, [20, 40, 60]
    frame = Frame(controls, start, ["val_loss"], Objective("val_loss"), STEPS, ends, [[1.0]] * 3, [1.0] * 3)
    return ft.Policy(
        frame, anchor=frame.first_levels + np.outer([1, 2, 3], [math.log(0.5), 0]), temperature=0
    )


class Reactive:
    """A schedule with starting values, whose controls depend on every report so far."""

    base = ft.schedules.Linear()

    def __init__(self):
        self.start = {"lr": 0.3, "dropout": 0.1}

    def plan(self, curve, setup):
        factor = np.prod(curve.series("val_loss")[1]) if len(curve) else 1
        return self.base.plan(curve, Setup({name: v * factor for name, v in self.start.items()}, setup.steps))


def parts(rate=0.1):
    return torch.optim.SGD([torch.zeros(1, dtype=torch.float64)], lr=rate), nn.Dropout()


def train(run, optimizer, until=STEPS, scheduler=None):
    """The rates that the updates used, as the weight's movement shows them."""
    (weight,), used = optimizer.param_groups[0]["params"], []
    while run.step < until:
        weight.zero_().grad = torch.ones_like(weight)
        optimizer.step()
        used.append(-weight.item())
        if scheduler:
            scheduler.step()
        if run.step % 10 == 0:
            run.report(val_loss=0.9)
    return used


def linear(peak):
    return ft.schedules.Linear(peak).plan(ft.Curve(), Setup({}, STEPS))(np.arange(float(STEPS)))["lr"]


def test_with_no_policy_the_optimisers_rate_is_the_peak_even_the_second_time():
    optimizer, _ = parts()
    for _ in range(2):
        run = ft.steer(optimizer, steps=STEPS)
        assert train(run, optimizer) == pytest.approx(linear(0.1))
        assert run.curve.control("lr")[1] == pytest.approx(linear(0.1).reshape(6, 10).mean(1))
    assert train(run, optimizer, STEPS + 5) == pytest.approx([linear(0.1)[-1]] * 5)


def test_a_policy_or_its_folder_brings_its_own_starting_values(policy, tmp_path):
    for chosen in (policy, policy.save(tmp_path / "policy"), str(tmp_path / "policy")):
        optimizer, model = parts(0.001)
        run = ft.steer(optimizer, model, steps=STEPS, policy=chosen)
        assert model.p == pytest.approx(0.2)
        assert train(run, optimizer) == pytest.approx(linear(0.4) * np.repeat([0.5, 0.25, 0.125], 20))


def test_a_policy_for_another_aim_or_other_metrics_is_refused(policy):
    with pytest.raises(ft.UsageError, match="learned to minimize 'val_loss', not to maximize 'accuracy'"):
        ft.steer(*parts(), steps=STEPS, policy=policy, maximize="accuracy")
    with pytest.raises(ft.UsageError, match=r"val_loss.*accuracy"):
        ft.steer(*parts(), steps=STEPS, policy=policy).report(accuracy=0.5)


@pytest.mark.parametrize("reactive", [False, True])
def test_a_scheduler_replaces_the_base_shape(reactive):
    optimizer, model = parts()
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.95)
    run = ft.steer(
        optimizer, model, steps=STEPS, scheduler=scheduler, policy=Reactive() if reactive else None
    )
    updates = np.arange(STEPS)
    peaks = 0.3 * 0.9 ** (updates // 10) if reactive else 0.1
    assert train(run, optimizer, scheduler=scheduler) == pytest.approx(peaks * 0.95**updates)


@pytest.mark.parametrize("load_first", [True, False])
@pytest.mark.parametrize("chosen", [None, Reactive()])
def test_loading_the_optimisers_state_resumes_the_run(chosen, load_first):
    optimizer, model = parts()
    run = ft.steer(optimizer, model, steps=STEPS, policy=chosen)
    train(run, optimizer, 25)
    state, dropout = copy.deepcopy(optimizer.state_dict()), model.p
    expected = train(run, optimizer)

    optimizer, model = parts()
    if load_first:
        optimizer.load_state_dict(state)
    run = ft.steer(optimizer, model, steps=STEPS, policy=chosen)
    if not load_first:
        optimizer.load_state_dict(state)
    assert model.p == dropout
    assert train(run, optimizer, 40) == expected[:15]
    optimizer.load_state_dict(state)  # in the middle of a run, the current controls win
    assert train(run, optimizer) == expected[15:]


def test_state_from_another_run_gives_only_the_peak_and_a_new_rate_wins(caplog):
    optimizer, _ = parts()
    train(ft.steer(optimizer, steps=30), optimizer, 30)
    for rate in (None, 0.02):
        later, _ = parts(0.7)
        later.load_state_dict(optimizer.state_dict())
        later.param_groups[0]["lr"] = rate or later.param_groups[0]["lr"]
        assert train(ft.steer(later, steps=STEPS), later) == pytest.approx(linear(rate or 0.1))
    assert "starting at step 0" in caplog.text


def test_the_aim_is_val_loss_else_train_loss_and_divergence_asks_to_stop(caplog):
    run = ft.steer(parts()[0], steps=STEPS)
    run.report(train_loss=1.0)
    assert run.objective.name == "train_loss"
    run.report({"val_loss": 1.0})
    assert (run.objective.name, run.should_stop) == ("val_loss", False)
    run.binding.optimizer.step()
    for metrics in [{"val_loss": math.inf}, *[{"train_loss": 1.0}] * 3]:
        run.report(metrics)
        assert not run.should_stop
    run.report(val_loss=math.nan)
    assert run.should_stop
    assert "val_loss is nan" in run.stop_reason
    optimizer, _ = parts()
    train(ft.steer(optimizer, steps=STEPS, maximize="acuracy"), optimizer)
    assert "'acuracy' was never reported; seen: val_loss" in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "whole number"),
        ({"steps": 2.5}, "whole number"),
        ({"minimize": "a", "maximize": "b"}, "one metric"),
        ({"policy": ft.schedules.Linear()}, "takes a Policy"),
        ({"policy": "no such folder"}, "no such folder"),
        ({"policy": Reactive()}, "does not fit.*pass the model"),
        ({"optimizer": parts(0)[0]}, "no rate"),
        ({"optimizer": nn.Dropout()}, "Optimizer first"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ft.UsageError, match=message):
        ft.steer(**{"optimizer": parts()[0], "steps": STEPS} | options)


@pytest.mark.parametrize(("steps", "warnings"), [(6, 1), (55, 0), (STEPS, 0)])
def test_steps_that_count_epochs_are_pointed_out_once(steps, warnings, caplog):
    optimizer, _ = parts()
    train(ft.steer(optimizer, steps=steps, adapt=False), optimizer)
    assert caplog.text.count(f"past steps={steps}") == warnings


def test_under_foretune_tune_the_pilot_keeps_to_the_spaces_range(tmp_path, monkeypatch):
    rate = {"lr": 0.1}
    trial = {"number": 0, "seed": 0, "config": rate, "live": rate}
    trial |= {"objective": ["loss", False], "steps": 200, "folder": str(tmp_path), "address": ""}
    monkeypatch.setenv(VARIABLE, json.dumps(pack(trial)))
    monkeypatch.setenv(RANGES, json.dumps({"lr": [0.05, 0.2]}))
    monkeypatch.setenv("RANK", "1")  # which reports to nobody
    run = ft.steer(torch.optim.SGD(nn.Linear(2, 2).parameters(), 1), steps=200)
    assert run.decisions[0].factor == pytest.approx(0.5)  # with no range, it starts at a tenth
