"""Keeps copies of a study's checkpoints in PostgreSQL, for machines that share a study but no disk."""

import os
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from foretune.store.journal import Journal

_PART_BYTES = 8 << 20
_CREATE = """CREATE TABLE IF NOT EXISTS foretune_files (
    study integer, name text, part integer, stamp bigint NOT NULL, bytes bytea NOT NULL,
    PRIMARY KEY (study, name, part));
ALTER TABLE foretune_files ALTER bytes SET STORAGE EXTERNAL"""  # weights do not compress
_ONE = "FROM foretune_files WHERE study = %s AND name = %s"


class Copies:
    """Files are named by their paths under `root`. With no journal, it holds nothing and does nothing.

    A version of a file is known by its time of change, which a fetched copy is given too.
    """

    def __init__(self, journal: "Journal | None" = None, root: Path = Path()) -> None:
        self._journal = journal
        self._root = root
        self._has_table = False
        self._stamps: dict[Path, int] = {}  # the files here that are also on the server, with their stamps

    def put(self, path: Path) -> None:
        """Replace the server's copy, in one transaction."""
        if self._journal is None:
            return
        if not self._is_there():
            self._journal.change_tables(_CREATE)
        key, stamp = self._key(path), path.stat().st_mtime_ns

        def write(cursor: Any) -> None:
            with path.open("rb") as file, cursor.connection.transaction():
                cursor.execute(f"DELETE {_ONE}", key)
                for part, data in enumerate(iter(lambda: file.read(_PART_BYTES), b"")):
                    cursor.execute(
                        "INSERT INTO foretune_files VALUES (%s, %s, %s, %s, %b)", (*key, part, stamp, data)
                    )

        self._run(write)
        self._stamps[path] = stamp

    def get(self, path: Path, to: Path | None = None) -> bool:
        """Make `to`, by default `path`, the server's version of `path`. Returns whether there is one."""
        if not self._is_there():
            return False
        key, target = self._key(path), to or path
        found = self._run(lambda cursor: cursor.execute(f"SELECT stamp {_ONE} LIMIT 1", key).fetchone())
        if found is None or found[0] == _stamp(target):
            return found is not None
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f"{target.name}.{os.urandom(4).hex()}.part")

        def read(cursor: Any) -> int | None:
            stamp = None
            # One statement, so that all the parts are of one version.
            parts = cursor.stream(f"SELECT stamp, bytes {_ONE} ORDER BY part", key, binary=True)
            with draft.open("wb") as file, closing(parts):
                for row in parts:
                    stamp = row[0]
                    file.write(row[1])
                file.flush()
                os.fsync(file.fileno())
            return stamp

        try:
            if (stamp := self._run(read)) is None:
                return False
            os.utime(draft, ns=(stamp, stamp))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        if to is None:
            self._stamps[path] = stamp
        return True

    def delete(self, path: Path) -> None:
        """Delete a file, both here and on the server."""
        path.unlink(missing_ok=True)
        self._stamps.pop(path, None)
        if self._is_there():
            self._run(lambda cursor: cursor.execute(f"DELETE {_ONE}", self._key(path)))

    def tidy(self) -> None:
        """Delete this machine's copies of the files that other machines have deleted."""
        if self._journal is None or not self._stamps:
            return
        query = "SELECT name FROM foretune_files WHERE study = %s AND part = 0", [self._journal.study]
        kept = {self._root / name for (name,) in self._run(lambda cursor: cursor.execute(*query).fetchall())}
        for path in self._stamps.keys() - kept:
            if self._stamps.pop(path) == _stamp(path):
                path.unlink(missing_ok=True)

    def _key(self, path: Path) -> tuple[int, str]:
        assert self._journal is not None
        return self._journal.study, path.relative_to(self._root).as_posix()

    def _is_there(self) -> bool:
        """The table is made for the first checkpoint, so that opening a store only reads."""
        if self._journal is not None and not self._has_table:
            query = "SELECT to_regclass('foretune_files') IS NOT NULL"
            self._has_table = self._run(lambda cursor: cursor.execute(query).fetchone()[0])
        return self._has_table

    def _run(self, action: Callable[[Any], Any]) -> Any:
        assert self._journal is not None
        return self._journal.query(action)


def _stamp(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:
        return None
