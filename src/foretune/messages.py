"""What all messages to the user share: the logger, and ways to put a value or a name in words."""

import difflib
import logging
from collections.abc import Iterable
from typing import Any

log = logging.getLogger("foretune")


def printable(text: str) -> str:
    """Text from a user's file, with no character left that could command the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def short(value: Any, none: str = "") -> str:
    """A value as a table or a progress line shows it."""
    if isinstance(value, float):
        return f"{value:.0f}" if 1e5 <= abs(value) < 1e12 else f"{value:.5g}"
    return none if value is None else str(value)


def listed(names: Iterable[str], most: int = 40) -> str:
    """Names for a one-line message."""
    names = [name if name.isprintable() else repr(name) for name in names]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def suggestion(name: str, names: Iterable[str]) -> str:
    """The way out of a misspelt name."""
    names = list(names)
    close = difflib.get_close_matches(name, names, 1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"
