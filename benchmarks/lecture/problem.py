"""What the comparisons search: a space, and what a run of each config gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple


class Outcome(NamedTuple):
    validation: float  # the loss that the search sees
    test: float  # the same loss on rows that it never sees
    seconds: float  # of processor time


@dataclass(frozen=True)
class Problem:
    space: dict
    evaluate: Callable[[dict], Outcome]
