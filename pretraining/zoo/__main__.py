"""Trains random tasks for a given time, and gathers all finished ones into three corpora.

python -m pretraining.zoo --seconds 400 --jobs 8

The same command goes on where it stopped. With a GPU, one of the jobs trains larger tasks there.
"""

import argparse
import multiprocessing
import time
from pathlib import Path

import torch

from pretraining import corpus
from pretraining.zoo import recipes, sources, workers

# Streams, and whether to use CUDA graphs. Each failure of the GPU's process moves on to the next.
GPU_ATTEMPTS = ((12, True), (12, True), (4, True), (1, True), (2, False), (2, False))


def train(job: workers.Job, jobs: int) -> None:
    context = multiprocessing.get_context("spawn")
    gpu = torch.cuda.is_available()
    cores = jobs - gpu
    processes = [context.Process(target=workers.work_on_cpu, args=(job, n, cores)) for n in range(cores)]
    try:
        for process in processes:
            process.start()
        for attempt in GPU_ATTEMPTS if gpu else ():
            print(f"GPU: {attempt[0]} streams, graphs {attempt[1]}", flush=True)
            processes.append(process := context.Process(target=workers.work_on_gpu, args=(job, *attempt)))
            process.start()
            process.join(job.deadline + 5 - time.time())
            if not process.exitcode or time.time() > job.deadline:
                break
        for process in processes:
            process.join(job.deadline + 5 - time.time())
    finally:
        for process in processes:
            process.kill()


def gather(folder: Path, out: Path) -> None:
    tasks = [records for path in sorted(folder.glob("*.npz")) if (records := corpus.load(path))]
    for split in corpus.SPLITS:
        chosen = [records for records in tasks if recipes.split_of(records[0].task) == split]
        corpus.save_split(corpus.join(chosen), out / f"zoo-{split}.npz", workers.BITS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, required=True, help="0 only gathers")
    parser.add_argument("--jobs", type=int, default=1, help="processes, of one core each")
    parser.add_argument("--first", type=int, default=0, help="the number of the first task")
    parser.add_argument("--count", type=int, default=10_000, help="tasks of each size, at most")
    parser.add_argument("--effort", type=float, default=1, help="scales the compute that a task may take")
    parser.add_argument("--sources", type=Path, default=sources.DEFAULT_PATH)
    parser.add_argument("--tasks", type=Path, default=Path("work/zoo"), help="gets a file for each task")
    parser.add_argument("--out", type=Path, default=corpus.FOLDER)
    options = parser.parse_args()
    if options.seconds:
        if not options.sources.exists():
            parser.error(f"{options.sources} is missing: write it with python -m pretraining.zoo.sources")
        numbers, deadline = range(options.first, options.first + options.count), time.time() + options.seconds
        train(workers.Job(options.sources, options.tasks, numbers, deadline, options.effort), options.jobs)
    gather(options.tasks, options.out)


if __name__ == "__main__":
    main()
