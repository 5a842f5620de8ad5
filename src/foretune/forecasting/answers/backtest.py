"""The back-test: forecast the log's latest value from an earlier part of it, under the logged rates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from foretune.errors import UsageError
from foretune.forecasting.answers.estimate import Estimate
from foretune.forecasting.answers.question import Question
from foretune.records.curve import Curve, Floats
from foretune.records.protocols import Plan

_FEWEST_POINTS = 3


@dataclass(frozen=True)
class Backtest:
    start: float  # the last step that the forecast saw
    end: float
    forecast: Estimate
    actual: float
    last_seen: float  # the value at `start`: a forecast should come closer than this

    def covers(self, level: float = 0.9) -> bool:
        low, high = self.forecast.interval(level)
        return low <= self.actual <= high


def backtest(question: Question, shares: Sequence[float]) -> list[Backtest]:
    """One for each share of the steps so far that leaves enough points to forecast from."""
    if not all(0 < share < 1 for share in shares):
        raise UsageError(f"a back-test starts from shares of the run between 0 and 1, not {shares!r}")
    if question.diverged_at is not None:
        return []
    steps, values = question.seen
    cuts = np.searchsorted(
        steps, [steps[0] + share * (steps[-1] - steps[0]) for share in shares], side="right"
    )
    plan, results = _as_logged(question.curve), []
    for cut in dict.fromkeys(cuts.tolist()):
        if cut >= _FEWEST_POINTS and steps[0] < steps[cut - 1] < steps[-1]:
            start, end = steps[cut - 1].item(), steps[-1].item()
            earlier = replace(
                question, curve=question.curve.until(start), seen=(steps[:cut], values[:cut]), until=end
            )
            forecast = Estimate(earlier.sample(plan).values[:, -1])
            results.append(Backtest(start, end, forecast, float(values[-1]), float(values[cut - 1])))
    return results


def _as_logged(curve: Curve) -> Plan | None:
    logged = {}
    for name in curve.control_names:
        steps, values = curve.control(name)
        if (known := np.isfinite(values) & (values >= 0)).any():
            logged[name] = steps[known], values[known]

    def plan(updates: Floats) -> dict[str, Floats]:
        # A point's control was in force over the updates that led to it.
        return {
            name: values[np.searchsorted(steps[:-1], updates, side="right")]
            for name, (steps, values) in logged.items()
        }

    return plan if "lr" in logged else None
