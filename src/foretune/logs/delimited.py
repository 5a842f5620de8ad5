"""Delimited text: finds the separator, the header and the decimal mark, and leaves the parsing to Polars."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

import polars as pl

from foretune.errors import UsageError
from foretune.logs.sheet import Sheet, check_size

_SEPARATORS = "\t;,| "  # in order of precedence: a comma may also be a decimal mark
_SAMPLE_LINES = 200
_SAMPLE_BYTES = 2**21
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


def read_delimited(data: bytes) -> Sheet:
    layout = _find_layout(data)
    notes: tuple[str, ...] = ()
    if _ends_half_written(data, layout):
        data, notes = data[: data.rfind(b"\n") + 1], ("left out a half-written last line",)
    names = _distinct(layout.header)
    if len(data) * len(names) > 10**9:  # only then can short lines add up to too many cells
        check_size(data.count(b"\n"), len(names))
    decimal_comma = _has_decimal_commas(layout)

    def parse(schema: dict[str, type[pl.DataType]]) -> pl.DataFrame:
        return pl.read_csv(
            data,
            separator=layout.separator,
            skip_lines=layout.header_line + 1,
            has_header=False,
            schema=schema,
            comment_prefix="#",
            encoding="utf8-lossy",
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
            raise_if_empty=False,
        )

    columns = [[row[i] for row in layout.sample if i < len(row) and row[i]] for i in range(len(names))]
    plain = [not decimal_comma and all(map(_NUMBER.fullmatch, cells)) for cells in columns]
    try:
        rows = parse({name: pl.Float64 if ok else pl.String for name, ok in zip(names, plain, strict=True)})
    except pl.exceptions.ComputeError:  # words among the numbers further down, such as a repeated header
        rows = parse(dict.fromkeys(names, pl.String))
    rows = rows.select(_with_decimal_points(column, decimal_comma) for column in rows)
    return Sheet(rows, {"\t": "TSV"}.get(layout.separator, "CSV"), notes=notes)


def _cells(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
    except csv.Error:
        return []


def _find_layout(data: bytes) -> _Layout:
    """The header is the first line of words that is as wide as the rows of numbers below it."""
    lines = data[:_SAMPLE_BYTES].decode("utf-8-sig", "replace").split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    layouts = [layout for separator in _SEPARATORS if (layout := _layout_with(lines, separator))]
    if not layouts:
        raise UsageError("found no line of column names with numbers below it: is this a training log?")
    return max(layouts, key=lambda layout: len(layout.header) > 1)


def _layout_with(lines: list[str], separator: str) -> _Layout | None:
    rows = [_cells(line, separator) for line in lines]
    header_line, widest = -1, 0
    for number, row in enumerate(rows):
        filled = [cell for cell in row if cell]
        numbers = sum(bool(_NUMBER.fullmatch(cell)) for cell in filled)
        if not numbers:
            if filled and len(filled) >= widest - 1 and (len(filled) > 1 or widest <= 1):
                header_line, widest = number, len(filled)
            continue
        if header_line < 0 or lines[number].startswith("#"):
            continue
        sample = [row for row in rows[number:] if any(row)]
        header = rows[header_line]
        usual_width = Counter(map(len, sample)).most_common(1)[0][0]
        if abs(len(header) - usual_width) <= (len(header) > 1) or 1 < usual_width < widest:
            return _Layout(separator, header_line, [header[0].lstrip("# "), *header[1:]], sample)
    return None


def _distinct(header: list[str]) -> list[str]:
    names: dict[str, None] = {}
    for number, name in enumerate(header, 1):
        name = name or f"column {number}"
        while name in names:
            name += f" ({number})"
        names[name] = None
    return list(names)


def _ends_half_written(data: bytes, layout: _Layout) -> bool:
    """A last line with no line break is cut if it lacks cells, or its last one is shorter than any above."""
    if data.endswith((b"\n", b"\r")):
        return False
    *above, last = data[-_SAMPLE_BYTES // 8 :].decode("utf-8", "replace").split("\n")[-_SAMPLE_LINES:]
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
    if cells.dtype != pl.String:
        return cells
    group, decimal = (".", ",") if decimal_comma else (",", ".")
    marks = f"{group} '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
    cells = cells.str.strip_chars()
    grouped = cells.str.contains(_GROUPED.format(group=marks, decimal=decimal)).fill_null(False)
    if grouped.any():
        cells = cells.str.replace_all(f"[{marks}]", "").zip_with(grouped, cells)
    return cells.str.replace(r"^([-+\u2212]?\d*),(\d)", "${1}.${2}") if decimal_comma else cells
