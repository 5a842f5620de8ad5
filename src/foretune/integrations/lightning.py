"""A Lightning callback that reports, stops and steers."""

import importlib
import logging
import math
import re
from importlib.util import find_spec
from typing import Any

from foretune.errors import UsageError, import_extra
from foretune.integrations.trainers import Reporter
from foretune.run import Run

_REPORTS = 32  # of the training loss in a run, where its epochs and validations are further apart
_FEWEST_UPDATES = 50  # between those
_CLOCKS = ("step", "epoch")
_ARGUMENTS = re.compile("(datamodule_)?(hparams_|hyper_parameters)")
_log = logging.getLogger("foretune")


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
        self._position, self._saves = optimizer, save and run is not None
        self._active = False
        self._loss_sum: Any = 0.0
        self._batches = 0
        self._reported_at = 0  # the trainer's step
        self._seen: dict[str, Any] = {}
        self._save_due = False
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
        strategy = trainer.strategy
        if strategy.restore_checkpoint_after_setup or not strategy.lightning_restore_optimizer:
            self._saves = False  # its state is in shards
        if self._saves and not trainer.global_step and (state := self._reporter.run.load()) is not None:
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
        done = trainer.global_step // len(optimizers)  # Lightning counts the steps of all of them
        self._reporter.begin(optimizer, module, own or None, trainer.estimated_stepping_batches, done)
        self._seen, self._active = dict(trainer.callback_metrics), True
        self._reported_at = min(self._reported_at, trainer.global_step)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, index: int) -> None:
        if (loss := outputs.get("loss") if isinstance(outputs, dict) else None) is not None:
            # Lightning has divided it by the number of batches in an update. The sum stays on the device.
            self._loss_sum = self._loss_sum + loss.detach().float().mean() * trainer.accumulate_grad_batches
            self._batches += 1
        spacing = max((self._reporter.run.steps or 0) // _REPORTS, _FEWEST_UPDATES)
        batches = 1 + (index if trainer.check_val_every_n_epoch else trainer.fit_loop.total_batch_idx)
        report_is_next = trainer.is_last_batch or batches % (trainer.val_check_batch or math.inf) == 0
        if trainer.global_step - self._reported_at >= spacing and not report_is_next:
            self._report(trainer, evaluated=False)
            if self._reporter.run.should_stop:
                self._save(trainer)

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if self._active and not trainer.sanity_checking:
            self._report(trainer, evaluated=True)
            # Lightning goes on from an epoch's end more exactly than from just before it.
            self._save_due = trainer.is_last_batch
            if not self._save_due:
                self._save(trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        is_new = trainer.global_step > self._reported_at
        if is_new or self._fresh(trainer).keys() - {"train_loss"}:
            self._report(trainer, evaluated=False)
        stops = self._reporter.run.should_stop and trainer.is_last_batch
        if self._save_due or stops or (is_new and not trainer.enable_validation):
            self._save(trainer)
        self._save_due = False

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._active = False

    def _fresh(self, trainer: Any) -> dict[str, Any]:
        """Lightning keeps each metric's last value for ever. One that was logged again has new memory."""
        seen = {key: value.data_ptr() for key, value in self._seen.items()}
        metrics = trainer.callback_metrics.items()
        return {
            key: value for key, value in metrics if value.data_ptr() != seen.get(key) and key not in _CLOCKS
        }

    def _report(self, trainer: Any, evaluated: bool) -> None:
        metrics, self._seen = self._fresh(trainer), dict(trainer.callback_metrics)
        if trainer.global_step == self._reported_at and not self._batches:  # the mean has been reported
            metrics.pop("train_loss", None)
        if self._batches:
            metrics["train_loss"] = self._loss_sum / self._batches
        self._loss_sum, self._batches, self._reported_at = 0.0, 0, trainer.global_step
        if self._reporter.report(metrics, evaluated):
            trainer.should_stop = True

    def _save(self, trainer: Any) -> None:
        if not self._saves:
            return
        state = trainer._checkpoint_connector.dump_checkpoint(weights_only=False)
        try:
            # The function builds its module anew, and these may hold any object.
            self._reporter.run.save({key: value for key, value in state.items() if not _ARGUMENTS.match(key)})
        except UsageError as error:
            self._saves = trainer.world_size > 1  # ranks must go on gathering their state together
            _log.warning(f"this trial cannot be paused: {error}")
