"""Keeps a second machine out of a SQLite store that is in use.

SQLite's write-ahead log rests on shared memory, so a second machine can corrupt the store by opening it.
Each connection therefore first leaves a mark, an empty file beside the store, and then looks at the others.
"""

import contextlib
import os
import socket
import threading
import time
from pathlib import Path
from urllib.parse import quote, unquote

from foretune.store.addresses import StoreError

_TOUCH_SECONDS = 10
_STALE_SECONDS = 60


def check_hosts(path: Path, own: Path | None = None) -> None:
    """Refuse a store that another machine uses. A caller with its `own` mark also clears the lapsed ones."""
    times = {}
    for file in _folder_of(path).glob("*,*"):
        with contextlib.suppress(FileNotFoundError):
            times[file] = file.stat().st_mtime
    # Both times come from the file server's clock, so the machines' clocks need not agree.
    now = (own and times.get(own)) or time.time()
    for file, touched in times.items():
        if now - touched > _STALE_SECONDS:
            if own is not None:
                with contextlib.suppress(OSError):
                    file.unlink()
        elif (host := unquote(file.name.rpartition(",")[0])) != socket.gethostname():
            raise StoreError(
                f"{path} is in use on the machine {host}, and SQLite is not safe across machines; "
                "to share a study, keep it in PostgreSQL (store='postgresql://...'), or else wait until "
                "that program has ended (a minute longer, if it was killed)"
            )


def _folder_of(path: Path) -> Path:
    return Path(f"{path.resolve()}-hosts")


class Mark:
    """Says that this machine uses the store at `path`, until `remove` or the end of this process."""

    def __init__(self, path: Path) -> None:
        self._folder = _folder_of(path)
        self._file = self._folder / f"{quote(socket.gethostname(), safe='')},{os.urandom(6).hex()}"
        self._removed = threading.Event()
        self._touch()
        try:
            check_hosts(path, self._file)
        except StoreError:
            self.remove()
            raise
        threading.Thread(target=self._keep_fresh, name="foretune-mark", daemon=True).start()

    def _touch(self) -> None:
        # Twice, since a process that leaves may remove the folder in between. Where no mark can be made, as
        # on a full disk, the store must still be readable.
        for _ in range(2):
            with contextlib.suppress(OSError):
                with contextlib.suppress(FileExistsError):
                    self._folder.mkdir()
                    self._folder.chmod(self._folder.parent.stat().st_mode)  # for all who may use the store
                self._file.touch()
                return

    def _keep_fresh(self) -> None:
        while not self._removed.wait(_TOUCH_SECONDS):
            self._touch()
        self._delete()  # in case a touch crossed with `remove`

    def remove(self) -> None:
        self._removed.set()
        self._delete()

    def _delete(self) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()
            self._folder.rmdir()
