"""A job's folder as its worker sees it: the driver's own, or a copy on a machine with another disk."""

import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

_CHUNK_BYTES = 8 << 20
_DRAFT = ".arriving"


class Folder(Protocol):
    @property
    def path(self) -> Path: ...

    def send(self) -> None:
        """Return when the driver's folder holds what this one does."""


@dataclass(frozen=True)
class Shared:
    path: Path

    def send(self) -> None:
        pass


class Copy:
    """Fetches the files `names`, a chunk at a time, by calls that `answer` serves in the driver."""

    def __init__(self, path: Path, names: Iterable[str], ask: Callable[[Any], Any]) -> None:
        self.path = path
        self._ask = ask
        for name in names:
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            with (path / name).open("wb") as file:
                while file.write(ask(("read", name, file.tell()))) == _CHUNK_BYTES:
                    pass
        self._sent = stamps(path)

    def send(self) -> None:
        now = stamps(self.path)
        for name in sorted(name for name in now if now[name] != self._sent.get(name)):
            try:
                file = (self.path / name).open("rb")
            except FileNotFoundError:  # another thread's temporary file
                continue
            with file:
                is_last = False
                while not is_last:
                    offset, chunk = file.tell(), file.read(_CHUNK_BYTES)
                    is_last = len(chunk) < _CHUNK_BYTES
                    self._ask(("write", name, offset, chunk, is_last))
        for name in self._sent.keys() - now.keys():
            self._ask(("delete", name))
        self._sent = now

    def discard(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)


def stamps(folder: Path) -> dict[str, tuple[int, int, int]]:
    """For each file under `folder`, what tells its versions apart."""
    found = {}
    for file in folder.rglob("*"):
        if file.is_file() and file.suffix != _DRAFT:
            try:
                status = file.stat()
            except FileNotFoundError:
                continue
            found[file.relative_to(folder).as_posix()] = status.st_ino, status.st_size, status.st_mtime_ns
    return found


def answer(folder: Path, request: str, name: str, *arguments: Any) -> bytes | None:
    """The driver's side of a `Copy`. A file changes in one move, when all of it has arrived."""
    path = folder / name
    if request == "read":
        with path.open("rb") as source:
            source.seek(*arguments)
            return source.read(_CHUNK_BYTES)
    if request == "delete":
        path.unlink(missing_ok=True)
        return None
    offset, chunk, is_last = arguments
    draft = path.with_name(path.name + _DRAFT)
    draft.parent.mkdir(parents=True, exist_ok=True)
    with draft.open("ab" if offset else "wb") as file:
        file.write(chunk)
        if is_last:
            file.flush()
            os.fsync(file.fileno())
    if is_last:
        draft.replace(path)
    return None
