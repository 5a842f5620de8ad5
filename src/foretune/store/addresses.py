"""Reads what users give as `store=`, and keeps a password in it out of every message and record."""

import os
import re
from typing import TYPE_CHECKING

from foretune.errors import UsageError, import_extra

if TYPE_CHECKING:
    import sqlalchemy as sql

MEMORY = ":memory:"
_FORM = "postgresql://user:password@host:port/name"
_NAMED = re.compile(r"(password\s*=\s*)('[^'\n]*'|\S+)", re.IGNORECASE)
_IN_URL = re.compile(r"(postgres[\w+]*:/*[^\s:/@]*:)(\S*|[^@\n]*)@", re.IGNORECASE)
_LIKE_A_LOGIN = re.compile(r"(password\s*=|:[^\\]*@)[^/]*", re.IGNORECASE)


class StoreError(UsageError):
    """A store that cannot be opened, read or written."""


class OvertakenError(StoreError):
    """A write that was lost with its connection, and rests on what is no longer the latest state."""


def masked(text: str) -> str:
    """`text` with stars for the password of any PostgreSQL URL or connection string in it."""
    return _IN_URL.sub(r"\1***@", _NAMED.sub(r"\1***", text))


def locate(store: str | os.PathLike[str] | None) -> str | None:
    """An absolute path or a URL; None for a study in memory."""
    if store is None or store == MEMORY:
        return None
    if not isinstance(store, str | os.PathLike) or not os.fspath(store):
        given = "an empty string" if store == "" else f"a {type(store).__name__}"
        raise UsageError(f"store= takes a file's path, a postgresql:// URL or {MEMORY!r}, not {given}")
    location = os.fspath(store).removeprefix("sqlite:///")
    if "://" in location:
        return location.strip()
    path = os.path.abspath(os.path.expanduser(location))
    # Taken for a new file's name, a mistyped URL would show its password.
    login = _LIKE_A_LOGIN.search(path)
    if re.match(r"postgres(ql)?(\+\w+)?:", location) or (login and not os.path.exists(path[: login.end()])):
        raise UsageError(f"the store looks like a malformed URL; pass a string of the form {_FORM}")
    return path


def server_url(location: str) -> "sql.URL":
    """No message shows any part of a URL that is refused: there is no telling which part is the password."""
    import sqlalchemy as sql

    scheme = location.partition("://")[0]
    if scheme.partition("+")[0] not in ("postgresql", "postgres"):
        other = f"a {scheme}://" if re.fullmatch(r"[\w+]+", scheme) else "any other"
        raise StoreError(f"a store is a file's path or a postgresql:// URL, not {other} URL")
    malformed = StoreError(
        f"the store's URL is malformed; write {_FORM}, and in the password %40 for @ and %26 for &"
    )
    try:
        url = sql.make_url(location).set(drivername="postgresql+psycopg")
    except (sql.exc.ArgumentError, ValueError):
        raise malformed from None
    parts = " ".join(filter(None, [url.username, url.password, url.host, url.database]))
    if location.count("@") > 1 or "@" in (url.database or "") or _NAMED.search(parts):
        raise malformed
    psycopg = import_extra("psycopg", "postgresql", "a PostgreSQL store")
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    if "password" in url.query and not known.issuperset(url.query):
        raise malformed
    return url
