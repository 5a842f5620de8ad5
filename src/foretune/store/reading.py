"""Opens a stored study to look at it, once or again and again. Nothing is written."""

import copy
import os
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from foretune.errors import UsageError
from foretune.store.addresses import StoreError, locate
from foretune.store.book import Book
from foretune.store.database import Database
from foretune.store.journal import decoded, existing_name
from foretune.store.ledger import Ledger
from foretune.store.owners import is_dead


def _location(store: str | os.PathLike[str]) -> str:
    """A study in memory cannot be read from outside, so its name is taken for that of a missing file."""
    return locate(store) or os.fspath(store)


def study_names(store: str | os.PathLike[str]) -> list[str]:
    with closing(Database(_location(store), create=False)) as database:
        return list(database.studies())


def read_study(store: str | os.PathLike[str], name: str | None = None) -> Ledger:
    """The study of that name, or the only one. The trials of dead processes show as interrupted."""
    ledger = Book(_location(store), name, create=False).ledger
    if not ledger.settings:
        raise UsageError("the study was never set up, and holds nothing; run its script first")
    return _interrupted(ledger, _abandoned(ledger))


def _abandoned(ledger: Ledger) -> list[int]:
    return [number for number, owner in ledger.owners.items() if is_dead(owner, ledger.last_heard[owner])]


def _interrupted(ledger: Ledger, abandoned: list[int]) -> Ledger:
    for number in abandoned:
        ledger.apply({"kind": "end", "trial": number, "state": "interrupted", "reason": "its process died"})
    return ledger


def snapshot(ledger: Ledger) -> Ledger:
    """A copy that stays as it is while the running trials go on."""
    still = Ledger()
    vars(still).update({name: copy.copy(part) for name, part in vars(ledger).items()})
    still.meter = copy.deepcopy(ledger.meter)
    for number in ledger.owners:
        _detach(still, number)
    return still


def _detach(ledger: Ledger, number: int) -> None:
    """Give the ledger its own copy of the parts of a trial that grow in place."""
    trial = ledger.trials[number]
    ledger.trials[number] = replace(trial, curve=copy.deepcopy(trial.curve), decisions=trial.decisions[:])


class Watch:
    """Follows the studies of a store. It holds no connection between looks, and reads only what is new."""

    def __init__(self, store: str | os.PathLike[str]) -> None:
        self._location = _location(store)
        self._followed: dict[str, _Followed] = {}
        with closing(self._open()) as database:
            self.label, self.names = database.label, list(database.studies())

    def _open(self) -> Database:
        return Database(self._location, create=False, glance=True)

    def look(self, name: str) -> Ledger:
        """A snapshot of the study: the same object for as long as nothing changes."""
        followed = self._followed.get(name) or _Followed()
        if (stamp := self._stamp()) is None or stamp != followed.stamp:
            try:
                rows = self._rows(name, followed)
            except StoreError:
                if stamp == self._stamp():
                    raise
                rows = self._rows(name, followed)  # a writer opened the file while it was read as unchanging
            if followed.count and rows[:1] != [followed.last_row]:  # the store was made anew
                rows = self._rows(name, followed := _Followed())
            followed.take(rows[1:] if followed.count else rows)
            followed.stamp = stamp
        self._followed[name] = followed
        return followed.current()

    def _rows(self, name: str, followed: "_Followed") -> list[str]:
        """From the last one that was read before."""
        with closing(self._open()) as database:
            studies = database.studies()
            self.names = list(studies)
            if not studies:
                return []
            return database.read(
                studies[existing_name(studies, name, self.label)], max(followed.count - 1, 0)
            )

    def _stamp(self) -> list[tuple[int, int]] | None:
        """Changes with each write to a file. A server has to be asked."""
        if "://" in self._location:
            return None
        stamp, path = [], Path(self._location).resolve()
        for file in (path, Path(f"{path}-wal")):
            with suppress(FileNotFoundError):
                stamp.append(((status := file.stat()).st_size, status.st_mtime_ns))
        # While a writer has it open, a commit shows a moment after the log's last change.
        return stamp if len(stamp) == 1 else None


class _Followed:
    def __init__(self) -> None:
        self.count, self.last_row = 0, ""
        self.stamp: list[tuple[int, int]] | None = None
        self._ledger = Ledger()
        self._shown: Ledger | None = None
        self._abandoned: list[int] = []

    def take(self, rows: list[str]) -> None:
        for row, events in zip(rows, decoded(rows), strict=True):
            for event in events:
                if event["kind"] == "restart":  # earlier snapshots share its curve
                    _detach(self._ledger, event["trial"])
                self._ledger.apply(event)
                if event["kind"] != "alive":
                    self._shown = None
            self.count, self.last_row = self.count + 1, row

    def current(self) -> Ledger:
        """A process that is taken for dead may yet be heard from, so only the snapshot loses its trials."""
        abandoned = _abandoned(self._ledger)
        if self._shown is None or abandoned != self._abandoned:
            self._shown, self._abandoned = _interrupted(snapshot(self._ledger), abandoned), abandoned
        return self._shown
