"""Shares this machine's cores and GPUs out among worker processes, through their environments."""

import os
import shutil
import subprocess

import loky

from foretune.errors import UsageError
from foretune.executors.kinds import Processes

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"


def environments(workers: Processes) -> list[dict[str, str]]:
    """The variables to set for each worker."""
    threads = _threads(workers)
    return [threads | gpus for gpus in _gpus(workers)]


def _threads(workers: Processes) -> dict[str, str]:
    if workers.threads is None and any(name in os.environ for name in _THREAD_VARIABLES):
        return {}
    count = workers.threads or max(loky.cpu_count() // workers.count, 1)
    return dict.fromkeys(_THREAD_VARIABLES, str(count))


def _gpus(workers: Processes) -> list[dict[str, str]]:
    count, wanted = workers.count, workers.gpus
    if wanted == 0:
        return [{_GPU_VARIABLE: ""}] * count
    if wanted == "all" or not ((visible := _visible_gpus()) or wanted):
        return [{}] * count
    if wanted and count > (room := len(visible) * int(1 / wanted) if wanted < 1 else len(visible) // wanted):
        raise UsageError(
            f"with gpus={wanted}, the {len(visible)} GPUs that are visible here have room for {room:.0f} "
            f"workers, not {count}; ask for fewer workers, or for less of a GPU"
        )
    each = max(int(wanted or len(visible) // count), 1)
    firsts = (worker * each % len(visible) for worker in range(count))
    return [{_GPU_VARIABLE: ",".join(visible[first : first + each])} for first in firsts]


def _visible_gpus() -> list[str]:
    """Their names for CUDA, found without starting it in this process."""
    if _GPU_VARIABLE in os.environ:
        names = [name.strip() for name in os.environ[_GPU_VARIABLE].split(",")]
        return [name for name in names if name.isdigit() or name.startswith(("GPU-", "MIG-"))]
    if (program := shutil.which("nvidia-smi")) is None:
        return []
    listing = subprocess.run([program, "-L"], capture_output=True, text=True).stdout
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]
