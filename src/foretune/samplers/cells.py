"""Walking the cells of a grid over a space, without visiting inactive parameters."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from foretune.records.trial import Config
from foretune.space import Choice, Normal, Parameter, Space

_Cell = TypeVar("_Cell")


def _levels(parameter: Parameter, count: int) -> list[Any]:
    """Up to `count` values spread evenly from end to end; all the values, if there are no more than that."""
    if isinstance(parameter, Choice):
        return [parameter.decode((index + 0.5) / parameter.size) for index in range(parameter.size)]
    if isinstance(parameter, Normal):
        units = [0.025 + 0.95 * (index / (count - 1)) for index in range(count)]
    elif parameter.size <= count:
        return [parameter.at(index) for index in range(int(parameter.size))]
    else:
        ends = parameter.encode(parameter.decode(0.0)), parameter.encode(parameter.decode(1.0))
        units = np.linspace(*ends, count).tolist()
    return list(dict.fromkeys(map(parameter.decode, units)))


def axes(space: Space, count: int) -> dict[str, list[Any]]:
    """The levels of each parameter, and every value that a condition names, so that no branch is left out."""
    values = {name: _levels(parameter, count) for name, parameter in space.parameters.items()}
    for condition in space.conditions.values():
        for parent, wanted in condition.items():
            present = set(map(repr, values[parent]))
            values[parent] += [value for value in wanted if repr(value) not in present]
    return values


def cells(space: Space, values: Mapping[str, Sequence[Any]]) -> Iterator[Config]:
    """Every combination of the `values`, the last parameter changing fastest."""
    order = [name for name in space.names if name not in space.conditions] + list(space.conditions)

    def extend(config: Config, depth: int) -> Iterator[Config]:
        if depth == len(order):
            yield {name: config[name] for name in space.names if name in config}
        elif space.is_active(name := order[depth], config):
            for value in values[name]:
                yield from extend(config | {name: value}, depth + 1)
        else:
            yield from extend(config, depth + 1)

    return extend({}, 0)


class Walk(Generic[_Cell]):
    """A place among cells. A cell that is taken or forbidden stays so, and the walk never goes back."""

    def __init__(self, items: Iterator[_Cell]) -> None:
        self._items, self.steps = items, 0
        self.current = next(items, None)

    def advance(self) -> None:
        self.current, self.steps = next(self._items, None), self.steps + 1
