"""One study's events in a store: appended under a lock, and read by every process in the same order."""

import atexit
import itertools
import json
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec

from foretune.errors import UnknownNameError
from foretune.space import pack, unpack
from foretune.store.addresses import OvertakenError, StoreError
from foretune.store.database import Database
from foretune.store.ledger import Event
from foretune.store.owners import HEARTBEAT_SECONDS, this_process

_BATCH_SECONDS = 0.2
DEFAULT_NAME = "default"
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode

_Report = tuple[int, int, float, Mapping[str, float], Mapping[str, float]]
"""A trial's number, the row of its curve, the step, the metrics and the controls."""


class Journal:
    """Events that were read or written gather in `news`, for the ledger to take.

    Reports wait up to a fraction of a second for the next transaction or for a background thread, which also
    says now and then that this process is alive.
    """

    def __init__(self, location: str, name: str | None, *, create: bool) -> None:
        self.database = Database(location, create=create)
        self.news: deque[Event] = deque()
        self.closed = False
        self._position = 0
        self._reports: deque[_Report] = deque()
        self._lock = threading.RLock()
        self._running: set[int] = set()
        self._writer: threading.Thread | None = None
        try:
            self.name, self.study = self._find(name, create)
            self.read()
        except BaseException:
            self.database.close()
            raise

    def _find(self, name: str | None, create: bool) -> tuple[str, int]:
        studies = self.database.studies()
        if not create:
            name = existing_name(studies, name, self.database.label)
        elif name is None:
            name = DEFAULT_NAME
        return name, studies.get(name) or self.database.add_study(name)

    def read(self) -> None:
        with self._lock:
            if self.closed:
                return  # a closed study still shows what it had
            if not (rows := self.database.read(self.study, self._position)):
                return
            for events in decoded(rows):
                self.news.extend(events)
                self._position += 1

    @contextmanager
    def transaction(self, *, sync: bool) -> Iterator[list[Event]]:
        """Reads the news, then writes all of the events that are put in the list, or none."""
        events: list[Event] = []
        reports: list[_Report] = []
        written: list[Event] = []
        with self._lock:
            try:
                with self.database.locked(self.study, sync=sync):
                    self.read()
                    yield events
                    reports = list(self._reports.copy())
                    if written := [*_points(reports), *events]:
                        self.database.append(self.study, self._position, _encode(pack(written)))
            except OvertakenError as error:
                self._write_again(written, error)
            self.news.extend(events)
            self._position += bool(written)
            for _ in reports:
                self._reports.popleft()

    def _write_again(self, written: list[Event], error: OvertakenError) -> None:
        """News of this process's running trials holds whatever others wrote, unless they ended those."""
        trials = {event.get("trial") for event in written if event["kind"] != "alive"}
        with self.database.locked(self.study, sync=True):
            self.read()
            ended = {event["trial"] for event in self.news if event["kind"] == "end"}
            if not written or not trials <= self._running - ended:
                raise error
            self.database.append(self.study, self._position, _encode(pack(written)))

    def query(self, action: Callable[[Any], Any]) -> Any:
        """`action(cursor)`, on the journal's connection."""
        with self._lock:
            return self.database.persist(action)

    def change_tables(self, statement: str) -> None:
        with self._lock, self.database.locked(0, sync=True):
            self.query(lambda cursor: cursor.execute(statement))

    def report(self, report: _Report) -> None:
        self._reports.append(report)

    def flush(self, *, sync: bool = False) -> None:
        if self._reports:
            with self.transaction(sync=sync):
                pass

    def began(self, trial: int) -> None:
        with self._lock:
            self._running.add(trial)
            if self._writer is None:
                self._writer = threading.Thread(target=self._write, name="foretune-journal", daemon=True)
                self._writer.start()
                atexit.register(self._flush_at_exit)

    def ended(self, trial: int) -> None:
        self._running.discard(trial)

    def settle(self) -> None:
        with self._lock:
            self.database.settle()

    def close(self) -> None:
        with self._lock:
            self.flush(sync=True)
            self._running.clear()
            self.database.close()
            self.closed = True

    def _flush_at_exit(self) -> None:
        if self._writer is not None and self._writer.is_alive():  # in a forked child it is not
            with suppress(StoreError):
                self.flush()

    def _write(self) -> None:
        beat = time.monotonic()
        while True:
            time.sleep(_BATCH_SECONDS)
            # After a failure the reports stay queued, and the trial's end raises the error if it lasts.
            with self._lock, suppress(StoreError):
                if not self._running:
                    self._writer = None
                    atexit.unregister(self._flush_at_exit)
                    return
                self.flush()
                if time.monotonic() - beat > HEARTBEAT_SECONDS:
                    with self.transaction(sync=False) as events:
                        events.append({"kind": "alive", "owner": this_process(), "time": time.time()})
                    beat = time.monotonic()


def existing_name(studies: Collection[str], name: str | None, label: str) -> str:
    """The name that was asked for, or else that of the only study, or the default."""
    if name is None:
        name = next(iter(studies)) if len(studies) == 1 else DEFAULT_NAME
    if name not in studies:
        found = ", ".join(map(repr, studies)) or "none"
        raise UnknownNameError(f"{label} has no study {name!r}; name one of its own: {found}")
    return name


def decoded(rows: Sequence[str]) -> Iterator[list[Event]]:
    """The events of each row. msgspec reads numbers ten times as fast, but refuses a lone surrogate."""
    for row in rows:
        events = json.loads(row) if "\\" in row and "\\ud" in row else msgspec.json.decode(row)
        yield unpack(events) if "$" in row and '"$' in row else events  # one character is found far sooner


def _points(reports: list[_Report]) -> Iterator[Event]:
    """An event for each trial, with its reports as columns."""
    for trial, group in itertools.groupby(
        sorted(reports, key=lambda report: report[0]), lambda report: report[0]
    ):
        _, rows, steps, metrics, controls = zip(*group, strict=True)
        yield {
            "kind": "points",
            "trial": trial,
            "owner": this_process(),
            "row": rows[0],
            "steps": list(steps),
            "metrics": _columns(metrics),
            "controls": _columns(controls),
        }


def _columns(rows: tuple[Mapping[str, float], ...]) -> dict[str, list[float | None]]:
    return {
        name: [row.get(name) for row in rows] for name in dict.fromkeys(itertools.chain.from_iterable(rows))
    }
