"""CSV that is safe to open in a spreadsheet."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

_FORMULA = r"^(\s*[=+\-@]|[\t\r\n])"  # what a spreadsheet would evaluate


def as_csv(table: "pl.DataFrame") -> str:
    """With an apostrophe before each name and text that a spreadsheet would take for a formula."""
    import polars as pl

    guard = pl.col(pl.String).str.replace(_FORMULA, "'${1}")
    header = pl.DataFrame([table.columns], orient="row")
    return "".join(part.with_columns(guard).write_csv(include_header=False) for part in (header, table))
