"""Parameter values as strict JSON that keeps their Python types."""

import math
from typing import Any

import numpy as np

from foretune.errors import UsageError


def pack(value: Any) -> Any:
    """A form of `value` that `json.dumps` takes. A config with plain values packs to itself."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return value if math.isfinite(value) else {"$float": repr(value)}
    if value is None or type(value) in (bool, int, str):
        return value
    if isinstance(value, list):
        return [pack(item) for item in value]
    if isinstance(value, tuple):
        return {"$tuple": [pack(item) for item in value]}
    if not isinstance(value, dict):
        raise UsageError(
            f"{value!r} cannot be stored: use None, numbers, strings, or tuples, lists and dicts of them, "
            "and look other objects up by name in your function"
        )
    if all(type(key) is str and not key.startswith("$") for key in value):
        return {key: pack(item) for key, item in value.items()}
    return {"$dict": [[pack(key), pack(item)] for key, item in value.items()]}


def unpack(data: Any) -> Any:
    """The inverse of `pack`."""
    if isinstance(data, list):
        return [unpack(item) for item in data]
    if not isinstance(data, dict):
        return data
    if "$float" in data:
        return float(data["$float"])
    if "$tuple" in data:
        return tuple(unpack(item) for item in data["$tuple"])
    if "$dict" in data:
        return {unpack(key): unpack(item) for key, item in data["$dict"]}
    return {key: unpack(item) for key, item in data.items()}
