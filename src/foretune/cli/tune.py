"""`foretune tune`: tune a program in any language."""

import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from foretune.cli.output import print_json, quiet_stdout
from foretune.errors import UsageError
from foretune.messages import printable

if TYPE_CHECKING:
    from foretune.study import Study
    from foretune.tuning.request import Request
    from foretune.tuning.search import Tuning

_SPACE, _METRICS, _SEARCH, _RUNS, _STUDY = "Parameters", "Metrics", "Search", "Running", "Study"
_PREVIEWS = 5
_TOP = 10


class TuneCommand(TyperCommand):
    """Without `--`, the program's options are taken for foretune's, and the parser's complaint misleads."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        is_parted = any(word == "--" or word.lower().endswith(".toml") for word in args)
        try:
            return super().parse_args(ctx, args)
        except Exception as error:
            if is_parted or not hasattr(error, "format_message"):  # Typer does not export its error class
                raise
            raise UsageError(
                f"{printable(error.format_message()).rstrip('.')}; if the option is the program's, "
                "put -- before the program, as in: -- python train.py --lr {lr}"
            ) from None


def _option(panel: str, metavar: str, help: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


def tune(
    context: typer.Context,
    command: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[FILE.toml] -- PROGRAM ...",
            help="The program and its arguments, with {NAME} for a parameter's value, {--NAME} for an option "
            "or a flag, {options} or {pairs} for all others, and {folder}, {seed}, {trial} and {config}.",
        ),
    ] = None,
    params: Annotated[
        list[str] | None,
        _option(
            _SPACE,
            "NAME=RANGE",
            "log(1e-5,1), uniform(0,1), int(1,8), logint(32,512), choice(sgd,adamw) or flag; "
            "add 'if optimizer=sgd' for a condition.",
            "--param",
            "-p",
        ),
    ] = None,
    constraints: Annotated[
        list[str] | None, _option(_SPACE, "TEST", "Such as 'width % heads == 0'.", "--constraint")
    ] = None,
    start: Annotated[list[str] | None, _option(_SPACE, "NAME=VALUE", "A value for the first trial.")] = None,
    minimize: Annotated[list[str] | None, _option(_METRICS, "METRIC", "A metric to lower.")] = None,
    maximize: Annotated[list[str] | None, _option(_METRICS, "METRIC", "A metric to raise.")] = None,
    limits: Annotated[
        list[str] | None, _option(_METRICS, "TEST", "What the best must meet: 'latency<=20'.", "--limit")
    ] = None,
    log: Annotated[
        str | None, _option(_METRICS, "PATH", "Read this log of the program's, and not its output.")
    ] = None,
    counter: Annotated[str | None, _option(_METRICS, "NAME", "What counts progress, such as epoch.")] = None,
    steps: Annotated[
        int | None, _option(_METRICS, "N", "That count in a full run; by default the first runs show it.")
    ] = None,
    trials: Annotated[int | None, _option(_SEARCH, "N", "Trials in all, earlier ones included.")] = None,
    more: Annotated[int | None, _option(_SEARCH, "N", "Trials to add to those that there are.")] = None,
    budget: Annotated[float | None, _option(_SEARCH, "RUNS", "Compute in all, in full runs.")] = None,
    time: Annotated[str | None, _option(_SEARCH, "TIME", "Start no trial after this long: 8h.")] = None,
    rerun: Annotated[int | None, _option(_SEARCH, "N", "Then run the top three on N fresh seeds.")] = None,
    sampler: Annotated[str | None, _option(_SEARCH, "NAME", "auto, random, grid, tpe, gp, ...")] = None,
    stopper: Annotated[str | None, _option(_SEARCH, "NAME", "auto, none, asha, median, ...")] = None,
    false_stops: Annotated[
        float | None, _option(_SEARCH, "SHARE", "The risk of stopping a run that would win; 0.05.")
    ] = None,
    seed: Annotated[int | None, _option(_SEARCH, "N", "Fixes the configs and each {seed}.")] = None,
    workers: Annotated[int | None, _option(_RUNS, "N", "Trials at a time; 1.")] = None,
    threads: Annotated[int | None, _option(_RUNS, "N", "For each trial; by default a fair share.")] = None,
    gpus: Annotated[float | None, _option(_RUNS, "N", "For each trial; by default a fair share.")] = None,
    ray: Annotated[str | None, _option(_RUNS, "ADDRESS", "Run the trials on this Ray cluster.")] = None,
    trial_time: Annotated[str | None, _option(_RUNS, "TIME", "Fail a trial after this long: 20m.")] = None,
    grace: Annotated[str | None, _option(_RUNS, "TIME", "For a stopped program to end; 10s.")] = None,
    retries: Annotated[int | None, _option(_RUNS, "N", "For a trial that is killed; 2.")] = None,
    env: Annotated[list[str] | None, _option(_RUNS, "NAME=TEXT", "A variable for the program.")] = None,
    cwd: Annotated[str | None, _option(_RUNS, "PATH", "Where the program runs, such as {folder}.")] = None,
    store: Annotated[
        str | None, _option(_STUDY, "PATH", "A file or a PostgreSQL URL; by default named after the command.")
    ] = None,
    name: Annotated[str | None, _option(_STUDY, "NAME", "The study in the store.", "--name")] = None,
    accept_change: Annotated[
        bool | None, _option(_STUDY, "", "Go on with a study that another command began.", "--accept-change")
    ] = None,
    file: Annotated[Path | None, typer.Option("--file", "--config", help="A TOML file of all this.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show some commands, and run none.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Tune a program in any language. It prints its metrics, as JSON lines or name=value, or writes a log.

    Runs that will not win are stopped early. Running the same command again resumes.

    Example: foretune tune --param 'lr=log(1e-5,1)' --minimize val_loss --trials 40 --workers 4 -- python
    train.py --lr {lr}

    Example: foretune tune tune.toml --more 20
    """
    if os.name != "posix":
        raise UsageError("`foretune tune` needs Linux or macOS; on Windows, run it under WSL")
    from foretune.cli.tune_progress import reworded
    from foretune.tuning.search import Tuning
    from foretune.tuning.secrets import secrets_in

    secrets = secrets_in([*(command or ()), *(env or ()), store or ""])
    try:
        tuning = Tuning(_request(context.params))
        secrets = tuning.secrets
        if dry_run:
            _preview(tuning, json)
        else:
            _search(tuning, json)
    except UsageError as error:
        raise UsageError(reworded(str(error), secrets)) from None


def _request(options: dict[str, Any]) -> "Request":
    from foretune.space.text import read_value
    from foretune.tuning.request import make_request, named

    given: dict[str, Any] = {
        key: list(one) if isinstance(one, tuple) else one for key, one in options.items()
    }
    file, words = given["file"], given["command"]
    if file is None and words and words[0].lower().endswith(".toml"):
        file = words.pop(0)
    given["params"] = named(given["params"] or (), "--param", "lr=log(1e-5,1)")
    given["env"] = named(given["env"] or (), "--env", "WANDB_MODE=offline")
    start = named(given["start"] or (), "--start", "lr=0.001")
    given["start"] = {name: read_value(text) for name, text in start.items()}
    given = {key: value for key, value in given.items() if key not in ("file", "dry_run", "json")}
    return make_request(
        {key: one for key, one in given.items() if one not in (None, [])}, file and Path(file)
    )


def _preview(tuning: "Tuning", json: bool) -> None:
    from foretune.tuning.secrets import hide

    calls = tuning.preview(min(tuning.request.trials or _PREVIEWS, _PREVIEWS))
    if json:
        commands = [[hide(word, tuning.secrets) for word in call.arguments] for call in calls]
        print_json({"commands": commands})
    else:
        print(*(printable(hide(str(call), tuning.secrets)) for call in calls), sep="\n")


def _search(tuning: "Tuning", json: bool) -> None:
    from foretune.cli.tune_progress import Progress

    progress, is_interrupted = Progress(tuning.request, tuning.secrets), False
    with progress.taking_notices(), tuning.open() as study:
        try:
            with quiet_stdout(json), _terminated_as_by_ctrl_c(), progress.showing(study):
                tuning.run(study, progress.ended)
        except KeyboardInterrupt:
            is_interrupted = True
        _conclude(tuning, study, json)
        if is_interrupted:
            print("foretune: interrupted; the same command goes on from here", file=sys.stderr)
            raise typer.Exit(130)
        if study.best is None and study.trials:
            within = " and within the limits" if study.ledger.settings["limits"] else ""
            raise UsageError(f"no trial is complete{within}; their output is in {study.folder}")


@contextmanager
def _terminated_as_by_ctrl_c() -> Iterator[None]:
    """A scheduler such as Slurm sends SIGTERM when the time is up."""

    def interrupt(*_: Any) -> None:
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, None)

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _conclude(tuning: "Tuning", study: "Study", json: bool) -> None:
    from foretune.cli.show import paragraphs, summarize
    from foretune.tuning.secrets import hide

    summary, best = summarize(study.ledger, _TOP, False), study.best
    words = folder = None
    if best is not None:
        folder = study.folder / str(best.number)
        call = tuning.request.template().for_trial(best.config, best.number, best.seed, folder)
        words = [hide(word, tuning.secrets) for word in call.arguments]
    if json:
        places = {"store": study.store, "name": study.name, "folder": str(study.folder)}
        print_json(summary | places | {"best_command": words})
        return
    print("\n\n".join(paragraphs(summary)))
    if words:
        print(
            f"\nThe best trial ran: {printable(shlex.join(words))}\nIts files are in {printable(str(folder))}"
        )
