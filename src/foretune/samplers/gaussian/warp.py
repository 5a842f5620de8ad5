"""The Box-Cox warp that makes losses look Gaussian: a power of the distance above the lowest one."""

import math
from dataclasses import dataclass

import numpy as np

from foretune.records.curve import Floats


@dataclass(frozen=True, slots=True)
class Warped:
    """Standardised values, the map's log Jacobian, and the slopes of both in (power, log offset)."""

    values: Floats  # (n,)
    value_slopes: Floats  # (2, n)
    log_jacobian: float
    jacobian_slopes: Floats  # (2,)


def excess(losses: Floats) -> Floats:
    """Distance above the lowest loss, in units of its lower quartile, which outliers do not move."""
    gaps = losses - losses.min()
    above = np.sort(gaps[gaps > 0])
    return np.minimum(gaps / max(above[len(above) // 4], 1e-150), 1e30) if len(above) else gaps


def box_cox(gaps: Floats, power: float, log_offset: float) -> Warped:
    count, offset = len(gaps), math.exp(log_offset)
    power = power if abs(power) > 1e-5 else 1e-5
    shares = offset / (gaps + offset)
    logs = np.log(gaps + offset)
    raised = np.exp(power * logs)
    values = (raised - 1) / power
    slopes = np.array([(raised * logs - values) / power, raised * shares])
    values -= values.sum() / count
    deviation = math.sqrt(values @ values / count) + 1e-9
    values /= deviation
    slopes = (slopes - slopes.sum(axis=1, keepdims=True) / count) / deviation
    deviation_slopes = slopes @ values / count
    # The lowest loss defines the warp and has no density; counted, it would drive the offset to zero.
    counted = np.sign(gaps)
    total, log_sum = counted.sum(), logs @ counted
    return Warped(
        values,
        slopes - deviation_slopes[:, None] * values,
        (power - 1) * log_sum - total * math.log(deviation),
        np.array([log_sum, (power - 1) * (shares @ counted)]) - total * deviation_slopes,
    )


def doubts(losses: Floats, spreads: Floats, power: float, log_offset: float) -> Floats:
    """Variances after the warp, from where it takes a deviation above and below each loss."""
    gaps, count = excess(losses), len(losses)
    unit = np.max(gaps / np.maximum(losses - losses.min(), 1e-150)) or 1 / (spreads.max() or 1.0)
    moved = np.concatenate([gaps, gaps + unit * spreads, gaps - unit * spreads]).clip(0, 1e30)
    there, above, below = box_cox(moved, power, log_offset).values.reshape(3, count)
    return np.minimum((above - below) / 2 / (there.std() + 1e-9), 1e3) ** 2


def standardise(values: Floats) -> Floats:
    return (values - values.mean()) / (values.std() or 1.0)
