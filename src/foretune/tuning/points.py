"""Makes a curve of the numbers that a program gives: finds their steps, and gathers them into points."""

import math
from collections.abc import Callable, Collection

from foretune.logs.names import control_of, counters_among, counts_epochs, kind_of
from foretune.logs.printed import Record

_MOST_NAMES = 100
_ALL_KEPT_BITS = 10  # the first 1,024 points are all kept, then 512 in each doubling


class Clock:
    """The step of each printed objective: by the counter on its line, else by one before it, else a count."""

    def __init__(self, counter: str | None, parameters: Collection[str]) -> None:
        self.counter = counter
        self.step = 0.0
        self._parameters = parameters  # a tuned `epochs` that the program repeats counts nothing
        self._counts: dict[str, int] = {}
        self._latest: Record = {}  # of each counter
        self._used: Record = {}  # those as they were at the last tick
        self._first: float | None = None
        self._offset = 0.0

    def take(self, record: Record, *, has_objective: bool) -> Record:
        """Notes the counters in a record, and returns the rest."""
        names = [name for name in counters_among(record) if name not in self._parameters]
        # "steps=1000" and "batch=32" are settings, unless they are all that stands beside the objective.
        likely = [name for name in names if not name.lower().endswith(("s", "batch"))]
        if has_objective and self.counter is None:
            self.counter = next(iter(likely or counters_among(self._latest) or names), None)
        for name in (*likely, self.counter):
            if name in record and 0 <= record[name] < math.inf:
                self._latest[name] = record[name]
        return {name: value for name, value in record.items() if name not in names and name != self.counter}

    @property
    def has_moved(self) -> bool:
        return self._latest.get(self.counter or "") != self._used.get(self.counter or "")

    def tick(self, objectives: Collection[str], times: int = 1) -> float:
        """The step of these objectives, which have just been printed `times` times."""
        for name in objectives:
            self._counts[name] = self._counts.get(name, 0) + times
        value, before = (seen.get(self.counter or "") for seen in (self._latest, self._used))
        if value is None:
            self.step = max(self._counts.values())
            return self.step
        if self._first is None:
            self._first = value
        elif before is not None and value <= before:
            turned = any(counts_epochs(name) and self._latest[name] > at for name, at in self._used.items())
            # It counts within each epoch, or a second phase has begun. Any other fall recalls an old step.
            if turned or value <= self._first < before:
                self._offset = self.step + (value == 0)
        self._used = dict(self._latest)
        self.step = max(self.step, self._offset + value)
        return self.step


class Points:
    """A point for each value of an objective, with the latest value of every other name since the last."""

    def __init__(
        self,
        objectives: Collection[str],
        wanted: Collection[str],
        give: Callable[[float, Record, Record], None],
    ) -> None:
        self.count = 0
        self.last: Record = {}
        self._objectives = frozenset(objectives)
        self._wanted = wanted
        self._give = give
        self._step = 0.0
        self._waiting: Record = {}
        self._given: set[str] | None = None  # the names in the point at this step
        self._rates: list[float] = []

    def add(self, record: Record, step: float | None) -> None:
        """`step` is None where the run has moved on from the last point, to a step that is not known yet."""
        if not (self.count or any(name in self._wanted or kind_of(name) for name in record)):
            return  # the program's settings
        for name, value in record.items():
            if name in self.last or name in self._wanted or len(self.last) < _MOST_NAMES:
                self.last[name] = self._waiting[name] = value
        rates = [name for name in record if control_of(name) == "lr" and name not in self._wanted]
        if rates and 0 <= record[rates[0]] < math.inf:
            self._rates.append(record[rates[0]])
        if step is not None and not self._objectives.isdisjoint(record):
            self.count, self._step, self._given = self.count + 1, max(step, self._step), None
            if not self.count % (1 << max(self.count.bit_length() - _ALL_KEPT_BITS, 0)):
                self.flush()
        elif step == self._step and self._given is not None and not self._waiting.keys() <= self._given:
            self.flush()  # more of the same evaluation, on a line of its own

    def flush(self) -> None:
        if self._waiting:
            metrics, self._waiting = self._waiting, {}
            controls = {"lr": sum(self._rates) / len(self._rates)} if self._rates else {}
            self._given, self._rates = {*(self._given or ()), *metrics}, []
            if "lr" not in self._wanted:
                metrics.pop("lr", None)
            self._give(self._step, metrics, controls)
