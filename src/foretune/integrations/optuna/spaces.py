"""Works out a declared space from Optuna's trials, whose objective makes its parameters up as it runs."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from foretune.errors import UsageError
from foretune.integrations.guests import label
from foretune.records.trial import Config
from foretune.space import Choice, Float, Int, Space

Condition = dict[str, list[Any]]

_SETTLED = 3  # trials in a row with one distribution, after which it counts as the parameter's range
_MOST_PARENT_VALUES = 256


def config_of(params: Mapping[str, Any]) -> Config:
    return {name: label(value) for name, value in params.items()}


def parameter_of(name: str, distribution: BaseDistribution) -> Float | Choice:
    if isinstance(distribution, CategoricalDistribution):
        return _choice(map(label, distribution.choices))
    if isinstance(distribution, IntDistribution):
        return Int(distribution.low, distribution.high, log=distribution.log, step=distribution.step)
    if isinstance(distribution, FloatDistribution):
        return Float(distribution.low, distribution.high, log=distribution.log, step=distribution.step)
    raise UsageError(f"{name!r} has a {type(distribution).__name__}: suggest a float, an int or a category")


def _choice(options: Iterable[Any]) -> Choice:
    return Choice(list({repr(option): option for option in options}.values()))


def _union(name: str, first: Float | Choice, second: Float | Choice) -> Float | Choice:
    if isinstance(first, Choice) and isinstance(second, Choice):
        return _choice([*first.options, *second.options])
    if isinstance(first, Choice) or isinstance(second, Choice):
        raise UsageError(
            f"{name!r} is a category in some trials and a range in others: give each its own name"
        )
    low, high, log = min(first.low, second.low), max(first.high, second.high), first.log and second.log
    if isinstance(first, Int) and isinstance(second, Int):
        return Int(
            int(low), int(high), log=log, step=math.gcd(first.step, second.step, first.low - second.low)
        )
    aligned = first.step == second.step and first.low == second.low
    return Float(low, high, log=log, step=first.step if aligned else None)


class Survey:
    """Takes in trials one at a time. A parameter's range covers them all, or with `current` the latest ones.

    A parameter that some trials lack gets the `when=` that tells those from the rest, if there is one.
    """

    def __init__(self, current: bool = False) -> None:
        self.space = Space({})
        self._current = current
        self._widest: dict[str, Float | Choice] = {}
        self._latest: dict[str, tuple[BaseDistribution, Float | Choice, int]] = {}  # and for how many trials
        self._order: dict[str, set[str]] = {}  # the names that have always been suggested before each
        self._configs: dict[Any, tuple[Config, bool]] = {}  # one of each kind, and whether it is whole
        self._unexplained: set[str] = set()
        self._stale = False

    def see(self, trial: FrozenTrial) -> None:
        config, earlier = config_of(trial.params), set[str]()
        for name, distribution in trial.distributions.items():
            known, parameter, count = self._latest.get(name, (None, None, 0))
            if parameter is None or distribution != known:
                parameter, count = parameter_of(name, distribution), 0
                self._widest[name] = _union(name, self._widest.get(name, parameter), parameter)
            self._latest[name] = distribution, parameter, count + 1
            self._stale |= count < _SETTLED
            self._order.setdefault(name, set(earlier)).intersection_update(earlier)
            earlier.add(name)
        # A trial that ended early may not have come to all of its parameters.
        whole = trial.state is TrialState.COMPLETE
        kind = whole, *((name, repr(config[name]) if self._can_switch(name) else None) for name in config)
        self._configs[kind] = config, whole
        self._stale = self._stale or any(
            (name in config) != self.space.is_active(name, config) and (whole or name in config)
            for name in self._widest.keys() - self._unexplained
        )

    def _can_switch(self, name: str) -> bool:
        parameter = self._widest[name]
        return isinstance(parameter, Choice | Int) and parameter.size <= _MOST_PARENT_VALUES

    def settle(self) -> Space:
        """The space of the trials so far: the same object for as long as it stays the same."""
        if self._stale:
            self._stale, self._unexplained = False, set()
            ranges = {
                name: latest if self._current and count >= _SETTLED else self._widest[name]
                for name, (_, latest, count) in self._latest.items()
            }
            space = Space({name: replace(one, when=self._when(name, ranges)) for name, one in ranges.items()})
            self.space = self.space if space == self.space else space
        return self.space

    def _when(self, name: str, ranges: Mapping[str, Float | Choice]) -> Condition | None:
        """Greedily, the parents whose values in the trials that have `name` rule out those that lack it."""
        having = [config for config, _ in self._configs.values() if name in config]
        lacking = [config for config, whole in self._configs.values() if whole and name not in config]
        parents = [other for other in ranges if other in self._order[name] and self._can_switch(other)]
        parents.sort(key=lambda parent: (isinstance(ranges[parent], Int), ranges[parent].size))
        when: Condition = {}
        while lacking:
            options = {parent: _values(ranges[parent], parent, having, lacking) for parent in parents}
            left = {
                parent: [config for config in lacking if parent in config and repr(config[parent]) in values]
                for parent, values in options.items()
                if values
            }
            parent = min(left, key=lambda parent: len(left[parent]), default=None)
            if parent is None or len(left[parent]) == len(lacking):
                self._unexplained.add(name)
                return None
            when[parent], lacking = list(options[parent].values()), left[parent]
        return when or None


def _values(
    parameter: Float | Choice, name: str, having: Sequence[Config], lacking: Sequence[Config]
) -> dict[str, Any]:
    """The values of the parent `name` that switch a parameter on, by their `repr`."""
    seen = [config[name] for config in having]
    if isinstance(parameter, Choice):
        known = set(map(repr, seen))
        return {repr(option): option for option in parameter.options if repr(option) in known}
    # A count, such as that of layers, switches a parameter on from some value up, or down.
    low, high, others = min(seen), max(seen), [config[name] for config in lacking if name in config]
    if others and max(others) < low:
        high = math.inf
    elif others and min(others) > high:
        low = -math.inf
    every = map(parameter.at, range(int(parameter.size)))
    return {repr(value): value for value in every if low <= value <= high}
