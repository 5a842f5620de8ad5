"""Cases for `Run` and `steer`: reports, checkpoints, and an optimiser's updates."""

import multiprocessing
import os
from functools import partial

import foretune as ft
from benchmarks.timings import inputs
from benchmarks.timings.measuring import Row, case, fresh


def _report(reports: int, metrics: int, **options) -> None:
    study = ft.Study(inputs.LIVE, minimize="m0", steps=reports, stopper="none", **options)
    run, values = study.ask(), {f"m{index}": 1.0 + index for index in range(metrics)}
    while not run.should_stop and run.step < reports:
        run.report(values, controls=run.controls)
    study.tell(run)
    study.close()


@case(1000, "reports of 3 metrics", small=20)
def reports(count):
    def alone():
        run = ft.current_run({"lr": 0.1}, steps=count)
        for _ in range(count):
            run.report(val_loss=1.0, train_loss=0.5, accuracy=0.3)
        return run.curve, run.stop_reason, run.errors, run.schedule, run.plan(range(count))

    yield Row(
        "`Run.report` to a store, with `Run.controls`, `Run.step` and `Run.should_stop`",
        lambda: _report(count, 3, store=fresh("runs.db")),
    )
    yield Row(
        "`current_run`, a `Run` on its own; then `Run.curve`, `Run.plan`, `Run.stop_reason`, `Run.errors`, "
        "`Run.schedule`",
        alone,
    )


@case(200, "reports", small=5)
def shared(count):
    def report(run):
        for _ in range(count):
            run.report(val_loss=1.0)

    def train(run):
        child = multiprocessing.get_context("fork").Process(target=report, args=[run.share()])
        child.start()
        child.join()

    def search():
        study = ft.Study(inputs.LIVE, minimize="val_loss", sampler="random").optimize(train, 1)
        assert len(study.best.curve) == count

    yield Row("`Run.share`, and reports from a forked process", search)


@case(50, "metrics, 500 reports", small=2)
def many_metrics(metrics):
    yield Row("`Run.report` to a store", lambda: _report(500, metrics, store=fresh("runs.db")))


def _checkpoints(state: dict):
    import torch

    def their_save():
        with open("state.pt", "wb") as file:
            torch.save(state, file)
            os.fsync(file.fileno())

    study = ft.Study(inputs.LIVE, store="runs.db")
    run = study.ask()
    yield Row("`Run.save` in `Run.folder`", partial(run.save, state), "`torch.save` and `fsync`", their_save)
    their_load = partial(torch.load, "state.pt")
    yield Row("`Run.load`, `Run.resume`", run.load, "`torch.load`", their_load)
    yield Row("`Study.checkpoint`", partial(study.checkpoint, 0), "`torch.load`", their_load)


@case(50, "MB in 50 tensors", small=1)
def big_checkpoints(megabytes):
    import torch

    yield from _checkpoints({f"layer{index}": torch.ones(megabytes * 5000) for index in range(50)})


@case(500, "small tensors", small=10)
def many_tensors(count):
    import torch

    state = {"state": {index: {"step": index, "mean": torch.ones(64)} for index in range(count)}}
    yield from _checkpoints(state)


def _training(groups: int, updates: int, every: int):
    """Gradients are set once, so the yardstick is the optimiser and its scheduler alone."""
    import torch

    losses = inputs.losses(1.0, updates // every, 0).tolist()

    def build():
        weights = [torch.nn.Parameter(torch.ones(32, 32)) for _ in range(groups)]
        for weight in weights:
            weight.grad = torch.full_like(weight, 0.01)
        return torch.optim.AdamW([{"params": [weight]} for weight in weights], lr=1e-3)

    def plain():
        optimizer = build()
        scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, updates)
        for _ in range(updates):
            optimizer.step()
            scheduler.step()

    def train(attach):
        optimizer = build()
        run = attach(optimizer)
        for loss in losses:
            for _ in range(every):
                optimizer.step()
            run.report(val_loss=loss)
        run.release()

    def bind(optimizer):
        return ft.Run({"lr": 1e-3, "weight_decay": 0.1}, live=list(inputs.LIVE), steps=updates).bind(
            optimizer
        )

    yardstick = "AdamW with a scheduler"
    yield Row("`Run.bind`, `Run.release`", partial(train, bind), yardstick, plain)
    yield Row(
        "`steer`, under the `Pilot`", partial(train, partial(ft.steer, steps=updates)), yardstick, plain
    )


@case(20, "groups, 300 updates", small=2)
def many_groups(groups):
    yield from _training(groups, 300, 10)


@case(2000, "updates, each reported", small=100)
def long_runs(updates):
    yield from _training(1, updates, 1)
