import copy
import json
import math
import pickle
import random

import numpy as np
import pytest
import torch
from torch import nn

import foretune as ft
from foretune.control.pilot.forecaster import RateForecaster
from foretune.records.protocols import Setup

STEPS = 200
GENERATOR = torch.Generator().manual_seed(0)
INPUTS = torch.randn(4500, 12, generator=GENERATOR)
TARGETS = (INPUTS @ torch.randn(12, 6, generator=GENERATOR) / 2).sin().sum(1, keepdim=True) / 2
GOOD_RATES = {"sgd": 0.1, "adamw": 0.03}
LINEAR = ft.schedules.Linear(1).plan(ft.Curve(), Setup({}, STEPS))(np.arange(float(STEPS)))["lr"]


def parts(kind="adamw", factor=1.0, **options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(12, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 1))
    rate = GOOD_RATES[kind] * factor
    if kind == "sgd":
        return model, torch.optim.SGD(model.parameters(), rate, momentum=0.9, **options)
    return model, torch.optim.AdamW(model.parameters(), rate, **options)


def loss_on(model, rows):
    return nn.functional.mse_loss(model(INPUTS[rows].to(model[0].weight.dtype)).float(), TARGETS[rows])


def val_loss(model):
    return loss_on(model, slice(4000, None)).item()


def train(run, model, optimizer, until=STEPS, metrics=None, scheduler=None):
    """The rate of each update. `metrics` turns the step and the validation loss into a report."""
    rates = []
    while (step := run.step) < until:
        optimizer.zero_grad()
        loss_on(model, slice(step % 62 * 64, step % 62 * 64 + 64)).backward()
        optimizer.step()
        rates.append(float(optimizer.param_groups[0]["lr"]))
        if scheduler:
            scheduler.step()
        if run.step % 10 == 0:
            run.report(metrics(run.step, val_loss(model)) if metrics else {"val_loss": val_loss(model)})
    assert run.errors == []
    return np.array(rates)


def factors(run):
    """Of each update, as the decisions state them."""
    steps, values = zip(*((each.step, each.factor) for each in run.decisions), strict=True)
    return np.array(values)[np.searchsorted(steps, np.arange(STEPS), "right") - 1]


def reasons(run):
    return "\n".join(f"{each.action}: {each.reason}" for each in run.decisions)


@pytest.mark.parametrize("kind", GOOD_RATES)
def test_a_rate_that_is_far_off_is_corrected(kind):
    def final(factor, adapt):
        model, optimizer = parts(kind, factor)
        train(ft.steer(optimizer, steps=STEPS, adapt=adapt), model, optimizer)
        return np.nan_to_num(val_loss(model), nan=1)

    good = final(1, adapt=False)
    for factor in (0.05, 10):
        assert final(factor, adapt=True) - good < 0.4 * (min(final(factor, adapt=False), 1) - good)


@pytest.mark.parametrize(("factor", "bounds"), [(0.01, (0.5, 2)), (30, (0.2, 1))])
def test_the_rates_are_the_recorded_factors_on_linear_decay_and_within_bounds(factor, bounds):
    model, optimizer = parts(factor=factor)
    run = ft.steer(optimizer, steps=STEPS, bounds=bounds)
    rates = train(run, model, optimizer)
    assert rates == pytest.approx(GOOD_RATES["adamw"] * factor * factors(run) * LINEAR)
    assert bounds[0] * 0.999 < factors(run).min() <= factors(run).max() < bounds[1] * 1.001
    assert "the limit is" in reasons(run)


def test_advice_changes_no_rate():
    model, optimizer = parts(factor=0.01)
    run = ft.steer(optimizer, steps=STEPS, advise=True)
    assert set(train(run, model, optimizer)) == {GOOD_RATES["adamw"] * 0.01}
    assert (run.decisions[-1].action, run.decisions[-1].factor > 3) == ("raise", True)
    assert run.schedule.best_peak > 3 * GOOD_RATES["adamw"] * 0.01


def test_a_schedulers_shape_and_the_groups_ratios_are_kept():
    model, _ = parts()
    groups = [{"params": model[0].parameters()}, {"params": model[2:].parameters(), "lr": 0.0005}]
    optimizer = torch.optim.Adam(groups, 0.001)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.99)
    run = ft.steer(optimizer, steps=STEPS, scheduler=scheduler)
    rates = train(run, model, optimizer, scheduler=scheduler)
    assert rates == pytest.approx(0.001 * factors(run) * 0.99 ** np.arange(STEPS))
    assert factors(run).max() > 2
    assert optimizer.param_groups[1]["lr"] == pytest.approx(optimizer.param_groups[0]["lr"] / 2)


@pytest.mark.parametrize(("step", "load_first"), [(1, True), (20, False), (59, True), (75, False)])
def test_a_resumed_run_gets_the_same_rates_and_decisions(step, load_first):
    model, optimizer = parts(factor=0.1)
    run = ft.steer(optimizer, steps=STEPS)
    train(run, model, optimizer, step)
    weights, state = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    expected = train(run, model, optimizer)

    model, optimizer = parts(factor=0.1)
    if load_first:
        optimizer.load_state_dict(state)
    resumed = ft.steer(optimizer, steps=STEPS)
    model.load_state_dict(weights)
    if not load_first:
        optimizer.load_state_dict(state)
    assert train(resumed, model, optimizer).tolist() == expected.tolist()
    assert resumed.decisions == run.decisions


def test_a_state_saved_without_the_pilot_goes_on_under_the_plain_schedule():
    model, optimizer = parts()
    train(ft.steer(optimizer, steps=STEPS, adapt=False), model, optimizer, 50)
    _, later = parts()
    later.load_state_dict(optimizer.state_dict())
    run = ft.steer(later, steps=STEPS)
    assert train(run, model, later) == pytest.approx(GOOD_RATES["adamw"] * LINEAR[50:])
    assert "fall back: the run was resumed without" in reasons(run)


def test_a_newer_state_is_refused():
    _, optimizer = parts()
    optimizer.param_groups[0]["foretune_pilot"] = json.dumps({"version": 99})
    with pytest.raises(ft.UsageError, match="newer foretune"):
        ft.steer(optimizer, steps=STEPS)


def test_a_damaged_state_leaves_the_run_to_the_base_schedule():
    _, optimizer = parts()
    run, state = ft.steer(optimizer, steps=STEPS), optimizer.state_dict()
    state["param_groups"][0]["foretune_pilot"] = "{"
    optimizer.load_state_dict(state)
    optimizer.step()
    assert optimizer.param_groups[0]["lr"] == pytest.approx(GOOD_RATES["adamw"] * LINEAR[0])
    assert "base schedule" in run.errors[0]


def test_in_a_study_it_steers_each_trial_as_steer_would(tmp_path):
    seen = []

    def trial(run):
        model, optimizer = parts()
        run.bind(optimizer)
        first = train(run, model, optimizer, 45)
        run.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()})
        model, optimizer = parts()
        run.bind(optimizer)
        state = run.load()
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        seen.append((run.config["lr"], np.r_[first, train(run, model, optimizer)]))

    space, pilot = {"lr": ft.Float(1e-3, 1e-2, live=True)}, pickle.loads(pickle.dumps(ft.Pilot()))
    options = {"minimize": "val_loss", "steps": STEPS, "stopper": "none", "store": tmp_path / "runs.db"}
    ft.Study(space, schedule=pilot, **options).optimize(trial, trials=2)
    assert len(seen) == 2
    for rate, rates in seen:
        model, optimizer = parts()
        optimizer.param_groups[0]["lr"] = rate
        run = ft.steer(optimizer, steps=STEPS, bounds=(1e-3 / rate, 1e-2 / rate))
        assert rates == pytest.approx(train(run, model, optimizer))
        assert rates.max() == pytest.approx(1e-2, rel=0.1)  # it would go higher, but for the space's range
        assert rates.max() <= 1e-2 * (1 + 1e-9)


NOISE = np.random.default_rng(0).lognormal(0, 0.5, STEPS + 1)


@pytest.mark.parametrize(
    ("metrics", "options", "said"),
    [
        (lambda step, loss: {"val_loss": loss * NOISE[step]}, {}, "best peak"),
        (lambda step, loss: {"val_loss": 1.0}, {}, "fall back: val_loss is flat"),
        (lambda step, loss: {"val_loss": 0.0}, {}, "fall back: val_loss is flat"),
        (lambda step, loss: {"val_loss": loss - 5}, {}, "val_loss is left out"),
        (lambda step, loss: {"val_loss": 1 + step / 50}, {}, "fall back: val_loss has only got worse"),
        (lambda step, loss: {"val_loss": loss} if step == 100 else {}, {}, "no loss has been reported"),
        (lambda step, loss: {"val_loss": math.nan if step > 60 else loss}, {}, "cut: val_loss is nan"),
        (lambda step, loss: {"train_loss": 1e4 if step == 90 else loss}, {}, "cut: train_loss is 1e+04, up"),
        (lambda step, loss: {"accuracy": 100 / (1 + loss)}, {"maximize": "accuracy"}, "best peak"),
        (lambda step, loss: {"reward": 1e3 / loss}, {"maximize": "reward"}, "reward is left out"),
    ],
)
def test_odd_metrics_end_in_a_sane_run_with_reasons(metrics, options, said):
    model, optimizer = parts(factor=0.3)
    before, run = val_loss(model), ft.steer(optimizer, steps=STEPS, **options)
    rates = train(run, model, optimizer, STEPS + 5, metrics)
    assert said in reasons(run)
    assert "gone past its 200 steps" in run.decisions[-1].reason
    assert set(rates[STEPS - 1 :]) == {rates[-1]}
    assert 0 < rates[-1] < rates.max() / 20
    assert val_loss(model) < 0.7 * before


BATCHES = np.where(np.arange(STEPS + 1) % 30 == 10, 0.02, 1.5)


@pytest.mark.parametrize(
    "metrics",
    [
        lambda step, loss: {"train_loss": loss, "val_loss": loss if step > 20 else math.inf},
        lambda step, loss: {"train_loss": loss * BATCHES[step], "val_loss": loss},
        lambda step, loss: {"train_loss": loss * BATCHES[step]},
    ],
)
def test_neither_a_placeholder_nor_one_batchs_loss_raises_the_alarm(metrics):
    model, optimizer = parts()
    run = ft.steer(optimizer, steps=STEPS)
    train(run, model, optimizer, metrics=metrics)
    assert "_loss is" not in reasons(run)
    assert factors(run).max() >= 1


def test_weights_that_are_not_finite_end_the_steering():
    model, optimizer = parts("sgd", 1e6)
    run = ft.steer(optimizer, steps=STEPS)
    assert np.isfinite(train(run, model, optimizer, 30)).all()
    assert "fall back: the weights or their gradients are not finite" in reasons(run)
    assert run.should_stop


def test_an_optimiser_that_it_does_not_know_gets_the_plain_schedule():
    model, _ = parts()
    optimizer = torch.optim.Adagrad(model.parameters(), 0.05)
    run = ft.steer(optimizer, steps=STEPS)
    assert train(run, model, optimizer) == pytest.approx(0.05 * LINEAR)
    assert reasons(run).startswith("fall back: Adagrad is neither")


def test_gradients_that_are_no_training_get_the_plain_schedule_after_the_start():
    weights = nn.Parameter(torch.ones(4, 4))
    optimizer = torch.optim.SGD([weights], 0.1)
    run = ft.steer(optimizer, steps=STEPS)
    for _ in range(STEPS):
        weights.grad = torch.zeros(4, 4)
        optimizer.step()
    assert factors(run)[10:] == pytest.approx(1)
    assert "the weights do not move" in reasons(run)


def test_sparse_gradients_read_as_dense_ones_and_unused_weights_are_left_out():
    def steered(sparse, unused):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Embedding(50, 8, sparse=sparse), nn.Linear(8, 50))
        optimizer = torch.optim.SGD([*model.parameters(), *unused], 0.1)
        run = ft.steer(optimizer, steps=100)
        for symbols in torch.randint(50, (40, 16)):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(symbols), symbols * 7 % 50).backward()
            optimizer.step()
        assert run.errors == []
        return run.schedule.best_peak

    assert steered(True, [nn.Parameter(torch.ones(1, 2))]) == pytest.approx(steered(False, []), rel=0.01)


@pytest.mark.parametrize("variant", ["scaler", "fused scaler", "closure", "maximize", "bfloat16"])
def test_the_ways_to_take_a_step_give_the_same_forecast(variant):
    def best_peak(variant):
        model, optimizer = parts("sgd", 0.1, fused=variant == "fused scaler", maximize=variant == "maximize")
        model.to(torch.bfloat16 if variant == "bfloat16" else torch.float32)
        scaler, run = (
            torch.amp.GradScaler("cpu", enabled="scaler" in variant),
            ft.steer(optimizer, steps=STEPS),
        )
        overflows = {4, 20} if "scaler" in variant else set()

        def backward():
            optimizer.zero_grad()
            loss = loss_on(model, slice(run.step * 64, run.step * 64 + 64))
            loss = loss * (math.inf if run.step in overflows else -1 if variant == "maximize" else 1)
            overflows.discard(run.step)
            scaler.scale(loss).backward()

        while run.step < 30:
            if variant == "closure":
                optimizer.step(backward)
            else:
                backward()
                scaler.step(optimizer)
                scaler.update()
        assert run.errors == []
        return run.schedule.best_peak

    assert best_peak(variant) == pytest.approx(best_peak(""), rel=0.6 if variant == "bfloat16" else 0.01)


def test_it_draws_from_no_global_generator():
    model, optimizer = parts()

    def states():
        return torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()

    RateForecaster.shipped.cache_clear()
    before = states()
    train(ft.steer(optimizer, steps=STEPS), model, optimizer, 30)
    assert states() == before


def test_a_failure_of_the_forecaster_leaves_the_run_to_the_base_schedule():
    model, optimizer = parts()
    tensors = RateForecaster.shipped().tensors
    broken = RateForecaster({**tensors, "centre": tensors["centre"][:3]})
    run = ft.steer(optimizer, steps=STEPS, policy=ft.Pilot(forecaster=broken))
    for step in range(20):
        loss_on(model, slice(64)).backward()
        optimizer.step()
        if step > 3:
            assert optimizer.param_groups[0]["lr"] == pytest.approx(GOOD_RATES["adamw"] * LINEAR[step])
    assert "base schedule" in run.errors[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (2, 3)}, "around 1"),
        ({"bounds": 3}, "around 1"),
        ({"bounds": (0, math.nan)}, "around 1"),
        ({"adapt": False, "advise": True}, "for the shipped pilot"),
        ({"adapt": False, "policy": ft.Pilot()}, "no policy"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ft.UsageError, match=message):
        ft.steer(parts()[1], steps=STEPS, **options)


def test_it_needs_a_live_rate_and_a_length():
    with pytest.raises(ft.UsageError, match="make 'lr' live"):
        ft.Run({"momentum": 0.9}, live=["momentum"], steps=STEPS, schedule=ft.Pilot()).bind(parts()[1])
    with pytest.raises(ft.UsageError, match="steps="):
        ft.Run({"lr": 0.1}, live=["lr"], schedule=ft.Pilot()).bind(parts()[1])
