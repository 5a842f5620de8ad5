"""Programs for two gloo ranks. Each rank writes what it saw to `RANK.json` in the working folder."""

import copy
import json
import os
import sys
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn

import foretune as ft
from foretune.records.protocols import Setup
from foretune.records.trial import Decision

STEPS = 12
SPACE = {"lr": ft.Float(0.01, 0.1, live=True), "dropout": ft.Float(0, 0.5, live=True)}


class Erratic:
    """A policy that would give each rank other controls, and that may fail on one."""

    base, start = ft.schedules.Linear(), {"lr": 0.1, "dropout": 0.1}

    def __init__(self, fails=False):
        self.fails = fails

    def plan(self, curve, setup):
        if self.fails and len(curve):
            raise ZeroDivisionError("on purpose")
        factor = 1 / (1 + distributed.get_rank() + (curve.last("val_loss") or 0))
        return self.base.plan(curve, Setup({name: v * factor for name, v in self.start.items()}, setup.steps))


class Judge:
    """Pauses trial 0 once and stops trial 1."""

    def reason_to_stop(self, trial, search):
        return None

    def decide(self, trial, search):
        if (trial.number, trial.curve.last_step) in ((0, 8), (1, 4)):
            return Decision(["pause", "stop"][trial.number], "on purpose")
        return None

    def thaw(self, search):
        return next(((trial.number, "its turn") for trial in search.trials if trial.state == "paused"), None)


def study(name):
    options = {"steps": STEPS, "store": "runs.db", "name": name, "stopper": Judge(), "seed": 0}
    return ft.Study(SPACE, minimize="val_loss", **options)


def start_group(rank, name="group"):
    path = Path(name).resolve().as_uri()
    distributed.init_process_group("gloo", path, timedelta(seconds=120), world_size=2, rank=rank)


def parts():
    model = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Dropout(0.0), nn.Linear(2, 1)))
    return torch.optim.SGD(model.parameters(), lr=0.1), model


def train(run, optimizer, model, loss=None, until=None):
    rank, used = distributed.get_rank(), []
    while run.step < (until or run.steps) and not run.should_stop:
        dropout = model.module[0].p
        model(torch.full((4, 2), rank + 1.0)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        used.append([optimizer.param_groups[0]["lr"], dropout])
        if run.step % 4 == 0:
            run.report({} if rank and run.step == 4 else {"val_loss": loss or 1 + rank + run.step})
            if run.number is not None:
                run.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()})
    weights = model.module[1].weight.tolist()
    return {"used": used, "weights": weights, "losses": run.curve.series("val_loss")[1].tolist()}


def trial(run):
    optimizer, model = parts()
    if state := run.load():
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    run.bind(optimizer, model)
    if run.number == 2:
        raise MemoryError("on purpose")
    note("trials", [run.number, run.config, train(run, optimizer, model)])


def note(key, value):
    path = Path(f"{distributed.get_rank()}.json")
    seen = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(seen | {key: [*seen.get(key, []), value]}))


def uneven(run):
    """Rank 0 fails while rank 1 waits for its report, and then each fails at a place of its own."""
    rank = distributed.get_rank()
    if (run.number, rank) in ((0, 0), (1, 1)):
        raise MemoryError("on purpose")
    if run.number == 1:
        run.load()
        raise MemoryError("on purpose")
    run.report(val_loss=1 / (1 + run.number), step=STEPS)


def one_fails():
    """Rank 1 fails alone, in trial 1, while rank 0 waits for it in a collective."""
    from foretune.integrations import distributed as module

    module._FAILING_SECONDS = 0.5
    start_group(int(os.environ["RANK"]))

    def function(run):
        if (run.number, distributed.get_rank()) == (1, 1):
            raise MemoryError("on purpose")
        distributed.barrier()
        return 1.0

    ft.optimize_on_ranks(ft.Study(SPACE, store="runs.db"), function, trials=3)


def launched():
    """Both ranks run this, as under torchrun."""
    rank = int(os.environ["RANK"])

    def in_own_group(run):
        if not distributed.is_initialized():
            start_group(rank)
        trial(run)

    note("best", ft.optimize_on_ranks(study("launched"), in_own_group, trials=4))
    note("best", ft.optimize_on_ranks(study("uneven"), uneven, trials=4))
    try:
        ft.optimize_on_ranks(study("misnamed"), lambda run: run.report(loss=1.0), trials=2)
    except ft.UsageError as error:
        note("ended", str(error))
    optimizer, model = parts()
    run = ft.steer(optimizer, steps=120)
    train(run, optimizer, model, 1.0, until=50)
    state = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
    note("piloted", [train(run, optimizer, model, 1.0)["used"], run.errors, len(run.decisions)])
    optimizer, model = parts()
    run = ft.steer(optimizer, steps=120)
    model.load_state_dict(state[0])
    optimizer.load_state_dict(state[1])
    note("piloted", [train(run, optimizer, model, 1.0)["used"], run.errors, len(run.decisions)])
    for policy in (Erratic(), Erratic(fails=rank == 0), Erratic(fails=rank == 1)):
        optimizer, model = parts()
        note("steered", train(ft.steer(optimizer, model, steps=STEPS, policy=policy), optimizer, model))
    optimizer, model = parts()
    run = ft.steer(optimizer, steps=STEPS)
    note(
        "diverged",
        [len(train(run, optimizer, model, 1.0 if rank else float("nan"))["used"]), run.stop_reason],
    )
    try:
        study(f"own {rank}").ask().bind(*parts())
    except ft.UsageError as error:
        note("refused", str(error))
    run = ft.Run({"lr": 0.1}, live=["lr"], steps=STEPS, distributed=True)
    try:
        run.report(val_loss=1.0, step=1 + rank)
    except ft.UsageError as error:
        note("refused", str(error))
    distributed.barrier()


def rank_of_trial(rank, run, name):
    start_group(rank, name)
    trial(run)
    distributed.destroy_process_group()


def spawning():
    """The study's function starts the ranks of each trial."""
    torch.optim.SGD([torch.zeros(1)])  # forked ranks then need not load what this loads
    methods = iter(["spawn", "fork", "fork"])

    def function(run):
        arguments = run.share(), f"group {run.number} {os.urandom(4).hex()}"
        torch.multiprocessing.start_processes(rank_of_trial, arguments, 2, start_method=next(methods))

    study("spawning").optimize(function, trials=2)


def under_lightning():
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    class OnFile(DDPStrategy):
        def setup_distributed(self):
            self.set_world_ranks()
            if not distributed.is_initialized():  # or else Lightning would listen on every interface
                start_group(self.global_rank, f"group {self.key}")
            super().setup_distributed()

    class Module(lightning.LightningModule):
        def __init__(self, run):
            super().__init__()
            self.net, self.used, self.trial = (
                nn.Sequential(nn.Dropout(), nn.Linear(2, 1)),
                [],
                [run.number, run.config],
            )

        def training_step(self, batch):
            self.dropout_used = self.net[0].p
            return self.net(batch + self.global_rank).square().mean()

        def on_train_batch_end(self, *_):
            self.used.append([self.trainer.optimizers[0].param_groups[0]["lr"], self.dropout_used])

        def validation_step(self, batch):
            self.log("val_loss", 1.0 + self.global_rank + self.global_step, batch_size=1)

        def on_validation_end(self):
            if self.global_rank == 0:
                self.trainer.callback_metrics["plain"] = 0.5

        def on_train_epoch_end(self):
            if self.global_rank == 0:
                self.log("alone", 1.0, rank_zero_only=True)

        def on_train_end(self):
            note("trials", [*self.trial, {"used": self.used, "weights": self.net[1].weight.tolist()}])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def function(run):
        strategy = OnFile(start_method=method, process_group_backend="gloo")
        strategy.key = method if method == "popen" else os.urandom(4).hex()
        quiet = dict.fromkeys(
            ["logger", "enable_progress_bar", "enable_checkpointing", "enable_model_summary"], False
        )
        options = {"accelerator": "cpu", "devices": 2, "strategy": strategy, "max_steps": STEPS} | quiet
        data = torch.utils.data.DataLoader(torch.ones(8, 2))
        lightning.Trainer(callbacks=ft.LightningCallback(run), **options).fit(Module(run), data, data)

    if "LOCAL_RANK" not in os.environ:
        method = "fork"
        study(method).optimize(function, trials=2)
        for rank in range(2):
            Path(f"{rank}.json").rename(f"fork {rank}.json")
    method = "popen"
    ft.optimize_on_ranks(study(method), function, trials=2)
    distributed.barrier()


if __name__ == "__main__":
    globals()[sys.argv[1]]()
