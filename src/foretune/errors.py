"""The errors that mean a mistake of the caller's, as opposed to a fault of foretune's."""

import importlib
from types import ModuleType


class UsageError(ValueError):
    """Input that cannot work. The message is one line: the thing, the cause and the way out."""


class UnknownNameError(UsageError, KeyError):
    """A look-up by a name that is not there. The message lists the names that are."""

    __str__ = UsageError.__str__  # KeyError would put the message in quotes


class OutOfRangeError(UsageError):
    """A schedule asks for a value that its control cannot take."""


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UsageError(
            f"{purpose} needs {error.name}: run `pip install '.[{extra}]'` in foretune's source folder"
        ) from error
