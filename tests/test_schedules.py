import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler

import foretune as ft
from foretune.records.protocols import Setup

S = ft.schedules
SHAPES = [S.Constant, S.Linear, S.Cosine, S.WSD, S.InverseSqrt, S.Step]


def controls(schedule, updates=100, steps=100):
    return schedule.plan(ft.Curve(), Setup({"lr": 0.5, "dropout": 0.1}, steps))(np.arange(updates))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (S.Linear(warmup=0), lambda o: lr_scheduler.LinearLR(o, 1, 0, 100)),
        (S.Cosine(warmup=0, floor=0.1), lambda o: lr_scheduler.CosineAnnealingLR(o, 100, 0.05)),
        (S.Step(at=[0.3, 80]), lambda o: lr_scheduler.MultiStepLR(o, [30, 80])),
        (S.Step(every=15, factor=0.5), lambda o: lr_scheduler.StepLR(o, 15, 0.5)),
        (S.Constant(warmup=10), lambda o: lr_scheduler.LinearLR(o, 0.1, 1, 9)),
    ],
)
def test_shapes_match_pytorch(ours, theirs):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.5)
    scheduler, expected = theirs(optimizer), []
    for _ in range(100):
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    np.testing.assert_allclose(controls(ours)["lr"], expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_reaches_its_peak_and_holds_its_last_rate(shape):
    planned = controls(shape(), updates=130)
    assert planned["lr"].max() == pytest.approx(0.5)
    assert planned["lr"].min() > 0
    assert set(planned["lr"][99:]) == {planned["lr"][99]}
    assert set(planned["dropout"]) == {0.1}
    np.testing.assert_allclose(controls(shape(1.0), updates=130)["lr"], 2 * planned["lr"])


def test_stable_and_inverse_root_phases():
    assert controls(S.WSD(decay=0.2))["lr"][[10, 80, 90]] == pytest.approx([0.5, 0.5, 0.25])
    assert controls(S.InverseSqrt(warmup=4))["lr"][[1, 3, 15]] == pytest.approx([0.25, 0.5, 0.25])


def test_a_table_interpolates_jumps_and_holds():
    table = S.Table(steps=[10, 20, 20], lr=[1, 0.5, 0.1])
    assert controls(table)["lr"][[0, 15, 21, 99]] == pytest.approx([1, 0.75, 0.1, 0.1])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: S.Linear(-1), "lr must be 0 or more"),
        (lambda: S.Table(steps=[0, 1], lr=[1]), "1 values for 2 steps"),
        (lambda: S.Table(steps=[0], lr=[float("nan")]), "finite"),
        (lambda: S.Table(steps=[0]), "needs steps and a control"),
        (lambda: controls(S.Cosine(), steps=None), "pass steps="),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ft.UsageError, match=message):
        make()
