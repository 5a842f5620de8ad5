"""Reports a program's metrics to its trial as they come: from its output, from its log, or from itself."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from foretune.errors import UsageError
from foretune.logs.following import Follower
from foretune.logs.names import words_of
from foretune.logs.printed import Record, plain_lines, read_line
from foretune.messages import listed
from foretune.records.trial import Objective
from foretune.run import Run
from foretune.tuning.points import Clock, Points

_FLOOD_BYTES = 2**14  # of output at once with no wanted name in it: only its two ends are read
_END_BYTES = 2**11
_DENSE_POINTS = 10_000  # from here on, a burst of values counts in full, and only its last is read
_LOG_SECONDS = 0.1
_LOG_SHARE = 0.1  # of the time, at most, goes to reading the log
_PATIENCE = 3  # values of the objective that a script which steers may print before it reports one

_Point = tuple[float, Record, Record]


@dataclass(frozen=True)
class Aim:
    """What to look for in a program's numbers."""

    objectives: Sequence[Objective]
    limited: Sequence[str] = ()
    counter: str | None = None


class Metrics:
    def __init__(self, run: Run, aim: Aim, log: Path | None, *, again: bool) -> None:
        """`again` says that the trial has run before, so that the program may go on from a checkpoint."""
        self._run = run
        self._objectives = [objective.name for objective in aim.objectives]
        self._needed = [*self._objectives, *aim.limited]
        self._wanted = [*self._needed, *filter(None, [aim.counter])]
        self._needles = {text.encode().lower() for name in self._needed for text in _spellings(name)}
        self._clock = Clock(aim.counter, list(run.config))
        self._points = Points(self._objectives, self._needed, self._give)
        self._names: dict[str, None] = {}
        self._hints: Record = {}
        self._again, self._has_rewound = again, False
        self._follower = None if log is None else Follower(log, self._objectives[0], aim.counter)
        self._next_look = 0.0
        # A script that steers may print its objective, report it, or both, each in its own steps.
        self._held: dict[str, list[_Point]] | None = None
        self._source = "read"
        self.stopping = False

    @property
    def is_reported(self) -> bool:
        """Whether the curve holds the script's own reports, in its own steps."""
        return self._source == "reported"

    @property
    def may_be_reported(self) -> bool:
        return self.is_reported or self._held is not None

    @property
    def is_to_stop(self) -> bool:
        """Whether the study would have the run stop. One that has ended by itself meanwhile is complete."""
        seen, is_to_stop = self._run.stop_seen, self._run.should_stop
        self._run.stop_seen = seen
        return is_to_stop

    def stop(self) -> None:
        """What the program gives from here on, as it is ended, is left out."""
        self.stopping = self._run.should_stop

    def read(self, output: bytes) -> None:
        """Takes whole lines of output."""
        if self._follower is not None or self.is_reported:
            return
        for part in self._worth_reading(output):
            for line in plain_lines(part):
                stated, hinted = read_line(line, self._wanted)
                if hinted:
                    self._hints.update({name: hinted[name] for name in self._needed if name in hinted})
                if stated:
                    self._see(stated)

    def _worth_reading(self, output: bytes) -> Iterator[bytes]:
        """All of it, unless it is a flood: searching is far quicker than parsing."""
        lower, start = output.lower(), 0
        places = {needle: lower.find(needle) for needle in self._needles}
        while start < len(output):
            if self._points.count > _DENSE_POINTS and len(output) - start > _END_BYTES:
                start = self._pass_over(output, start)
            places = {n: at if at >= start or at < 0 else lower.find(n, start) for n, at in places.items()}
            hit = min((at for at in places.values() if at >= 0), default=None)
            line = len(output) if hit is None else _line_start(output, start, hit)
            if line - start > _FLOOD_BYTES:
                head, tail = start + _END_BYTES, line - _END_BYTES
                yield output[start:head].rpartition(b"\n")[0]
                if (at := lower.rfind((self._clock.counter or "epoch").lower().encode(), head, tail)) >= 0:
                    counter = _line_start(output, at - _END_BYTES, at)
                    yield output[counter : at + _END_BYTES].partition(b"\n")[0]
                yield output[tail:line].partition(b"\n")[2]
                start = line
            end = len(output) if hit is None else output.find(b"\n", hit + _END_BYTES) + 1 or len(output)
            yield output[start:end]
            start = end

    def _pass_over(self, output: bytes, start: int) -> int:
        """Counts the objective's values up to near the last of any needed name, and returns that place."""
        name = self._objectives[0]
        lasts = [at for one in self._needed if (at := output.rfind(one.encode(), start)) >= 0]
        # Well before it, since the last "loss" may be that in "val_loss".
        last = _line_start(output, start, max(min(lasts, default=start) - _END_BYTES, start))
        if passed := output.count(name.encode(), start, last):
            self._clock.tick([name], passed)
            self._points.count += passed
        return last

    def _see(self, record: Record) -> None:
        for name in [name for name in record if name.lower().endswith("password")]:
            del record[name]  # one of digits alone reads as a number
        if len(self._names) < 1000:
            self._names.update(dict.fromkeys(record))
        clock, objectives = self._clock, [name for name in self._objectives if name in record]
        rest = clock.take(record, has_objective=bool(objectives))
        if objectives:
            self._points.add(rest | {name: record[name] for name in objectives}, clock.tick(objectives))
        else:
            rest.update({name: record[name] for name in self._needed if name in record})
            self._points.add(rest, None if clock.has_moved else clock.step)

    def look_at_log(self, *, ended: bool = False) -> None:
        if self._follower is None or self.is_reported:
            return
        if ended or time.monotonic() >= self._next_look:
            began = time.monotonic()
            rows = self._follower.news(ended=ended)
            # The first look also loads the readers, and must not put off the second for long.
            cost = (time.monotonic() - began) / _LOG_SHARE if self._points.count else 0
            self._next_look = time.monotonic() + max(_LOG_SECONDS, cost)
            for step, record in rows:
                self._points.add(record, step)

    def expect_reports(self) -> None:
        if not self._points.count:
            self._held = {"read": [], "reported": []}

    def report(self, step: float, metrics: Record, controls: Record) -> None:
        """Takes a point that the script sends itself."""
        self._names.update(dict.fromkeys(metrics))
        self._offer("reported", (step, metrics, controls), not metrics.keys().isdisjoint(self._objectives))

    def rewind(self, step: float) -> None:
        """The script has loaded its checkpoint, and says where it goes on from."""
        if self.may_be_reported:
            self._has_rewound = True
            self._run.link.rewind(step)

    def _give(self, step: float, metrics: Record, controls: Record) -> None:
        self._offer("read", (step, metrics, controls), self._points.count >= _PATIENCE)

    def _offer(self, source: str, point: _Point, is_decisive: bool) -> None:
        if self._held is not None:
            self._held[source].append(point)
            if is_decisive:
                self._choose(source)
        elif source == self._source and not self.stopping:
            step, metrics, controls = point
            if self._again and not (self._has_rewound and self.is_reported):
                self._run.link.rewind(math.nextafter(step, -math.inf))  # the points before it still stand
            self._again = False
            self._run.report(metrics, step=max(step, self._run.step), controls=controls)

    def _choose(self, source: str) -> None:
        if self._held is not None:
            points, self._held, self._source = self._held[source], None, source
            for point in points:
                self._offer(source, point, False)

    def finish(self) -> None:
        """Report what is left, once the program has ended."""
        self.look_at_log(ended=True)
        self._points.flush()
        self._choose("read" if self._points.count else "reported")

    def result(self, folder: Path) -> Record:
        """The final values, of a program that has ended well."""
        read = self._points.last if self._follower is None else self._follower.last
        final = {name: read[name] for name in self._needed if name in read and self._source == "read"}
        for name in self._needed:
            if name not in final and self._run.curve.last(name) is None:
                # With "train loss" and "val loss", there is no telling which is meant by "loss".
                if name not in self._hints or sum(one.endswith(f" {name}") for one in self._names) > 1:
                    raise UsageError(self._lack_of(name, folder))
                final[name] = self._hints[name]
        return final

    def _lack_of(self, name: str, folder: Path) -> str:
        if self._follower is not None and self._source == "read":
            found = listed(self._follower.last)
            return self._follower.trouble or f"its log has no {name!r}; name one of its metrics: {found}"
        if self._names:
            return (
                f"the program never gave {name!r}; print it, or name one that it gave: {listed(self._names)}"
            )
        return (
            f"the program printed no metric; print a line such as {name}=0.25, or name its log with --log "
            f"(its output is in {folder})"
        )


def _spellings(name: str) -> set[str]:
    """What a line must hold to give this name: as it is, as words, or as the last key of nested JSON."""
    key = name.rpartition("/")[2]
    return {name, " ".join(words_of(name)) or name, *([f'"{key}"', f"'{key}'"] if key != name else [])}


def _line_start(output: bytes, earliest: int, place: int) -> int:
    return max(output.rfind(b"\n", earliest, place) + 1, earliest)
