"""`foretune forecast`: where a run will end, from its log."""

import gc
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foretune.cli.output import format_table, print_json
from foretune.errors import UsageError
from foretune.messages import printable

if TYPE_CHECKING:
    from foretune.forecasting.answers.future import Future
    from foretune.logs import Log
    from foretune.records.protocols import Schedule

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
        list[Path] | None,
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

    from foretune.cli import forecast_report as report
    from foretune.cli.fine_tune import load_forecaster, read_curves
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
    others = [curve for path in context or () for curve in read_curves(path)]
    model = None if forecaster is None else load_forecaster(forecaster)
    shares = [(count + 1) / (backtests + 1) for count in range(backtests)]

    def tell(found: "Log") -> bool:
        """Print the forecasts, and say whether the run has diverged."""
        followed = next(iter(schedules.values()), None)
        names: Sequence[str | None] = metric or [None]
        futures = [
            answers.forecast(found.curve, name, until, followed, others, seed, maximize, samples, model)
            for name in names
        ]
        results = [report.answer(each, level, target, files if compare else None, shares) for each in futures]
        if plot is not None:
            _save(plot, futures, results)
        if as_json:
            result = {"run": futures[0].question.curve.name, "notes": found.notes, "forecasts": results}
            print_json(result, indent=None if follow else 2)
        else:
            if follow and sys.stdout.isatty():
                print("\x1b[H\x1b[2J", end="")
            _print(futures, results, found.notes)
        return any(result["diverged_at"] is not None for result in results)

    if follow:
        _follow(path, lambda: open_log(path, run), tell, until, every)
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


def _print(futures: "Sequence[Future]", results: Sequence[dict[str, Any]], notes: Sequence[str]) -> None:
    from foretune.cli.forecast_report import as_parts, headline
    from foretune.plots import terminal
    from foretune.plots.style import Heading, Table

    marks = terminal.UNICODE if (sys.stdout.encoding or "").lower().startswith("utf") else terminal.ASCII
    width = min(shutil.get_terminal_size().columns, 100)

    def paragraph(text: str) -> str:
        """A terminal would break lines inside words. In a pipe each stays whole, to be searched."""
        text = printable(text)
        return (
            textwrap.fill(text, width, subsequent_indent="  ", break_on_hyphens=False) if on_screen else text
        )

    on_screen, lines = sys.stdout.isatty(), []
    for future, result in zip(futures, results, strict=True):
        lines += [printable(headline(result)), ""]
        if len(future.question.seen[0]):
            lines += [terminal.draw(future.fan(result["level"]), width, marks=marks), ""]
        for part in as_parts(result):
            if isinstance(part, Table):
                lines.append(format_table(part.header, part.rows))
            else:
                lines += ["", paragraph(part.text)] if isinstance(part, Heading) else [paragraph(part)]
        lines.append("")
    lines += [paragraph(f"Note on the log: {note}.") for note in notes]
    print("\n".join(lines).rstrip(), flush=True)


def _save(path: Path, futures: "Sequence[Future]", results: Sequence[dict[str, Any]]) -> None:
    from foretune.cli.forecast_report import as_parts, headline
    from foretune.plots.forecast import draw, save
    from foretune.plots.style import Heading

    figure = draw([future.fan(results[0]["level"]) for future in futures])
    text = [part for result in results for part in (Heading(headline(result)), *as_parts(result))]
    save(figure, path, f"Forecast of {futures[0].question.curve.name}", text)


def _follow(
    path: Path, read: "Callable[[], Log]", tell: "Callable[[Log], bool]", until: float | None, every: float
) -> None:
    """Until the run reaches its horizon or diverges, or Ctrl-C. It waits for a log that is not ready."""
    if not path.exists():
        read()  # refuses it: a misspelt name would be waited for in vain
    state, told, complaint = None, None, None
    try:
        while True:
            try:
                if state != (state := _state(path)) and told != (told := _latest(found := read())):
                    end = until or found.curve.horizon
                    if end and found.curve.last_step >= end:
                        print(f"The run has reached step {end:,.10g}.", file=sys.stderr)
                        return
                    if tell(found):
                        return
            except (UsageError, FileNotFoundError) as error:
                if complaint != (complaint := str(error)):
                    print(f"foretune: waiting, since {printable(complaint)}", file=sys.stderr)
            time.sleep(every)
    except KeyboardInterrupt:
        return


def _latest(log: "Log") -> str:
    """Changes with each new measurement, but not when a checkpoint or a plot appears in the run's folder."""
    return repr([log.curve.last_step, *map(log.curve.last, log.curve.metric_names)])


def _state(path: Path) -> list[tuple[int, int]]:
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    # SQLite may write to a journal beside the database, and leave the database itself unchanged.
    files += [journal] if (journal := Path(f"{path}-wal")).exists() else []
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
