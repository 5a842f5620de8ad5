"""Comparisons of paired runs, and the two rules that turn numbers into a verdict on a claim."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from benchmarks.estimates import Estimate, student

HELD, NOT_SHOWN, FAILED = "held", "not shown", "did not hold"


@dataclass(frozen=True)
class Verdict:
    outcome: str
    number: str

    def __str__(self) -> str:
        return f"**{self.outcome}**: {self.number}"


def gain(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """The mean difference of paired runs, in percent of their mean."""
    return student(100 * np.subtract(ours, theirs) / np.mean(theirs))


def spread_ratio(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """Our standard deviation over theirs, with the interval of the F distribution."""
    with np.errstate(all="ignore"):  # runs that all diverge have no spread
        ratio = np.std(ours, ddof=1) / np.std(theirs, ddof=1)
    return Estimate(ratio, *ratio / np.sqrt(stats.f.ppf([0.95, 0.05], len(ours) - 1, len(theirs) - 1)))


def above(estimate: Estimate, bar: float, form: str = "+.1f") -> Verdict:
    """Held if the whole interval is above the bar, and refuted if none of it is."""
    outcome = HELD if estimate.low > bar else FAILED if estimate.high <= bar else NOT_SHOWN
    return Verdict(outcome, f"{estimate:{form}}")


def below(estimate: Estimate, bar: float, form: str = "+.1f") -> Verdict:
    mirrored = Estimate(-estimate.centre, -estimate.high, -estimate.low)
    return Verdict(above(mirrored, -bar).outcome, f"{estimate:{form}}")
