"""A ledger and the journal behind it, kept in step. A study in memory has no journal."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from foretune.store.copies import Copies
from foretune.store.ledger import Event, Ledger


class Book:
    def __init__(self, location: str | None, name: str | None, *, create: bool) -> None:
        self.ledger = Ledger()
        self.journal = None
        self.copies = Copies()
        self.lock = threading.RLock()
        if location is not None:
            from foretune.store.journal import Journal  # SQLAlchemy takes longer to load than all the rest

            self.journal = Journal(location, name, create=create)
            self.absorb()

    def keep_checkpoints(self, folder: Path) -> None:
        """On a server, keep copies of the checkpoints under `folder`. A file's users share its disk."""
        if self.journal is not None and not self.journal.database.local:
            self.copies = Copies(self.journal, folder)

    def refresh(self) -> None:
        """Catch up with other processes."""
        if self.journal is not None:
            self.journal.read()
            self.absorb()

    def absorb(self) -> None:
        """Catch up with what the journal has read already."""
        if self.journal is not None and self.journal.news:
            news = self.journal.news
            with self.lock:
                while news:
                    self.ledger.apply(news[0])
                    news.popleft()

    def writing(self, *, sync: bool = False) -> AbstractContextManager[list[Event]]:
        """A list for events. The ledger is current inside the block, and gains the events when it ends."""
        return _InMemory(self) if self.journal is None else self._stored(sync)

    def write(self, *events: Event) -> None:
        with self.writing(sync=True) as written:
            written.extend(events)

    @contextmanager
    def _stored(self, sync: bool) -> Iterator[list[Event]]:
        assert self.journal is not None
        with self.lock:
            with self.journal.transaction(sync=sync) as events:
                self.absorb()
                yield events
            self.absorb()


class _InMemory:
    """A class, because a generator would take a fifth of the time of a whole ask and tell."""

    __slots__ = ("book", "events")

    def __init__(self, book: Book) -> None:
        self.book = book
        self.events: list[Event] = []

    def __enter__(self) -> list[Event]:
        self.book.lock.acquire()
        return self.events

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                for event in self.events:
                    self.book.ledger.apply(event)
        finally:
            self.book.lock.release()
