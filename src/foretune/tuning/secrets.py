"""Finds the database passwords that a search can see, to keep them out of all that it writes."""

import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

from foretune.store.addresses import masked

_PASSWORD = re.compile(r"postgres[\w+]*://[^\s:/@]*:(\S+)@|password\s*=\s*'?([^\s&']+)", re.IGNORECASE)


def secrets_in(texts: Iterable[str]) -> list[str]:
    """Those in `texts` and in the environment, which a program inherits and may print, longest first."""
    found = {"".join(groups) for text in (*texts, *os.environ.values()) for groups in _PASSWORD.findall(text)}
    found |= {*map(unquote, found), os.environ.get("PGPASSWORD", "")}
    return sorted(filter(None, found), key=len, reverse=True)


def hide(text: str, secrets: Iterable[str]) -> str:
    text = masked(text)
    for secret in secrets:
        text = re.sub(rf"(?<![\w.]){re.escape(secret)}(?!\w|\.\d)", "***", text)
    return text
