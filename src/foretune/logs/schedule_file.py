"""A schedule in a file: any table that the readers take, with a column of steps and one of rates."""

from pathlib import Path

from foretune.errors import UsageError
from foretune.logs.names import counters_among
from foretune.logs.reading import refusing
from foretune.logs.runs import controls_among
from foretune.records.curve import Floats


def read_schedule(path: Path) -> tuple[Floats, dict[str, Floats]]:
    """The steps and controls, row for row: unlike in a log, a step given twice is a jump."""
    import polars as pl

    from foretune.logs.sheet import as_numbers
    from foretune.logs.sources import read_file

    with refusing(path):
        columns = {c.name: cells for c in read_file(path).rows if (cells := as_numbers(c)) is not None}
        counters = counters_among(columns)
        sources = controls_among({name: cells.to_numpy() for name, cells in columns.items()})
        if not counters or not sources:
            raise UsageError("a schedule needs a column `step` and a column `lr`")
        rows = pl.DataFrame(
            {"step": columns[counters[0]]} | {c: columns[name] for c, name in sources.items()}
        )
        rows = rows.drop_nulls()
    return rows["step"].to_numpy(), {control: rows[control].to_numpy() for control in sources}
