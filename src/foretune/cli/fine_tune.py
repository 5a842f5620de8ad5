"""`foretune fine-tune` and `foretune pool`: what to do with many runs, from a study or a folder of logs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from foretune.cli.output import print_json, progress_bar
from foretune.errors import UsageError

if TYPE_CHECKING:
    from foretune.forecasting.pretrained.model import PretrainedForecaster
    from foretune.records.curve import Curve

Sources = Annotated[list[Path], typer.Argument(help="Studies' stores, folders of logs, logs or pools.")]
Name = Annotated[str | None, typer.Option(help="Which study, where a store holds several.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def fine_tune(
    sources: Sources,
    out: Annotated[Path, typer.Option(help="The folder to write the forecaster to.")],
    metric: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="By default the main losses and scores.")
    ] = None,
    updates: Annotated[int, typer.Option(min=1, help="How many updates to train for.")] = 200,
    seconds: Annotated[
        float | None, typer.Option(min=0.1, help="Stop after this long at the latest.")
    ] = None,
    forecaster: Annotated[Path | None, typer.Option(help="Start from this one, not the shipped one.")] = None,
    name: Name = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the training.")] = 0,
    as_json: Json = False,
) -> None:
    """Train the forecaster further on your own runs, for `foretune forecast --forecaster`.

    Example: foretune fine-tune runs.db old_logs/ --out my-forecaster
    """
    curves = [curve for source in sources for curve in read_curves(source, name)]

    from foretune.forecasting import files
    from foretune.forecasting.pretrained.model import FORMAT, KIND

    files.check_writable(out, kind=KIND, version=FORMAT)
    with progress_bar("Fine-tuning", updates) as show:
        tuned = load_forecaster(forecaster).fine_tune(
            curves, metric, updates=updates, seconds=seconds, seed=seed, progress=lambda done, _: show(done)
        )
    tuned.save(out)
    if as_json:
        print_json({"runs": len(curves), "out": str(out)})
    else:
        print(f"Fine-tuned on {len(curves)} run(s). Use it with: foretune forecast LOG --forecaster {out}")


def pool(
    sources: Sources,
    out: Annotated[Path, typer.Option(help="A .parquet or .csv file to write.")],
    keep: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also keep this metric, under its own name.")
    ] = None,
    name: Name = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Export curves for sharing: numbers only, with no config, run name, path or time.

    Example: foretune pool runs.db old_logs/ --out pool.parquet
    """
    from foretune.logs.pool import write_pool

    if out.exists() and not force:
        raise UsageError(f"{out} exists: name another file, or pass --force to replace it")
    curves = [curve for source in sources for curve in read_curves(source, name)]
    written = write_pool(curves, out, keep or ())
    if as_json:
        print_json({"runs": written, "left_out": len(curves) - written, "out": str(out)})
    else:
        print(f"Wrote {written} of {len(curves)} run(s) to {out}. To check it: foretune inspect {out}")


def read_curves(source: Path, name: str | None = None) -> "list[Curve]":
    """The runs in a study's store, a log or a folder."""
    from foretune.logs import read_logs
    from foretune.logs.trackers import is_other_database

    if not is_other_database(source):
        return read_logs(source)
    from foretune.store.reading import read_study

    return [trial.curve for trial in read_study(str(source), name).trials if len(trial.curve)]


def load_forecaster(folder: Path | None) -> "PretrainedForecaster":
    from foretune.forecasting.pretrained.model import PretrainedForecaster

    return PretrainedForecaster.shipped() if folder is None else PretrainedForecaster.load(folder)
