from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import foretune as ft

INPUTS = torch.randn(600, 4, generator=torch.Generator().manual_seed(0))
TARGETS = (2 * INPUTS[:, :1]).sin() + INPUTS[:, 1:2] * INPUTS[:, 2:3]


def loss(model, rows):
    return nn.functional.mse_loss(model(INPUTS[rows]), TARGETS[rows])


def job_of(rate, optimizer=lambda weights, rate: torch.optim.SGD(weights, rate, 0.8)):
    def build():
        model = nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))
        return model, optimizer(model.parameters(), rate)

    return ft.TrainingJob(
        build, loss, lambda _: torch.randint(400, (64,)), lambda model: loss(model, slice(400, 600)), steps=40
    )


@pytest.mark.parametrize("job", [job_of(0.05), job_of(0.05, torch.optim.Adam)])
def test_tuning_lowers_the_loss_on_fresh_seeds(job):
    tuned = ft.tune_by_gradient(job, rounds=15)
    assert tuned.loss < tuned.start_loss
    before, after = (
        [job.evaluate(one, seed) for seed in range(3)] for one in (job.schedule(), tuned.schedule)
    )
    assert np.mean(after) < 0.7 * np.mean(before)


def test_it_backs_off_from_a_rate_that_diverges():
    seen = []
    tuned = ft.tune_by_gradient(job_of(20.0), rounds=14, tune="rates", callback=seen.append)
    assert seen == tuned.rounds
    assert seen[0].backed_off
    assert not seen[-1].backed_off
    assert tuned.loss < TARGETS.var()


@pytest.mark.parametrize("kind", ["rates", "momenta", "scales", "penalties"])
def test_only_what_is_asked_for_moves(kind):
    job = replace(
        job_of(0.05, lambda weights, rate: torch.optim.SGD(weights, rate, 0.8, weight_decay=0.05)), steps=10
    )
    start = job.schedule(penalties=True)
    tuned = ft.tune_by_gradient(job, rounds=2, tune=[kind], start=start).schedule
    moved = {
        name
        for name in ("rates", "momenta", "scales")
        if (getattr(tuned, name) != getattr(start, name)).any()
    }
    if tuned.export()["penalties"] != start.export()["penalties"]:
        moved.add("penalties")
    assert moved == {kind}


def test_a_result_worse_than_the_start_is_not_returned(caplog):
    job = job_of(0.1)
    tuned = ft.tune_by_gradient(job, rounds=1, step_size=1.0)
    assert tuned.loss == tuned.start_loss
    assert tuned.schedule.export() == job.schedule(ft.schedules.Linear()).export()
    assert "keeping the start" in caplog.text


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"tune": "lr"}, "some of rates"),
        ({"rounds": 0}, "rounds must"),
        ({"step_size": -1}, "step_size"),
        ({"method": "exact"}, "no method"),
        ({"start": 0.1}, "schedule"),
    ],
)
def test_mistakes_are_named(options, complaint):
    with pytest.raises(ft.UsageError, match=complaint):
        ft.tune_by_gradient(job_of(0.1), **options)


def test_a_loss_that_is_never_finite_is_an_error():
    job = replace(job_of(0.1), loss=lambda model, rows: loss(model, rows) * torch.nan)
    with pytest.raises(ft.UsageError, match="still diverges"):
        ft.tune_by_gradient(job, rounds=2)
