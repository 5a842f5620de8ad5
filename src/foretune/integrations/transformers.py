"""A callback for the Transformers `Trainer` that reports, stops and steers."""

import math
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from foretune.errors import UsageError, import_extra
from foretune.integrations.trainers import Reporter
from foretune.run import Run

_transformers = import_extra("transformers", "transformers", "the Transformers callback")
_TIMINGS = ("_runtime", "_per_second", "_time")


class TransformersCallback(_transformers.TrainerCallback):  # type: ignore[name-defined]
    """`callbacks=[ft.TransformersCallback(run)]` in a trial. Alone, it takes `ft.steer`'s options."""

    def __init__(self, run: Run | None = None, **options: Any) -> None:
        self._reporter = Reporter(run, options)
        self._active, self._saves = False, False
        self._extra_save: int | None = None  # the step of a save that the user did not ask for
        self._unpacked: tempfile.TemporaryDirectory[str] | None = None
        self._rate: float | None = None

    @property
    def run(self) -> Run | None:
        """The trial's run, or the steered one once training has started."""
        return self._reporter.run

    def checkpoint(self) -> str | None:
        """For `trainer.train(resume_from_checkpoint=...)`: where the trial goes on from, or None at first.

        After this call, the trial saves at each evaluation, and a study can pause it.
        """
        if not self._reporter.in_trial:
            raise UsageError("only a trial has checkpoints of its own: pass resume_from_checkpoint=True")
        self._saves = True
        if (files := self._reporter.run.load()) is None:
            return None
        self._unpacked = tempfile.TemporaryDirectory(prefix="resume-", dir=self._reporter.run.folder)
        root = Path(self._unpacked.name).resolve()
        for name, content in files.items():
            if not (path := (root / name).resolve()).is_relative_to(root):
                raise UsageError(f"the trial's checkpoint names a file outside it, {name!r}: delete it")
            path.parent.mkdir(parents=True, exist_ok=True)
            content.tofile(path)
        return str(root)

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        optimizer = parts["optimizer"]
        if args.deepspeed or any(word in args.optim for word in ("layerwise", "lomo")):
            raise UsageError(
                "this optimiser's step() is not what updates the weights: use another, without DeepSpeed"
            )
        if self._saves and args.save_only_model:
            raise UsageError("a trial cannot go on from the model alone: turn save_only_model off")
        decayed, *others = optimizer.param_groups
        spares = len(others) == 1 and all(weight.ndim < 2 for weight in others[0]["params"])
        if spares and decayed.get("weight_decay") == others[0].get("weight_decay") == 0:
            # With no decay in either group, binding could not tell that the second is meant to have none.
            decayed["weight_decay"] = sys.float_info.min
        self._reporter.begin(
            optimizer, parts["model"], parts["lr_scheduler"], state.max_steps, state.global_step
        )
        if decayed.get("weight_decay") == sys.float_info.min:  # it is not live
            decayed["weight_decay"] = 0.0
        self._active = True

    def on_optimizer_step(self, args: Any, state: Any, control: Any, optimizer: Any = None, **_: Any) -> None:
        self._rate = optimizer.param_groups[0].get("lr")

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_log |= state.global_step >= state.max_steps  # by default, only every 500th step is

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        if not self._active or "loss" not in logs:
            return
        if "learning_rate" in logs and self._rate is not None:  # the scheduler's own is not what was applied
            logs["learning_rate"] = state.log_history[-1]["learning_rate"] = float(self._rate)
        # The Trainer leaves losses that are not finite out of its mean, so a ruined run logs a perfect 0.
        # Only under fp16 does a sound run have such gradients, in the updates that it skips.
        is_ruined = math.isnan(logs.get("grad_norm") or 0) and not (args.fp16 and logs["loss"])
        self._reporter.hold({"train_loss": math.nan if is_ruined else logs["loss"]})
        if not control.should_evaluate:
            self._report({}, state, control, evaluated=False)

    def on_evaluate(self, args: Any, state: Any, control: Any, metrics: Any = None, **_: Any) -> None:
        if self._active or self._reporter.lacks_evaluation:
            wanted = {key: value for key, value in metrics.items() if not key.endswith(_TIMINGS)}
            for count in ("epoch", "num_input_tokens_seen"):
                wanted.pop(count, None)
            self._report(wanted, state, control, evaluated=True)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not self._saves:
            return
        if args.world_size > 1:
            torch.distributed.barrier()  # each rank adds its random state
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        if state.is_world_process_zero:
            paths = [path for path in folder.rglob("*") if path.is_file()]
            self._reporter.run.save(
                {str(path.relative_to(folder)): np.fromfile(path, np.uint8) for path in paths}
            )
            # Under a limit it has pushed an older one out, and the best one is loaded at the end.
            is_needed = args.save_total_limit or state.best_global_step == state.global_step
            if self._extra_save == state.global_step and not is_needed:
                shutil.rmtree(folder)
        self._extra_save = None

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._active = False
        if self._unpacked:
            self._unpacked.cleanup()

    def _report(self, metrics: dict[str, Any], state: Any, control: Any, evaluated: bool) -> None:
        stops = self._reporter.report(metrics, evaluated)
        control.should_training_stop |= stops
        if self._saves and (evaluated or stops) and not control.should_save:
            control.should_save, self._extra_save = True, state.global_step
