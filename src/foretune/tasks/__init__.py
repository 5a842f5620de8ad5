"""Built-in training tasks, each at a size for two cores and at the paper's size."""

import importlib
from pathlib import Path

from foretune.errors import UnknownNameError, UsageError
from foretune.tasks.task import Options, Task

__all__ = ["TASK_NAMES", "Task", "load_task"]

_MODULES = {
    "mnist1d": "mnist1d",
    "ptb": "language",
    "lm1b": "language",
    "en-de": "language",
    "cifar10": "cifar",
}
TASK_NAMES = tuple(_MODULES)


def load_task(
    name: str,
    size: str = "small",
    data: str | Path | None = None,
    device: str | None = None,
    *,
    holdout: float | None = None,
    steps: int | None = None,
    intervals: int | None = None,
    bfloat16: bool = False,
) -> Task:
    """A built-in task, with its data read and checked.

    `data` is a folder that holds the data set; without it, the public source is used. `device` defaults to
    CUDA for the paper's size where there is one, else the CPU. `holdout` is the share of the training data
    that is set aside for validation. `steps` and `intervals` replace the size's own length. With
    `bfloat16`, the forward pass runs in mixed precision.
    """
    if name not in _MODULES:
        raise UnknownNameError(f"there is no task {name!r}; choose from {', '.join(TASK_NAMES)}")
    if size not in ("small", "paper"):
        raise UsageError(f"a task's size is 'small' or 'paper', not {size!r}")
    if holdout is not None and not 0 < holdout <= 0.5:
        raise UsageError(f"holdout is a share of the training data above 0 and up to 0.5, not {holdout!r}")
    folder = None if data is None else Path(data).expanduser().resolve()
    if folder is not None and not folder.is_dir():
        raise UsageError(f"the data of {name} must be a folder, and {data} is not one")
    options = Options(name, size, folder, _checked_device(device, size), holdout, steps, intervals, bfloat16)
    return importlib.import_module(f"foretune.tasks.{_MODULES[name]}").make_task(options)


def _checked_device(device: str | None, size: str) -> str:
    import torch

    if device is None:
        return "cuda" if size == "paper" and torch.cuda.is_available() else "cpu"
    gpus = torch.cuda.device_count()
    choices = ["cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if str(device) not in choices:
        raise UsageError(f"there is no device {device!r} here; choose from {', '.join(choices)}")
    return str(device)
