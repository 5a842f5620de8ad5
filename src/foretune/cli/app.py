"""The list of commands, and the exit path that turns a user's mistake into one line."""

import sys
from typing import Annotated

import typer

from foretune import __version__
from foretune.cli.dashboard import dashboard
from foretune.cli.demo import demo
from foretune.cli.export import export
from foretune.cli.fine_tune import fine_tune
from foretune.cli.forecast import forecast
from foretune.cli.inspect import inspect
from foretune.cli.learn import learn
from foretune.cli.pool import pool
from foretune.cli.show import show
from foretune.cli.tune import TuneCommand, tune
from foretune.errors import UsageError

app = typer.Typer(
    help="Forecast training runs, and tune them with less compute.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(forecast)
app.command()(demo)
app.command(cls=TuneCommand)(tune)
app.command()(learn)
app.command()(inspect)
app.command()(fine_tune)
app.command()(pool)
app.command()(show)
app.command()(export)
app.command()(dashboard)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"foretune {__version__}")
        raise typer.Exit


@app.callback()
def _commands(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """With a callback, Typer keeps the commands under their names however few they are."""


def main() -> None:
    try:
        app(prog_name="foretune")
    except (UsageError, OSError) as error:
        print(f"foretune: {error}", file=sys.stderr)
        sys.exit(1)
