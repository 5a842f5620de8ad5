"""`foretune demo`: the whole job of `foretune learn` on MNIST-1D, with a picture at the end."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import typer

from foretune.cli.learn import print_summary, stages
from foretune.cli.output import print_json

_COLUMNS, _ROWS = 60, 6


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
    from foretune.tasks import load_task

    with stages(announce=True) as progress:
        options = job.Options(out, None, runs, None, seed, "simple", False, 1, progress)
        summary = job.run_task(load_task("mnist1d"), None, options)
    if as_json:
        print_json(summary)
        return
    print(f"\n{chart(json.loads(Path(summary['files']['schedule']).read_text()))}\n")
    print_summary(summary)
    print(f"\nThe whole picture: {Path(summary['files']['report']).resolve().as_uri()}")


def chart(table: Mapping[str, Sequence[float]]) -> str:
    """Each control of an exported schedule over time, as columns of characters that rise from zero."""
    import numpy as np

    marks = " ▁▂▃▄▅▆▇█" if "utf" in (sys.stdout.encoding or "").lower() else "  ...::##"
    steps, lines = table["steps"], []
    for name in list(table)[1:]:
        values = np.interp(np.linspace(0, steps[-1], _COLUMNS), steps, table[name])
        rows = _ROWS if name == "lr" else _ROWS // 2
        eighths = np.round(8 * rows * values / (values.max() or 1)).astype(int)
        lines.append(f"{name}, from 0 to {values.max():.3g}")
        lines += ["  |" + "".join(marks[n] for n in np.clip(eighths - 8 * row, 0, 8)) for row in range(rows)][
            ::-1
        ]
    return "\n".join([*lines, f"  step 0{steps[-1] + 1:>{_COLUMNS - 5}}"])
