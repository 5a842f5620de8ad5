"""Worker processes, each on a pipe of its own, so that one that dies takes only its own job with it."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

import loky
import psutil

from foretune.errors import UsageError
from foretune.executors import parcel

Call = Callable[[Any], Any]
Handler = Callable[[Any, Call], Any]
"""Runs in a worker: takes a job and a way to call the driver, and returns the job's result."""

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Message:
    """`kind` is "call" (which awaits `Pool.reply`), "done" with the result, or "died" with the cause."""

    key: int
    kind: str
    content: Any


@dataclass(frozen=True)
class _Worker:
    process: Any
    connection: Connection


class Pool:
    """Up to `size` processes, started as jobs need them. They are fresh interpreters, never forks."""

    def __init__(self, size: int, handler: Handler) -> None:
        try:
            self._handler = parcel.wrap(handler)
        except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
            raise UsageError(
                f"the function cannot be sent to a worker process ({error}); "
                "create that object inside the function, or use workers=1"
            ) from error
        self._start_method = multiprocessing.get_start_method(allow_none=True)
        self._context = loky.backend.get_context("loky")
        threads = str(max(loky.cpu_count() // size, 1))
        user_chose = any(name in os.environ for name in _THREAD_VARIABLES)
        self._environment = {} if user_chose else dict.fromkeys(_THREAD_VARIABLES, threads)
        self._idle: list[_Worker] = []
        self._busy: dict[int, _Worker] = {}

    def submit(self, key: int, job: Any) -> None:
        if self._idle:
            self._busy[key] = self._idle.pop()
        else:
            ours, theirs = self._context.Pipe()
            arguments = theirs, self._handler, os.getpid(), self._start_method
            process = self._context.Process(target=_serve, args=arguments, env=self._environment)
            process.start()
            theirs.close()
            self._busy[key] = _Worker(process, ours)
        self.reply(key, job)

    def reply(self, key: int, answer: Any) -> None:
        with contextlib.suppress(OSError):  # it has died, which `receive` will say
            self._busy[key].connection.send(answer)

    def receive(self, timeout: float) -> Iterator[Message]:
        """What the busy workers have to say, after waiting up to `timeout` seconds for the first word."""
        ready = wait([worker.connection for worker in self._busy.values()], timeout)
        for key, worker in list(self._busy.items()):
            # A dead worker's pipe stays open if a child of its own inherited it.
            if worker.connection not in ready and worker.process.is_alive():
                continue
            try:
                kind, content = worker.connection.recv() if worker.connection.poll() else ("died", None)
            except (EOFError, OSError):
                kind, content = "died", None
            if kind == "unfit":
                raise UsageError(
                    f"a worker process could not load the function ({content}); "
                    "define it in a module that can be imported, or use workers=1"
                )
            if kind == "done":
                self._idle.append(self._busy.pop(key))
            elif kind == "died":
                _end(self._busy.pop(key), grace=1)
                code = worker.process.exitcode
                content = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
            yield Message(key, kind, content)

    def close(self) -> None:
        """Let idle workers exit, and kill busy ones with all that they started."""
        for worker in self._idle:
            worker.connection.close()
        for worker in self._busy.values():
            _end(worker, grace=0)
        for worker in self._idle:
            _end(worker, grace=5)
        self._idle, self._busy = [], {}


def _end(worker: _Worker, grace: float) -> None:
    worker.process.join(grace)
    if worker.process.is_alive():
        _kill_tree(worker.process.pid)
        worker.process.join()
    worker.connection.close()


def _kill_tree(pid: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        for process in [*root.children(recursive=True), root]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def _serve(connection: Connection, wrapped_handler: bytes, driver: int, start_method: str | None) -> None:
    # Ctrl-C reaches the whole process group, and the driver decides what it means.
    signal.signal(signal.SIGINT, lambda *_: None)
    threading.Thread(target=_die_with, args=(driver,), daemon=True).start()
    # loky has made itself the default here, under which a PyTorch DataLoader cannot start its processes.
    multiprocessing.set_start_method(start_method, force=True)
    try:
        handler = parcel.unwrap(wrapped_handler)
    except Exception as error:
        connection.send(("unfit", f"{type(error).__name__}: {error}"))
        return
    calling = threading.Lock()

    def call(request: Any) -> Any:
        with calling:
            connection.send(("call", request))
            return connection.recv()

    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            connection.send(("done", handler(connection.recv(), call)))
    if os.getppid() != driver:
        _kill_tree(os.getpid())


def _die_with(driver: int) -> None:
    while os.getppid() == driver:
        time.sleep(0.1)
    _kill_tree(os.getpid())
