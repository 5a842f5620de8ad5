"""What a program printed, saved to a file: a row for each line that states a metric."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import polars as pl

from foretune.errors import UsageError
from foretune.logs.content import Content
from foretune.logs.documents import table_of
from foretune.logs.names import (
    control_of,
    counter_rank,
    counters_among,
    counts_epochs,
    is_split,
    is_validation,
    kind_of,
)
from foretune.logs.printed import Record, plain_lines, read_line
from foretune.logs.sheet import Sheet

MAX_BYTES = 64 * 2**20  # each line is parsed in Python
_WORD = re.compile(r"\w+")
_TOTAL = re.compile(r"([A-Za-z_]{1,20})[ :=\[]{1,6}[\d,]{1,15} ?(?:/|of) ?(\d[\d,]{0,14})")  # "Epoch [3/20]"


def table_or_transcript(read_table: Callable[[Content], Sheet], content: Content) -> Sheet:
    """The table in a text, unless that has no series of steps or of a metric, while its lines do."""
    try:
        table = read_table(content)
    except (UsageError, pl.exceptions.PolarsError):
        # A document that is still being written is no transcript, however many numbers it names.
        if re.match(rb'\W*\[\s*\{|\W*\{\s*"', content.head) or not _has_rows(content, 1):
            raise
    else:
        known = (column for column in table.rows if kind_of(column.name) or counter_rank(column.name))
        length = max((column.count() for column in known if column.dtype.is_numeric()), default=0)
        if length > 1 or not _has_rows(content, length + 1):  # one row may be the settings, printed as JSON
            return table
    return _read(content)


def _has_rows(content: Content, count: int) -> bool:
    return any(islice(_rows(plain_lines(content.head), {}), count - 1, None))


def _read(content: Content) -> Sheet:
    if content.size > MAX_BYTES:
        raise UsageError(f"printed output is read up to {MAX_BYTES // 2**20} MB: keep the lines with metrics")
    *lines, last = plain_lines(content.read())
    is_whole = not last.strip() or _is_whole(last, lines[-200:])
    totals: Record = {}
    rows = list(_rows([*lines, last] if is_whole else lines, totals))
    # What is named once, beside names that recur, is a setting or a summary.
    counts = Counter(name for row in rows for name in row)
    once = {name for name, count in counts.items() if count == 1 and not is_validation(name)}
    if any(kind_of(name) and count > 1 for name, count in counts.items()):
        rows = [{name: row[name] for name in row if name not in once} for row in rows]
    table = table_of(rows)
    counters = counters_among(table.columns)
    epochs = next((totals[name] for name in totals if counts_epochs(name)), None)
    # Beside epochs, a total of steps may be that of one epoch.
    horizon = totals.get(counters[0]) if counters and not any(map(counts_epochs, counters)) else None
    notes = () if is_whole or not any(_rows([last], {})) else ("left out a half-written last line",)
    return Sheet(table, "printed output", horizon, epochs, notes)


def _rows(lines: Iterable[str], totals: Record) -> Iterator[Record]:
    """Counters and rates on lines of their own join the next metrics. `totals` gets each counter's end."""
    waiting: Record = {}
    for line in lines:
        stated, _ = read_line(line)
        if counters := counters_among(stated):
            ends = _TOTAL.findall(line)
            totals |= {name: float(end.replace(",", "")) for name, end in ends if name in counters}
        if any(map(kind_of, stated)):
            yield waiting | {_with_split(name, line): value for name, value in stated.items()}
            waiting = {}
        else:
            # "epochs=20" and "batch=32" are settings.
            counting = [name for name in counters if not name.lower().endswith(("s", "batch"))]
            waiting |= {name: stated[name] for name in stated if name in counting or control_of(name)}


def _with_split(name: str, line: str) -> str:
    """In "[valid] loss: 0.4, acc: 0.9", both are the validation set's."""
    if not kind_of(name) or is_validation(name) is not None:
        return name
    splits = list(filter(is_split, _WORD.findall(line[: max(line.rfind(name), 0)])))
    return f"{splits[-1]} {name}" if splits else name


def _is_whole(last: str, above: list[str]) -> bool:
    """A line with no line break is whole if one above it has the same names, and no longer an ending."""
    names, ending = read_line(last)[0].keys(), len(last.split()[-1])
    return any(
        line.strip() and read_line(line)[0].keys() == names and len(line.split()[-1]) <= ending
        for line in above
    )
