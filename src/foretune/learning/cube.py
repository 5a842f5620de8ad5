"""Designs as points of a unit cube, and points as the inputs of a Gaussian process."""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from foretune.learning.designs import BEND, RATE, WARMUP, WARMUPS, Design, family_of, mean_share, reach_of
from foretune.records.curve import Floats
from foretune.space import Choice, Float, Space
from foretune.space.levels import Control

MOMENTUM = "momentum"
_UNIT = math.sqrt(12)  # gives a uniform draw a deviation of 1
_OPTION = 1.1
# How much things mattered on the development tasks, in inputs: a factor of e in the rate, and whole ranges.
_RATE, _DECAY, _SHAPE, _RAMP = 0.85, 0.6 * _UNIT, 1.1, 1.6
_RATE_SPREAD, _SHAPE_SPREAD = 4.0, 1.5  # of moves: in levels, and in ranges, for one range of a parameter
_GRID = np.linspace(0, 1, 129)
_WARMUP, _SIGNED = Float(*WARMUPS, log=True), Float(-1, 1)


class Cube:
    """A point has a column for each parameter, as in the space, and then one for each of `shapes`.

    Shapes count from those of `centre`. With `coupled`, the rate counts as rate / (1 - momentum), as in SGD.
    """

    def __init__(self, space: Space, centre: Design, coupled: bool = False) -> None:
        self.space, self._coupled, self._width = space, coupled, len(space)
        self.families = list(dict.fromkeys(family_of(name) for name in space.live if name != RATE))
        self._rate = [WARMUP, BEND] if RATE in space.live else []
        self.shapes = self._rate + self.families
        self._centre = self.point(centre)[self._width :]
        options = [one.size if isinstance(one, Choice) else 0 for one in space.parameters.values()]
        self.is_choice = np.array(options + [0] * len(self.shapes)) > 0
        self.owners = np.repeat(
            np.arange(len(self.is_choice)), [size or 1 for size in options] + [1] * len(self.shapes)
        )
        self._controls = {
            name: Control.of(name, parameter)
            for name, parameter in space.parameters.items()
            if parameter.live or (name == MOMENTUM and isinstance(parameter, Float))
        }
        self._levels = {
            name: control.level([space.parameters[name].decode(unit) for unit in _GRID])
            for name, control in self._controls.items()
        }

    def variants(self, centre: Design) -> list["Cube"]:
        """Nothing but the results tells whether the optimiser's steps grow with its momentum."""
        both = self._rate and MOMENTUM in self._controls and self._controls[MOMENTUM].complement
        return [Cube(self.space, centre, coupled) for coupled in ([False, True] if both else [False])]

    def point(self, design: Design) -> Floats:
        rate = [_WARMUP.encode(design.warmup), _SIGNED.encode(design.bend)] if self._rate else []
        ramps = [_SIGNED.encode(design.ramps.get(family, 0.0)) for family in self.families]
        return np.array([*self.space.encode(design.config), *rate, *ramps])

    def design(self, point: Floats) -> Design:
        config, shapes = self.space.decode(point[: self._width]), point[self._width :].tolist()
        ramps = zip(self.families, map(_SIGNED.decode, shapes[len(self._rate) :]), strict=True)
        design = Design(config, ramps={family: ramp for family, ramp in ramps if ramp})
        if not self._rate:
            return design
        return replace(design, warmup=round(_WARMUP.decode(shapes[0]), 6), bend=_SIGNED.decode(shapes[1]))

    def allowed(self, points: Floats) -> Floats:
        """The nearest points that are designs, without those that break a constraint."""
        space, width = self.space, self._width
        points = np.hstack([space.snap(points[:, :width]), points[:, width:].clip(0, 1)])
        if space.constraints:
            return points[[space.allows(space.decode(point[:width])) for point in points]]
        return points

    def around(
        self, bases: Floats, spreads: Floats, free: NDArray[np.bool_], generator: np.random.Generator
    ) -> Floats:
        """The bases, and for each of `spreads` (moves, 1) a move of some `free` columns of one of them."""
        shape = len(spreads), len(free)
        starts = bases[generator.integers(len(bases), size=len(spreads))]
        moved = free & ~self.is_choice & (generator.random(shape) < generator.uniform(0.2, 1, spreads.shape))
        moves = moved * spreads * generator.standard_normal(shape)
        moves[:, self._width :] *= _SHAPE_SPREAD
        redrawn = free & (np.isnan(starts) | self.is_choice & (generator.random(shape) < 0.2))
        points = np.where(redrawn, generator.random(shape), (starts + moves).clip(0, 1))
        for name, levels in self._levels.items():
            if self._controls[name].complement and free[column := self.space.columns[name]]:
                level = self._first_level(name, starts) + (levels[-1] - levels[0]) * moves[:, column]
                units = np.interp(-level, -levels, _GRID)
                points[:, column] = np.where(np.isnan(units), points[:, column], units)
        if self._rate and free[column := self.space.columns[RATE]]:
            # Other moves change the effective rate too. That is made up for, or it would be all they showed.
            wanted = self._effective_rate(starts) + _RATE_SPREAD * moves[:, column]
            level = self._first_level(RATE, points) + np.nan_to_num(wanted - self._effective_rate(points))
            points[:, column] = np.interp(level, self._levels[RATE], _GRID)
        return self.allowed(np.vstack([bases, points]))

    def inputs(self, points: Floats) -> Floats:
        """A control enters by its mean over the run, so that a shape and a starting value do not interact."""
        columns = []
        for name, parameter in self.space.parameters.items():
            units = points[:, self.space.columns[name]]
            if isinstance(parameter, Choice):
                options = np.floor(units[:, None] * parameter.size) == np.arange(parameter.size)
                columns += list(_OPTION * options.T)
            elif name == RATE and self._rate:
                columns.append(_RATE * (self._effective_rate(points) - self._levels[RATE][len(_GRID) // 2]))
            else:
                units = self._position(name, points) if name in self._controls else units
                columns.append((_DECAY if family_of(name) == "weight_decay" else _UNIT) * (units - 0.5))
        scales = [_SHAPE] * len(self._rate) + [_RAMP] * len(self.families)
        # An inactive number sits in the middle.
        return np.nan_to_num(np.c_[np.transpose(columns), scales * (points[:, self._width :] - self._centre)])

    def _first_level(self, name: str, points: Floats) -> Floats:
        return np.interp(points[:, self.space.columns[name]], _GRID, self._levels[name])

    def _mean_level(self, name: str, points: Floats) -> Floats:
        control, first = self._controls[name], self._first_level(name, points)
        if name not in self.space.live:
            return first
        ramps = 2 * points[:, self._width + self.shapes.index(family_of(name))] - 1
        return (first + np.clip(first + reach_of(control) * ramps, *control.limits)) / 2

    def _position(self, name: str, points: Floats) -> Floats:
        levels, mean = self._levels[name], self._mean_level(name, points)
        if self._controls[name].complement:  # from 0.9 to 0.99 is a long way
            return (mean - levels[0]) / ((levels[-1] - levels[0]) or 1)
        return np.interp(mean, levels, _GRID)

    def _effective_rate(self, points: Floats) -> Floats:
        """A level between those of the mean rate, which sets progress, and the peak, which sets stability."""
        warmups = WARMUPS[0] * (WARMUPS[1] / WARMUPS[0]) ** points[:, [self._width]]
        share = mean_share(warmups, 2 * points[:, [self._width + 1]] - 1)
        level = self._first_level(RATE, points) + 0.6 * np.log(2 * share)
        if self._coupled:
            level -= np.nan_to_num(
                self._mean_level(MOMENTUM, points) - self._levels[MOMENTUM][len(_GRID) // 2]
            )
        return level
