"""Opens a stored study to look at it. Nothing is written."""

import os

from foretune.errors import UsageError
from foretune.store.addresses import locate
from foretune.store.book import Book
from foretune.store.database import Database
from foretune.store.ledger import Ledger
from foretune.store.owners import is_dead


def study_names(store: str | os.PathLike[str]) -> list[str]:
    return list(Database(locate(store) or os.fspath(store), create=False).studies())


def read_study(store: str | os.PathLike[str], name: str | None = None) -> Ledger:
    """The study of that name, or the only one. The trials of dead processes show as interrupted."""
    ledger = Book(locate(store) or os.fspath(store), name, create=False).ledger
    if not ledger.settings:
        raise UsageError("the study was never set up, and holds nothing; run its script first")
    for number, owner in list(ledger.owners.items()):
        if is_dead(owner, ledger.last_heard[owner]):
            ledger.apply(
                {"kind": "end", "trial": number, "state": "interrupted", "reason": "its process died"}
            )
    return ledger
