"""Worker processes, each on a pipe of its own, so that one that dies takes only its own job with it."""

import contextlib
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

import loky

from foretune.executors import parcel, shares, trees
from foretune.executors.kinds import Processes
from foretune.executors.serving import Handler, serve

_EXIT_SECONDS = 5  # for a worker to exit by itself
_LOOK_SECONDS = 0.1


@dataclass(eq=False)
class _Worker:
    process: Any
    connection: Connection
    environment: dict[str, str]
    next_signal: float = math.inf  # when it is to be ended, or ended harder
    terminated: bool = False


class LocalProcesses:
    """They are fresh interpreters, never forks of the driver."""

    remote = False

    def __init__(self, workers: Processes, handler: Handler) -> None:
        self._handler = parcel.wrap(handler)
        self._count = workers.count
        self._free = shares.environments(workers)[::-1]
        self._start_method = multiprocessing.get_start_method(allow_none=True)
        self._context = loky.backend.get_context("loky")
        self._talking: dict[Any, _Worker] = {}  # by their connections
        self._silent: list[_Worker] = []  # on their way out
        self._looked = 0.0

    def size(self) -> int:
        return self._count

    def start(self) -> _Worker:
        ours, theirs = self._context.Pipe()
        environment = self._free.pop()
        # The handler follows once the worker asks. As an argument, a large one would hold `start` up until
        # the worker had read it: for ever, if the worker died first.
        arguments = theirs, os.getpid(), self._start_method
        process = self._context.Process(target=_work, args=arguments, env=environment)
        process.start()
        theirs.close()
        worker = self._talking[ours] = _Worker(process, ours, environment)
        return worker

    def send(self, worker: _Worker, answer: Any) -> None:
        with contextlib.suppress(OSError):  # it has died, which `receive` will say
            worker.connection.send(answer)

    def receive(self, timeout: float) -> Iterator[tuple[_Worker, str, Any]]:
        for connection in wait(list(self._talking), min(timeout, 0.005) if self._silent else timeout):
            worker = self._talking[connection]
            try:
                kind, content = worker.connection.recv()
            except (EOFError, OSError):
                self.dismiss(worker, busy=False)
                continue
            if kind == "handler":
                self.send(worker, self._handler)
            else:
                yield worker, kind, content
        if (now := time.monotonic()) - self._looked > _LOOK_SECONDS:
            self._looked = now
            # A dead worker's pipe stays open if a child of its own inherited it.
            for worker in [worker for worker in self._talking.values() if not worker.process.is_alive()]:
                if not worker.connection.poll():
                    self.dismiss(worker, busy=False)
        for worker in list(self._silent):
            if not worker.process.is_alive():
                self._silent.remove(worker)
                self._free.append(worker.environment)
                worker.connection.close()
                yield worker, "died", _cause(worker.process.exitcode)
            elif now >= worker.next_signal:
                _press(worker)

    def dismiss(self, worker: _Worker, *, busy: bool) -> None:
        if self._talking.pop(worker.connection, None) is None:
            return
        self._silent.append(worker)
        if busy:
            _press(worker)
        else:
            worker.connection.close()
            worker.next_signal = time.monotonic() + _EXIT_SECONDS

    def close(self) -> None:
        for worker in [*self._talking.values(), *self._silent]:
            if worker.process.is_alive():
                trees.end_tree(worker.process.pid)


def _press(worker: _Worker) -> None:
    """A keeper is asked first, since it ends the tree gently while the driver goes on with its work."""
    if sys.platform == "linux" and not worker.terminated:
        worker.process.terminate()  # which leaves the id of a reaped process alone
    elif worker.process.is_alive():
        trees.end_tree(worker.process.pid)
    worker.terminated, worker.next_signal = True, time.monotonic() + trees.GRACE_SECONDS + _EXIT_SECONDS


def _cause(code: int) -> str:
    number = -code if code < 0 else code - 128
    return f"was killed by signal {number}" if 0 < number < signal.NSIG else f"exited with status {code}"


def _work(connection: Connection, driver: int, start_method: str | None) -> None:
    # Ctrl-C reaches the whole process group, and the driver decides what it means.
    signal.signal(signal.SIGINT, lambda *_: None)
    if sys.platform == "linux":
        trees.fork_keepers(driver, connection.fileno())
    else:
        threading.Thread(target=_die_with, args=(driver,), daemon=True).start()
    # loky has made itself the default here, under which a PyTorch DataLoader cannot start its processes.
    multiprocessing.set_start_method(start_method, force=True)

    def exchange(message: Any) -> Any:
        connection.send(message)
        return connection.recv()

    with contextlib.suppress(EOFError, ConnectionError):
        serve(exchange, exchange(("handler", None)))
    if sys.platform != "linux" and os.getppid() != driver:
        trees.end_tree(os.getpid())


def _die_with(driver: int) -> None:
    while os.getppid() == driver:
        time.sleep(0.1)
    trees.end_tree(os.getpid())
