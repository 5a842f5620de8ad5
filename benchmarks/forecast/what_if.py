"""Forecasts under other schedules, checked on runs that really branched and on runs of one task."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from benchmarks.forecast.cases import FEWEST_POINTS, SHARES, Case
from foretune.records.curve import Curve, Floats
from foretune.records.protocols import Forecaster
from pretraining.corpus import Record

CLEAR_GAP = 0.01  # between the best branch and the next, as a log ratio, and at least twice their noise
# The runs that the Multi-Power Law is fitted on, and a like choice of Llama runs: constant, cosine and decay.
CONTEXT_RUNS = ("constant_24000", "cosine_24000", "wsdcon_9", "190", "193", "3")


@dataclass(frozen=True)
class Choice:
    """The names of the best branch of a group."""

    real: str | None
    predicted: str | None


def decay_gains(records: Sequence[Record], forecaster: Forecaster | None) -> Floats:
    """(branches, 2): the predicted and the real gain of each decay over a parent that held its rate."""
    gains = []
    for run in records:
        if run.parent is None or run.branch_step is None:
            continue
        branch, trunk = Case("branch", run.curve), Case("trunk", records[run.parent].curve)
        if not (branch.is_measurable and trunk.is_measurable) or trunk.end < branch.end:
            continue
        peak = trunk.curve.control("lr")[1].max()
        held, decayed = (np.interp(branch.end, *case.curve.control("lr")) / peak for case in (trunk, branch))
        if held > 0.99 and decayed < 0.5:
            kept, fallen = (
                case.forecast(run.branch_step, forecaster, until=branch.end) for case in (trunk, branch)
            )
            real = np.interp(branch.end, *trunk.curve.series(trunk.metric)) - branch.final
            gains.append((kept.final.median - fallen.final.median, real))
    return np.array(gains)


def best_branches(records: Sequence[Record], forecaster: Forecaster | None, most: int) -> list[Choice]:
    """For each group with a clear winner, forecast from the point where it branches."""
    groups: dict[tuple[int, float], list[Curve]] = defaultdict(list)
    for run in records:
        if run.parent is not None and run.branch_step is not None:
            groups[run.parent, run.branch_step].append(run.curve)
    clear = []
    for (parent, step), branches in groups.items():
        curves = [records[parent].curve, *branches]
        seen = curves[0].until(step).series("val_loss")[1]
        if len(seen) >= FEWEST_POINTS and np.isfinite(seen).all() and (winner := _clear_winner(curves)):
            clear.append((step, curves, winner))

    def expected(curve: Curve, step: float) -> float:
        future = Case("branch", curve).forecast(step, forecaster)
        return future.final.median if future.chance_of_diverging < 0.5 else np.inf

    chosen = [clear[index] for index in np.random.default_rng(0).permutation(len(clear))[:most]]
    return [
        Choice(winner.name, min(curves, key=lambda curve: expected(curve, step)).name)
        for step, curves, winner in chosen
    ]


def _clear_winner(curves: Sequence[Curve]) -> Curve | None:
    tails = np.log([curve.series("val_loss")[1][-8:].clip(1e-30) for curve in curves])
    best, second = np.argsort(tails[:, -1])[:2]  # NaN sorts last
    if not np.isfinite(tails[[best, second]]).all():
        return curves[best] if np.isfinite(tails[best]).all() else None
    # Second differences have 6 variances.
    noise = np.sqrt(np.sum(np.diff(tails[[best, second]], 2).var(1) / 6))
    return curves[best] if tails[second, -1] - tails[best, -1] > max(CLEAR_GAP, 2 * noise) else None


def errors_with_context(records: Sequence[Record], forecaster: Forecaster | None) -> Floats:
    """(runs, shares, 2): the error of the final loss and its mean along the path, given three whole runs."""
    errors = []
    for run in records:
        if run.curve.name in CONTEXT_RUNS:
            continue
        case = Case("run", run.curve)
        context = [
            other.curve for other in records if other.task == run.task and other.curve.name in CONTEXT_RUNS
        ]
        row = []
        for share in SHARES:
            future = case.forecast(share * case.end, forecaster, context)
            along = np.abs(np.log(future.path()[0] / np.interp(future.steps, *run.curve.series(case.metric))))
            row.append((along[-1], along.mean()))
        errors.append(row)
    return np.array(errors)
