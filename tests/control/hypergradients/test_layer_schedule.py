import copy
import json
from dataclasses import replace
from functools import partial
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import SGD, Adam, AdamW
from torch.utils.data import DataLoader, TensorDataset

import foretune as ft

INPUTS = torch.randn(64, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
TARGETS = INPUTS[:, :1].sin() + INPUTS[:, 1:2] * INPUTS[:, 2:3]
LOADER = DataLoader(TensorDataset(INPUTS[:40], TARGETS[:40]), 12, shuffle=True)
STEPS, SEED = 10, 5
OPTIMIZERS = [
    partial(SGD, lr=0.05, momentum=0.8, weight_decay=0.01),
    partial(Adam, lr=0.02, weight_decay=0.01),
    partial(AdamW, lr=0.02, weight_decay=0.1),
]


def loss(model, batch):
    return nn.functional.mse_loss(model(batch[0]), batch[1])


def validate(model):
    return loss(model, (INPUTS[40:], TARGETS[40:]))


def network(width=6):
    layers = nn.Linear(4, width), nn.BatchNorm1d(width), nn.Tanh(), nn.Dropout(0.1), nn.Linear(width, 1)
    return nn.Sequential(*layers).double()


def job_of(optimizer=OPTIMIZERS[0]):
    def build():
        model = network()
        return model, optimizer(model.parameters())

    return ft.TrainingJob(build, loss, LOADER, validate, steps=STEPS)


def varied(job, penalties=True):
    rng, start = np.random.default_rng(0), job.schedule(penalties=penalties)
    return replace(
        start,
        rates=start.rates * rng.uniform(0.2, 2, start.rates.shape),
        momenta=rng.uniform(0.5, 0.9, start.rates.shape),
        scales=[0.7, 1.2, 1.5],
        penalties={name: torch.tensor(rng.uniform(0, 0.2, p.shape)) for name, p in start.penalties.items()},
    )


def batches(count=STEPS):
    return islice(chain.from_iterable(repeat(LOADER)), count)


def fit(model, optimizer, some=None):
    for batch in batches() if some is None else some:
        optimizer.zero_grad()
        loss(model, batch).backward()
        optimizer.step()


def assert_same(first, second, tolerance=0.0):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=tolerance, atol=tolerance)


def fresh(job):
    torch.manual_seed(SEED)
    return job.build()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_inner_loop_is_plain_torch_at_the_optimisers_own_settings(optimizer):
    job = job_of(optimizer)
    model, plain = fresh(job)
    fit(model, plain)
    assert_same(job.train(job.schedule(), SEED), model)
    assert_same(job.train(job.schedule(penalties=True), SEED), model, 1e-7)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_export_replays_without_foretune(optimizer):
    job = job_of(optimizer)
    data = json.loads(json.dumps(varied(job).export()))
    model, _ = fresh(job)
    weights, layers = dict(model.named_parameters()), list(data["layers"].values())
    groups = [{"params": [weights[name] for name in layer["parameters"]]} for layer in layers]
    plain = optimizer(groups, weight_decay=0)
    for layer in layers:
        for name in layer["parameters"]:
            weights[name].data *= layer["scale"]
    for step, batch in enumerate(batches()):
        plain.zero_grad()
        loss(model, batch).backward()
        for group, layer in zip(plain.param_groups, layers, strict=True):
            momentum = layer["momentum"][step]
            group.update(lr=layer["lr"][step], momentum=momentum, betas=(momentum, 0.999))
            for name in layer["parameters"]:
                pull = torch.tensor(data["penalties"][name], dtype=torch.float64) * weights[name].data
                if data["optimizer"] == "AdamW":
                    weights[name].data -= group["lr"] * pull
                else:
                    weights[name].grad += pull
        plain.step()
    assert_same(job.train(varied(job), SEED), model, 1e-7)


@pytest.mark.parametrize("penalties", [True, False])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_steering_gives_the_training_of_the_inner_loop(optimizer, penalties):
    job = job_of(optimizer)
    schedule = varied(job, penalties)
    model, real = fresh(job)
    run = ft.steer(real, model, steps=STEPS, policy=schedule)
    fit(model, real)
    run.report(val_loss=0.0)
    assert_same(job.train(schedule, SEED), model)
    assert len(real.param_groups) == 1
    assert run.curve.last("lr/4") == pytest.approx(schedule.rates[:, 2].mean())
    assert run.curve.last("lr") == pytest.approx(schedule.rates.mean())


def test_a_study_runs_under_it():
    job = job_of()
    schedule = varied(job)

    def train(run):
        model, optimizer = fresh(job)
        run.bind(optimizer, model)
        fit(model, optimizer)
        return validate(model.eval()).item()

    space = {"momentum": ft.Float(0, 0.1, live=True)}
    study = ft.Study(space, steps=STEPS, store=":memory:", schedule=schedule).optimize(train, 1)
    assert study.best.value == job.evaluate(schedule, SEED)


def test_a_closure_and_a_wrapped_model():
    job = job_of()
    model, optimizer = fresh(job)
    ft.steer(optimizer, nn.ModuleDict({"module": model}), steps=STEPS, policy=varied(job))
    for batch in batches():
        optimizer.step(lambda batch=batch: (optimizer.zero_grad(), loss(model, batch).backward()))
    assert_same(job.train(varied(job), SEED), model)


@pytest.mark.parametrize("order", ["weights state steer", "weights steer state", "steer weights state"])
def test_a_resumed_run_is_not_scaled_again(order):
    job = job_of()
    schedule, some = varied(job), list(batches())
    model, optimizer = fresh(job)
    ft.steer(optimizer, model, steps=STEPS, policy=schedule)
    fit(model, optimizer, some[:4])
    saved, luck = copy.deepcopy([model.state_dict(), optimizer.state_dict()]), torch.get_rng_state()
    fit(model, optimizer, some[4:])

    resumed, again = job.build()
    for action in order.split():
        if action == "steer":
            ft.steer(again, resumed, steps=STEPS, policy=schedule)
        else:
            (resumed, again)[action == "state"].load_state_dict(saved[action == "state"])
    torch.set_rng_state(luck)
    fit(resumed, again, some[4:])
    assert_same(resumed, model)


def test_binding_twice_scales_once():
    job = job_of()
    model, optimizer = fresh(job)
    for _ in range(2):
        ft.steer(optimizer, model, steps=STEPS, policy=varied(job))
    fit(model, optimizer)
    assert_same(job.train(varied(job), SEED), model)


def test_the_users_groups_keep_their_rates_and_exemptions():
    def grouped(weights):
        weights = list(weights)
        rest = {"params": [w for w in weights if w.ndim == 1], "lr": 0.01, "weight_decay": 0}
        return SGD([{"params": [w for w in weights if w.ndim > 1]}, rest], 0.05, 0.8, weight_decay=0.01)

    job = job_of(grouped)
    model, optimizer = fresh(job)
    fit(model, optimizer)
    assert list(job.schedule().layers) == ["0.weight", "0.bias", "1", "4.weight", "4.bias"]
    assert_same(job.train(job.schedule(), SEED), model, 1e-12)
    tuned = ft.tune_by_gradient(job, rounds=3).schedule
    assert tuned.penalties["0.weight"].all()
    assert not tuned.penalties["0.bias"].any()


def test_it_stretches_over_a_longer_run():
    schedule = varied(job_of())
    planned = ft.Run(steps=2 * STEPS, schedule=schedule).plan(range(2 * STEPS))
    np.testing.assert_array_equal(planned["lr/0"], schedule.rates[:, 0].repeat(2))


def test_it_is_saved_whole_and_format_1_opens(tmp_path):
    schedule = varied(job_of())
    assert ft.LayerSchedule.load(schedule.save(tmp_path / "schedule")).export() == schedule.export()
    assert ft.LayerSchedule.load(Path(__file__).parent / "format-1").export() == schedule.export()


@pytest.mark.parametrize(
    ("model", "optimizer", "options", "complaint"),
    [
        (network(), Adam, {}, "made for SGD, not Adam"),
        (network(7), SGD, {}, "has shape"),
        (network()[:2], SGD, {}, "only the schedule trains '4.bias'"),
        (network(), SGD, {"model": None}, "pass the model"),
        (network(), SGD, {"scheduler": object()}, "remove the scheduler"),
    ],
)
def test_what_does_not_fit_is_refused_untouched(model, optimizer, options, complaint):
    before = copy.deepcopy(model)
    with pytest.raises(ft.UsageError, match=complaint):
        ft.steer(
            optimizer(model.parameters()), steps=STEPS, policy=varied(job_of()), **{"model": model} | options
        )
    assert_same(model, before)
