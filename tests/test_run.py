import numpy as np
import pytest

import foretune as ft


def live_run(**arguments):
    return ft.Run({"lr": 0.5, "decay": 0.1, "width": 8}, live=["lr", "decay"], **arguments)


def test_the_default_plan_warms_up_and_decays_the_rate_alone():
    plan = live_run(steps=100).plan(np.arange(120))
    assert plan["lr"][:100] == pytest.approx(np.interp(np.arange(100), [-1, 4, 5, 100], [0, 0.5, 0.5, 0]))
    assert set(plan["lr"][99:]) == {plan["lr"][99]}
    assert set(plan["decay"]) == {0.1}
    assert live_run().controls == {"lr": 0.5, "decay": 0.1}


def test_past_steps_the_last_rate_above_zero_holds():
    run = live_run(steps=100, schedule=ft.schedules.Table(steps=[0, 50], lr=[1, 0]))
    assert run.plan([60, 100, 999])["lr"] == pytest.approx([0, 0.02, 0.02])


def test_an_unbound_run_records_controls_only_if_it_read_or_passed_them():
    run = live_run(steps=100)
    run.report(loss=1, step=10)
    run.report(loss=1, step=20, controls={"lr": 7})
    expected = run.plan(np.arange(20, 30))["lr"].mean()
    run.report(loss=1, step=30)
    steps, rates = run.curve.control("lr")
    assert (steps.tolist(), rates.tolist()) == ([20, 30], [7, pytest.approx(expected)])


def test_a_schedule_is_asked_at_the_start_and_after_each_report():
    class Halving:
        def plan(self, curve, setup):
            asked.append(len(curve))
            rate = setup.start["lr"] / 2 ** len(curve)
            return lambda updates: {"lr": np.full(len(updates), rate)}

    asked, run = [], live_run(schedule=Halving())
    for _ in range(3):
        run.report(loss=run.controls["lr"])
    assert asked == [0, 1, 2, 3]
    assert run.curve.series("loss")[1].tolist() == run.curve.control("lr")[1].tolist() == [0.5, 0.25, 0.125]


def test_a_bound_run_counts_updates_and_records_the_rates_that_they_used():
    import torch

    weight = torch.nn.Parameter(torch.zeros((), dtype=torch.float64))
    optimizer = torch.optim.SGD([weight], lr=0.5)
    run = ft.Run({"lr": 0.5}, live=["lr"], steps=40).bind(optimizer)
    for update in range(40):
        weight.grad = -torch.ones_like(weight)
        optimizer.step()
        if update % 10 == 9:
            run.report(distance=weight)
    steps, distances = run.curve.series("distance")
    assert steps.tolist() == [10, 20, 30, 40]
    assert distances == pytest.approx(np.cumsum(10 * run.curve.control("lr")[1]))
    assert distances[-1] == pytest.approx(run.plan(np.arange(40))["lr"].sum())


@pytest.mark.parametrize(
    ("report", "named"),
    [
        (lambda run: run.report(0.5), "needs a name"),
        (lambda run: run.report(loss="low"), "'loss' is the string"),
        (lambda run: run.report(loss=np.ones(2)), "'loss' is an array"),
        (lambda run: run.report({1: 2}), "string"),
        (lambda run: run.report(loss=1, step=4), "4 follows 5"),
        (lambda run: run.report(loss=1, step=float("nan")), "finite"),
    ],
)
def test_a_bad_report_is_named_and_leaves_the_curve_alone(report, named):
    run = ft.Run()
    run.report({"loss": np.float32(1), "skipped": None, "step": 5})
    with pytest.raises(ft.UsageError, match=named):
        report(run)
    assert run.curve == ft.Curve([5], {"loss": [1]})


def test_a_bound_run_can_be_pickled_as_lightning_does_with_a_modules_arguments():
    import pickle

    import torch

    optimizer = torch.optim.SGD([torch.zeros(1)])
    run = ft.Run({"lr": 0.1}, live=["lr"], steps=10).bind(optimizer)
    optimizer.step()
    run.report(loss=1.0)
    copy = pickle.loads(pickle.dumps(run))
    assert (copy.step, copy.curve, copy.controls, copy.binding) == (1, run.curve, run.controls, None)


def test_a_schedule_with_nothing_to_set_is_refused():
    with pytest.raises(ft.UsageError, match="make 'lr' live"):
        ft.Run({"lr": 0.1}, steps=10, schedule=ft.schedules.Cosine()).bind(None)


def test_a_checkpoint_with_no_folder_says_where_it_went(caplog, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    run = ft.Run()
    run.save(1)
    run.save(2)
    assert caplog.text.count(f"in {run.folder}; pass folder=") == 1
