import numpy as np
import pytest
import torch

import foretune as ft
from foretune.records.protocols import Setup

STEPS = 100
BASE = ft.schedules.Linear(0.1).plan(ft.Curve(), Setup({}, STEPS))(np.arange(float(STEPS)))["lr"]


class Faulty:
    """A policy that doubles the rate until its second report, and then fails in one of several ways."""

    base = ft.schedules.Linear()

    def __init__(self, way):
        self.way, self.start = way, {"lr": 0.1, "dropout": 0.1}

    def engage(self, run):
        if self.way == "engage":
            raise KeyError("no such weights")
        run.binding.watch(after=lambda: self.way == "watch" and 1 / (run.binding.clock - 20))
        return self

    def plan(self, curve, setup):
        doubled = self.base.plan(curve, Setup(setup.start | {"lr": 0.2}, setup.steps))
        if len(curve) < 2 or self.way == "watch":
            return doubled
        if self.way in ("plan", "usage"):
            raise (RuntimeError if self.way == "plan" else ft.UsageError)("no\nforecast")
        return {
            "evaluate": lambda updates: 1 / 0,
            "nan": lambda updates: {"lr": updates * np.nan},
            "shape": lambda updates: {"lr": np.ones(len(updates) + 1)},
            "range": lambda updates: doubled(updates) | {"dropout": updates * 0 + 1.08},
        }[self.way]


def train(run):
    weight, used = torch.zeros(1, dtype=torch.float64), []
    optimizer = torch.optim.SGD([weight], lr=0.1)
    run.bind(optimizer, torch.nn.Dropout())
    for step in range(1, STEPS + 1):
        weight.zero_().grad = torch.ones_like(weight)
        optimizer.step()
        used.append(-weight.item())
        if step % 10 == 0:
            run.report(val_loss=1 / step)
    return used


@pytest.mark.parametrize("way", ["engage", "watch", "plan", "usage", "evaluate", "nan", "shape", "range"])
def test_a_failing_policy_gives_way_to_its_base_and_is_logged_and_recorded(way, tmp_path, caplog):
    space = {"lr": ft.Float(0.01, 1, live=True), "dropout": ft.Float(0, 1, live=True)}
    study = ft.Study(
        space,
        minimize="val_loss",
        steps=STEPS,
        store=tmp_path / "runs.db",
        schedule=Faulty(way),
        stopper="none",
    )
    run = study.ask({"lr": 0.1, "dropout": 0.1})
    step = 0 if way == "engage" else 20
    assert train(run) == pytest.approx([*(2 * BASE[:step]), *BASE[step:]])
    study.tell(run)
    (trial,), (error,) = ft.Study(store=tmp_path / "runs.db").trials, run.errors
    assert (trial.state, [(each.step, each.reason) for each in trial.decisions]) == (
        "complete",
        [(step, error)],
    )
    assert f"failed at step {step} (" in error
    assert [record.message for record in caplog.records if record.exc_info] == [error]


@pytest.mark.parametrize("way", ["plan", "evaluate", "nan"])
def test_a_loop_that_sets_its_own_controls_gets_the_base_too(way):
    run, used = ft.Run({"lr": 0.1}, live=["lr"], steps=STEPS, schedule=Faulty(way)), []
    for _ in range(5):
        used.append(run.controls["lr"])
        run.report(val_loss=1.0)
    assert (used, len(run.errors)) == (pytest.approx([*(2 * BASE[:2]), *BASE[2:5]]), 1)


def test_a_table_out_of_range_is_refused_and_leaves_the_optimiser_alone():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    run = ft.Run(steps=STEPS, schedule=ft.schedules.Table([0, 10], dropout=[0.5, 1.08]))
    with pytest.raises(ft.UsageError, match="'dropout' between 0 and 1, not 1"):
        run.bind(optimizer, torch.nn.Dropout())
    optimizer.step()
    assert (run.step, run.errors) == (0, [])
