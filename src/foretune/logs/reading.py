"""The ways in: one run or every run, from a file or a folder."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from foretune import messages
from foretune.errors import UnknownNameError, UsageError
from foretune.logs.runs import Log, narrow, runs_side_by_side
from foretune.records.curve import Curve

if TYPE_CHECKING:
    from foretune.logs.sources import Source


def read_log(path: str | PathLike[str], run: str | None = None) -> Curve:
    """The curve in a log file or a run's folder. Where there are several runs, `run` names one.

    Metrics keep the file's names. The logged rate is also the control `lr`. Runs that stand side by side in
    columns "RUN - METRIC" come as one curve under those names, unless `run` picks one.
    """
    return _with_warnings(open_log(path, run))


def read_logs(path: str | PathLike[str]) -> list[Curve]:
    """A named curve for each run in a file, or at any depth in a folder."""
    return [_with_warnings(log) for log in open_logs(path)]


def _with_warnings(log: Log) -> Curve:
    for note in log.notes:
        messages.log.warning("%s: %s", log.curve.name, note)
    return log.curve


def open_log(path: str | PathLike[str], run: str | None = None) -> Log:
    """As `read_log`, with an account of how the file was read."""
    logs = _open(Path(path).expanduser()) if run is None else open_logs(path)
    names = [log.curve.name or "" for log in logs]
    if run is None:
        if len(logs) > 1:
            raise UsageError(
                f"{path} holds {len(logs)} runs: pick one with --run or run=, from {messages.listed(names)}"
            )
        return logs[0]
    run = str(run)
    for matches in (run.__eq__, lambda name: run in name):
        found = [log for log, name in zip(logs, names, strict=True) if matches(name)]
        if len(found) == 1:
            return found[0]
    raise UnknownNameError(f"{path} has no single run called {run!r}; found: {messages.listed(names)}")


def open_logs(path: str | PathLike[str]) -> list[Log]:
    """As `read_logs`, with an account of how each run was read."""
    return apart(_open(Path(path).expanduser()))


def apart(logs: Iterable[Log]) -> list[Log]:
    """A log for each run, where some hold runs side by side."""
    return [
        one for log in logs for one in [narrow(log, run) for run in runs_side_by_side(log.curve)] or [log]
    ]


def _open(path: Path) -> list[Log]:
    from foretune.logs import sources

    if not path.exists():
        raise UsageError(f"{path} does not exist: give the path of a log, or of a run's folder")
    if not path.is_dir():
        return logs_of(sources.file_source(path), path)
    for printed in (False, True):
        logs, refusals = [], []
        for source in sources.runs_in(path, printed=printed):
            try:
                logs += logs_of(source, path)
            except UsageError as error:
                refusals.append(str(error))
        if logs:
            break
    else:
        raise UsageError(
            refusals[0] if refusals else f"{path} holds no training log: name the log's own file"
        )
    logs[0] = replace(logs[0], notes=(*logs[0].notes, *(f"skipped {refusal}" for refusal in refusals)))
    return logs


def logs_of(source: "Source", path: Path) -> list[Log]:
    """The named runs of a source, which is the file `path` or lies in that folder."""
    from foretune.logs.assembly import assemble

    place, in_folder = source.place, path.is_dir()
    try:
        with refusing(place):
            logs = assemble(source.read())
    except UsageError:
        if not in_folder or place.is_dir() or place.suffix.lower() in (".csv", ".tsv", ".jsonl", ".parquet"):
            raise
        return []
    if not in_folder:
        for log in logs:
            log.curve.name = log.curve.name or path.name
        return logs
    # A folder also holds settings, summaries and data sets. None of those counts steps.
    logs = [log for log in logs if log.counter and len(log.curve) > 1]
    name = path.resolve().name if place == path else place.relative_to(path).as_posix()
    for log in logs:
        log.curve.name = f"{name}/{log.curve.name}" if len(logs) > 1 else name
    return logs


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Turn what goes wrong with a file's content into one line that names the file."""
    import polars as pl

    try:
        yield
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, UnicodeError) as error:
        cause = str(error).strip().partition("\n")[0][:200]
        raise UsageError(f"{path}: it is damaged or still being written ({cause!r})") from error
