"""`foretune export`: a stored study or a folder of logs as CSV, JSON, Parquet or an HTML report."""

import contextlib
import enum
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foretune.cli.output import print_json
from foretune.cli.show import Name, Source
from foretune.errors import UsageError
from foretune.messages import printable

if TYPE_CHECKING:
    from foretune.records.curve import Curve
    from foretune.store.ledger import Ledger
    from foretune.views.sources import Source as Place


class Format(enum.StrEnum):
    CSV = "csv"
    JSON = "json"
    PARQUET = "parquet"
    HTML = "html"


_BINARY = (Format.PARQUET, Format.HTML)


def export(
    store: Source,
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
    """Write the trials, the curves, or one trial's schedule, as a table or as JSON; or an HTML report.

    Example: foretune export runs.db --out trials.csv, or with the figures: --out report.html
    """
    from foretune.views.sources import open_source

    format = Format.JSON if json else format or _format_of(out)
    if out is None and format in _BINARY:
        raise UsageError(f"{format} is not for a terminal; name a file with --out")
    if curves and schedule is not None:
        raise UsageError("--curves and --schedule ask for different tables; pass one of them")
    if format is Format.HTML and (curves or schedule is not None):
        raise UsageError(
            "--curves and --schedule ask for a table; write it to a .csv, .json or .parquet file"
        )
    source = open_source(store)
    if out is not None and out.exists():
        if Path(source.label).exists() and out.samefile(source.label):
            raise UsageError(f"{out} is the store itself; name another file")
        if not force:
            raise UsageError(f"{out} exists; name another file, or pass --force to replace it")
    content = _content(source, name, format, curves, schedule)
    if out is None:
        _write(content, format, sys.stdout)
        return
    with out.open("wb") if format in _BINARY else out.open("w", encoding="utf-8", newline="") as file:
        _write(content, format, file)


def _content(source: "Place", name: str | None, format: Format, curves: bool, schedule: str | None) -> Any:
    from foretune.store.journal import existing_name

    view = source.look(existing_name(source.names, name, source.label))
    if view.of_logs and not view.trials:
        raise UsageError(view.notes[0] if view.notes else f"{source.label} holds no training log")
    for note in view.notes:
        print(f"foretune: {printable(note)}", file=sys.stderr)
    if format is Format.HTML:
        from foretune.views.figures import Options
        from foretune.views.report import report

        return report(view, Options())
    return (
        _trials(view.ledger, format, curves) if schedule is None else _schedule(view.ledger, format, schedule)
    )


def _format_of(out: Path | None) -> Format:
    try:
        return Format.CSV if out is None else Format(out.suffix.lower().removeprefix("."))
    except ValueError:
        raise UsageError(
            f"{out} does not end in .csv, .json, .parquet or .html; rename it, or pass --format"
        ) from None


def _trials(ledger: "Ledger", format: Format, curves: bool) -> Any:
    from foretune.study import results, tables

    if format is not Format.JSON:
        return tables.point_table(ledger.trials) if curves else tables.trial_table(ledger)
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
        from foretune.logs.spreadsheet import as_csv

        file.write(content if format is Format.HTML else as_csv(content))


def _curve(curve: "Curve") -> dict[str, Any]:
    return {"steps": curve.steps, "metrics": curve.metrics, "controls": curve.controls}
