"""What every reader returns, a sheet of rows in the order written, and the limits on its size."""

import re
from dataclasses import dataclass, replace

import polars as pl

from foretune.errors import UsageError

MAX_CELLS = 100_000_000
MAX_COLUMNS = 20_000

_NUMBER = (
    r"(?i)^(?:tensor\(|np\.float\d+\()?\[?\s*"
    r"([-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf(?:inity)?))"
    r"\s*(?:%|[\])]+|, .*[\])])?$"
)
_LIKE_A_NUMBER = r"(?i)^\W*(tensor|np\.|nan|inf|[\d.,'\s]+(e[-+]?\d+)?\W*$)"
_BLANKS = ["", "na", "n/a", "#n/a", "none", "null", "-", "--"]


@dataclass(frozen=True)
class Sheet:
    rows: pl.DataFrame
    format: str
    horizon: float | None = None
    epochs: float | None = None  # the horizon, where the log states it in epochs
    notes: tuple[str, ...] = ()


def with_settings(sheet: Sheet, settings: str) -> Sheet:
    """Take the horizon from the settings of OpenMMLab (Python) or Ultralytics (YAML), read as plain text."""
    stated = dict(re.findall(r"(?m)(\bmax_iters|\bmax_epochs|^epochs)(?: ?= ?|: )(\d{1,15})\b", settings))
    steps, epochs = stated.get("max_iters"), stated.get("max_epochs") or stated.get("epochs")
    return replace(sheet, horizon=int(steps) if steps else None, epochs=int(epochs) if epochs else None)


def check_size(rows: int, columns: int) -> None:
    """Refuse a table that is small on disk, being sparse or compressed, and too large in memory."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise UsageError(
            f"{rows:,} rows of {columns:,} columns pass the limit of {MAX_CELLS:,} cells or "
            f"{MAX_COLUMNS:,} columns: keep fewer rows or columns"
        )


def is_blank(cells: pl.Series) -> pl.Series:
    if cells.dtype != pl.String:
        return cells.is_null()
    return cells.str.strip_chars().str.to_lowercase().is_in(_BLANKS).fill_null(True)


def is_words(cells: pl.Series) -> bool:
    """Whether a sample of a column of text shows that it is not worth parsing, as with dates or names."""
    sample = cells.gather_every(len(cells) // 100 + 1)
    sample = sample.filter(~is_blank(sample))
    return len(sample) > 20 and not sample.str.contains(_LIKE_A_NUMBER).any()


def as_numbers(cells: pl.Series) -> pl.Series | None:
    """A column as floats, or None if it is not mostly numbers. "81%" and "tensor(0.5)" are numbers."""
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64)
    if cells.dtype != pl.String or is_words(cells):
        return None
    numbers = cells.cast(pl.Float64, strict=False)
    unread = (numbers.is_null() & cells.is_not_null()).arg_true()
    if not len(unread):
        return numbers
    texts = cells.gather(unread).str.strip_chars().str.replace_all("\N{MINUS SIGN}", "-", literal=True)
    wrapped = texts.str.extract(_NUMBER).cast(pl.Float64, strict=False)
    numbers = numbers.scatter(unread, wrapped)
    words = int((wrapped.is_null() & ~is_blank(texts)).sum())
    return numbers if numbers.count() >= words else None
