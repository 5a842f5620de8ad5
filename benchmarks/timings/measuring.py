"""What a case is, and how its calls and commands are timed."""

import gc
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

from benchmarks.clocks import cost_of

Call = Callable[[], object] | Sequence[str]  # a function, or the arguments of a new Python process

_ENOUGH, _MOST_REPEATS = 0.1, 25  # a quick call is repeated for this many seconds, or this often


@dataclass(frozen=True)
class Row:
    """One timing. `label` has the public names that it times in backticks, where a test looks for them."""

    label: str
    call: Call
    yardstick: str | None = None
    their_call: Call | None = None
    once: bool = False  # a second call would find its work done


@dataclass(frozen=True)
class Case:
    """`rows(size)` makes an input in an empty working folder, which is not timed, and yields its timings."""

    rows: Callable[[int], Iterator[Row]]
    unit: str
    sizes: tuple[int | None, int, int | None]  # small, usual, large

    @property
    def name(self) -> str:
        return f"{self.rows.__module__.rpartition('.')[2]}.{self.rows.__name__}"


def case(usual: int, unit: str, *, small: int | None, large: bool = True) -> Callable[[Callable], Case]:
    return lambda rows: Case(rows, unit, (small, usual, 10 * usual if large else None))


def _processor_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def _sample(call: Call, clock: str) -> dict[str, float]:
    if callable(call):
        now = time.perf_counter if clock == "wall" else _processor_seconds
        start = now()
        call()
        return {"seconds": now() - start}
    used = cost_of([sys.executable, *call])
    return {"seconds": used[clock], "megabytes": used["peak"] / 2**20}


def _timed(call: Call, once: bool, clock: str) -> dict[str, float]:
    gc.collect()
    samples = [_sample(call, clock)]
    while not once and len(samples) < _MOST_REPEATS and sum(one["seconds"] for one in samples) < _ENOUGH:
        samples.append(_sample(call, clock))
    return samples[0] | {"seconds": statistics.median(one["seconds"] for one in samples)}


def measure(one: Case, size: int, clock: str) -> dict[str, dict]:
    """The timings at one size, by label. Those of functions leave imports out; those of commands do not."""
    results, has_imported = {}, False
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        gc.collect()
        gc.freeze()  # or else each collection would walk through the libraries that earlier cases loaded
        for row in one.rows(size):
            modules = len(sys.modules)
            results[row.label] = _timed(row.call, row.once, clock)
            if row.their_call is not None:
                theirs = _timed(row.their_call, row.once, clock)["seconds"]
                results[row.label] |= {"yardstick": row.yardstick, "their_seconds": theirs}
            has_imported |= len(sys.modules) > modules and size == min(filter(None, one.sizes))
    return measure(one, size, clock) if has_imported else results


def fresh(name: str) -> str:
    """A path that is not taken, for a call that is repeated."""
    return str(Path(tempfile.mkdtemp(dir=".")).resolve() / name)
