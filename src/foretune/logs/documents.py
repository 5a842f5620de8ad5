"""JSON: one record a line, or one document that holds a list of records or a list for each metric."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from foretune.errors import UsageError
from foretune.logs.content import Content
from foretune.logs.names import leaves
from foretune.logs.sheet import MAX_CELLS, Sheet, check_size, with_settings

_SAMPLE_LINES = 200
_LARGE = 2**20  # from this many bytes on, Polars parses what it can


def read_json(content: Content) -> Sheet:
    if content.size > _LARGE:
        quickly = _parse_trainer_state if b'"log_history"' in content.head else _parse_flat_lines
        if (sheet := quickly(content)) is not None:
            return sheet
    text = content.read().decode("utf-8-sig", "replace")
    try:
        return _from_document(json.loads(text))
    except (json.JSONDecodeError, RecursionError) as error:
        if re.match(r"\s*(\[\s*\{|\{\s*\n)|(?s:.*)\"log_history\"", text[:_LARGE]):
            raise UsageError(
                f"the JSON is broken or still being written ({error}): mend it, or try again"
            ) from error
    return _from_lines(text)


def _parse_trainer_state(content: Content) -> Sheet | None:
    """As `_parse_flat_lines`, for the one kind of document that grows large."""
    try:
        with content.open() as stream:
            state = pl.read_json(stream, infer_schema_length=None)
        rows = state["log_history"][0].struct.unnest()
    except (pl.exceptions.PolarsError, AttributeError):
        return None
    if any(column.dtype.is_nested() for column in rows):
        return None
    return _trainer_state(rows, state["max_steps"][0] if "max_steps" in state else None)


def _trainer_state(rows: pl.DataFrame, max_steps: object) -> Sheet:
    stated = re.fullmatch(r"[1-9]\d{0,15}(\.0)?", str(max_steps))
    return Sheet(rows, "Trainer state", float(stated[0]) if stated else None)


def _parse_flat_lines(content: Content) -> Sheet | None:
    """The quick way through a large log, or None where it needs Python's more lenient parser."""
    if not content.tail.endswith((b"\n", b"}")):
        content = content.without_last_line()
    first, last = content.head.split(b"\n", _SAMPLE_LINES)[:-1], content.tail.rsplit(b"\n", _SAMPLE_LINES)[1:]
    try:
        sample = [json.loads(line) for line in first + last if line.strip()]
        kinds = {key: type(value) for record in sample for key, value in record.items() if value is not None}
    except (ValueError, AttributeError, RecursionError):
        return None
    if not kinds or {dict, list} & set(kinds.values()) or any(key != key.strip() for key in kinds):
        return None
    if content.size * len(kinds) > 10 * MAX_CELLS:
        check_size(content.count("\n"), len(kinds))
    types = {key: {str: pl.String, bool: pl.Boolean}.get(kind, pl.Float64) for key, kind in kinds.items()}
    try:
        with content.open() as stream:  # not by name, which Polars would take for a pattern
            rows = pl.read_ndjson(stream, schema=types)
    except pl.exceptions.PolarsError:
        return None
    # Polars skips keys that the sample lacked. Each key has a colon, so counting colons shows whether it did.
    expected = sum(column.count() * (1 + column.name.count(":")) for column in rows)
    expected += sum(int(c.str.count_matches(":", literal=True).sum()) for c in rows if c.dtype == pl.String)
    surplus = content.count(":") - expected
    return Sheet(rows, "JSON Lines") if not surplus or surplus == content.read().count(b"null") else None


def _from_lines(text: str) -> Sheet:
    broken: list[int] = []
    settings: dict[str, Any] = {}

    def records() -> Iterator[Mapping[str, Any]]:
        for number, line in enumerate(text.split("\n"), 1):
            try:
                record = json.loads(line) if line.strip() else None
            except (ValueError, RecursionError):
                broken.append(number)
                continue
            if isinstance(record, dict) and "env_info" in record:  # MMCV opens with its settings
                settings.update(record)
            elif isinstance(record, dict):
                yield record

    rows = table_of(records())
    notes = (
        (f"left out {len(broken)} line(s) that are not whole JSON, from line {broken[0]}",) if broken else ()
    )
    return with_settings(Sheet(rows, "JSON Lines", notes=notes), str(settings.get("config")))


def _from_document(document: Any) -> Sheet:
    if isinstance(document, list):
        return Sheet(table_of(item for item in document if isinstance(item, dict)), "JSON")
    if not isinstance(document, dict):
        raise UsageError("the JSON holds no records: is this a training log?")
    lists = {name: value for name, value in document.items() if isinstance(value, list) and value}
    histories = {name: value for name, value in lists.items() if isinstance(value[0], dict)}
    if histories:
        name = (
            "log_history" if "log_history" in histories else max(histories, key=lambda n: len(histories[n]))
        )
        rows = table_of(item for item in histories[name] if isinstance(item, dict))
        return (
            _trainer_state(rows, document.get("max_steps")) if name == "log_history" else Sheet(rows, "JSON")
        )
    if lists and not any(isinstance(document.get(name), int) for name in ("step", "epoch")):
        length = max(map(len, lists.values()))  # as Keras' History.history
        columns = {name: values for name, values in lists.items() if len(values) == length}
        left_out = tuple(
            f"left out {name!r}, which is shorter than the rest" for name in lists if name not in columns
        )
        records = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
        return Sheet(table_of(records), "JSON", notes=left_out)
    return Sheet(table_of([document]), "JSON Lines")


def table_of(records: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    columns: dict[str, tuple[list[int], list[Any]]] = {}
    length = 0
    for record in records:
        for name, value in leaves(record):
            if (column := columns.get(name)) is None:
                column = columns[name] = ([], [])
                check_size(length, len(columns))
            column[0].append(length)
            column[1].append(value)
        length += 1
    check_size(length, len(columns))
    return pl.DataFrame({name: _spread(rows, values, length) for name, (rows, values) in columns.items()})


def _spread(rows: list[int], values: list[Any], length: int) -> pl.Series:
    if any(type(value) is str for value in values):
        cells = pl.Series([str(value) for value in values], dtype=pl.String)
    else:
        cells = pl.Series(np.array(values, dtype=np.float64))
    positions = np.full(length, len(rows))
    positions[rows] = np.arange(len(rows))
    return cells.extend_constant(None, 1).gather(positions)
