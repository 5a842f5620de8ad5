"""Where a study is stored, and where its runs keep their files."""

import os
import tempfile
import time
from pathlib import Path

Store = str | os.PathLike[str] | None


def new_store() -> str:
    """A file name in the working folder that no other study has."""
    return f"foretune-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}.db"


def folder_of(location: str | None, token: str, chosen: str | os.PathLike[str] | None) -> Path:
    """The token is the study's own, so a new study under an old name never meets the old checkpoints."""
    if chosen is not None:
        return Path(chosen, token).absolute()
    if location is None:
        return Path(tempfile.gettempdir(), f"foretune-{token}")
    return Path(f"foretune-{token}").absolute() if "://" in location else Path(f"{location}-files", token)


def made(folder: Path) -> Path:
    """The folder, once it exists. In the temporary folder, which all users share, it is private."""
    mode = 0o700 if folder.is_relative_to(tempfile.gettempdir()) else 0o777
    folder.mkdir(mode, parents=True, exist_ok=True)
    return folder
