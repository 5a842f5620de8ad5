"""The running back-test: how forecasts of this study's runs turned out, and what that says of the next."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foretune.guided.outlook import Outlook
from foretune.records.curve import Floats

# A surprise is an error in widths of its forecast. Its prior, chosen on the development tasks, is in three
# parts: one that all of a study's runs share, one that runs with like configs share, and one of a run's own.
_SHARED, _BY_CONFIG, _OWN = 0.15, 0.3, 0.9  # variances
_REACH = 0.3  # of the part by config, as a share of each range
_PRIOR_RUNS = 4  # the prior on a run's own part weighs as much as this many finished runs
_BEST, _WORST = -6.0, 2.5  # a run that blows up late says little of how good others may get
_MISS = 4.0  # Student's law leaves 1% beyond this
_RUNS_TO_CONVICT = 3


@dataclass(frozen=True, slots=True)
class Check:
    """A forecast held against the run's result, or against a later forecast of it."""

    point: Floats  # the run's config in the unit cube
    surprise: float
    share: float  # of the forecast's variance that has been resolved since: 1 for a finished run

    @classmethod
    def of(cls, point: Floats, forecast: Outlook, outcome: Outlook | float) -> "Check | None":
        share = 1.0
        if isinstance(outcome, Outlook):
            share, outcome = 1 - (outcome.width / forecast.width) ** 2, outcome.median
        surprise = float(forecast.surprise(outcome))
        return cls(point, surprise, share) if share > 0.2 and np.isfinite(surprise) else None


def recalibrated(outlook: Outlook, point: Floats, checks: Sequence[Check]) -> Outlook:
    """The outlook of a run at `point`, given a Gaussian process from config to surprise."""
    if not checks:
        return outlook.adjusted(0, (_SHARED + _BY_CONFIG + _OWN) ** 0.5)
    points = np.array([*(check.point for check in checks), point])
    squares = np.nan_to_num(points[:, None] - points, nan=_REACH) ** 2
    kernel = _SHARED + _BY_CONFIG * np.exp(-squares.sum(axis=2) / max(len(point), 1) / _REACH**2)
    np.fill_diagonal(kernel, _SHARED + _BY_CONFIG)
    shares = np.array([check.share for check in checks])
    surprises = np.clip([check.surprise for check in checks], _BEST, _WORST) / shares
    inverse = np.linalg.inv(kernel[:-1, :-1] + np.diag(_OWN / shares))
    weights = inverse @ kernel[-1, :-1]
    # Student's law with five degrees of freedom has a variance of 5/3.
    misfit = (_PRIOR_RUNS + 0.6 * surprises @ inverse @ surprises) / (_PRIOR_RUNS + len(checks))
    variance = misfit * (kernel[-1, -1] - weights @ kernel[-1, :-1] + _OWN)
    return outlook.adjusted(float(weights @ surprises), float(variance**0.5))


def verdict(checks: Sequence[Check]) -> str | None:
    """What shows that the forecaster is wrong on this task, beyond what recalibration mends."""
    finished = [check for check in checks if check.share == 1]
    misses = sum(abs(check.surprise) > _MISS for check in finished)
    if misses < _RUNS_TO_CONVICT or 2 * misses < len(finished):
        return None
    return f"{misses} of {len(finished)} finished runs ended outside the forecaster's 99% interval"
