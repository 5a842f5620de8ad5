"""One connection to a store, in SQLite or PostgreSQL."""

import os
import sqlite3
import time
import weakref
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

import sqlalchemy as sql

from foretune.messages import log
from foretune.store.addresses import OvertakenError, StoreError, masked, server_url
from foretune.store.hosts import Mark, check_hosts
from foretune.store.tables import FORMAT, JOURNAL, POSITION_BITS, STUDIES, TABLES, VERSION

Result = TypeVar("Result")

_LOCK_WAIT_SECONDS = 600
_SERVER_WAIT_SECONDS = 60
# The drivers are told to start no transactions: `locked` starts them, with the write lock.
_SQLITE_OPTIONS: dict[str, Any] = {"isolation_level": None, "check_same_thread": False, "timeout": 1}
_POSTGRESQL_OPTIONS: dict[str, Any] = {"autocommit": True, "client_encoding": "utf8"}
# Unless the URL says otherwise. By default, a server that has vanished is noticed after hours.
_POSTGRESQL_DEFAULTS = {"connect_timeout": "20", "keepalives_idle": "30", "tcp_user_timeout": "60000"}
_POSTGRESQL_BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    # Every row is synced: others may read it at once, and a crash of the server must not take it back.
    "SET LOCAL synchronous_commit=on;"
    # A machine that freezes or vanishes while it holds the lock must not hold up all the others for ever.
    "SET LOCAL idle_in_transaction_session_timeout='2min';"
    f"SELECT pg_advisory_xact_lock({zlib.crc32(b'foretune') >> 1}, %d)"
)
_UNIQUE_VIOLATION = "23505"
_READ = (
    sql.select(JOURNAL)
    .where(JOURNAL.c.key.between(sql.bindparam("first"), sql.bindparam("last")))
    .order_by(JOURNAL.c.key)
)


class Database:
    """An open store. Opening only reads, unless the store is new.

    A `glance` is for a moment's reading: it cannot write, leaves no file beside the store, and trusts the
    rows' checksums in place of a check of the whole file.
    """

    def __init__(self, location: str, *, create: bool, glance: bool = False) -> None:
        self.local = "://" not in location
        self._syncing: bool | None = None
        self._closed = False
        self._begin: str | None = None  # how the server's transaction in progress began
        self._row: dict[str, Any] | None = None  # what the transaction in progress appends
        self._lost_since: float | None = None
        self._version = FORMAT
        url = _file_url(Path(location), create, glance) if self.local else server_url(location)
        self.label = location if self.local else str(url.set(drivername="postgresql", query={}))  # masked
        defaults = {name: value for name, value in _POSTGRESQL_DEFAULTS.items() if name not in url.query}
        options = _SQLITE_OPTIONS if self.local else _POSTGRESQL_OPTIONS | defaults
        style: Literal["named", "pyformat"] = "named" if self.local else "pyformat"
        engine = sql.create_engine(url, connect_args=options, poolclass=sql.NullPool, paramstyle=style)
        self._engine, self._driver_error = engine, engine.dialect.loaded_dbapi.Error
        # What every trial runs is compiled once and given straight to the driver, which halves its cost.
        self._append, self._read = (str(one.compile(engine)) for one in (JOURNAL.insert(), _READ))
        self._held: list[Callable[[], Any]] = []
        if self.local and glance:
            check_hosts(Path(location))
        elif self.local:
            self._held.append(Mark(Path(location)).remove)
        self._finalize = weakref.finalize(self, _release, self._held, os.getpid())
        try:
            with self._explained():
                self._connect()
                self._open(create)
                if self.local and not glance:
                    self._check_file()
        except BaseException:
            self.close()
            raise

    def _connect(self) -> None:
        self._connection = self._engine.connect()
        self._driver = cast(Any, self._connection.connection.driver_connection)
        self._cursor = self._driver.cursor()
        if not self.local:
            _release(self._held, os.getpid())
        # Unlike `close`, `invalidate` says nothing to a server that may be gone.
        self._held += [self._connection.invalidate, self._cursor.close]

    def persist(self, action: Callable[[Any], Result]) -> Result:
        """`action(cursor)`. If the server is lost, it is waited for, and the action is run again."""
        with self._explained():
            while True:
                try:
                    if self._is_lost():
                        self._connect()
                        if self._begin:
                            self._cursor.execute(self._begin)
                    result = action(self._cursor)
                except (sql.exc.DBAPIError, self._driver_error):
                    if not self._is_lost() or not self._wait_for_server():
                        raise
                else:
                    self._lost_since = None
                    return result

    def _is_lost(self) -> bool:
        return not self.local and self._driver.closed

    def _wait_for_server(self) -> bool:
        """Whether to try again. Once patience has run out, each call has one try until the server is back."""
        if self._lost_since is None:
            self._lost_since = time.monotonic()
            log.warning(f"lost the connection to {self.label}; trying again for {_SERVER_WAIT_SECONDS} s")
        waited = time.monotonic() - self._lost_since
        if waited > _SERVER_WAIT_SECONDS:
            return False
        time.sleep(min(0.02 + waited / 4, 1))
        return True

    def _open(self, create: bool) -> None:
        tables = self._table_names()
        if VERSION.name not in tables:
            if not create or (tables and self.local):
                raise StoreError(f"{self.label} is not a foretune store; name another file")
            if self.local:
                self._patiently("PRAGMA journal_mode=WAL")
            with self.locked(0, sync=True):
                if VERSION.name not in self._table_names():
                    TABLES.create_all(self._connection)
                    self._connection.execute(VERSION.insert(), {"version": FORMAT})
        version = self._connection.scalar(sql.select(VERSION.c.version))
        if not isinstance(version, int):
            raise self.damaged("it has no format version")
        if version > FORMAT:
            raise StoreError(
                f"{self.label} has store format {version}, and this foretune reads up to {FORMAT}; "
                "upgrade foretune"
            )
        self._version = version

    def _check_file(self) -> None:
        if (verdict := self._connection.scalar(sql.text("PRAGMA integrity_check(1)"))) != "ok":
            raise self.damaged(str(verdict))

    def _table_names(self) -> list[str]:
        if self.local:  # another process may be creating the file
            return [name for (name,) in self._patiently("SELECT name FROM sqlite_master WHERE type='table'")]
        return sql.inspect(self._connection).get_table_names()

    def studies(self) -> dict[str, int]:
        """The id of each study, by name."""
        with self._explained():
            return {
                name: number for number, name in self._connection.execute(STUDIES.select().order_by("id"))
            }

    def add_study(self, name: str) -> int:
        with self.locked(0, sync=True):
            if name not in self.studies():
                self._connection.execute(STUDIES.insert(), {"name": name})
            return self.studies()[name]

    @contextmanager
    def locked(self, study: int, *, sync: bool) -> Iterator[None]:
        """A transaction that no other writer of the study overlaps. With `sync`, it survives a power cut."""
        with self._explained():
            try:
                if self.local:
                    if sync != self._syncing:
                        self._cursor.execute(f"PRAGMA synchronous={'FULL' if sync else 'NORMAL'}")
                        self._syncing = sync
                    self._patiently("BEGIN IMMEDIATE")
                else:
                    self.persist(lambda cursor: cursor.execute(_POSTGRESQL_BEGIN % study))
                    self._begin = _POSTGRESQL_BEGIN % study
                yield
                self._commit(changes_tables=not study)
            except BaseException:
                with suppress(self._driver_error):  # a lost connection has nothing to roll back
                    self._driver.rollback()
                raise
            finally:
                self._begin = self._row = None

    def _commit(self, changes_tables: bool) -> None:
        """The connection may be lost before or after the server commits, and only the server knows which."""
        row = self._row
        for tries_left in (2, 1, 0):
            try:
                if row is not None:
                    self._cursor.execute(self._append, row)
                    if self._version < FORMAT:  # the formats differ only in the events that they allow
                        self._cursor.execute(f"UPDATE {VERSION.name} SET version = {FORMAT}")
                self._driver.commit()
                self._version = self._version if row is None else FORMAT
                return
            except self._driver_error as error:
                if getattr(error, "sqlstate", None) == _UNIQUE_VIOLATION:  # the lock was lost on the way
                    raise self._overtaken() from None
                if not self._is_lost() or changes_tables or not tries_left:
                    raise
            if row is None:
                return
            if found := self._rows(row["key"], row["key"]):
                if found[0][2] != row["events"]:
                    raise self._overtaken()
                row = None

    def _overtaken(self) -> OvertakenError:
        return OvertakenError(f"{self.label} was lost during a write, which was not made; retry")

    def _rows(self, first: int, last: int) -> list[tuple[int, int, str]]:
        return self.persist(
            lambda cursor: cursor.execute(self._read, {"first": first, "last": last}).fetchall()
        )

    def read(self, study: int, position: int) -> list[str]:
        """The rows of a study's journal from `position` on."""
        first = (study << POSITION_BITS) + position
        rows = self._rows(first, ((study + 1) << POSITION_BITS) - 1)
        for offset, (key, checksum, events) in enumerate(rows):
            if (
                key != first + offset
                or not isinstance(events, str)
                or checksum != zlib.crc32(events.encode())
            ):
                raise self.damaged(f"row {position + offset} of its journal is missing or altered")
        return [row[2] for row in rows]

    def append(self, study: int, position: int, events: str) -> None:
        """Give the transaction in progress its one row."""
        key = (study << POSITION_BITS) + position
        self._row = {"key": key, "checksum": zlib.crc32(events.encode()), "events": events}

    def settle(self) -> None:
        """Fold SQLite's write-ahead log into the file, so that a copy of the file alone is whole."""
        if self.local:
            with self._explained():
                self._patiently("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        self._closed = True
        self._finalize()

    def damaged(self, cause: str) -> StoreError:
        return StoreError(
            f"{self.label} is damaged ({_one_line(cause)}); restore it from a copy, or name another store"
        )

    def _patiently(self, statement: str) -> list[Any]:
        """Waits for a lock here: inside SQLite, Ctrl-C is not heard and some waits are refused."""
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                return self._cursor.execute(statement).fetchall()
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        if self._closed:
            raise StoreError(f"the study in {self.label} was closed; open it again with Study(store=...)")
        try:
            yield
        except UnicodeDecodeError:
            raise self.damaged("some of its text is not UTF-8") from None
        except (sql.exc.DBAPIError, self._driver_error) as caught:
            error = getattr(caught, "orig", caught)
            cause = _one_line(str(error))
            if _code(error) == sqlite3.SQLITE_NOTADB:
                raise StoreError(f"{self.label} is not a foretune store; name another file") from None
            if self.local and _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, 0):
                raise self.damaged(cause) from None
            if _code(error) in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
                raise StoreError(
                    f"cannot write to {self.label}: {cause}; make it and its folder writable, "
                    "or name another store"
                ) from None
            raise StoreError(
                f"cannot use {self.label}: {cause}; what it holds is safe, so mend that and retry"
            ) from None


def _one_line(text: str) -> str:
    return " ".join(masked(text).split())[:200]


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _release(held: list[Callable[[], Any]], opener: int) -> None:
    while held and os.getpid() == opener:  # a forked child must leave its parent's connection alone
        held.pop()()


def _file_url(path: Path, create: bool, glance: bool) -> sql.URL:
    if path.is_dir():
        raise StoreError(f"{path} is a folder, and a store is a file; name one, such as {path / 'runs.db'}")
    if not path.exists():
        if not create:
            raise StoreError(f"there is no store at {path}; check the path")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StoreError(f"cannot make the folder of {path}: {error.strerror}; name another") from None
    elif path.stat().st_size == 1:  # SQLite takes a file of one byte for an empty one, and overwrites it
        raise StoreError(f"{path} is not a foretune store; name another file")
    elif glance or not os.access(path.parent, os.W_OK):
        uri = path.absolute().as_uri()
        if not Path(f"{path.resolve()}-wal").exists():
            # Even to read, SQLite makes files beside the store, unless it is told that nothing changes.
            return sql.URL.create("sqlite", database=uri, query={"uri": "true", "immutable": "1"})
        if glance:
            return sql.URL.create("sqlite", database=uri, query={"uri": "true", "mode": "ro"})
    return sql.URL.create("sqlite", database=str(path.absolute()))
