"""`foretune forecast`: where a run will end, from its log."""

import gc
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foretune.cli.output import print_json
from foretune.cli.sources import read_curves
from foretune.errors import UsageError

if TYPE_CHECKING:
    from foretune.logs import Log
    from foretune.records.protocols import Forecaster, Schedule

EXAMPLE = Path(__file__).with_name("half_a_run.csv")


def forecast(
    log: Annotated[
        Path | None, typer.Argument(help="A log file, a program's saved output, or a run's folder.")
    ] = None,
    example: Annotated[
        bool, typer.Option("--example", help="Forecast a half-finished run that comes with foretune.")
    ] = False,
    metric: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="By default the validation loss. Repeat it for several."),
    ] = None,
    until: Annotated[
        float | None, typer.Option(help="The step to forecast to. By default the log's.")
    ] = None,
    schedule: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME|FILE",
            help="keep, decay-now, decay-later, halve, or a file with columns step and lr. "
            "The forecast follows the first; each file also joins the table of schedules.",
        ),
    ] = None,
    target: Annotated[float | None, typer.Option(help="Give the chance of reaching this, and when.")] = None,
    compare: Annotated[
        bool, typer.Option(help="Compare schedules, and find when to start the decay.")
    ] = True,
    backtests: Annotated[
        int, typer.Option(min=0, max=20, help="From how many earlier points to forecast the latest value.")
    ] = 1,
    context: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Other runs of the same task: logs, a folder or a study."),
    ] = None,
    run: Annotated[str | None, typer.Option(help="Which run, where the log holds several.")] = None,
    maximize: Annotated[
        bool | None, typer.Option("--maximize/--minimize", help="By default, as the metric's name suggests.")
    ] = None,
    level: Annotated[float, typer.Option(help="The share of futures that an interval holds.")] = 0.9,
    plot: Annotated[Path | None, typer.Option(help="Also write a .png, .svg, .pdf or .html file.")] = None,
    follow: Annotated[bool, typer.Option("--follow", help="Forecast again whenever the log grows.")] = False,
    every: Annotated[float, typer.Option(min=0.01, help="Seconds between looks, with --follow.")] = 2,
    forecaster: Annotated[Path | None, typer.Option(help="A folder that `foretune fine-tune` wrote.")] = None,
    samples: Annotated[int, typer.Option(help="How many futures to sample.")] = 1000,
    seed: Annotated[int, typer.Option(help="The seed of the samples.")] = 0,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON; with --follow, a line each time.")
    ] = False,
) -> None:
    """Forecast a training run from its log: where it will end, and what another schedule would give.

    Example: foretune forecast out/trainer_state.json --metric eval_loss --until 50000 --target 1.9
    """
    if example == (log is not None):
        raise UsageError("give either the path of a log, or --example for one that comes with foretune")
    path = log or EXAMPLE

    from foretune.cli.forecast_answers import answer
    from foretune.cli.forecast_follow import follow_log
    from foretune.cli.forecast_report import print_report, save_report
    from foretune.forecasting.answers import future as answers
    from foretune.forecasting.answers.estimate import tails
    from foretune.logs import open_log
    from foretune.plots.forecast import check_path

    tails(level)
    if plot is not None:
        check_path(plot)
    if target is not None and len(metric or ()) > 1:
        raise UsageError("--target belongs to one metric: give a single --metric with it")
    schedules = {name: _schedule(name) for name in schedule or ()}
    files = {name: table for name, table in schedules.items() if not isinstance(table, str)}
    others = read_curves(context or ())
    model = None if forecaster is None else _load(forecaster)
    shares = [(count + 1) / (backtests + 1) for count in range(backtests)]

    def tell(found: "Log") -> bool:
        """Print the forecasts, and say whether the run has diverged."""
        followed = next(iter(schedules.values()), None)
        names: Sequence[str | None] = metric or [None]
        futures = [
            answers.forecast(found.curve, name, until, followed, others, seed, maximize, samples, model)
            for name in names
        ]
        results = [answer(each, level, target, files if compare else None, shares) for each in futures]
        if plot is not None:
            save_report(plot, futures, results)
        if as_json:
            result = {"run": futures[0].question.curve.name, "notes": found.notes, "forecasts": results}
            print_json(result, indent=None if follow else 2)
        else:
            if follow and sys.stdout.isatty():
                print("\x1b[H\x1b[2J", end="")
            print_report(futures, results, found.notes)
        return any(result["diverged_at"] is not None for result in results)

    if follow:
        follow_log(path, lambda: open_log(path, run), tell, until, every)
    else:
        with _no_collection():
            tell(open_log(path, run))


@contextmanager
def _no_collection() -> Iterator[None]:
    """Importing PyTorch makes only objects that last, and searching them for garbage is slow."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _load(folder: Path) -> "Forecaster":
    from foretune.forecasting.pretrained.model import PretrainedForecaster

    return PretrainedForecaster.load(folder)


def _schedule(name: str) -> "Schedule | str":
    from foretune.forecasting.answers.comparison import CHANGES
    from foretune.logs.schedule_file import read_schedule
    from foretune.schedules import Table

    if (change := name.replace("-", " ")) in CHANGES:
        return change
    if not Path(name).is_file():
        choices = ", ".join(change.replace(" ", "-") for change in CHANGES)
        raise UsageError(f"--schedule {name} is not a file, nor one of {choices}")
    steps, controls = read_schedule(Path(name))
    return Table(steps, **controls)
