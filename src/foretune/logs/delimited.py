"""Delimited text: finds the separator, the header and the decimal mark, and leaves the parsing to Polars."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import polars as pl

from foretune.errors import UsageError
from foretune.logs.content import Content
from foretune.logs.names import counters_among
from foretune.logs.sheet import MAX_CELLS, Sheet, check_size, is_words

_SEPARATORS = "\t;,| "  # in order of precedence: a comma may also be a decimal mark
_SAMPLE_LINES = 200
_MOST_HEADERS = 100
_NUMBER = re.compile(r"[-+]?([\d.,]*\d[\d.,]*(e[-+]?\d+)?%?|nan|inf|infinity)", re.IGNORECASE)
_WITH_COMMA = re.compile(r"[-+]?[\d.]*,\d+(e[-+]?\d+)?%?", re.IGNORECASE)
_WITH_POINT = re.compile(r"[-+]?[\d,]*\.\d+(e[-+]?\d+)?%?", re.IGNORECASE)
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}([{group}]\d{{3}})+([{decimal}]\d*)?$"


@dataclass(frozen=True)
class _Layout:
    separator: str
    header_line: int
    header: list[str]
    sample: list[list[str]]


def read_delimited(content: Content) -> Sheet:
    layout = _find_layout(content.head)
    sheet = _read_table(content, layout)
    if len(starts := _header_offsets(content, layout, sheet.rows)) < 2:
        return sheet
    data, parts = content.read(), []
    for start, stop in pairwise([*starts, len(data)]):
        part = Content.of_bytes(data[start:stop])
        if found := _layout_with(_lines(part.head), layout.separator):  # a header may have no rows yet
            parts.append(_read_table(part, found))
    if not parts:
        return sheet
    check_size(sum(len(part.rows) for part in parts), len({n for part in parts for n in part.rows.columns}))
    return replace(parts[-1], rows=pl.concat([part.rows for part in parts], how="diagonal_relaxed"))


def _header_offsets(content: Content, layout: _Layout, rows: pl.DataFrame) -> list[int]:
    """Where each header begins that differs from the one before, as when a resumed run logs other columns."""
    if (counter := next(iter(counters_among(layout.header)), None)) is None:
        return []
    above = any(counter in line for line in _lines(content.head)[: layout.header_line])
    below = rows[counter].dtype == pl.String and rows[counter].str.contains("[A-Za-z]").any()
    if not (above or below):
        return []
    starts, header, offset = [], None, 0
    with content.open() as stream:
        for line in stream:
            if counter.encode() in line:
                cells = _cells(line.decode("utf-8-sig", "replace").lstrip("# "), layout.separator)
                if counter in cells and cells != header and not any(map(_NUMBER.fullmatch, cells)):
                    starts.append(offset)
                    header = cells
            offset += len(line)
    if len(starts) > _MOST_HEADERS:
        raise UsageError(f"its columns change more than {_MOST_HEADERS} times: write one table to a file")
    return starts


def _read_table(content: Content, layout: _Layout) -> Sheet:
    notes: tuple[str, ...] = ()
    if _ends_half_written(content.tail, layout):
        content, notes = content.without_last_line(), ("left out a half-written last line",)
    names = _distinct(layout.header)
    if content.size * len(names) > 10 * MAX_CELLS:  # only then can short lines add up to far too many cells
        check_size(content.count("\n"), len(names))
    decimal_comma = _has_decimal_commas(layout)
    parse = partial(
        pl.read_csv,
        content.source,
        glob=False,
        separator=layout.separator,
        skip_lines=layout.header_line + 1,
        has_header=False,
        encoding="utf8-lossy",
        truncate_ragged_lines=True,
        missing_columns="insert",
        extra_columns="ignore",
        raise_if_empty=False,
    )
    columns = [[row[i] for row in layout.sample if i < len(row) and row[i]] for i in range(len(names))]
    # Beside decimal commas, a point stands between thousands, and Polars would read 1.000 as 1.
    native = not decimal_comma or (layout.separator != "," and b"." not in content.tail)
    plain = [native and all(map(_NUMBER.fullmatch, cells)) for cells in columns]
    schema = {name: pl.Float64 if ok else pl.String for name, ok in zip(names, plain, strict=True)}
    try:
        rows = parse(schema=schema, decimal_comma=decimal_comma and native)
    except pl.exceptions.ComputeError:  # words among the numbers further down, such as a repeated header
        rows = parse(schema=dict.fromkeys(names, pl.String))
    if rows[names[0]].dtype == pl.String and (comments := rows[names[0]].str.starts_with("#")).any():
        rows = rows.filter(~comments.fill_null(False))
    rows = pl.DataFrame([_with_decimal_points(column, decimal_comma) for column in rows])
    return Sheet(rows, "TSV" if layout.separator == "\t" else "CSV", notes=notes)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
    except csv.Error:
        return []


def _lines(head: bytes) -> list[str]:
    return head.decode("utf-8-sig", "replace").split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]


def _find_layout(head: bytes) -> _Layout:
    """The header is a line of words as wide as the rows of numbers below it, by preference with a step."""
    lines = _lines(head)
    layouts = [
        layout for mark in _SEPARATORS if mark.encode() in head and (layout := _layout_with(lines, mark))
    ]
    layouts = [layout for layout in layouts if len(layout.header) > 1]
    if not (found := layouts[0] if layouts else _layout_with(lines, "\t")):  # or else a single column
        raise UsageError(
            "found no rows of numbers under a line of column names: is this a log, with a row in it?"
        )
    return found


def _layout_with(lines: list[str], separator: str) -> _Layout | None:
    rows = [_cells(line, separator) for line in lines]
    numeric = [any(map(_NUMBER.fullmatch, row)) and not row[0].startswith("#") for row in rows]
    widths = Counter(len(row) for row, has_numbers in zip(rows, numeric, strict=True) if has_numbers)
    if not widths:
        return None
    width = max(widths, key=lambda cells: (widths[cells], cells))
    body = [n for n, row in enumerate(rows) if numeric[n] and len(row) == width]

    def merit(number: int) -> tuple[bool, int, int]:
        return bool(counters_among(rows[number])), sum(map(bool, rows[number])), number

    # Rows may lack their last cells, or end with a separator that the header lacks.
    fits = (lambda cells: cells == 1) if width == 1 else (lambda cells: cells >= max(width - 1, 2))
    headers = [n for n in range(body[-1]) if any(rows[n]) and not numeric[n] and fits(len(rows[n]))]
    # Numbers above the first line that names a step belong to a title, such as "seed;7;".
    stepped = next((n for n in headers if counters_among(rows[n])), 0)
    first = next(n for n in body if n >= stepped)
    if not (headers := [n for n in headers if n < first]):
        return None
    line = max(headers, key=merit)
    header = [rows[line][0].lstrip("# "), *rows[line][1:]]
    return _Layout(separator, line, header, [row for row in rows[line + 1 :] if any(row)])


def _distinct(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, name in enumerate(header, 1):
        name = name or f"column {number}"
        while name in names:
            name += f" ({number})"
        names[name] = None
    return list(names)


def _ends_half_written(tail: bytes, layout: _Layout) -> bool:
    """A last line with no line break is cut if it lacks cells, or its last one lacks part of its number."""
    if tail.endswith((b"\n", b"\r")):
        return False
    *above, last = tail.decode("utf-8", "replace").split("\n")[-_SAMPLE_LINES:]
    cells = _cells(last, layout.separator)
    rows = [row for line in above if (row := _cells(line, layout.separator)) and row != layout.header]
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(layout.header)
    if len(cells) < width or last.count('"') % 2:
        return True
    ends = [row[-1] for row in rows if len(row) == width]
    if not cells[-1]:
        return bool(ends) and all(ends)
    lengths = [len(end) for end in ends if _NUMBER.fullmatch(end)]
    if not _NUMBER.fullmatch(cells[-1]):
        return len(lengths) == len(ends) > 0
    before = ends[-1].lower() if lengths else ""
    if cells[-1][-1] in ".," and not before.endswith((".", ",")):
        return True
    if "e-" in before and re.fullmatch(r"-?[1-9]([.,]\d+)?(e-0)?", cells[-1], re.IGNORECASE):
        return True  # 1.25e-05 without its exponent
    return len(lengths) >= 5 and len(cells[-1]) < min(lengths)


def _has_decimal_commas(layout: _Layout) -> bool:
    """ "0,5" can only be a decimal. "1,500" is one too, unless points are, or commas separate the cells."""
    cells = [cell for row in layout.sample for cell in row]
    commas = [cell for cell in cells if "," in cell and _WITH_COMMA.fullmatch(cell)]
    if not all(re.match(_GROUPED.format(group=",", decimal="."), cell) for cell in commas):
        return True
    return bool(commas) and layout.separator != "," and not any(map(_WITH_POINT.fullmatch, cells))


def _with_decimal_points(cells: pl.Series, decimal_comma: bool) -> pl.Series:
    """Text cells with the marks between thousands taken out, and a point for any decimal comma."""
    if cells.dtype != pl.String or is_words(cells):
        return cells
    group, decimal = (".", ",") if decimal_comma else (",", ".")
    marks = f"{group} '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
    cells = cells.str.strip_chars()
    grouped = cells.str.contains(_GROUPED.format(group=marks, decimal=decimal)).fill_null(False)
    if grouped.any():
        cells = cells.str.replace_all(f"[{marks}]", "").zip_with(grouped, cells)
    return cells.str.replace(r"^([-+\u2212]?\d*),(\d)", "${1}.${2}") if decimal_comma else cells
