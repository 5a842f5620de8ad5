"""Reads how a run ended: its result or error, and whether it kept to the limits."""

import math
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from foretune.errors import UsageError
from foretune.records.curve import Curve
from foretune.records.numbers import as_number, as_numbers, describe
from foretune.records.trial import Objective
from foretune.run import Run
from foretune.store.addresses import masked


class NoResultError(UsageError):
    """A run that gave no value for something that the study needs."""


class NotReportedError(NoResultError):
    """A run that reported other names than the study needs."""


@dataclass(slots=True)
class Ending:
    """What a run's process knows when the function is done. It is plain data, to cross between processes."""

    step: float
    stop_seen: bool
    returned: dict[str, float]
    error: str | None = None
    traceback: str | None = None
    misuse: bool = False  # the error is a mistake in the use of foretune, which no other config would avoid


def read_result(result: Any, objectives: Sequence[Objective]) -> dict[str, float]:
    """The metrics in a function's result: nothing, a number for each objective, or a dict."""
    if type(result) is float and len(objectives) == 1:
        return {objectives[0].name: result}
    if result is None:
        return {}
    if isinstance(result, Mapping):
        return as_numbers(result)
    is_row = isinstance(result, list | tuple) or getattr(result, "ndim", 0) == 1
    numbers = [as_number(part) for part in (result if is_row and len(objectives) > 1 else [result])]
    if len(numbers) != len(objectives) or None in numbers:
        wanted = (
            "one number"
            if len(objectives) == 1
            else f"a number for each of {[one.name for one in objectives]}"
        )
        raise UsageError(f"the result is {describe(result)}; return {wanted}, or a dict of metrics")
    return as_numbers({objective.name: number for objective, number in zip(objectives, numbers, strict=True)})


def returned(run: Run, result: Any, objectives: Sequence[Objective]) -> Ending:
    try:
        return Ending(run.step, run.stop_seen, read_result(result, objectives))
    except UsageError as error:
        return Ending(run.step, run.stop_seen, {}, str(error))


def raised(run: Run, error: BaseException | str) -> Ending:
    if isinstance(error, str):
        return Ending(run.step, run.stop_seen, {}, masked(error))
    line = " ".join(masked(f"{type(error).__name__}: {error}").split()).removesuffix(":")[:1000]
    text = masked("".join(traceback.format_exception(error)))
    return Ending(run.step, run.stop_seen, {}, line, text, isinstance(error, UsageError))


def measure(names: Sequence[str], curve: Curve, final: Mapping[str, float]) -> list[float]:
    """The returned value of each name, else its last report."""
    values = []
    for name in names:
        value = final[name] if name in final else curve.last(name)
        if value is None:
            seen = ", ".join(map(repr, dict.fromkeys([*curve.metric_names, *final])))
            if not seen:
                raise NoResultError(
                    f"the result is None and nothing was reported; return a number or report {name!r}"
                )
            raise NotReportedError(
                f"{name!r} was neither reported nor returned; the names seen are {seen}: "
                "report it, or name one of those in the study"
            )
        values.append(value)
    return values


def violation(limits: Mapping[str, Sequence[float]], curve: Curve, final: Mapping[str, float]) -> float:
    """The summed distances outside the limits, each relative to its limit so that units do not matter."""
    total = 0.0
    for (low, high), value in zip(limits.values(), measure(list(limits), curve, final), strict=True):
        if not low <= value <= high:
            limit = low if value < low else high
            total += abs(value - limit) / (abs(limit) or 1) if math.isfinite(value) else math.inf
    return total
