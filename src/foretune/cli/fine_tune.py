"""`foretune fine-tune`: train the forecaster further on the runs of studies and logs."""

from pathlib import Path
from typing import Annotated

import typer

from foretune.cli.output import print_json, progress_bar
from foretune.cli.sources import Name, Sources, read_curves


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
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Train the forecaster further on your own runs, for `foretune forecast --forecaster`.

    Example: foretune fine-tune runs.db old_logs/ --out my-forecaster
    """
    curves = read_curves(sources, name)

    from foretune.forecasting import files
    from foretune.forecasting.pretrained.model import FORMAT, KIND, SHIPPED, PretrainedForecaster

    files.check_writable(out, kind=KIND, version=FORMAT)
    with progress_bar("Fine-tuning", updates) as show:
        tuned = PretrainedForecaster.load(forecaster or SHIPPED).fine_tune(
            curves, metric, updates=updates, seconds=seconds, seed=seed, progress=lambda done, _: show(done)
        )
    tuned.save(out)
    if as_json:
        print_json({"runs": len(curves), "out": str(out)})
    else:
        print(f"Fine-tuned on {len(curves)} run(s). Use it with: foretune forecast LOG --forecaster {out}")
