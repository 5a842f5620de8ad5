"""Cases for `learn`, policies, the built-in tasks and hypergradients."""

from functools import partial

import foretune as ft
from benchmarks.timings import inputs
from benchmarks.timings.measuring import Row, case, fresh
from foretune.records.protocols import Setup


@case(32, "runs", small=None)
def learn(runs):
    def search():
        options = {"minimize": "val_loss", "steps": 1000, "runs": runs, "store": fresh("runs.db")}
        learned = ft.learn(inputs.controlled, inputs.LIVE, **options)
        return learned.spent, learned.store

    yield Row("`learn`; `Learned`, `Learned.spent`, `Learned.store`", search)


def _policy(intervals: int) -> "ft.Policy":
    import torch

    from foretune.control.frame import Frame
    from foretune.control.network import Network
    from foretune.records.trial import Objective
    from foretune.space.levels import Control

    ends, typical = range(10, 10 * intervals + 1, 10), inputs.losses(1.0, intervals, 0)[:, None].tolist()
    controls = [Control.of("lr", inputs.LIVE["lr"])]
    frame = Frame(
        controls,
        {"lr": 0.01},
        ["val_loss"],
        Objective("val_loss"),
        ends[-1],
        list(ends),
        typical,
        [1] * intervals,
    )
    encoder = ft.SeriesForecaster.fit(inputs.heated(4, intervals, 1), updates=1).encoder
    return ft.Policy(frame, Network(encoder, torch.ones(1)))


@case(30, "decisions", small=5)
def policies(intervals):
    def follow():
        run = ft.Run(policy.start, live=["lr"], steps=policy.steps, schedule=ft.Policy.load("policy"))
        for step, loss in enumerate(inputs.losses(1.1, intervals, 1).tolist(), 1):
            run.report(val_loss=loss, controls=run.controls, step=10 * step)

    def describe():
        plain = ft.Policy.plain(policy.frame)
        return (
            plain.plan(ft.Curve(), Setup(plain.start, plain.steps)),
            plain.metrics,
            plain.objective,
            plain.base,
        )

    policy = _policy(intervals)
    yield Row("`Policy.save`, `Policy.load`", lambda: ft.Policy.load(policy.save("policy")))
    yield Row("A run under a `Policy`", follow)
    yield Row("`Policy.export`", policy.export, once=True)
    yield Row(
        "`Policy.plain`, `Policy.start`, `Policy.steps`, `Policy.metrics`, `Policy.objective`, `Policy.base`",
        describe,
    )


@case(1, "", small=None, large=False)
def tasks(_):
    code = "import foretune; foretune.load_task('mnist1d')"
    yield Row(
        "`load_task` of MNIST-1D, in a new process", ["-c", code], "`import torch`", ["-c", "import torch"]
    )


def _by_gradient(layers: int, steps: int):
    import torch
    from torch import nn

    features = torch.randn(64, 12, generator=torch.Generator().manual_seed(0))

    def build():
        model = nn.Sequential(*(part for _ in range(layers) for part in (nn.Linear(12, 12), nn.Tanh())))
        return model, torch.optim.Adam(model.parameters(), lr=0.003)

    def loss(model, batch=features):
        return (model(batch) - batch.roll(1, 1).tanh()).square().mean()

    def plain():
        model, optimizer = build()
        for _ in range(steps):
            optimizer.zero_grad()
            loss(model).backward()
            optimizer.step()

    def keep():
        loaded = ft.LayerSchedule.load(schedule.save(fresh("schedule")))
        return loaded.export(), loaded.names, loaded.start, loaded.steps

    job = ft.TrainingJob(build, loss, [features], loss, steps=steps)
    schedule, yardstick = job.schedule(), "a plain run"
    yield Row(
        "`TrainingJob`, `TrainingJob.schedule`, `TrainingJob.evaluate`, `TrainingJob.train`",
        lambda: job.evaluate(job.schedule()),
        yardstick,
        plain,
    )
    yield Row("`hypergradient`", partial(ft.hypergradient, job), yardstick, plain)
    yield Row("`tune_by_gradient`, one round", partial(ft.tune_by_gradient, job, rounds=1), yardstick, plain)
    yield Row(
        "`LayerSchedule`: `LayerSchedule.save`, `LayerSchedule.load`, `LayerSchedule.export`, "
        "`LayerSchedule.names`, `LayerSchedule.start`, `LayerSchedule.steps`",
        keep,
    )


@case(50, "updates of 3 layers", small=10)
def long_jobs(steps):
    yield from _by_gradient(3, steps)


@case(4, "layers, 30 updates", small=1)
def deep_jobs(layers):
    yield from _by_gradient(layers, 30)
