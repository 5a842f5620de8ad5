"""Cases for the callbacks, and for the bridges to Optuna, scikit-learn, Gymnasium and `torch.distributed`."""

import contextlib
import io
import os
from functools import partial
from pathlib import Path

import numpy as np

import foretune as ft
from benchmarks.search.tuners import peer_study, suggest
from benchmarks.timings import inputs
from benchmarks.timings.measuring import Row, case, fresh
from benchmarks.timings.searches import SPACE, pruned


def _trial(steps: int) -> ft.Run:
    return ft.Run({"lr": 1e-3}, live=["lr"], steps=steps, folder=fresh("run"))


@case(40, "updates, 20 metrics", small=20)
def lightning_callback(steps):
    import lightning
    import torch

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            loss = self.layer(batch).square().mean()
            self.log_dict({f"train_{name}": loss for name in ["loss", *range(19)]})
            return loss

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), lr=1e-3)

    def fit(callbacks):
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        trainer = lightning.Trainer(
            max_epochs=steps // 10, callbacks=callbacks, enable_model_summary=False, **quiet
        )
        trainer.fit(Module(), torch.utils.data.DataLoader(torch.ones(10, 4)))

    yield Row(
        "`LightningCallback`",
        lambda: fit([ft.LightningCallback(_trial(steps))]),
        "with no callback",
        partial(fit, []),
    )


@case(100, "updates, each logged", small=20)
def transformers_callback(steps):
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, features):
            return {"loss": super().forward(features).square().mean()}

    def fit(callbacks):
        quiet = {"report_to": [], "disable_tqdm": True, "save_strategy": "no"}
        arguments = TrainingArguments(fresh("out"), max_steps=steps, logging_steps=1, **quiet)
        data = [{"features": torch.ones(4)}] * 80
        with contextlib.redirect_stdout(io.StringIO()):
            Trainer(Model(4, 1), arguments, train_dataset=data, callbacks=callbacks).train()

    yield Row(
        "`TransformersCallback`",
        lambda: fit([ft.TransformersCallback(_trial(steps))]),
        "with no callback",
        partial(fit, []),
    )


@case(50, "trials", small=5)
def ranks(trials):
    from torch import distributed

    def search(optimize):
        optimize(
            ft.Study(SPACE, minimize="val_loss", sampler="random", stopper="none", seed=0),
            inputs.reporting,
            trials=trials,
        )

    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", Path("group").resolve().as_uri(), rank=0, world_size=1)
    yield Row(
        "`optimize_on_ranks`, one rank",
        partial(search, ft.optimize_on_ranks),
        "`Study.optimize`",
        partial(search, ft.Study.optimize),
    )
    distributed.destroy_process_group()


@case(20, "trials", small=6)
def optuna_bridge(trials):
    from optuna.pruners import HyperbandPruner

    from foretune.integrations.optuna import ForecastPruner, ForetuneSampler, import_study

    def search(sampler):
        study = peer_study("optuna tpe", 0)
        study.sampler = sampler or study.sampler
        study.optimize(lambda trial: inputs.loss_of(suggest(trial, SPACE)), n_trials=trials)

    yield Row(
        "`ForetuneSampler` with TPE",
        lambda: search(ForetuneSampler("tpe", seed=0)),
        "Optuna's TPE",
        partial(search, None),
    )
    yield Row(
        "`ForecastPruner`",
        partial(pruned, ForecastPruner, trials),
        "Optuna's Hyperband",
        partial(pruned, HyperbandPruner, trials),
    )
    source = inputs.optuna_copy(SPACE, inputs.ended_trials(SPACE, 10 * trials))
    yield Row("`import_study` of ten times as many", partial(import_study, source))


@case(20, "candidates", small=5)
def scikit_learn(candidates):
    from scipy.stats import loguniform
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import RandomizedSearchCV

    from foretune.integrations.sklearn import ForetuneSearchCV

    def search(kind, **options):
        space = {"alpha": loguniform(1e-3, 1e3), "fit_intercept": [True, False]}
        kind(Ridge(), space, n_iter=candidates, cv=3, random_state=0, **options).fit(data[:, 1:], data[:, 0])

    data = np.random.default_rng(0).normal(size=(60, 5)).cumsum(1)
    yield Row(
        "`ForetuneSearchCV` with TPE",
        partial(search, ForetuneSearchCV, sampler="tpe"),
        "`RandomizedSearchCV`",
        partial(search, RandomizedSearchCV),
    )


@case(20, "actions", small=4)
def gymnasium(actions):
    from foretune.integrations.gymnasium import SimulatedEnv, TrainingEnv

    def play(env):
        env.reset(seed=0)
        while not env.step(np.array([3] * len(env.controls)))[2]:
            pass
        env.close()

    train = partial(inputs.controlled, reports=actions)
    real = TrainingEnv(train, inputs.LIVE, steps=10 * actions, minimize="val_loss")
    start, space = inputs.curve(200), {"lr": inputs.LIVE["lr"]}
    options = {"curve": start, "steps": start.horizon, "intervals": actions, "minimize": "val_loss"}
    yield Row(
        "`TrainingEnv`: `TrainingEnv.reset`, `TrainingEnv.step`, `TrainingEnv.close`", partial(play, real)
    )
    yield Row(
        "`SimulatedEnv`", partial(play, SimulatedEnv(ft.PretrainedForecaster.shipped(), space, **options))
    )
