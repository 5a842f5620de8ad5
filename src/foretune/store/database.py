"""The tables of a store, and one connection to them, in SQLite or PostgreSQL."""

import os
import sqlite3
import time
import weakref
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sql
from sqlalchemy.engine.interfaces import DBAPICursor

from foretune.errors import UsageError, import_extra

FORMAT = 1
_LOCK_WAIT_SECONDS = 600
# The drivers are told to start no transactions: `locked` starts them, with the write lock.
_SQLITE_OPTIONS: dict[str, Any] = {"isolation_level": None, "check_same_thread": False, "timeout": 1}
_POSTGRESQL_OPTIONS: dict[str, Any] = {"autocommit": True, "client_encoding": "utf8"}

_TABLES = sql.MetaData()
_FORMAT = sql.Table("foretune_format", _TABLES, sql.Column("version", sql.Integer, nullable=False))
_STUDIES = sql.Table(
    "foretune_studies",
    _TABLES,
    sql.Column("id", sql.Integer, primary_key=True),
    sql.Column("name", sql.Text, nullable=False, unique=True),
)
_JOURNAL = sql.Table(
    "foretune_journal",
    _TABLES,
    # The study's id in the upper bits and the row's position in the lower: in SQLite the table is then its
    # own index, and an append writes one page.
    sql.Column(
        "key", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True, autoincrement=False
    ),
    sql.Column("checksum", sql.BigInteger, nullable=False),
    sql.Column("events", sql.Text, nullable=False),
)
_POSITION_BITS = 40
_APPEND = _JOURNAL.insert()
_READ = (
    sql.select(_JOURNAL)
    .where(_JOURNAL.c.key.between(sql.bindparam("first"), sql.bindparam("last")))
    .order_by(_JOURNAL.c.key)
)


class StoreError(UsageError):
    """A store that cannot be opened, read or written."""


class Database:
    """An open store. Opening only reads, unless the store is new."""

    def __init__(self, location: str, *, create: bool) -> None:
        self._local = "://" not in location
        self._syncing: bool | None = None
        self._closed = self._in_transaction = False
        url = _file_url(Path(location), create) if self._local else _server_url(location)
        self.label = location if self._local else str(url.set(drivername="postgresql", query={}))  # masked
        options = _SQLITE_OPTIONS if self._local else _POSTGRESQL_OPTIONS
        style: Literal["named", "pyformat"] = "named" if self._local else "pyformat"
        engine = sql.create_engine(url, connect_args=options, poolclass=sql.NullPool, paramstyle=style)
        self._driver_error = engine.dialect.loaded_dbapi.Error
        # What every trial runs is compiled once and given straight to the driver, which halves its cost.
        self._append, self._read = (str(statement.compile(engine)) for statement in (_APPEND, _READ))
        with self._explained():
            self._adopt(engine.connect())
        try:
            with self._explained():
                self._open(create)
        except BaseException:
            self.close()
            raise

    def _adopt(self, connection: sql.Connection) -> None:
        self._connection, self._driver = connection, connection.connection
        self._cursor = self._driver.cursor()
        self._finalize = weakref.finalize(self, _close, self._cursor, connection, os.getpid())

    def _execute_first(self, statement: str, values: Mapping[str, int] | None = None) -> None:
        """Runs a statement outside any transaction, on a new connection if the server dropped this one."""
        try:
            self._cursor.execute(statement, values)
        except self._driver_error:
            if not self._driver.broken:
                raise
            connection = self._connection.engine.connect()
            self._finalize()
            self._adopt(connection)
            self._cursor.execute(statement, values)

    def _open(self, create: bool) -> None:
        tables = self._table_names()
        if _FORMAT.name not in tables:
            if not create or (tables and self._local):
                raise StoreError(f"{self.label} is not a foretune store; name another file")
            if self._local:
                self._patiently("PRAGMA journal_mode=WAL")
            with self.locked(0, sync=True):
                if _FORMAT.name not in self._table_names():
                    _TABLES.create_all(self._connection)
                    self._connection.execute(_FORMAT.insert(), {"version": FORMAT})
        version = self._connection.scalar(sql.select(_FORMAT.c.version))
        if not isinstance(version, int):
            raise self.damaged("it has no format version")
        if version > FORMAT:
            raise StoreError(
                f"{self.label} has store format {version}, and this foretune reads up to {FORMAT}; "
                "upgrade foretune"
            )

        if (
            self._local
            and (verdict := self._connection.scalar(sql.text("PRAGMA integrity_check(1)"))) != "ok"
        ):
            raise self.damaged(str(verdict))

    def _table_names(self) -> list[str]:
        if self._local:
            self._patiently("PRAGMA schema_version")  # waits for a process that is creating the file
        return sql.inspect(self._connection).get_table_names()

    def studies(self) -> dict[str, int]:
        """The id of each study, by name."""
        with self._explained():
            return {
                name: number for number, name in self._connection.execute(_STUDIES.select().order_by("id"))
            }

    def add_study(self, name: str) -> int:
        with self.locked(0, sync=True):
            if name not in self.studies():
                self._connection.execute(_STUDIES.insert(), {"name": name})
            return self.studies()[name]

    @contextmanager
    def locked(self, study: int, *, sync: bool) -> Iterator[None]:
        """A transaction that no other writer of the study overlaps. With `sync`, it survives a power cut."""
        with self._explained():
            try:
                self._in_transaction = True
                if self._local:
                    if sync != self._syncing:
                        self._cursor.execute(f"PRAGMA synchronous={'FULL' if sync else 'NORMAL'}")
                        self._syncing = sync
                    self._patiently("BEGIN IMMEDIATE")
                else:
                    self._execute_first(
                        "BEGIN ISOLATION LEVEL READ COMMITTED;"
                        f"SET LOCAL synchronous_commit={'on' if sync else 'off'};"
                        f"SELECT pg_advisory_xact_lock({zlib.crc32(b'foretune') >> 1}, {study:d})"
                    )
                yield
                self._driver.commit()
            except BaseException:
                with suppress(self._driver_error):  # a lost connection has nothing to roll back
                    self._driver.rollback()
                raise
            finally:
                self._in_transaction = False

    def read(self, study: int, position: int) -> list[str]:
        """The rows of a study's journal from `position` on."""
        first, last = (study << _POSITION_BITS) + position, ((study + 1) << _POSITION_BITS) - 1
        execute = self._cursor.execute if self._local or self._in_transaction else self._execute_first
        with self._explained():
            execute(self._read, {"first": first, "last": last})
            rows = self._cursor.fetchall()
        for offset, (key, checksum, events) in enumerate(rows):
            if (
                key != first + offset
                or not isinstance(events, str)
                or checksum != zlib.crc32(events.encode())
            ):
                raise self.damaged(f"row {position + offset} of its journal is missing or altered")
        return [row[2] for row in rows]

    def append(self, study: int, position: int, events: str) -> None:
        key = (study << _POSITION_BITS) + position
        self._cursor.execute(
            self._append, {"key": key, "checksum": zlib.crc32(events.encode()), "events": events}
        )

    def settle(self) -> None:
        """Fold SQLite's write-ahead log into the file, so that a copy of the file alone is whole."""
        if self._local:
            with self._explained():
                self._patiently("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        self._closed = True
        self._finalize()

    def damaged(self, cause: str) -> StoreError:
        return StoreError(
            f"{self.label} is damaged ({_one_line(cause)}); restore it from a copy, or name another store"
        )

    def _patiently(self, statement: str) -> None:
        """Waits for a lock here: inside SQLite, Ctrl-C is not heard and some waits are refused."""
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while True:
            try:
                self._cursor.execute(statement)
                self._cursor.fetchall()
                return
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
            if self._local and _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_ERROR, 0):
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
    return " ".join(text.split())[:200]


def _code(error: BaseException) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _close(cursor: DBAPICursor, connection: sql.Connection, opener: int) -> None:
    if os.getpid() == opener:  # a forked child must leave its parent's connection alone
        cursor.close()
        connection.invalidate()  # unlike `close`, it says nothing to a server that may be gone


def _file_url(path: Path, create: bool) -> sql.URL:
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
    elif not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists():
        # Even to read, SQLite makes files beside the store, unless it is told that nothing changes.
        uri = path.absolute().as_uri()
        return sql.URL.create("sqlite", database=uri, query={"uri": "true", "immutable": "1"})
    return sql.URL.create("sqlite", database=str(path.absolute()))


def _server_url(location: str) -> sql.URL:
    scheme = location.partition("://")[0]
    if scheme.partition("+")[0] not in ("postgresql", "postgres"):
        raise StoreError(f"a store is a file's path or a postgresql:// URL, not a {scheme}:// URL")
    if location.count("@") > 1:  # the rest of the password would be taken for the host, and shown
        raise StoreError("the store's URL has two @; in postgresql://user:password@host, write others as %40")
    try:
        url = sql.make_url(location).set(drivername="postgresql+psycopg")
    except (sql.exc.ArgumentError, ValueError):
        # Neither the URL nor the parser's message is shown: they may hold a password.
        raise StoreError(
            "the store's URL is malformed; write postgresql://user:password@host:port/name"
        ) from None
    import_extra("psycopg", "postgresql", "a PostgreSQL store")
    return url
