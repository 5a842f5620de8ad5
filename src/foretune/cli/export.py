"""`foretune export`: a stored study as CSV, JSON or Parquet."""

import contextlib
import enum
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foretune.cli.output import print_json
from foretune.cli.show import Name, Store
from foretune.errors import UsageError

if TYPE_CHECKING:
    import polars as pl

    from foretune.records.curve import Curve
    from foretune.store.ledger import Ledger

_FORMULA = r"^(\s*[=+\-@]|[\t\r\n])"  # what a spreadsheet would evaluate


class Format(enum.StrEnum):
    CSV = "csv"
    JSON = "json"
    PARQUET = "parquet"


def export(
    store: Store,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A file to write; else standard output.")
    ] = None,
    name: Name = None,
    format: Annotated[Format | None, typer.Option(help="By default the file's ending, or else CSV.")] = None,
    curves: Annotated[bool, typer.Option("--curves", help="Every point of every curve.")] = False,
    schedule: Annotated[
        str | None,
        typer.Option(
            metavar="TRIAL", help="The controls of this trial (a number, or 'best') and its ancestors."
        ),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a study's trials, its curves, or one trial's schedule, as a table or as JSON.

    Example: foretune export runs.db --out trials.csv
    """
    from foretune.store.reading import read_study

    format = Format.JSON if json else format or _format_of(out)
    if out is None and format is Format.PARQUET:
        raise UsageError("Parquet is not text; name a file with --out")
    if curves and schedule is not None:
        raise UsageError("--curves and --schedule ask for different tables; pass one of them")
    ledger = read_study(store, name)
    content = _trials(ledger, format, curves) if schedule is None else _schedule(ledger, format, schedule)
    if out is None:
        _write(content, format, sys.stdout)
        return
    if out.exists():
        if Path(store).exists() and out.samefile(store):
            raise UsageError(f"{out} is the store itself; name another file")
        if not force:
            raise UsageError(f"{out} exists; name another file, or pass --force to replace it")
    with out.open("wb") if format is Format.PARQUET else out.open("w", encoding="utf-8", newline="") as file:
        _write(content, format, file)


def _format_of(out: Path | None) -> Format:
    try:
        return Format.CSV if out is None else Format(out.suffix.lower().removeprefix("."))
    except ValueError:
        raise UsageError(
            f"{out} does not end in .csv, .json or .parquet; rename it, or pass --format"
        ) from None


def _trials(ledger: "Ledger", format: Format, curves: bool) -> Any:
    from foretune.study import results

    if format is not Format.JSON:
        return results.point_table(ledger.trials) if curves else results.trial_table(ledger)
    return [
        results.as_data(ledger, trial) | ({"curve": _curve(trial.curve)} if curves else {})
        for trial in ledger.trials
    ]


def _schedule(ledger: "Ledger", format: Format, which: str) -> Any:
    import polars as pl

    from foretune.study import ancestry

    is_number = which.isdecimal() and int(which) < len(ledger.trials)
    trial = ledger.trials[int(which)] if is_number else ledger.best if which == "best" else None
    if trial is None:
        raise UsageError(
            f"there is no trial {which!r}; --schedule takes a number below {len(ledger.trials)}, "
            "or 'best' once a trial is complete"
        )
    table = ancestry.schedule(ledger, trial)
    if format is Format.JSON:
        return {"steps": table.steps, **table.controls}  # the arguments of `Table`
    return pl.DataFrame({"step": table.steps, **table.controls})


def _write(content: Any, format: Format, file: Any) -> None:
    if format is Format.JSON:
        with contextlib.redirect_stdout(file):
            print_json(content, indent=None)
    elif format is Format.PARQUET:
        content.write_parquet(file)
    else:
        file.write(_as_text(content))


def _curve(curve: "Curve") -> dict[str, Any]:
    return {"steps": curve.steps, "metrics": curve.metrics, "controls": curve.controls}


def _as_text(table: "pl.DataFrame") -> str:
    """CSV with an apostrophe before each name and text that a spreadsheet would take for a formula."""
    import polars as pl

    guard = pl.col(pl.String).str.replace(_FORMULA, "'${1}")
    header = pl.DataFrame([table.columns], orient="row")
    return "".join(part.with_columns(guard).write_csv(include_header=False) for part in (header, table))
