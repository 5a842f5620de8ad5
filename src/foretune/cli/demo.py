"""`foretune demo`: the whole job of `foretune learn` on MNIST-1D, with a picture at the end."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from foretune.cli.learn import print_summary, stages
from foretune.cli.output import print_json


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the results.")] = Path("foretune-demo"),
    runs: Annotated[int, typer.Option(help="Real runs in all.")] = 160,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same search.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Learn a schedule for a small real network, offline, in under a minute.

    Example: foretune demo
    """
    print("Learning the rate, decay and momentum of an MLP on MNIST-1D.", file=sys.stderr, flush=True)
    from foretune.learning import job
    from foretune.plots import terminal
    from foretune.tasks import load_task

    with stages(announce=True) as progress:
        options = job.Options(out=out, runs=runs, seed=seed, progress=progress)
        summary = job.run_task(load_task("mnist1d"), None, options)
    if as_json:
        print_json(summary)
        return
    table = json.loads(Path(summary["files"]["schedule"]).read_text())
    marks = terminal.UNICODE_BARS if terminal.is_unicode(sys.stdout) else terminal.ASCII_BARS
    print(f"\n{terminal.draw_schedule(table, marks)}\n")
    print_summary(summary)
    print(f"\nThe whole picture: {Path(summary['files']['report']).resolve().as_uri()}")
