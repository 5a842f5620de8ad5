"""Follows a log while a program writes it, and gives each row once."""

import glob
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from foretune.errors import UsageError
from foretune.logs.printed import Record
from foretune.logs.reading import open_logs, refusing
from foretune.logs.runs import Log

_Stamps = dict[Path, tuple[int, int]]  # the size of each file, and when it was last written
_LINE_FILES = (".csv", ".tsv", ".jsonl", ".ndjson", ".log", ".txt")
_HEAD_BYTES = 2**16


class Follower:
    """`place` is a file or a run's folder, and may hold `*`. What is there at the start is another run's."""

    def __init__(self, place: Path, needed: str, counter: str | None = None) -> None:
        self.place = place
        self.trouble = f"it did not write the log {place}"
        self.last: Record = {}  # of each name, in the log as it last was
        self._needed = needed
        self._counter = counter
        self._old = self._read = self._stamps()
        self._old_ends = {
            path: _end_of(path, size)
            for path, (size, _) in self._old.items()
            if path == place or path.suffix.lower() in _LINE_FILES
        }
        self._given: dict[str, float] = {}  # the last step given, for each name

    def news(self, *, ended: bool = False) -> list[tuple[float, Record]]:
        """The steps and values that were not given before. A log that cannot be read now may be later."""
        stamps = self._stamps()
        written = [path for path, stamp in stamps.items() if self._old.get(path) != stamp]
        if not written or (stamps == self._read and not ended):
            return []
        self._read = stamps
        try:
            log = self._open(written)
            # A program's buffer fills in the middle of a row, and "0.1" may be the start of "0.125".
            whole = ended or (self._stamps() == stamps and not any(map(self._is_torn, written)))
            return self._rows(log, whole)
        except (UsageError, OSError) as error:
            self.trouble = f"its log cannot be read: {error}"
            return []

    def _matches(self) -> list[Path]:
        pattern = "*".join(map(glob.escape, str(self.place).split("*")))
        return [Path(match) for match in glob.glob(pattern, recursive=True)]

    def _stamps(self) -> _Stamps:
        stamps = {}
        for match in self._matches():
            with suppress(OSError):  # a checkpoint was deleted meanwhile
                for path in match.rglob("*") if match.is_dir() else [match]:
                    if path.is_file():
                        status = path.stat()
                        stamps[path] = status.st_size, status.st_mtime_ns
        return stamps

    def _open(self, written: list[Path]) -> Log:
        """Of the runs that were written to, the latest that has the needed metric."""
        log, refusal = None, UsageError(f"{self.place} holds no log")
        latest_first = sorted(written, key=lambda path: -self._read[path][1])
        matches = set(self._matches())
        taken = {folder for path in self._old for folder in path.parents}
        # A folder with no earlier run in it is read as a whole, since a run may need several of its files.
        folders = [
            folder
            for path in latest_first
            for folder in [one for one in path.parents if one not in taken and _lies_in(one, matches)][-1:]
        ]
        files = [path for path in latest_first if path in matches or _may_be_log(path)]
        for place in dict.fromkeys([*folders, *files]):
            try:
                for log in reversed(self._logs(place)):
                    if log.curve.last(self._needed) is not None:
                        return log
            except UsageError as error:
                refusal = error
        if log is None:
            raise refusal
        return log

    def _logs(self, place: Path) -> list[Log]:
        size = self._old.get(place, (0, 0))[0]
        if not size or place not in self._old_ends or _end_of(place, size) != self._old_ends[place]:
            return open_logs(place)
        from foretune.logs.assembly import assemble
        from foretune.logs.content import Content
        from foretune.logs.sources import parse

        data = Content.of(place).read()
        is_torn = data[size - 1 : size] not in b"\n}"
        if len(data) == size or (is_torn and b"\n" not in data[:size]):
            return open_logs(place)
        # The program appends to an earlier run's file: leave that run out, but for its header.
        header, added = data[: data.find(b"\n") + 1 or size], data[size:]
        if is_torn and not added.startswith(header):  # that run was stopped in the middle of a row
            added = added.partition(b"\n")[2]
        with refusing(place):
            has_header = header.lstrip().startswith(b"{") or added.startswith(header)
            return assemble(parse(Content.of_bytes(added if has_header else header + added)))

    def _is_torn(self, path: Path) -> bool:
        size = self._read[path][0]
        if not size or path.suffix.lower() not in _LINE_FILES:
            return False
        with path.open("rb") as file:
            file.seek(size - 1)
            return file.read(1) not in b"\n}"

    def _rows(self, log: Log, whole: bool) -> list[tuple[float, Record]]:
        curve, rows = log.curve, dict[float, Record]()
        names = [*curve.metric_names, *(name for name in curve.control_names if name == log.sources[name])]
        self.last = {name: float(curve.series(name)[1][-1]) for name in names if curve.last(name) is not None}
        self.trouble = ""
        for name in self.last:
            for step, value in self._unseen(log, name, whole):
                rows.setdefault(step, {})[name] = value
        return sorted(rows.items())

    def _unseen(self, log: Log, name: str, whole: bool) -> Iterator[tuple[float, float]]:
        steps, values = log.curve.series(name)
        keep = (steps > self._given.get(name, -1)) & (whole | (steps < log.curve.last_step))
        steps, values = steps[keep], values[keep]
        if len(steps):
            self._given[name] = steps[-1]
        if self._counter not in (None, log.counter):
            own, counts = log.curve.series(str(self._counter))
            steps = counts[(own.searchsorted(steps, "right") - 1).clip(0)]
        return zip(steps.tolist(), values.tolist(), strict=True)


def _lies_in(folder: Path, matches: set[Path]) -> bool:
    return folder in matches or not matches.isdisjoint(folder.parents)


def _may_be_log(path: Path) -> bool:
    return path.suffix.lower() in (*_LINE_FILES, ".json", ".parquet") or "tfevents" in path.name


def _end_of(path: Path, size: int) -> int:
    """A checksum of what comes just before `size`, to tell a file that has grown from one written anew."""
    with path.open("rb") as file:
        file.seek(max(size - _HEAD_BYTES, 0))
        return zlib.crc32(file.read(min(size, _HEAD_BYTES)))
