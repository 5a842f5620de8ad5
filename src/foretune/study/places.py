"""Where a study is stored, and where its runs keep their files."""

import os
import tempfile
import time
from pathlib import Path

from foretune.errors import UsageError

Store = str | os.PathLike[str] | None

MEMORY = ":memory:"


def new_store() -> str:
    """A file name in the working folder that no other study has."""
    return f"foretune-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.db"


def locate(store: Store) -> str | None:
    """An absolute path or a URL; None for a study in memory."""
    if store is None or store == MEMORY:
        return None
    if not isinstance(store, str | os.PathLike) or not os.fspath(store):
        raise UsageError(f"store= takes a file's path, a postgresql:// URL or {MEMORY!r}, not {store!r}")
    location = os.fspath(store).removeprefix("sqlite:///")
    return location if "://" in location else os.path.abspath(os.path.expanduser(location))


def folder_of(location: str | None, token: str, chosen: str | os.PathLike[str] | None) -> Path:
    """The token is the study's own, so a new study under an old name never meets the old checkpoints."""
    if chosen is not None:
        return Path(chosen, token).absolute()
    if location is None:
        return Path(tempfile.gettempdir(), f"foretune-{token}")
    return Path(f"foretune-{token}").absolute() if "://" in location else Path(f"{location}-files", token)
