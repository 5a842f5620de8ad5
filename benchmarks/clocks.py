"""How the benchmarks measure time and memory."""

import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

Work = Callable[[], object]

_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024  # of ru_maxrss, in bytes
# Linux counts the parent's memory in a child's peak, so a small process starts the one that is measured.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
wall, used = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps({"wall": wall, "cpu": used.ru_utime + used.ru_stime, "peak": used.ru_maxrss}))
"""


def wall_seconds(work: Work) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def cpu_seconds(work: Work) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def medians(calls: Sequence[Work], repeats: int) -> list[float]:
    """Wall-clock seconds for each call, after a turn to warm up. They take turns, so load slows all alike."""
    turns = [[wall_seconds(call) for call in calls] for _ in range(repeats + 1)]
    return [statistics.median(times) for times in zip(*turns[1:], strict=True)]


def in_turns(pair: tuple[Work, Work], turns: int) -> np.ndarray:
    """CPU seconds as (turns, 2). Each of the two goes first in every other turn."""
    seconds = np.empty((turns, 2))
    for turn, cells in enumerate(seconds):
        for side in (0, 1) if turn % 2 else (1, 0):
            cells[side] = cpu_seconds(pair[side])
    return seconds


def peak_bytes() -> int:
    """The most memory that this process has had resident."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _PEAK_UNIT


def cost_of(command: Sequence[object]) -> dict[str, float]:
    """The `wall` and `cpu` seconds of a new process, and its `peak` memory in bytes."""
    ended = subprocess.run([sys.executable, "-c", _LAUNCHER, *command], capture_output=True, text=True)
    if ended.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{ended.stderr}")
    used = json.loads(ended.stdout)
    return used | {"peak": used["peak"] * _PEAK_UNIT}
