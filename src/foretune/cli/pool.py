"""`foretune pool`: export the curves of studies and logs for sharing."""

from pathlib import Path
from typing import Annotated

import typer

from foretune.cli.output import print_json
from foretune.cli.sources import Name, Sources, read_curves
from foretune.errors import UsageError


def pool(
    sources: Sources,
    out: Annotated[Path, typer.Option(help="A .parquet or .csv file to write.")],
    keep: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also keep this metric, under its own name.")
    ] = None,
    name: Name = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Export curves for sharing: numbers only, with no config, run name, path or time.

    Example: foretune pool runs.db old_logs/ --out pool.parquet
    """
    from foretune.logs.pool import write_pool

    if out.exists() and not force:
        raise UsageError(f"{out} exists: name another file, or pass --force to replace it")
    curves = read_curves(sources, name)
    written = write_pool(curves, out, keep or ())
    if as_json:
        print_json({"runs": written, "left_out": len(curves) - written, "out": str(out)})
    else:
        print(f"Wrote {written} of {len(curves)} run(s) to {out}. To check it: foretune inspect {out}")
