"""Workers as actors on a Ray cluster. Every message travels in a call of an actor, by Ray's own means."""

import logging
import math
import os
import queue
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from foretune.errors import UsageError, import_extra
from foretune.executors import parcel, trees
from foretune.executors.kinds import Ray
from foretune.executors.serving import Handler, serve
from foretune.messages import log

_COUNT_SECONDS = 5  # between looks at the cluster's nodes
_END_SECONDS = trees.GRACE_SECONDS + 3


class Actor:
    """Runs on a node. The job has a thread of its own, so that a call can return at each of its messages."""

    def __init__(self) -> None:
        trees.adopt_orphans()
        self._scratch = Path(tempfile.mkdtemp(prefix="foretune-worker-"))
        self._messages: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def begin(self, wrapped_handler: bytes) -> Any:
        threading.Thread(target=self._serve, args=(wrapped_handler,), daemon=True).start()
        return self._messages.get()

    def answer(self, answer: Any) -> Any:
        self._answers.put(answer)
        return self._messages.get()

    def end(self) -> tuple[str, None]:
        trees.end_descendants(trees.GRACE_SECONDS)
        shutil.rmtree(self._scratch, ignore_errors=True)
        return "ended", None

    def _serve(self, wrapped_handler: bytes) -> None:
        try:
            serve(self._exchange, wrapped_handler, self._scratch)
        except BaseException as error:  # it would have ended a process, as `sys.exit` does
            self._messages.put(("broke", f"ended with {error!r}"))

    def _exchange(self, message: Any) -> Any:
        self._messages.put(message)
        return self._answers.get()


@dataclass(eq=False)
class _Worker:
    actor: Any
    cause: str = "was dismissed"
    ready: bool = False


class Actors:
    """The connection that this makes lasts until `close`. One that the program had made is left as it is."""

    remote = True

    def __init__(self, workers: Ray, handler: Handler) -> None:
        self._ray = ray = import_extra("ray", "ray", "running on Ray")
        self._wanted = workers
        self._heard: queue.SimpleQueue[tuple[_Worker, Any]] = queue.SimpleQueue()
        self._alive: set[_Worker] = set()
        self._ending: dict[_Worker, float] = {}  # when each is killed if it has not ended by itself
        self._counted, self._fit = -math.inf, 0
        self._connected = _connect(ray, workers)
        try:
            # Ray's own pickler also carries references to its objects and actors.
            self._handler = ray.put(parcel.wrap(handler, ray.cloudpickle))
            resources = dict(workers.resources)
            self._kind = ray.remote(Actor).options(
                num_cpus=workers.cpus,
                num_gpus=workers.gpus,
                memory=resources.pop("memory", None),
                resources=resources,
                runtime_env=None if self._connected else workers.runtime_env,
                max_concurrency=2,  # `end` comes while a call waits
            )
            self._check_room()
        except BaseException:
            self.close()
            raise

    def _check_room(self) -> None:
        if self._room():
            return
        lack = f"no node of the Ray cluster has what a worker needs, {self._wanted.needs}"
        if self._wanted.count is None:
            raise UsageError(f"{lack}; ask for less, or give count= to wait for the cluster to grow")
        log.warning(f"{lack}; waiting for one to join")

    def _room(self) -> int:
        """How many workers the nodes could hold, were they not used for anything else."""
        if time.monotonic() - self._counted > _COUNT_SECONDS:
            needs = self._wanted.needs.items()
            nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
            self._fit = sum(
                min((int(node.get(name, 0) / need + 1e-9) for name, need in needs), default=1 << 20)
                for node in nodes
            )
            self._counted = time.monotonic()
        return self._fit

    def size(self) -> int:
        if self._wanted.count is None:
            return max(self._room(), 1)
        # Workers that wait for a place make an autoscaler add nodes. Each holds a job, so not all wait.
        return min(self._wanted.count, 2 * self._room() + 1)

    def start(self) -> _Worker:
        worker = _Worker(self._kind.remote())
        self._alive.add(worker)
        self._expect(worker, worker.actor.begin.remote(self._handler))
        return worker

    def send(self, worker: _Worker, answer: Any) -> None:
        self._expect(worker, worker.actor.answer.remote(answer))

    def _expect(self, worker: _Worker, reference: Any) -> None:
        # Unlike `ray.wait`, this costs the same however many workers there are.
        reference.future().add_done_callback(lambda future: self._heard.put((worker, future)))

    def receive(self, timeout: float) -> Iterator[tuple[_Worker, str, Any]]:
        try:
            heard = [self._heard.get(timeout=timeout)]
        except queue.Empty:
            heard = []
        for worker, future in heard + [self._heard.get() for _ in range(self._heard.qsize())]:
            if worker in self._alive:
                yield from self._read(worker, future)
        for worker in [worker for worker, when in self._ending.items() if when < time.monotonic()]:
            yield self._kill(worker)

    def _read(self, worker: _Worker, future: Any) -> Iterator[tuple[_Worker, str, Any]]:
        errors = self._ray.exceptions
        try:
            kind, content = future.result()
        except errors.RayError as error:
            lines = str(error).strip().splitlines()
            if isinstance(error, errors.RuntimeEnvSetupError) or getattr(error, "actor_init_failed", False):
                yield worker, "unfit", lines[-1]
                return
            kind, worker.cause = "ended", f"was lost ({type(error).__name__}: {lines[-1][:300]})"
        worker.ready = True
        if kind == "ended":
            yield self._kill(worker)
        elif kind == "broke":
            worker.cause = content
            self.dismiss(worker, busy=False)
        else:
            yield worker, kind, content

    def dismiss(self, worker: _Worker, *, busy: bool) -> None:
        if worker not in self._ending:
            self._ending[worker] = time.monotonic() + _END_SECONDS * worker.ready
            if worker.ready:
                self._expect(worker, worker.actor.end.remote())

    def _kill(self, worker: _Worker) -> tuple[_Worker, str, str]:
        self._ray.kill(worker.actor)
        self._alive.remove(worker)
        self._ending.pop(worker, None)
        return worker, "died", worker.cause

    def close(self) -> None:
        for worker in list(self._alive):
            self._kill(worker)
        if self._connected:
            self._ray.shutdown()


def _connect(ray: Any, workers: Ray) -> bool:
    """Returns whether it made a new connection. It never starts a cluster, as a bare `ray.init` would."""
    address = workers.address
    if ray.is_initialized():
        if address not in (None, "auto", ray.get_runtime_context().gcs_address):
            raise UsageError(
                f"this program is connected to a Ray cluster already, which may not be {address}; "
                "leave the address out to use that one, or call ray.shutdown() first"
            )
        return False
    if address is None:
        raise UsageError("Ray() needs a running cluster: give its address, or call ray.init(...) first")
    if address == "auto" and os.environ.get("RAY_ADDRESS") == "local":
        raise UsageError("RAY_ADDRESS=local would start a cluster; give the address of a running one")
    try:
        if address != "auto":  # Ray itself goes on trying for minutes
            parts = urlsplit(address if "://" in address else f"//{address}")
            socket.create_connection((parts.hostname, parts.port or 10001), timeout=10).close()
        ray.init(address, runtime_env=workers.runtime_env, logging_level=logging.WARNING)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UsageError(
            f"cannot use the Ray cluster at {address!r} ({cause}); start one, or check the address"
        ) from error
    return True
