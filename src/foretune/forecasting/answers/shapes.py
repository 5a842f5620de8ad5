"""The smooth decays that schedulers use, and how to fit each to logged rates.

Each shape is linear in its coefficients once one number is fixed and the rate is raised to a power. So a fit
is a search over that number alone, which needs no starting guess. Time is scaled so that the last step is
1, and the rate so that its peak is 1.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from foretune.records.curve import Floats

_GRID = 25
_ZOOMS = 7
_FARTHEST_END = 200  # times the steps so far


@dataclass(frozen=True)
class Shape:
    name: str
    unknowns: int
    terms: Callable[[Floats, Floats], tuple[Floats | float, ...]]  # of time and the searched number
    search: tuple[float, float] = (0, 0)
    power: Callable[[Floats], Floats | float] = lambda number: 1.0  # rate ** power is a sum of the terms
    ends: bool = True

    def basis(self, time: Floats, numbers: Floats) -> Floats:
        """(numbers, time, terms)"""
        terms = self.terms(time[None], numbers[:, None])
        return np.stack([np.broadcast_to(term, (len(numbers), len(time))) for term in terms], -1)

    def rates(self, time: Floats, numbers: Floats, coefficients: Floats) -> Floats:
        """(numbers, time). Negative where the shape has fallen through zero."""
        sums = (self.basis(time, numbers) @ coefficients)[..., 0]
        return np.sign(sums) * np.abs(sums) ** (1 / np.asarray(self.power(numbers[:, None])))


@dataclass(frozen=True)
class Fit:
    shape: Shape
    number: Floats  # (1,)
    coefficients: Floats  # (1, terms, 1)
    error: float  # root mean square, with the unknowns allowed for

    def __call__(self, time: Floats) -> Floats:
        return self.shape.rates(time, self.number, self.coefficients)[0]

    def end(self, start: float) -> float | None:
        """When the rate reaches zero or stops falling."""
        if not self.shape.ends:
            return None
        time = start + np.append(0, np.geomspace(1e-4, _FARTHEST_END, 400))
        for _ in range(5):
            rates = self(time)
            over = np.flatnonzero((rates[1:] <= 0) | (np.diff(rates) > 0))
            if not len(over):
                return None if time[-1] > _FARTHEST_END else float(time[-1])
            time = np.linspace(time[max(over[0] - 1, 0)], time[over[0] + 1], 41)
        return float(time[20])


def shapes(start: float, horizon: float | None) -> Iterator[Shape]:
    """The shapes of a decay that began near `start`, the likeliest first."""
    span = 1 - start
    lengths = (np.log(span / 1.1), np.log(_FARTHEST_END))  # of a half cosine
    speeds = (np.log(1e-4), np.log(50 / span))

    def angle(time: Floats, log_length: Floats | float) -> Floats:
        return np.pi * time / np.exp(log_length)

    def cosine_from(top: float) -> Shape:
        return Shape("cosine", 2, lambda t, x: (1 + np.cos(angle(t - top, x)),), lengths)

    def cosine_between(top: float, end: float) -> Shape:
        return Shape("cosine", 2, lambda t, _: (1, np.cos(np.pi * (t - top) / (end - top))))

    yield Shape("linear", 2, lambda t, _: (1, t))
    yield Shape("inverse square root", 2, lambda t, _: (1, t), power=lambda _: -2, ends=False)
    yield Shape("exponential", 2, lambda t, x: (np.exp(-np.exp(x) * (t - start)),), speeds, ends=False)
    # A cosine has its top at the end of the warm-up or at time 0, depending on the library.
    if horizon is not None and horizon >= 1:
        tops = (-0.1 * span, start + 0.1 * span)
        yield from (cosine_between(top, horizon) for top in (start, 0))
        yield Shape("cosine", 2, lambda t, x: (1 + np.cos(np.pi * (t - x) / (horizon - x)),), tops)
        yield Shape(
            "polynomial", 2, lambda t, x: (np.sign(horizon - t) * np.abs(horizon - t) ** x,), (0.4, 4)
        )
        yield Shape("cosine", 3, lambda t, x: (1, np.cos(np.pi * (t - x) / (horizon - x))), tops)
    yield from map(cosine_from, (start, 0))
    yield Shape(
        "cosine", 3, lambda t, x: (np.cos(angle(t, x) / 2), np.sin(angle(t, x) / 2)), lengths, lambda _: 0.5
    )
    yield Shape("polynomial", 3, lambda t, _: (1, t), (0.25, 2.5), lambda x: x)
    begins = (start - 0.2 * span, start + 0.2 * span)
    yield Shape("square root", 3, lambda t, x: (1, np.sqrt(np.maximum(t - x, 0))), begins)
    yield Shape("cosine", 4, lambda t, x: (1, np.cos(angle(t, x)), np.sin(angle(t, x))), lengths)


def fit(shape: Shape, time: Floats, rates: Floats) -> Fit:
    """Least squares, on a grid of the searched number that closes in on the best."""
    low, high = shape.search
    with np.errstate(all="ignore"):
        for _ in range(_ZOOMS if low < high else 1):
            numbers = np.linspace(low, high, _GRID if low < high else 1)
            power = np.asarray(shape.power(numbers[:, None]))
            floored = np.maximum(rates, 1e-9)[None]
            # These weights make errors in the rate's power count as errors in the rate.
            weights = (floored ** (1 - power))[..., None]
            basis = np.nan_to_num(shape.basis(time, numbers) * weights, posinf=0, neginf=0)
            coefficients = np.linalg.pinv(basis, rcond=1e-13) @ (
                floored[..., None] ** power[..., None] * weights
            )
            squares = ((shape.rates(time, numbers, coefficients) - rates) ** 2).sum(1)
            best = int(np.argmin(squares := np.nan_to_num(squares, nan=np.inf, posinf=np.inf)))
            low, high = numbers[max(best - 1, 0)], numbers[min(best + 1, len(numbers) - 1)]
    error = float(np.sqrt(squares[best] / (len(time) - shape.unknowns)))
    return Fit(shape, numbers[best, None], coefficients[best, None], error)
