"""Stand-ins for other libraries' objects, since a study holds only plain data."""

from typing import Any

from foretune.errors import UsageError
from foretune.space import pack, unpack


def label(value: Any) -> Any:
    """Plain data as it is, and anything else as its `repr`."""
    try:
        return unpack(pack(value))
    except UsageError:
        return repr(value)
