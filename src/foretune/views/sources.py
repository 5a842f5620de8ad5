"""Where views come from: a store or a folder of logs, looked at again as they grow."""

import os
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np

from foretune.errors import UsageError
from foretune.forecasting.answers.metrics import divergence_step
from foretune.logs.names import higher_is_better
from foretune.logs.reading import apart, logs_of
from foretune.records.curve import Curve
from foretune.records.trial import Objective, State, Trial
from foretune.space import Space
from foretune.store.addresses import locate
from foretune.store.ledger import Ledger
from foretune.views.view import MAIN, RUN, View, main_metric

if TYPE_CHECKING:
    from foretune.logs.sources import Source as Files

_QUIET_SECONDS = 600  # a log that was written since then is taken to be running
_STORE_SUFFIXES = (".db", ".sqlite", ".sqlite3")

_Read = tuple[list[tuple[int, float]], list[Curve], list[str]]
"""Of one run's files: their sizes and times, their curves, and notes on reading them."""


class Source(Protocol):
    @property
    def label(self) -> str:
        """The path, or the URL with no password."""

    @property
    def names(self) -> list[str]:
        """Of its studies, as of the last look."""

    def look(self, name: str) -> View:
        """The same object for as long as nothing changes."""


def open_source(place: str) -> Source:
    location = locate(place) or place
    if "://" not in location:
        path = Path(location)
        if not path.exists():
            raise UsageError(f"there is no store, log or folder at {path}; check the path")
        if not _is_store(path):
            return Logs(path)
    return Store(location)


def _is_store(path: Path) -> bool:
    if not path.is_file() or path.name == "mlflow.db":
        return False
    if path.suffix.lower() in _STORE_SUFFIXES:
        return True
    with path.open("rb") as file:
        return file.read(6) == b"SQLite"


def _blank(objective: Objective) -> Ledger:
    ledger = Ledger()
    aims = [[objective.name, objective.maximize]]
    ledger.apply({"kind": "settings", "objectives": aims, "steps": None, "space": Space({}).to_json()})
    return ledger


def title_of(store: str | None, name: str | None) -> str:
    """A study's own name if it has one, and else its store's."""
    return name if name and name != "default" else os.path.basename(store or "study")


class Store:
    def __init__(self, location: str) -> None:
        from foretune.store.reading import Watch

        self._watch = Watch(location)
        self._views: dict[str, tuple[Ledger, View]] = {}
        self.label = self._watch.label

    @property
    def names(self) -> list[str]:
        return self._watch.names or ["default"]  # its first study may be a moment away

    def look(self, name: str) -> View:
        ledger = self._watch.look(name)
        if name not in self._views or self._views[name][0] is not ledger:
            shown = ledger if ledger.settings else _blank(Objective("value"))
            self._views[name] = ledger, View(title_of(self.label, name), shown)
        return self._views[name][1]


class Logs:
    """A folder, or one log. Only the runs whose files have changed are read again."""

    def __init__(self, path: Path) -> None:
        self._path, self._real = path, path.resolve()
        self.label, self.names = str(path), [self._real.name]
        self._read: dict[bool, dict[Path, _Read]] = {
            False: {},
            True: {},
        }  # without printed output, and with it
        self._places: dict[Path, None] = {}  # in the order of first sight, so that runs keep their numbers
        self._shown: tuple[object, View] | None = None
        if not path.is_dir() and not (view := self.look("")).trials and path.stat().st_size:
            raise UsageError(view.notes[0] if view.notes else f"{path} holds no training log")

    def look(self, name: str) -> View:
        read = self._read_all(printed=False)
        if self._path.is_dir() and not any(curves for _, curves, _ in read.values()):
            read = self._read_all(printed=True)  # as `read_logs` does
        self._places = {place: None for place in [*self._places, *read] if place in read}
        runs, notes, now = [], [], time.time()
        for stamps, curves, remarks in map(read.__getitem__, self._places):
            is_live = any(now - written < _QUIET_SECONDS for _, written in stamps)
            runs += [(curve, is_live) for curve in curves]
            notes += remarks
        state = [(id(curve), is_live) for curve, is_live in runs], notes
        if self._shown is None or self._shown[0] != state:
            self._shown = state, View(self.names[0], _ledger_of(runs), True, tuple(notes))
        return self._shown[1]

    def _read_all(self, *, printed: bool) -> dict[Path, _Read]:
        from foretune.logs.sources import file_source, runs_in

        found = runs_in(self._path, printed=printed) if self._path.is_dir() else [file_source(self._path)]
        last = self._read[printed]
        self._read[printed] = {
            one.place: self._up_to_date(one, last.get(one.place, ([], [], []))) for one in found
        }
        return self._read[printed]

    def _up_to_date(self, files: "Files", last: _Read) -> _Read:
        before, curves, notes = last
        if self._path.is_dir() and not all(one.resolve().is_relative_to(self._real) for one in files.files):
            return [], [], [f"{files.place}: it is left out, since it links to a file outside the folder"]
        stamps = []
        try:
            stamps = [(status.st_size, status.st_mtime) for status in map(Path.stat, files.files)]
            if stamps != before:
                logs = apart(logs_of(files, self._path))
                notes = [f"{log.curve.name}: {note}" for log in logs for note in log.notes]
                # A file that is written anew each time may be caught empty.
                curves = [log.curve for log in logs] or curves
        except Exception as error:  # whatever one file holds, the other runs are worth showing
            cause = str(error) if isinstance(error, UsageError) else f"{files.place}: {error}"
            notes = [cause + ("; it is shown as last read" if curves else "")]
        return stamps, curves, notes


def _ledger_of(runs: list[tuple[Curve, bool]]) -> Ledger:
    """The objective is the metric that is the main one of the most runs."""
    mains = [main_metric(curve) for curve, _ in runs]
    metric = next((name for name, _ in Counter(mains).most_common() if name), "loss")
    ledger = _blank(Objective(metric, bool(higher_is_better(metric))))
    for number, ((curve, is_live), main) in enumerate(zip(runs, mains, strict=True)):
        state, reason = _state_of(curve, main, is_live)
        # A single value, such as that of a final test, is no result to rank among curves.
        values = curve.series(metric)[1] if metric in curve.metric_names else np.zeros(0)
        result = (values[-1].item(),) if len(values) > 1 and np.isfinite(values[-1]) else ()
        tags = {RUN: curve.name, MAIN: main}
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
