"""The runs that a command's arguments name, in stores or in logs."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from foretune.records.curve import Curve

Sources = Annotated[list[str], typer.Argument(help="Studies' stores, folders of logs, logs or pools.")]
Name = Annotated[str | None, typer.Option(help="Which study, where a store holds several.")]


def read_curves(sources: Sequence[str], name: str | None = None) -> "list[Curve]":
    return [curve for source in sources for curve in _curves_in(source, name)]


def _curves_in(source: str, name: str | None) -> "list[Curve]":
    from foretune.logs import read_logs
    from foretune.logs.trackers import is_other_database

    if "://" not in source and not is_other_database(Path(source)):
        return read_logs(source)
    from foretune.store.reading import read_study

    return [trial.curve for trial in read_study(source, name).trials if len(trial.curve)]
