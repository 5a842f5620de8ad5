"""A folder of logs as a view: which runs it holds now, and what state each seems to be in."""

import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from foretune.errors import UsageError
from foretune.forecasting.answers.metrics import divergence_step
from foretune.logs.names import higher_is_better
from foretune.logs.reading import apart, logs_of
from foretune.logs.sources import Source, file_source, runs_in
from foretune.records.curve import Curve
from foretune.records.trial import Objective, State, Trial
from foretune.store.ledger import Ledger
from foretune.views.view import MAIN, RUN, View, blank_ledger, main_metric

_QUIET_SECONDS = 600  # a log that was written since then is taken to be running


@dataclass(frozen=True)
class _Read:
    """What one source's files held when they had these sizes and times."""

    stamps: list[tuple[int, float]] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Logs:
    """A folder, or one log. Only the runs whose files have changed are read again."""

    def __init__(self, path: Path) -> None:
        self._path, self._real = path, path.resolve()
        self.label, self.names = str(path), [_legible(self._real.name)]
        self._read: dict[bool, dict[Path, _Read]] = {}  # by whether printed output counts as a log
        self._places: dict[Path, None] = {}  # in the order of first sight, so that runs keep their numbers
        self._shown: tuple[object, View] | None = None

    def look(self, name: str) -> View:
        read = self._read_all(printed=False)
        if self._path.is_dir() and not any(one.curves for one in read.values()):
            read = self._read_all(printed=True)  # as `read_logs` does
        having = {place: one for place, one in read.items() if one.curves}
        self._places = {place: None for place in [*self._places, *having] if place in having}
        runs, now = [], time.time()
        for one in map(having.__getitem__, self._places):
            is_live = any(now - written < _QUIET_SECONDS for _, written in one.stamps)
            runs += [(curve, is_live) for curve in one.curves]
        notes = tuple(note for one in read.values() for note in one.notes)
        state = [(id(curve), is_live) for curve, is_live in runs], notes
        if self._shown is None or self._shown[0] != state:
            self._shown = state, View(self.names[0], _ledger_of(runs), True, notes)
        return self._shown[1]

    def _read_all(self, *, printed: bool) -> dict[Path, _Read]:
        found = runs_in(self._path, printed=printed) if self._path.is_dir() else [file_source(self._path)]
        last = self._read.get(printed, {})
        self._read[printed] = {
            one.place: self._up_to_date(one, last.get(one.place, _Read())) for one in found
        }
        return self._read[printed]

    def _up_to_date(self, source: Source, last: _Read) -> _Read:
        if self._path.is_dir() and not all(one.resolve().is_relative_to(self._real) for one in source.files):
            return _Read(
                notes=[f"{source.place}: it is left out, since it links to a file outside the folder"]
            )
        stamps = []
        try:
            stamps = [(status.st_size, status.st_mtime) for status in map(Path.stat, source.files)]
            if stamps == last.stamps:
                return last
            logs = apart(logs_of(source, self._path))
        except Exception as error:  # whatever one file holds, the other runs are worth showing
            cause = str(error) if isinstance(error, UsageError) else f"{source.place}: {error}"
            return _Read(stamps, last.curves, [cause + ("; it is shown as last read" if last.curves else "")])
        notes = [f"{log.curve.name}: {note}" for log in logs for note in log.notes]
        # A file that is written anew each time may be caught empty.
        return _Read(stamps, [log.curve for log in logs] or last.curves, notes)


def _legible(name: str) -> str:
    """A file's name need not be UTF-8, but a table's cells must."""
    return name.encode(errors="replace").decode()


def _ledger_of(runs: list[tuple[Curve, bool]]) -> Ledger:
    """The objective is the metric that is the main one of the most runs."""
    mains = [main_metric(curve) for curve, _ in runs]
    metric = next((name for name, _ in Counter(mains).most_common() if name), "loss")
    ledger = blank_ledger(Objective(metric, bool(higher_is_better(metric))))
    for number, ((curve, is_live), main) in enumerate(zip(runs, mains, strict=True)):
        state, reason = _state_of(curve, main, is_live)
        # A single value, such as that of a final test, is no result to rank among curves.
        values = curve.series(metric)[1] if metric in curve.metric_names else np.zeros(0)
        result = (values[-1].item(),) if len(values) > 1 and np.isfinite(values[-1]) else ()
        tags = {RUN: _legible(curve.name or ""), MAIN: main}
        ledger.trials.append(
            Trial(number, state, {}, curve, 0, result, origin="imported", reason=reason, tags=tags)
        )
    return ledger


def _state_of(curve: Curve, metric: str | None, is_live: bool) -> tuple[State, str | None]:
    if (
        metric
        and curve.last(metric) is not None
        and (step := divergence_step(curve, metric, *curve.series(metric))) is not None
    ):
        return State.DIVERGED, f"{metric} is not finite from step {step:,.10g} on"
    # A run need not log its very last step.
    slack = 0 if is_live else np.diff(curve.steps[-3:]).max(initial=0)
    if curve.horizon and curve.last_step + slack >= curve.horizon:
        return State.COMPLETE, None
    if is_live:
        return State.RUNNING, None
    if curve.horizon:
        return State.INTERRUPTED, f"its log ends at step {curve.last_step:,.10g} of {curve.horizon:,.10g}"
    return State.COMPLETE, None
