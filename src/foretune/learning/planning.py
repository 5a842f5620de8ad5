"""Asks the pre-trained forecaster how a good run's schedule should change."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from foretune.control.frame import Frame
from foretune.forecasting.pretrained.model import PretrainedForecaster
from foretune.learning.designs import RATE, Design, family_of, mean_share, reach_of
from foretune.records.curve import Curve
from foretune.records.protocols import Plan, Setup
from foretune.space import Space
from foretune.space.levels import Control

Move = Callable[[Design, float], Design]
"""Changes a design by an amount from -1 to 1."""

_BRANCH, _LATEST = 0.1, 0.5  # plans part from the run at this share of it, or at its second report
_BEND, _RAMP, _LEVEL = 0.4, 0.3, 0.4  # the largest moves


def planned(
    space: Space, frame: Frame, design: Design, curve: Curve, context: Sequence[Curve]
) -> Design | None:
    """`design`, whose run gave `curve`, moved each way as far as the forecaster is sure that it helps.

    Near the best rate the forecaster takes a higher one for a gain, so no move changes the mean rate.
    None if the reports are too few, or the forecaster knows none of the controls.
    """
    objective, moves = frame.objective, _moves(space, frame, design)
    steps, values = curve.series(objective.name)
    steps = np.unique(steps[np.isfinite(values)])
    if not moves or len(steps) < 3 or steps[1] > _LATEST * frame.steps:
        return None
    past = curve.until(max(_BRANCH * frame.steps, steps[1]))

    def plan_of(design: Design) -> Plan:
        policy = design.policy(space, frame)
        return policy.plan(Curve(), Setup(policy.start, frame.steps))

    differences = PretrainedForecaster.shipped().differences(
        past,
        objective.name,
        until=frame.steps,
        plan=plan_of(design),
        others=[plan_of(move(design, amount)) for move in moves for amount in (1, -1)],
        maximize=objective.maximize,
        context=context,
        samples=128,
    )
    losses = np.nan_to_num(objective.sign * differences, nan=1e300)
    moved = design
    for move, sureness in zip(moves, np.sign(losses[1::2] - losses[::2]).mean(1).tolist(), strict=True):
        moved = move(moved, sureness)
    return moved if space.allows(moved.config) else None


def _moves(space: Space, frame: Frame, design: Design) -> list[Move]:
    live = [name for name in space.live if name in design.config]
    moves: list[Move] = [partial(_bent, space)] if RATE in live and not frame.own_shape else []
    for name in live:
        if name in ("weight_decay", "dropout"):  # it reads momentum too, but takes that for the rate again
            family = [other for other in live if family_of(other) == name]
            moves += [partial(_ramped, space, family), partial(_shifted, space, family)]
    return moves


def _bent(space: Space, design: Design, amount: float) -> Design:
    bent = replace(design, bend=float(np.clip(design.bend + _BEND * amount, -1, 1)))
    ratio = mean_share(design.warmup, design.bend) / mean_share(bent.warmup, bent.bend)
    return _with_level(space, bent, RATE, float(np.log(ratio)))


def _ramped(space: Space, names: Sequence[str], design: Design, amount: float) -> Design:
    """The mean over the run stays."""
    family = family_of(names[0])
    ramp = float(np.clip(design.ramps.get(family, 0) + _RAMP * amount, -1, 1))
    design = replace(design, ramps={**design.ramps, family: ramp})
    return _shifted(space, names, design, -amount * _RAMP / (2 * _LEVEL))


def _shifted(space: Space, names: Sequence[str], design: Design, amount: float) -> Design:
    for name in names:
        reach = reach_of(Control.of(name, space.parameters[name]))
        design = _with_level(space, design, name, _LEVEL * reach * amount)
    return design


def _with_level(space: Space, design: Design, name: str, change: float) -> Design:
    parameter = space.parameters[name]
    control = Control.of(name, parameter)
    value = float(control.value(control.level(design.config[name]) + change))
    return replace(design, config=design.config | {name: parameter.decode(parameter.encode(value))})
