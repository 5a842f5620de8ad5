"""Where views come from: a store or a folder of logs, looked at again as they grow."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from foretune.errors import UsageError
from foretune.records.trial import Objective
from foretune.store.addresses import StoreError, locate
from foretune.store.journal import DEFAULT_NAME
from foretune.store.ledger import Ledger
from foretune.store.reading import Watch
from foretune.views.view import View, blank_ledger

_STORE_SUFFIXES = (".db", ".sqlite", ".sqlite3")


class Source(Protocol):
    @property
    def label(self) -> str:
        """The path, or the URL with no password."""

    @property
    def names(self) -> list[str]:
        """Of its studies, as of the last look."""

    def look(self, name: str) -> View:
        """The same object for as long as nothing changes."""


def open_source(place: str) -> Source:
    location = locate(place) or place
    if "://" in location:
        return Store(location)
    path = Path(location)
    if not path.exists():
        raise UsageError(f"there is no store, log or folder at {path}; check the path")
    if path.is_file():
        try:
            return Store(location)
        except StoreError:
            if _is_meant_as_store(path):
                raise
    from foretune.views.folders import Logs  # it loads Polars

    logs = Logs(path)
    view = logs.look("")
    if path.is_dir():
        # `foretune learn` and `foretune demo` leave a folder with a store in it.
        stores = [one for one in path.glob("*.db") if not one.is_symlink()]
        if len(stores) == 1 and not view.trials:
            with suppress(StoreError):
                return Store(str(stores[0]))
    elif not view.trials and path.stat().st_size:
        raise UsageError(view.notes[0] if view.notes else f"{path} holds no training log")
    return logs


def _is_meant_as_store(path: Path) -> bool:
    from foretune.logs.trackers import is_database, is_other_database

    return is_other_database(path) if is_database(path) else path.suffix.lower() in _STORE_SUFFIXES


def title_of(store: str | None, name: str | None) -> str:
    """A study's own name if it has one, and else its store's."""
    return name if name and name != DEFAULT_NAME else os.path.basename(store or "study")


class Store:
    def __init__(self, location: str) -> None:
        self._watch = Watch(location)
        self._views: dict[str, tuple[Ledger, View]] = {}
        self.label = self._watch.label

    @property
    def names(self) -> list[str]:
        return self._watch.names or [DEFAULT_NAME]  # its first study may be a moment away

    def look(self, name: str) -> View:
        ledger = self._watch.look(name)
        if name not in self._views or self._views[name][0] is not ledger:
            shown = ledger if ledger.settings else blank_ledger(Objective("value"))
            self._views[name] = ledger, View(title_of(self.label, name), shown)
        return self._views[name][1]
