"""Hands jobs to workers of any kind, and holds them to a time limit."""

import math
import time
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from foretune.errors import UsageError
from foretune.executors import folders
from foretune.executors.kinds import Processes, Ray
from foretune.executors.serving import Handler
from foretune.store.places import made


@dataclass(frozen=True)
class Message:
    """`kind` is "call" (which awaits `Pool.reply`), "done" with the result, "died" with the cause, or "late".

    After the last two, the worker and all that it started are gone.
    """

    key: int
    kind: str
    content: Any


class Crew(Protocol):
    """Starts and ends workers of one kind, and carries their messages."""

    remote: bool
    """Whether workers have disks of their own, and may wait long for a place to start."""

    def size(self) -> int:
        """How many workers there may be now."""

    def start(self) -> Hashable: ...

    def send(self, worker: Any, answer: Any) -> None: ...

    def receive(self, timeout: float) -> Iterator[tuple[Any, str, Any]]:
        """A worker, the kind of its message and the content. Each worker's last is "died", with the cause."""

    def dismiss(self, worker: Any, *, busy: bool) -> None:
        """Begin to end a worker and its tree. One that is not busy may exit by itself."""

    def close(self) -> None: ...


@dataclass
class _Assignment:
    key: int
    job: Any
    folder: Path
    deadline: float = math.inf
    is_late: bool = False


class Pool:
    """Workers start as jobs need them. A job's time counts from when a worker that is ready gets it."""

    def __init__(self, workers: Processes | Ray, handler: Handler, seconds: float) -> None:
        self._crew = _hire(workers, handler)
        self._fresh = workers.fresh
        self._seconds = seconds
        self._starting: set[Hashable] = set()
        self._idle: list[Hashable] = []
        self._leaving: set[Hashable] = set()
        self._jobs: dict[Hashable, _Assignment] = {}
        self._workers: dict[int, Hashable] = {}  # by the key of their job
        self._next_deadline = math.inf

    @property
    def has_room(self) -> bool:
        return len(self._leaving.union(self._jobs) if self._leaving else self._jobs) < self._crew.size()

    def submit(self, key: int, job: Any, folder: Path) -> None:
        if self._idle:
            self._begin(self._idle.pop(), _Assignment(key, job, folder))
            return
        worker = next(iter(self._starting.difference(self._jobs)), None) or self._crew.start()
        self._starting.add(worker)
        self._jobs[worker] = _Assignment(key, job, folder)

    def _begin(self, worker: Hashable, assignment: _Assignment) -> None:
        self._jobs[worker], self._workers[assignment.key] = assignment, worker
        assignment.deadline = time.monotonic() + self._seconds
        self._next_deadline = min(self._next_deadline, assignment.deadline)
        folder = assignment.folder
        place = (folder.name, list(folders.stamps(folder))) if self._crew.remote else folder
        self._crew.send(worker, (assignment.job, place))

    def reply(self, key: int, answer: Any) -> None:
        self._crew.send(self._workers[key], answer)

    def receive(self, timeout: float) -> Iterator[Message]:
        """What the workers have to say, after waiting up to `timeout` seconds for the first word."""
        now = time.monotonic()
        for worker, kind, content in self._crew.receive(min(timeout, max(self._next_deadline - now, 0))):
            if kind == "died":
                yield from self._bury(worker, content)
            elif worker not in self._leaving:
                yield from self._hear(worker, kind, content)
        # By the time before the messages were read: a job that had ended by then is not late.
        if now >= self._next_deadline:
            self._stop_late(now)

    def _hear(self, worker: Hashable, kind: str, content: Any) -> Iterator[Message]:
        if kind == "call":
            yield Message(self._jobs[worker].key, kind, content)
        elif kind == "file":
            self._crew.send(worker, folders.answer(made(self._jobs[worker].folder), *content))
        elif kind == "ready":
            self._starting.remove(worker)
            self._employ(worker)
        elif kind == "done":
            key = self._jobs.pop(worker).key
            del self._workers[key]
            if self._fresh:
                self._dismiss(worker, busy=False)
            else:
                self._employ(worker)
            yield Message(key, kind, content)
        else:
            way_out = (
                "install what it imports on every node, or send it with runtime_env="
                if self._crew.remote
                else "define it in a module that can be imported, or use workers=1"
            )
            raise UsageError(f"a worker process could not load the function ({content}); {way_out}")

    def _employ(self, worker: Hashable) -> None:
        """A job does not wait for a place on the cluster while a worker there is free."""
        waiting = self._starting.intersection(self._jobs) if self._crew.remote and self._starting else ()
        holder = (
            worker
            if worker in self._jobs
            else min(waiting, key=lambda one: self._jobs[one].key, default=None)
        )
        if holder is None:
            self._idle.append(worker)
        else:
            self._begin(worker, self._jobs.pop(holder))

    def _bury(self, worker: Hashable, cause: str) -> Iterator[Message]:
        self._starting.discard(worker)
        self._leaving.discard(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        if (assignment := self._jobs.pop(worker, None)) is not None:
            self._workers.pop(assignment.key, None)
            yield Message(assignment.key, "late" if assignment.is_late else "died", cause)

    def _stop_late(self, now: float) -> None:
        for worker, assignment in self._jobs.items():
            if assignment.deadline <= now:
                assignment.deadline, assignment.is_late = math.inf, True
                self._dismiss(worker, busy=True)
        self._next_deadline = min((one.deadline for one in self._jobs.values()), default=math.inf)

    def _dismiss(self, *workers: Hashable, busy: bool) -> None:
        for worker in workers:
            if worker not in self._leaving:
                self._leaving.add(worker)
                self._crew.dismiss(worker, busy=busy)

    def close(self) -> None:
        """Let idle workers exit, end busy ones with all that they started, and wait until they are gone."""
        try:
            self._dismiss(*self._jobs, *self._starting, busy=True)
            self._dismiss(*self._idle, busy=False)
            while self._leaving:
                for worker, kind, _ in self._crew.receive(0.1):
                    if kind == "died":
                        self._leaving.discard(worker)
        finally:
            self._crew.close()


def _hire(workers: Processes | Ray, handler: Handler) -> Crew:
    if isinstance(workers, Ray):
        from foretune.executors.cluster import Actors

        return Actors(workers, handler)
    from foretune.executors.local import LocalProcesses

    return LocalProcesses(workers, handler)
