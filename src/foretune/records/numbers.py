"""Reads the numbers that a user passes, reports or returns."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from foretune.errors import UsageError


def as_number(value: Any) -> float | None:
    """A number, or an array or tensor with one element, as a float; None for anything else."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        return None


def whole(name: str, value: Any, least: int) -> int:
    """An argument that counts something. 1e4 is a fair way to write 10,000."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and least <= value < math.inf and value == int(value)):
        raise UsageError(f"{name} must be a whole number, {least} or more, not {value!r}")
    return int(value)


def describe(value: Any) -> str:
    """What a value is, for a message that says why it is no number."""
    if hasattr(value, "shape"):
        return f"an array of shape {tuple(value.shape)}"
    if isinstance(value, str):
        return f"the string {value[:40]!r}"
    size = f" of {len(value)} items" if isinstance(value, list | tuple) else ""
    return "None" if value is None else f"a {type(value).__name__}{size}"


def as_numbers(named: Mapping[str, Any]) -> dict[str, float]:
    """Named values as floats. None means "not measured", and is left out."""
    numbers = {}
    for name, value in named.items():
        if not isinstance(name, str):
            raise UsageError(f"a metric's name must be a string, not {name!r}")
        number = value if type(value) is float else as_number(value)
        if number is not None:
            numbers[str(name)] = number
        elif value is not None:
            raise UsageError(f"{name!r} is {describe(value)}; give one number for each name")
    return numbers
