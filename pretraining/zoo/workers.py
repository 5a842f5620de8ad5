"""The processes that train tasks: one for each CPU core, and one that keeps several CUDA streams busy."""

import os
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from pretraining import corpus
from pretraining.zoo import recipes, training
from pretraining.zoo.recipes import Size

BITS = 13  # a relative error of 0.006%, far below the noise of any run
TASK_SECONDS = {"small": 40, "large": 150}
MOST_RESERVED_BYTES = 28 * 2**30
MOST_FAILURES = 3  # in a row, after which the way of using the GPU is taken to be at fault


@dataclass(frozen=True)
class Job:
    sources: Path
    folder: Path  # gets a file for each finished task
    numbers: range  # of the tasks of each size
    deadline: float
    effort: float = 1


def work_on_cpu(job: Job, worker: int, workers: int) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # the moments of dead units would otherwise slow every update
    for number in _unfinished(job, "small", job.numbers[worker::workers]):
        try:
            for _ in _task(job, "small", number, torch.device("cpu"), graphs=False):
                pass
        except Exception:
            traceback.print_exc()
    torch.set_flush_denormal(False)


def work_on_gpu(job: Job, streams: int, graphs: bool) -> None:
    """One process, because processes share a GPU only by turns."""
    os.environ["CUDA_DEVICE_MAX_CONNECTIONS"] = "32"  # or streams beyond the eighth share their queues
    torch.set_num_threads(1)
    torch.set_float32_matmul_precision("high")
    device, numbers = torch.device("cuda"), _unfinished(job, "large", job.numbers)
    failures = 0

    def tasks() -> Iterator[bool]:
        nonlocal failures
        while (number := next(numbers, None)) is not None:
            if torch.cuda.memory_reserved() > MOST_RESERVED_BYTES:
                torch.cuda.empty_cache()  # nothing else frees the pools of finished graphs
            try:
                yield from _task(job, "large", number, device, graphs)
                failures = 0
            except Exception:
                if (failures := failures + 1) == MOST_FAILURES:
                    raise
                traceback.print_exc()
                torch.rand(1, device=device).item()  # ends the process if CUDA has not recovered

    busy = {torch.cuda.Stream(): tasks() for _ in range(streams)}
    waits = dict.fromkeys(busy, False)
    while busy:
        for stream in [stream for stream in busy if not waits[stream] or stream.query()]:
            with torch.cuda.stream(stream):
                try:
                    waits[stream] = next(busy[stream])
                except StopIteration:
                    del busy[stream]


def _unfinished(job: Job, size: Size, numbers: range) -> Iterator[int]:
    for number in numbers:
        if time.time() > job.deadline - TASK_SECONDS[size] / 15:
            return
        if not _path(job, size, number).exists():
            yield number


def _path(job: Job, size: Size, number: int) -> Path:
    return job.folder / f"{size}-{number:06d}.npz"


def _task(job: Job, size: Size, number: int, device: torch.device, graphs: bool) -> Iterator[bool]:
    start, path = time.time(), _path(job, size, number)
    try:
        population = training.build(recipes.draw(size, number), job.sources, device, job.effort)
        deadline = min(job.deadline, start + TASK_SECONDS[size])
        records = yield from training.train(population, deadline, graphs)
    except Exception:
        corpus.save([], path)  # so that it is not tried again
        print(f"{path.stem} failed", flush=True)
        raise
    if records:
        corpus.save(records, path, bits=BITS)
        recipe, steps = population.recipe, records[0].curve.last_step
        print(
            f"{recipe.task}: {len(records)} runs, {steps}/{recipe.steps} steps of {recipe.batch}, "
            f"work {population.layout.work:.0f}, {time.time() - start:.1f} s",
            flush=True,
        )
