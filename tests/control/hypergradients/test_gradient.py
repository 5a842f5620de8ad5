import math
import random
import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.optim import SGD, Adam, AdamW
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import foretune as ft
from foretune.control.hypergradients.job import InnerRun

INPUTS = torch.randn(56, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
LABELS = (INPUTS[:, 0] + INPUTS[:, 1] > 0).long() + (INPUTS[:, 2] > 0.5)
BATCHES = list(zip(INPUTS[:40].split(8), LABELS[:40].split(8), strict=True))
STEPS = 7  # so that the last stretch between checkpoints is a short one
MOMENTUM = partial(SGD, lr=0.1, momentum=0.8, weight_decay=0.01)


def loss(model, batch):
    return functional.cross_entropy(model(batch[0]), batch[1])


def job_of(network, optimizer=MOMENTUM, batches=BATCHES, steps=STEPS, **options):
    def build():
        model = network().double()
        return model, optimizer(model.parameters())

    return ft.TrainingJob(
        build, loss, batches, lambda model: loss(model, (INPUTS[40:], LABELS[40:])), steps=steps, **options
    )


def assert_matches_differences(job, penalties=True, **options):
    """Along a random direction in each kind of value, from a schedule in which they all differ."""
    rng, start = np.random.default_rng(0), job.schedule(penalties=penalties)
    schedule = replace(
        start,
        rates=start.rates * rng.uniform(0.5, 1.5, start.rates.shape),
        momenta=start.momenta * rng.uniform(0.8, 1, start.rates.shape),
        scales=rng.uniform(0.7, 1.3, len(start.layers)),
        penalties={name: torch.tensor(rng.uniform(0, 0.05, p.shape)) for name, p in start.penalties.items()},
    )
    gradient = ft.hypergradient(job, schedule, seed=3, **options)
    assert gradient.loss == pytest.approx(job.evaluate(schedule, 3), rel=1e-9)
    for kind in ("rates", "momenta", "scales", "penalties")[: 3 + penalties]:
        values, slopes = getattr(schedule, kind), getattr(gradient, kind)
        if kind == "penalties":
            way = {name: torch.tensor(rng.normal(size=value.shape)) for name, value in values.items()}
            ends = [{name: values[name] + step * way[name] for name in way} for step in (1e-8, -1e-8)]
            expected = sum(float((slopes[name] * way[name]).sum()) for name in way)
        else:
            way = rng.normal(size=values.shape)
            ends, expected = [values + step * way for step in (1e-8, -1e-8)], (slopes * way).sum()
        up, down = (job.evaluate(replace(schedule, **{kind: end}), 3) for end in ends)
        assert abs(expected) > 1e-6
        assert (up - down) / 2e-8 == pytest.approx(expected, rel=1e-4), kind


def around(*middle):
    return nn.Sequential(nn.Linear(8, 8, bias=False), *middle, nn.Tanh(), nn.Linear(8, 3))


def mlp():
    return around()


@pytest.mark.parametrize("penalties", [True, False])
@pytest.mark.parametrize(
    "optimizer",
    [
        MOMENTUM,
        partial(MOMENTUM, nesterov=True),
        partial(MOMENTUM, dampening=0.3),
        partial(SGD, lr=0.1),
        partial(Adam, lr=0.03, weight_decay=0.01),
        partial(Adam, lr=0.03, betas=(0.8, 0.5), amsgrad=True),
        partial(AdamW, lr=0.03, weight_decay=0.1, fused=True),
    ],
)
def test_each_optimiser_matches_finite_differences(optimizer, penalties):
    assert_matches_differences(job_of(mlp, optimizer), penalties)


class Apply(nn.Module):
    def __init__(self, function, inner=None):
        super().__init__()
        self.function, self.inner = function, inner

    def forward(self, values):
        return self.function(self.inner, values)


class MovingAverage(nn.Module):
    def __init__(self, in_place):
        super().__init__()
        self.in_place = in_place
        self.register_buffer("centre", torch.zeros(8))

    def forward(self, values):
        if self.training and self.in_place:
            with torch.no_grad():
                self.centre.mul_(0.7).add_(0.3 * values.mean(0))
        elif self.training:
            self.centre = 0.7 * self.centre + 0.3 * values.detach().mean(0)
        return values - self.centre


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, values):
        context.save_for_backward(values)
        return values**3

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context, slope):
        return 3 * context.saved_tensors[0] ** 2 * slope


def tied():
    model = around(nn.Tanh(), nn.Linear(8, 8))
    model[2].weight = model[0].weight
    return model


def sequence(*layers):
    return around(nn.Unflatten(1, (2, 4)), *layers, nn.Flatten())


def sometimes(inner, values):
    return inner(values) if not inner.training or random.random() < 0.5 else values


def table(sparse):
    return around(
        Apply(lambda inner, x: x + inner(torch.arange(len(x)) % 3), nn.Embedding(5, 8, sparse=sparse))
    )


MODELS = {
    "dropout": (lambda: around(nn.Dropout(0.3)), "autograd"),
    "dead units": (lambda: around(nn.ReLU(), Apply(lambda _, x: x * (torch.arange(8) > 2))), "autograd"),
    "batch norm": (lambda: around(nn.BatchNorm1d(8)), "autograd"),
    "cumulative batch norm": (lambda: around(nn.BatchNorm1d(8, momentum=None)), "autograd"),
    "norm used twice": (lambda: around(norm := nn.BatchNorm1d(8), nn.Tanh(), norm), "autograd"),
    "convolution": (
        lambda: sequence(nn.Conv1d(2, 2, 3, padding=1, bias=False), nn.BatchNorm1d(2)),
        "autograd",
    ),
    "instance norm": (lambda: sequence(nn.InstanceNorm1d(2, track_running_stats=True)), "autograd"),
    "tied": (tied, "autograd"),
    "frozen": (lambda: around(nn.Linear(8, 8).requires_grad_(False)), "autograd"),
    "skipped layer": (lambda: around(Apply(sometimes, nn.Linear(8, 8))), "autograd"),
    "embedding": (lambda: table(False), "autograd"),
    "attention": (lambda: sequence(nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True)), "autograd"),
    "attention dropout": (
        lambda: sequence(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)),
        "autograd",
    ),
    "lstm": (
        lambda: sequence(Apply(lambda inner, x: inner(x)[0], nn.LSTM(4, 4, batch_first=True))),
        "autograd",
    ),
    "large graph": (lambda: around(Apply(lambda _, x: x.expand(999, -1, -1).sin().mean(0))), "autograd"),
    "recomputed": (
        lambda: around(Apply(partial(checkpoint, use_reentrant=False), nn.LayerNorm(8))),
        "autograd",
    ),
    "weight norm": (lambda: around(nn.utils.parametrizations.weight_norm(nn.Linear(8, 8))), "autograd"),
    "random relu": (lambda: around(nn.RReLU(), nn.Linear(8, 8), nn.RReLU(inplace=True)), "autograd"),
    "spectral norm": (lambda: around(nn.utils.parametrizations.spectral_norm(nn.Linear(8, 8))), "tape"),
    "buffer written": (lambda: around(MovingAverage(True), nn.Dropout(0.2), nn.BatchNorm1d(8)), "tape"),
    "buffer replaced": (lambda: around(MovingAverage(False)), "tape"),
    "stopped gradient": (lambda: around(Apply(lambda _, x: x * x.detach().cos())), "tape"),
    "custom function": (lambda: around(Apply(lambda _, x: Cube.apply(x))), "tape"),
    "no second derivative": (
        lambda: around(
            Apply(lambda _, x: torch.cdist(x, INPUTS[:8], p=3)), nn.BatchNorm1d(8), nn.Dropout(0.2)
        ),
        "differences",
    ),
    "activation checkpoint": (
        lambda: around(Apply(partial(checkpoint, use_reentrant=True), nn.Linear(8, 8))),
        "differences",
    ),
}


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("optimizer", [MOMENTUM, partial(Adam, lr=0.02, eps=1e-6)])
@pytest.mark.parametrize("name", MODELS)
def test_each_kind_of_model_matches_finite_differences(name, optimizer):
    network, method = MODELS[name]
    job = job_of(network, optimizer)
    assert_matches_differences(job)
    assert job.notes["method"] == method


@pytest.mark.parametrize("penalties", [True, False])
def test_sparse_gradients(penalties):
    assert_matches_differences(job_of(lambda: table(True), partial(SGD, lr=0.1, momentum=0.8)), penalties)


def test_clipping():
    assert_matches_differences(job_of(mlp, clip=0.5))


def noisy_batch(step):
    rows = np.random.randint(40, size=8)
    return INPUTS[rows] + 0.1 * torch.randn(8, 8), LABELS[rows]


@pytest.mark.parametrize(
    "batches",
    [
        noisy_batch,
        DataLoader(TensorDataset(INPUTS[:40], LABELS[:40]), 16, shuffle=True),
        DataLoader(TensorDataset(INPUTS[:40], LABELS[:40]), 16, shuffle=True, generator=torch.Generator()),
        DataLoader(BATCHES, batch_size=None, shuffle=True),
    ],
)
def test_random_batches_are_replayed(batches):
    assert_matches_differences(job_of(mlp, batches=batches))


def test_validation_in_parts_equals_the_whole():
    whole = job_of(MODELS["batch norm"][0])
    halves = list(zip(INPUTS[40:].split(8), LABELS[40:].split(8), strict=True))
    parts = replace(whole, validate=lambda model: (loss(model, half) / 2 for half in halves))
    np.testing.assert_allclose(ft.hypergradient(parts).rates, ft.hypergradient(whole).rates, rtol=1e-9)


def test_the_callers_random_numbers_are_left_alone():
    def draws(between):
        torch.manual_seed(1), np.random.seed(1), random.seed(1)
        between()
        return torch.rand(1).item(), np.random.rand(), random.random()

    assert draws(lambda: ft.hypergradient(job_of(mlp, batches=noisy_batch))) == draws(lambda: None)


def test_ten_times_the_steps_hold_under_four_times_the_states(monkeypatch):
    snapshot, alive, counts = InnerRun.snapshot, weakref.WeakValueDictionary(), []

    def counted(run, spare=None):
        state = snapshot(run, spare)
        alive[id(state.weights[0])] = state.weights[0]
        counts.append(len(alive))
        return state

    monkeypatch.setattr(InnerRun, "snapshot", counted)
    peaks = []
    for steps in (25, 250):
        counts.clear()
        ft.hypergradient(job_of(mlp, steps=steps))
        peaks.append(max(counts))
    assert peaks[0] < peaks[1] < 4 * peaks[0]


def test_chaos_and_divergence_are_told_from_a_calm_run():
    def at(rate):
        return ft.hypergradient(job_of(mlp, partial(SGD, lr=rate, momentum=0.9), steps=60))

    assert not at(0.05).chaotic
    assert at(8).chaotic
    assert math.isfinite(at(8).loss)
    diverged = ft.hypergradient(job_of(mlp, partial(SGD, lr=1e30, weight_decay=1), steps=30))
    assert diverged.chaotic
    assert diverged.loss == math.inf


def test_a_run_that_cannot_be_repeated_is_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ft.UsageError, match="when it was run again"):
        ft.hypergradient(job_of(mlp, batches=lambda step: BATCHES[rng.integers(5)]))


SHARED = mlp()


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: job_of(mlp, partial(torch.optim.RMSprop)), "not RMSprop"),
        (lambda: job_of(lambda: SHARED), "same weights each time"),
        (lambda: job_of(mlp, lambda _: MOMENTUM(mlp().parameters())), "parameters of the model"),
        (lambda: job_of(mlp, batches=iter(BATCHES)), "only goes forward"),
        (lambda: job_of(mlp, batches=[]), "no batches"),
        (lambda: job_of(mlp, steps=0), "steps must be"),
        (lambda: replace(job_of(mlp), build=mlp), r"\(model, optimizer\)"),
        (lambda: replace(job_of(mlp), build=mlp()), "must be a function"),
        (lambda: ft.hypergradient(replace(job_of(mlp), validate=lambda model: 0.5)), "not a float"),
        (lambda: ft.hypergradient(replace(job_of(mlp), validate=lambda model: torch.ones(1))), "no gradient"),
        (lambda: ft.hypergradient(job_of(mlp), job_of(mlp, steps=3).schedule()), "of 7 steps"),
        (lambda: ft.hypergradient(job_of(mlp), job_of(tied).schedule()), "only this model trains '2.weight'"),
    ],
)
def test_mistakes_are_named(attempt, complaint):
    with pytest.raises(ft.UsageError, match=complaint):
        attempt()
