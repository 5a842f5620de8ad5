"""The space: named parameters, the conditions that switch them on, and constraints between them."""

import dataclasses
import graphlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from foretune.errors import UnknownNameError, UsageError
from foretune.messages import suggestion
from foretune.space.parameters import Choice, Float, Int, LogNormal, Normal, Parameter, Units
from foretune.space.values import pack, unpack

Constraint = Callable[[dict[str, Any]], bool]

_FORMAT = 1
_KINDS = {kind.__name__: kind for kind in (Float, Int, Choice, Normal, LogNormal)}


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except UsageError as error:
        raise type(error)(f"parameter {name!r}: {error}") from None


class _AbsentError(KeyError):
    """A constraint read a name that its config lacks. Any other `KeyError` is a fault in the constraint."""


class _Watched(dict[str, Any]):
    def __missing__(self, name: str) -> NoReturn:
        raise _AbsentError(name)


class Space:
    """Parameters by name, and constraints: functions of a config that return True where it may run.

    A point of the unit cube has one column for each parameter, in declared order, NaN where it is inactive.
    """

    def __init__(
        self,
        parameters: "Mapping[str, Parameter] | Space",
        constraints: Sequence[Constraint] | Constraint = (),
    ) -> None:
        self.constraints: tuple[Constraint, ...] = (
            tuple(constraints) if isinstance(constraints, Sequence) else (constraints,)
        )
        if isinstance(parameters, Space):
            self.constraints = parameters.constraints + self.constraints
            parameters = parameters.parameters
        if not isinstance(parameters, Mapping):
            raise UsageError(f"a space is a dict such as {{'lr': ft.Float(0, 1)}}, not {parameters!r}")
        if not all(map(callable, self.constraints)):
            raise UsageError("a constraint on parameters is a function, such as lambda c: c['a'] < c['b']")
        self.parameters: dict[str, Parameter] = dict(parameters)
        for name, parameter in self.parameters.items():
            with _naming(name):
                if not isinstance(name, str) or not name:
                    raise UsageError("its name must be a string that is not empty")
                if not isinstance(parameter, Parameter):
                    raise UsageError(f"{parameter!r} is not a Float, Int, Choice, Normal or LogNormal")
                parameter.validate()
        self.names = tuple(self.parameters)
        self.live = tuple(name for name, parameter in self.parameters.items() if parameter.live)
        self.ranges = {
            name: (parameter.low, parameter.high)
            for name, parameter in self.parameters.items()
            if parameter.live and isinstance(parameter, Float | Int)
        }
        self.is_finite = all(parameter.size < math.inf for parameter in self.parameters.values())
        self.columns = {name: column for column, name in enumerate(self.names)}
        # For each conditional parameter, the values of each parent that switch it on.
        self.conditions = {name: self._condition(name) for name in self.names if self.parameters[name].when}
        try:
            order = graphlib.TopologicalSorter(self.conditions).static_order()
            self.conditions = {name: self.conditions[name] for name in order if name in self.conditions}
        except graphlib.CycleError as error:
            circle = " -> ".join(map(repr, error.args[1]))
            raise UsageError(f"the conditions of {circle} form a circle; remove one when=") from None

    def _condition(self, name: str) -> dict[str, list[Any]]:
        when = self.parameters[name].when
        with _naming(name):
            if not isinstance(when, Mapping):
                raise UsageError(f"when= takes a dict such as {{'optimizer': 'sgd'}}, not {when!r}")
            return {parent: self._wanted(parent, wanted) for parent, wanted in when.items()}

    def _wanted(self, parent: str, wanted: Any) -> list[Any]:
        parameter = self._find(parent)
        if parameter.size == math.inf:
            raise UsageError(f"it depends on {parent!r}, which is continuous; depend on a Choice or an Int")
        is_option = isinstance(parameter, Choice) and not math.isnan(parameter.encode(wanted))
        several = isinstance(wanted, list | tuple | set | frozenset | range) and not is_option
        if several and not wanted:
            raise UsageError(f"when= lists no value of {parent!r}, so it would never be active")
        try:
            return sorted(map(parameter.check, wanted if several else [wanted]), key=parameter.encode)
        except UsageError as error:
            raise UsageError(f"in its condition on {parent!r}, {error}") from None

    def _find(self, name: str) -> Parameter:
        if name not in self.parameters:
            raise UnknownNameError(f"{name!r} is not in the space; {suggestion(str(name), self.names)}")
        return self.parameters[name]

    def __len__(self) -> int:
        return len(self.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and repr(self.to_json()) == repr(other.to_json())

    def __repr__(self) -> str:
        return f"Space({self.parameters!r})"

    def is_active(self, name: str, config: Mapping[str, Any]) -> bool:
        """Whether the parents in `config` switch `name` on."""
        return all(
            parent in config and repr(config[parent]) in map(repr, wanted)
            for parent, wanted in self.conditions.get(name, {}).items()
        )

    def allows(self, config: Mapping[str, Any]) -> bool:
        """Whether every constraint holds. One that reads an inactive parameter does not apply."""
        for constraint in self.constraints:
            try:
                verdict = constraint(_Watched(config))
            except _AbsentError as error:
                self._find(error.args[0])
                continue
            if not isinstance(verdict, bool | np.bool_):
                raise UsageError(f"a constraint returned {verdict!r}; return True where the config may run")
            if not verdict:
                return False
        return True

    def check(self, config: Mapping[str, Any], *, partial: bool = False) -> dict[str, Any]:
        """`config` with each value in its parameter's type, or an error that names what is wrong with it.

        With `partial`, parameters may be left out, for `complete` to fill in.
        """
        if not isinstance(config, Mapping):
            raise UsageError(f"a config is a dict of parameter values, not {config!r}")
        checked = {}
        for name, value in config.items():
            parameter = self._find(name)
            with _naming(name):
                checked[name] = parameter.check(value)
        implied = self._with_parents(checked) if partial else checked
        missing = [name for name in self.names if name not in checked and self.is_active(name, implied)]
        if missing and not partial:
            raise UsageError(f"the config lacks {', '.join(map(repr, missing))}; give every active parameter")
        for name in checked:
            if not self.is_active(name, implied):
                raise UsageError(
                    f"parameter {name!r} applies only when {self.parameters[name].when}; drop it"
                )
        # A constraint such as a sum over all values means nothing until `complete` has filled in the rest.
        if not missing and not self.allows(checked):
            raise UsageError(f"the config {checked} breaks a constraint of the space; change a value")
        return {name: checked[name] for name in self.names if name in checked}

    def _with_parents(self, config: Mapping[str, Any]) -> dict[str, Any]:
        filled = dict(config)
        for name in reversed(self.conditions):
            if name in filled:
                for parent, wanted in self.conditions[name].items():
                    filled.setdefault(parent, wanted[0])
        return filled

    def complete(self, partial: Mapping[str, Any], seed: Any = 0) -> dict[str, Any]:
        """A whole config that keeps the values in `partial` and draws the others at random."""
        given = self._with_parents(self.check(partial, partial=True))
        rng = np.random.default_rng(seed)
        for _ in range(10_000):
            config = self._pruned(self._values(rng.random(len(self)).tolist()) | given)
            if self.allows(config):
                return config
        raise UsageError(f"no config with {dict(partial)} meets the space's constraints; change a value")

    def _values(self, point: Sequence[float]) -> dict[str, Any]:
        pairs = zip(self.parameters.items(), point, strict=True)
        return {name: parameter.decode(unit if unit == unit else 0.5) for (name, parameter), unit in pairs}

    def _pruned(self, config: dict[str, Any]) -> dict[str, Any]:
        for name in self.conditions:
            if not self.is_active(name, config):
                del config[name]
        return config

    def decode(self, point: Units | Sequence[float]) -> dict[str, Any]:
        """The active parameters at a point of the unit cube. An active one at NaN takes its middle value."""
        return self._pruned(self._values(point.tolist() if isinstance(point, np.ndarray) else point))

    def encode(self, config: Mapping[str, Any]) -> list[float]:
        """The point of `config`, which may come from an older space: see `Float.encode`."""
        return [
            parameter.encode(config[name]) if name in config else math.nan
            for name, parameter in self.parameters.items()
        ]

    def snap(self, points: Units) -> Units:
        """`encode(decode(point))` for rows of points: clipped, rounded to steps, NaN where inactive."""
        points = np.clip(points, 0.0, 1.0)
        points[np.isnan(points)] = 0.5
        for column, parameter in enumerate(self.parameters.values()):
            points[:, column] = parameter.snap(points[:, column])
        for name, condition in self.conditions.items():
            for parent, wanted in condition.items():
                units = [self.parameters[parent].encode(value) for value in wanted]
                matches = np.abs(points[:, self.columns[parent], None] - units) < 1e-12
                points[~matches.any(axis=1), self.columns[name]] = np.nan
        return points

    def to_json(self) -> dict[str, Any]:
        """The parameters as data for `json.dumps`. Constraints are code, and are left out."""
        entries = []
        for name, parameter in self.parameters.items():
            fields = {field.name: getattr(parameter, field.name) for field in dataclasses.fields(parameter)}
            fields["when"] = self.conditions.get(name)
            if isinstance(parameter, Choice):
                fields["options"] = list(parameter.options)
            entries.append({"name": name, "kind": type(parameter).__name__, **pack(fields)})
        return {"format": _FORMAT, "parameters": entries}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Space":
        if data["format"] > _FORMAT:
            raise UsageError(f"the space was stored in format {data['format']}; upgrade foretune to open it")
        return cls(dict(map(_from_entry, unpack(data["parameters"]))))


def _from_entry(entry: dict[str, Any]) -> tuple[str, Parameter]:
    name, kind = entry.pop("name"), entry.pop("kind")
    return name, _KINDS[kind](**entry)
