"""A Lightning callback that reports, stops and steers."""

import importlib
import math
import random
import re
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from foretune.errors import UsageError, import_extra
from foretune.integrations.trainers import Reporter
from foretune.messages import log
from foretune.run import Run

_REPORTS = 32  # of the training loss in a run, where its epochs and validations are further apart
_FEWEST_UPDATES = 50  # between those
_CLOCKS = ("step", "epoch")
_ARGUMENTS = re.compile("(datamodule_)?(hparams_|hyper_parameters)")
_KEY = "foretune"


def _bases() -> list[type]:
    """The two packages hold the same code, and each trainer expects its own class."""
    names = [name for name in ("lightning.pytorch", "pytorch_lightning") if find_spec(name.split(".")[0])]
    if not names:
        import_extra("lightning", "lightning", "the Lightning callback")
    return [importlib.import_module(name).Callback for name in names]


class LightningCallback(*_bases()):  # type: ignore[misc]
    """`Trainer(callbacks=[ft.LightningCallback(run)])` in a trial. Alone, it takes `ft.steer`'s options.

    A trial saves its state after each validation and loads it by itself, so a study can pause it, unless
    `save` is false. Where the module has several optimisers, `optimizer` is the position of the one to bind.
    """

    def __init__(
        self, run: Run | None = None, *, optimizer: int | None = None, save: bool = True, **options: Any
    ) -> None:
        self._reporter = Reporter(run, options)
        self._position, self._may_save = optimizer, save and run is not None
        self._active = self._saves = False
        self._resumed: dict[str, Any] = {}  # what `_save` added to the state that is being restored
        self._loss_sum: Any = 0.0
        self._batches = 0
        self._reported_at = 0  # the trainer's step
        self._seen: dict[str, Any] = {}
        self._epoch_ended = self._save_due = False
        if run is not None:
            run.listen()  # "ddp_fork" gives no notice before it forks

    @property
    def run(self) -> Run | None:
        """The trial's run, or the steered one once training has started."""
        return self._reporter.run

    def state_dict(self) -> dict[str, Any]:
        return {"loss_sum": float(self._loss_sum), "batches": self._batches, "reported_at": self._reported_at}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._loss_sum, self._batches, self._reported_at = (state[key] for key in self.state_dict())

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        strategy, run = trainer.strategy, self._reporter.run
        is_sharded = strategy.restore_checkpoint_after_setup or not strategy.lightning_restore_optimizer
        # A run has one checkpoint. It belongs to what loads first: the function itself, or its first fit.
        self._saves, self._resumed = self._may_save and not is_sharded and not run.has_loaded, {}
        if not self._saves or (state := run.load()) is None:
            return
        if not (isinstance(state, dict) and _KEY in state):
            log.warning("run.save has replaced the callback's checkpoint, so this trial starts again")
            run.resume(0)
            return
        self._resumed = state.pop(_KEY)
        # A callback has no public way to name a checkpoint. Lightning restores the rest next.
        connector = trainer._checkpoint_connector
        connector._loaded_checkpoint = state
        connector.restore_model()
        connector.restore_datamodule()
        connector.restore_callbacks()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        optimizers, position = trainer.optimizers, self._position
        if position is None and len(optimizers) > 1:
            raise UsageError(f"the module has {len(optimizers)} optimisers: name one, as in optimizer=0")
        if (
            position not in (None, *range(len(optimizers)))
            or type(optimizers[0]).__name__ == "_MockOptimizer"
        ):
            raise UsageError(f"configure_optimizers gave no optimiser number {position or 0} to bind")
        optimizer = optimizers[position or 0]
        schedulers = [each.scheduler for each in trainer.lr_scheduler_configs]
        own = [each for each in schedulers if getattr(each, "optimizer", optimizer) is optimizer]
        # In `global_step` and `max_steps`, Lightning counts the steps of all the optimisers.
        steps, done = trainer.estimated_stepping_batches, trainer.global_step // len(optimizers)
        if trainer.max_steps > 0:
            steps = min(steps, math.ceil(trainer.max_steps / len(optimizers)))
        self._reporter.begin(optimizer, module, own or None, steps, done)
        self._seen, self._active = dict(trainer.callback_metrics), True
        self._reported_at = min(self._reported_at, trainer.global_step)
        trainer.should_stop |= self._reporter.run.should_stop  # since an earlier fit
        if self._resumed.get("between_epochs"):  # or else Lightning would replay the end of the last one
            epochs = trainer.fit_loop
            for loop in (epochs, epochs.epoch_loop, epochs.epoch_loop.val_loop):
                loop.on_iteration_done()
        if self._resumed and trainer.world_size == 1:  # each rank has its own, and only rank 0 saves
            _set_random_state(self._resumed["random"], module.device)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._between_epochs(trainer)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if (loss := outputs.get("loss") if isinstance(outputs, dict) else None) is not None:
            # Lightning has divided it by the number of batches in an update. The sum stays on the device.
            self._loss_sum = self._loss_sum + loss.detach().float().mean() * trainer.accumulate_grad_batches
            self._batches += 1
        run = self._reporter.run
        is_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs
        ends = 0 < trainer.max_steps <= trainer.global_step or (is_last_epoch and trainer.is_last_batch)
        # Lightning validates when it is told to stop, so a trial's result is of its last weights.
        trainer.should_stop |= run.should_stop or (ends and self._reporter.in_trial)
        spacing = max((run.steps or 0) // _REPORTS, _FEWEST_UPDATES)
        batches = 1 + (index if trainer.check_val_every_n_epoch else trainer.fit_loop.total_batch_idx)
        report_is_next = ends or trainer.is_last_batch or batches % (trainer.val_check_batch or math.inf) == 0
        is_due = trainer.global_step - self._reported_at >= spacing and not report_is_next
        if is_due and self._report(trainer, evaluated=False):
            trainer.should_stop = True
            self._save(trainer)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if trainer.sanity_checking:
            return
        if self._active:
            trainer.should_stop |= self._report(trainer, evaluated=True)
            self._save_due = trainer.is_last_batch
            if not self._save_due:
                self._save(trainer)
        elif trainer.state.fn == "validate" and self._reporter.lacks_evaluation:
            self._report(trainer, evaluated=True)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self._epoch_ended, is_new = True, trainer.global_step > self._reported_at
        if is_new or self._has_news(trainer):
            trainer.should_stop |= self._report(trainer, evaluated=False)
        self._save_due |= is_new and not trainer.enable_validation

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._between_epochs(trainer)
        self._active = False

    def _between_epochs(self, trainer: Any) -> None:
        """Only now have the module's `on_train_epoch_end` and the plateau schedulers had their turn."""
        if not self._epoch_ended:
            return
        if self._has_news(trainer):
            self._report(trainer, evaluated=False)
        stops = self._reporter.run.should_stop and trainer.is_last_batch
        if self._save_due or stops:
            self._save(trainer, between_epochs=True)
        # The module may not expect an epoch with no batch, so a stop from here takes one more.
        self._saves &= not (stops and not trainer.should_stop)
        self._epoch_ended = self._save_due = False

    def _has_news(self, trainer: Any) -> bool:
        return self._reporter.on_rank_0(bool(self._fresh(trainer).keys() - {"train_loss"}))

    def _fresh(self, trainer: Any) -> dict[str, Any]:
        """Lightning keeps each metric's last value for ever. One that was logged again has new memory."""
        seen = {key: _address(value) for key, value in self._seen.items()}
        metrics = trainer.callback_metrics.items()
        return {
            key: value for key, value in metrics if _address(value) != seen.get(key) and key not in _CLOCKS
        }

    def _report(self, trainer: Any, evaluated: bool) -> bool:
        """Whether to stop."""
        metrics, self._seen = self._fresh(trainer), dict(trainer.callback_metrics)
        if trainer.global_step == self._reported_at and not self._batches:  # the mean has been reported
            metrics.pop("train_loss", None)
        if self._batches:
            metrics["train_loss"] = self._loss_sum / self._batches
        self._loss_sum, self._batches, self._reported_at = 0.0, 0, trainer.global_step
        return self._reporter.report(metrics, evaluated)

    def _save(self, trainer: Any, between_epochs: bool = False) -> None:
        if not self._saves:
            return
        state = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        state[_KEY] = {
            "between_epochs": between_epochs,
            "random": _random_state(trainer.strategy.root_device),
        }
        if between_epochs:  # the next one is counted as ready already
            for counts in state["loops"]["fit_loop"]["epoch_progress"].values():
                counts["ready"] = counts["completed"]
        try:
            # The function builds its module anew, and these may hold any object.
            self._reporter.run.save({key: value for key, value in state.items() if not _ARGUMENTS.match(key)})
        except UsageError as error:
            self._saves = trainer.world_size > 1  # ranks must go on gathering their state together
            log.warning(f"this trial cannot be paused: {error}")


def _address(value: Any) -> int:
    return value.data_ptr() if isinstance(value, torch.Tensor) else id(value)


def _random_state(device: torch.device) -> dict[str, Any]:
    kind, keys, *rest = np.random.get_state()
    state = {"python": random.getstate(), "numpy": (kind, np.asarray(keys).tolist(), *rest)}
    if device.type in ("cuda", "mps"):
        state[device.type] = getattr(torch, device.type).get_rng_state(device)
    return state | {"cpu": torch.get_rng_state()}


def _set_random_state(state: dict[str, Any], device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        getattr(torch, device.type).set_rng_state(state[device.type], device)
