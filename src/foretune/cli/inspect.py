"""`foretune inspect`: what a log holds, and how it was read."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foretune.cli.output import format_table, print_json
from foretune.messages import printable

if TYPE_CHECKING:
    from foretune.logs import Log

_COLUMNS = ("metric", "kind", "points", "first", "last", "lowest", "highest", "not finite")


def inspect(
    log: Annotated[Path, typer.Argument(help="A log file, or a folder of runs.")],
    run: Annotated[str | None, typer.Option(help="Only the run of this name.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """List the runs, metrics, rate and horizon that foretune finds in a log.

    Example: foretune inspect out/trainer_state.json
    """
    from foretune.logs import open_log, open_logs

    runs = [_describe(found) for found in (open_logs(log) if run is None else [open_log(log, run)])]
    if as_json:
        print_json({"runs": runs})
    else:
        print("\n\n".join(map(_as_text, runs)))


def _describe(log: "Log") -> dict[str, Any]:
    import numpy as np

    from foretune.logs.names import kind_of

    curve, metrics = log.curve, {}
    for name in dict.fromkeys([*curve.metric_names, *log.sources.values()]):
        values = curve.series(name)[1]
        finite = values[np.isfinite(values)]
        metrics[name] = {
            "kind": kind_of(name),
            "points": len(values),
            "first": values[0] if len(values) else None,
            "last": values[-1] if len(values) else None,
            "lowest": finite.min() if len(finite) else None,
            "highest": finite.max() if len(finite) else None,
            "not_finite": len(values) - len(finite),
        }
    return {
        "name": curve.name,
        "format": log.format,
        "step_column": log.counter,
        "points": len(curve),
        "first_step": curve.steps[0] if len(curve) else 0,
        "last_step": curve.last_step,
        "horizon": curve.horizon,
        "controls": log.sources,
        "metrics": metrics,
        "notes": log.notes,
    }


def _as_text(run: dict[str, Any]) -> str:
    counted = f"column {run['step_column']!r}" if run["step_column"] else "no step column: rows count from 1"
    controls = ", ".join(f"{control} from {source!r}" for control, source in run["controls"].items())
    lines = [
        f"{run['name']} ({run['format']})",
        f"Steps: {run['points']:,} from {run['first_step']:,} to {run['last_step']:,} ({counted})",
        f"Horizon: {run['horizon']:,}" if run["horizon"] else "Horizon: not in the log",
        f"Controls: {controls or 'none in the log'}",
        *(f"Note: {note}" for note in run["notes"]),
    ]
    rows = [
        [name, *(f"{cell:.5g}" if isinstance(cell, float) else cell or "" for cell in facts.values())]
        for name, facts in run["metrics"].items()
    ]
    return "\n".join([*map(printable, lines), "", format_table(_COLUMNS, rows)])
