import importlib
import logging
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import foretune as ft
from foretune.records.protocols import Setup
from foretune.records.trial import Decision

pytestmark = pytest.mark.filterwarnings("ignore")
STEPS = 24
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
INPUTS = torch.linspace(-1, 1, 64).reshape(16, 4)
DATA = DataLoader(TensorDataset(INPUTS, INPUTS.sum(1, keepdim=True)), batch_size=4)


class Reactive:
    """A policy whose rate depends on every report so far."""

    base, start, metrics = ft.schedules.Linear(), {"lr": 0.05}, ("val_loss",)

    def plan(self, curve, setup):
        reports = sum(sum(point.metrics.values()) + sum(point.controls.values()) for point in curve)
        return self.base.plan(curve, Setup({"lr": 0.05 / (1 + reports / 10)}, setup.steps))


def fit(
    callback, *, package="lightning.pytorch", shape=None, name="val_loss", resume=None, more=(), **options
):
    """The rates that the updates used, as the movement of a weight with a gradient of 1 shows them."""
    lightning, used = importlib.import_module(package), {}

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.net = nn.Sequential(nn.Dropout(0.0), nn.Linear(4, 1))
            self.gauge = nn.Parameter(torch.zeros((), dtype=torch.float64))

        def training_step(self, batch, index):
            self.log("epoch_mean", 1.0, on_step=False, on_epoch=True)
            loss = nn.functional.mse_loss(self.net(batch[0]), batch[1])
            self.log("train_loss", loss)
            return loss + self.gauge - self.gauge.detach()

        def on_train_batch_end(self, *_):
            if self.gauge.item():
                used[self.global_step] = -self.gauge.item()
                self.gauge.data.zero_()

        def validation_step(self, batch, index):
            self.log(name, nn.functional.mse_loss(self.net(batch[0]), batch[1]))

        def configure_optimizers(self):
            groups = [{"params": self.net.parameters(), "momentum": 0.5}, {"params": [self.gauge]}]
            optimizer = torch.optim.SGD(groups, lr=0.1)
            if shape is None:
                return optimizer
            return [optimizer], [{"scheduler": shape(optimizer), "interval": "step"}]

    options = {"max_steps": STEPS, "enable_checkpointing": bool(more)} | QUIET | options
    trainer, module = lightning.Trainer(callbacks=[callback, *more], **options), Module()
    trainer.fit(module, DATA, DATA, ckpt_path=resume)
    return list(used.values()), module


@pytest.fixture(autouse=True)
def _quiet(caplog):
    for name in ("lightning", "pytorch_lightning", "lightning_fabric"):
        caplog.set_level(logging.ERROR, name)
    caplog.set_level(logging.WARNING)


def exponential(optimizer):
    return torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_alone_it_steers_by_updates_and_reports_each_metric_once(package):
    callback = ft.LightningCallback()
    options = {"max_steps": -1, "max_epochs": 6, "accumulate_grad_batches": 2, "check_val_every_n_epoch": 3}
    used, _ = fit(callback, package=package, name="val/loss", **options)
    curve = callback.run.curve
    assert (callback.run.steps, callback.run.step, callback.run.errors) == (12, 12, [])
    assert curve.control("lr")[1] == pytest.approx(np.reshape(used, (6, 2)).mean(1))
    assert used[-1] < max(used)
    assert curve.series("val_loss")[0].tolist() == curve.series("val/loss")[0].tolist() == [6, 12]
    assert (
        curve.series("train_loss")[0].tolist() == curve.series("epoch_mean")[0].tolist() == [*range(2, 13, 2)]
    )


def test_the_training_loss_is_the_mean_since_the_last_report_even_in_a_long_epoch(monkeypatch):
    monkeypatch.setattr("foretune.integrations.lightning._FEWEST_UPDATES", 1)
    run = ft.Run({"lr": 0.0}, live=["lr"], steps=2)
    _, module = fit(ft.LightningCallback(run, save=False), max_steps=2, accumulate_grad_batches=2)
    losses = [nn.functional.mse_loss(module.net(inputs), labels).item() for inputs, labels in DATA]
    assert run.curve.series("train_loss")[1] == pytest.approx(np.reshape(losses, (2, 2)).mean(1))


def test_a_trial_scales_the_modules_scheduler_and_the_monitor_sees_it():
    from lightning.pytorch.callbacks import LearningRateMonitor
    from lightning.pytorch.loggers.logger import DummyLogger

    study = ft.Study(
        {"lr": ft.Float(0.01, 1, live=True), "dropout": ft.Float(0, 1, live=True)}, minimize="val_loss"
    )
    run, monitor = study.ask({"lr": 0.037, "dropout": 0.25}), LearningRateMonitor("step")
    options = {
        "more": [monitor],
        "logger": DummyLogger(),
        "log_every_n_steps": 1,
        "enable_checkpointing": False,
    }
    used, module = fit(ft.LightningCallback(run), shape=exponential, **options)
    assert used == pytest.approx(0.037 * 0.9 ** np.arange(STEPS))
    assert monitor.lrs["lr-SGD/pg2"] == pytest.approx(used)
    assert (module.net[0].p, study.tell(run).value) == (0.25, run.curve.last("val_loss"))


def test_a_run_that_diverges_is_stopped():
    study = ft.Study({"lr": ft.Float(1, 1e9, live=True)}, minimize="val_loss")
    run = study.ask({"lr": 1e9})
    fit(pickle.loads(pickle.dumps(ft.LightningCallback(run))))  # as "ddp_spawn" hands it to a rank
    assert (run.step < STEPS, study.tell(run).state) == (True, "diverged")


@pytest.mark.parametrize(("policy", "shape"), [(Reactive(), None), (Reactive(), exponential)])
def test_lightnings_own_checkpoint_resumes_with_the_same_rates(policy, shape, tmp_path):
    from lightning.pytorch.callbacks import ModelCheckpoint

    keeper = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)
    expected, _ = fit(ft.LightningCallback(policy=policy), shape=shape, more=[keeper])
    assert (
        fit(ft.LightningCallback(policy=policy), shape=shape, resume=tmp_path / "step=8.ckpt")[0]
        == expected[8:]
    )


def test_the_shipped_policy_decides_as_in_a_plain_loop_and_resumes(tmp_path):
    from lightning.pytorch.callbacks import ModelCheckpoint

    callback, keeper = ft.LightningCallback(), ModelCheckpoint(tmp_path, "{step}", every_n_epochs=10)
    expected, module = fit(callback, more=[keeper], max_steps=100, check_val_every_n_epoch=5)
    resumed, _ = fit(
        ft.LightningCallback(), resume=keeper.best_model_path, max_steps=100, check_val_every_n_epoch=5
    )
    assert (resumed, callback.run.errors) == (expected[80:], [])

    plain = type(module)()
    optimizer = plain.configure_optimizers()
    run, reports = ft.steer(optimizer, steps=100), list(callback.run.curve)
    for inputs, labels in [*DATA] * 25:
        optimizer.zero_grad()
        (nn.functional.mse_loss(plain.net(inputs), labels) + plain.gauge).backward()
        optimizer.step()
        plain.gauge.data.zero_()
        for point in reports:
            if point.step == run.step:
                run.report(point.metrics)
    assert run.decisions == callback.run.decisions
    assert len(run.decisions) > 1


class PausesOnce:
    def __init__(self, at):
        self.at = at

    def reason_to_stop(self, trial, search):
        return None

    def decide(self, trial, search):
        return Decision("pause", "it can wait") if trial.curve.last_step == self.at else None

    def thaw(self, search):
        return next(((trial.number, "its turn") for trial in search.trials if trial.state == "paused"), None)


def paused_and_straight(function, at, folder, objective="val_loss"):
    """The trial, and what each call of `function` gave, with a pause and without."""
    for stopper in (PausesOnce(at), "none"):
        calls, options = [], {"store": ":memory:", "folder": folder / type(stopper).__name__, "seed": 0}
        space = {"lr": ft.Float(0.01, 0.1, live=True)}
        study = ft.Study(space, minimize=objective, steps=STEPS, stopper=stopper, **options)
        study.optimize(lambda run, calls=calls: calls.append(function(run)), trials=1)
        assert study.trials[0].state == "complete", study.trials[0].traceback
        yield study.trials[0], calls


@pytest.mark.parametrize(("interval", "at"), [(1.0, 8), (2, 8), (2, 10)])
def test_a_paused_trial_goes_on_at_the_same_rates(interval, at, tmp_path):
    def train(run):
        return fit(ft.LightningCallback(run), shape=exponential, val_check_interval=interval)[0]

    (_, parts), (_, (whole,)) = paused_and_straight(train, at, tmp_path)
    assert parts == [whole[:at], whole[at:]]


def noisy_module(shape="none", optimizers=1):
    """It draws random numbers, and logs at each epoch's end. Under "manual" it steps its own scheduler."""
    import lightning

    class Noisy(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net, self.used = nn.Sequential(nn.Dropout(0.3), nn.Linear(4, 1)), []
            self.automatic_optimization = shape != "manual"

        def training_step(self, batch):
            loss = nn.functional.mse_loss(self.net(batch[0] + np.random.rand()), batch[1])
            if not self.automatic_optimization:
                self.zero_grad()
                self.manual_backward(loss)
                for optimizer in self.optimizers() if optimizers > 1 else [self.optimizers()]:
                    optimizer.step()
            return loss

        def on_before_optimizer_step(self, _):
            self.used.append(self.net[1].weight.sum().item())

        def validation_step(self, batch):
            self.log_dict({"val_loss": nn.functional.mse_loss(self.net(batch[0]), batch[1]), "flat": 1.0})

        def on_train_epoch_end(self):
            self.log("late", float(self.global_step))
            if shape == "manual" and optimizers == 1:
                self.lr_schedulers().step()

        def configure_optimizers(self):
            if optimizers > 1:
                return [torch.optim.SGD([weight], lr=0.1) for weight in self.parameters()]
            optimizer = torch.optim.Adam(self.parameters(), lr=0.1)
            if shape == "plateau":
                scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
                return [optimizer], [{"scheduler": scheduler, "monitor": "flat"}]
            return optimizer if shape == "none" else ([optimizer], [exponential(optimizer)])

    lightning.seed_everything(0)
    return Noisy()


def fit_noisy(callback, module, validates=True, **options):
    import lightning

    trainer = lightning.Trainer(callbacks=callback, enable_checkpointing=False, **QUIET, **options)
    trainer.fit(module, DataLoader(DATA.dataset, 4, shuffle=True), DATA if validates else None)
    return trainer


@pytest.mark.parametrize("length", [{"max_steps": STEPS}, {"max_epochs": STEPS // 4}])
@pytest.mark.parametrize("shape", ["epoch", "plateau", "manual"])
def test_a_pause_between_epochs_leaves_no_trace(shape, length, tmp_path):
    def train(run):
        fit_noisy(ft.LightningCallback(run), module := noisy_module(shape), **length)
        return module.used

    (paused, parts), (straight, (whole,)) = paused_and_straight(train, 8, tmp_path)
    assert parts == [whole[:8], whole[8:]]
    assert paused.curve == straight.curve
    assert [each.tolist() for each in straight.curve.series("late")] == [[*range(4, STEPS + 1, 4)]] * 2


def test_a_pause_on_what_the_module_logs_at_an_epochs_end_goes_on_from_there(tmp_path, monkeypatch):
    decide = PausesOnce.decide
    monkeypatch.setattr(
        PausesOnce, "decide", lambda *its: decide(*its) if its[1].curve.last("late") == 8 else None
    )

    def train(run):
        fit_noisy(ft.LightningCallback(run), module := noisy_module(), validates=False, max_steps=STEPS)
        return module.used

    (paused, parts), (straight, (whole,)) = paused_and_straight(train, 8, tmp_path, "late")
    assert (parts, paused.curve) == ([whole[:9], whole[8:]], straight.curve)


@pytest.mark.parametrize("at", [8, 16])
def test_a_second_fit_never_gets_the_checkpoint_of_the_first(at, tmp_path):
    def train(run):
        callback, modules = ft.LightningCallback(run), []
        for _ in range(2):
            modules.append(noisy_module())
            fit_noisy(callback, modules[-1], max_epochs=3)
        return [len(module.used) for module in modules]

    (paused, parts), (straight, whole) = paused_and_straight(train, at, tmp_path)
    assert (whole, parts) == ([[12, 12]], [[8, 0], [4, 12]] if at == 8 else [[12, 4], [0, 12]])
    assert paused.value == straight.value


def test_a_trial_whose_function_replaces_the_checkpoint_starts_again(tmp_path):
    def train(run):
        fit_noisy(ft.LightningCallback(run), module := noisy_module(), max_steps=STEPS)
        run.save(module.state_dict())
        return module.used

    (_, parts), (_, (whole,)) = paused_and_straight(train, 8, tmp_path)
    assert parts == [whole[:8], whole]


@pytest.mark.parametrize("validates", [True, False])
def test_a_trials_result_is_of_its_last_weights(validates, tmp_path):
    study = ft.Study({"lr": ft.Float(0.01, 0.1, live=True)}, minimize="val_loss", folder=tmp_path)
    run, module = study.ask(), noisy_module()
    trainer = fit_noisy(ft.LightningCallback(run), module, validates, max_steps=6)
    (expected,) = trainer.validate(module, DATA, verbose=False)
    trainer.validate(module, DataLoader(TensorDataset(INPUTS, INPUTS[:, :1])), verbose=False)
    assert run.curve.series("val_loss")[0].tolist() == ([4, 6] if validates else [6])
    assert study.tell(run).value == expected["val_loss"]


def test_of_several_optimisers_each_has_its_share_of_max_steps():
    callback = ft.LightningCallback(optimizer=1)
    for options in ({"max_steps": 16}, {"max_epochs": 2}):
        fit_noisy(callback, noisy_module("manual", optimizers=2), **options)
        assert (callback.run.steps, callback.run.step) == (8, 8)


def test_a_trial_that_resumes_from_its_own_file_keeps_its_curve(tmp_path):
    from lightning.pytorch.callbacks import ModelCheckpoint

    study = ft.Study(
        {"lr": ft.Float(0.01, 0.1, live=True)}, minimize="val_loss", steps=STEPS, store=tmp_path / "s.db"
    )
    run = study.ask()
    expected, _ = fit(
        ft.LightningCallback(run, save=False), more=[ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)]
    )
    curve = run.curve.until(STEPS)
    study.interrupt(run)
    again = study.ask()
    assert fit(ft.LightningCallback(again, save=False), resume=tmp_path / "step=8.ckpt")[0] == expected[8:]
    assert study.tell(again).curve == curve


def test_mistakes_are_refused_before_training():
    import lightning

    class Pair(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.automatic_optimization, self.net = False, nn.Linear(1, 1)

        def training_step(self, batch):
            raise AssertionError("training has started")

        def configure_optimizers(self):
            return [torch.optim.SGD([weight]) for weight in self.parameters()]

    with pytest.raises(ft.UsageError, match="2 optimisers"):
        lightning.Trainer(callbacks=ft.LightningCallback(), enable_checkpointing=False, **QUIET).fit(
            Pair(), DATA
        )
    with pytest.raises(ft.UsageError, match="max_steps="):
        fit(ft.LightningCallback(), max_steps=-1, max_epochs=-1)
    with pytest.raises(ft.UsageError, match=r"beta2.*bound to nothing"):
        fit(ft.LightningCallback(ft.Run({"beta2": 0.9}, live=["beta2"]), save=False))
    with pytest.raises(ft.UsageError, match="no option 'minimise'"):
        ft.LightningCallback(minimise="loss")
    with pytest.raises(ft.UsageError, match="the study sets steps"):
        ft.LightningCallback(ft.Run(), steps=3)
