"""What a program printed, saved to a file: a row for each line that states a metric."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import islice

import polars as pl

from foretune.errors import UsageError
from foretune.logs.content import Content
from foretune.logs.documents import table_of
from foretune.logs.names import counter_rank, counters_among, counts_epochs, is_validation, kind_of
from foretune.logs.printed import Record, plain_lines, read_line
from foretune.logs.sheet import Sheet
from foretune.logs.statements import Statement, statements

MAX_BYTES = 64 * 2**20  # each line is parsed in Python
_DECIMAL_COMMA = re.compile(r"\b(\w{1,100})[ :=]{1,4}-?0,\d+")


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
    return any(islice(statements(plain_lines(content.head), {}), count - 1, None))


def _read(content: Content) -> Sheet:
    if content.size > MAX_BYTES:
        raise UsageError(f"printed output is read up to {MAX_BYTES // 2**20} MB: keep the lines with metrics")
    *lines, last = plain_lines(content.read())
    is_whole = not last.strip() or _is_whole(last, lines[-200:])
    totals: Record = {}
    _refuse_decimal_commas(lines)
    found = list(statements([*lines, last] if is_whole else lines, totals))
    batch_notes = _drop_validation_counters([one.row for one in found])
    rows, notes = _without_asides(found)
    notes += batch_notes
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
    notes += () if is_whole or not any(statements([last], {})) else ("left out a half-written last line",)
    return Sheet(table, "printed output", horizon, epochs, notes)


def _refuse_decimal_commas(lines: list[str]) -> None:
    """Beside "0,925", which is no number here, "1,925" would pass for nearly two thousand."""
    for line in lines:
        if "0," in line and (found := _DECIMAL_COMMA.search(line)) and kind_of(found[1]):
            raise UsageError(
                f"{found[0]!r} has a decimal comma: print numbers with a point, or save a CSV file"
            )


def _drop_validation_counters(rows: list[Record]) -> tuple[str, ...]:
    """In "val step 10", the step may count validation batches. Such a line then stands at the training's."""
    trained: Record = {}
    validating: list[Record] = []
    behind: dict[str, tuple[int, float]] = {}  # the last validation row that lagged a counter, and its count
    own = set()
    for place, row in enumerate(rows):
        counters = [name for name in counters_among(row) if not counts_epochs(name)]
        if not all(is_validation(name) for name in row if kind_of(name)):
            trained |= {name: row[name] for name in counters}
            continue
        validating.append(row)
        for name in (name for name in counters if row[name] < trained.get(name, 0)):
            # Batches count up line by line and start again at each pass. A late evaluation does neither.
            if name in behind and (behind[name][0] == place - 1) == (row[name] > behind[name][1]):
                own.add(name)
            behind[name] = place, row[name]
    for row in validating:
        for name in own:
            row.pop(name, None)
    return tuple(
        f"{name!r} counts batches in the validation lines: a pass's last line counts" for name in sorted(own)
    )


def _without_asides(found: list[Statement]) -> tuple[list[Record], tuple[str, ...]]:
    """The rows, but for values such as "Final loss: 0.2" that would take the place of a step's own."""
    uses, rows = Counter(one.wording for one in found), list[Record]()
    notes: dict[str, None] = {}
    counters: Record = {}
    said: dict[str, str] = {}  # for each metric, the wording that gave it last since the counters moved
    for one in found:
        if moved := {name: one.row[name] for name in counters_among(one.row)}.items() - counters.items():
            counters, said = counters | dict(moved), {}
        rivals = [name for name in one.row if said.get(name, one.wording) != one.wording]
        if rivals and (one.is_record or uses[one.wording] == 1 < uses[said[rivals[0]]]):
            continue
        if rivals and counters:
            name = rivals[0]
            notes[f"two kinds of line give {name!r} for one step, and the later counts: name them apart"] = (
                None
            )
        said |= {name: one.wording for name in one.row if kind_of(name) and not one.is_record}
        rows.append(one.row)
    return rows, tuple(notes)


def _is_whole(last: str, above: list[str]) -> bool:
    """A line with no line break is whole if one above it has the same names, and no longer an ending."""
    names, ending = read_line(last)[0].keys(), len(last.split()[-1])
    return any(
        line.strip() and read_line(line)[0].keys() == names and len(line.split()[-1]) <= ending
        for line in above
    )
