"""`foretune learn`: learn a schedule for a built-in task or for a training function."""

import importlib
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from foretune.cli.output import format_table, print_json, progress_bar, quiet_stdout
from foretune.errors import UsageError
from foretune.executors import workers_from
from foretune.messages import printable

_TASK, _FUNCTION, _WHERE = "For a built-in task", "For a function", "Where runs train"


class Method(StrEnum):
    SIMPLE = "simple"
    PPO = "ppo"


def learn(
    target: Annotated[str, typer.Argument(help="mnist1d, ptb, cifar10, lm1b, en-de, or file.py:function.")],
    runs: Annotated[int, typer.Option(help="Real runs in all, the fresh ones of the check included.")] = 256,
    method: Annotated[
        Method, typer.Option(help="Train the policy in a forecaster, or on real runs.")
    ] = Method.SIMPLE,
    paper: Annotated[bool, typer.Option("--paper", help="Follow the paper's recipe.")] = False,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same search.")] = 0,
    check: Annotated[
        int | None,
        typer.Option(min=0, help="Fresh seeds for each schedule.", show_default="an eighth of the runs"),
    ] = None,
    earlier: Annotated[
        list[str] | None, typer.Option(help="A store or a log with runs to start from. May be repeated.")
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Real runs at a time.", show_default="1", rich_help_panel=_WHERE)
    ] = None,
    ray: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Train on this Ray cluster.", rich_help_panel=_WHERE)
    ] = None,
    cpus: Annotated[int | None, typer.Option(min=1, help="For each run.", rich_help_panel=_WHERE)] = None,
    gpus: Annotated[float | None, typer.Option(min=0, help="For each run.", rich_help_panel=_WHERE)] = None,
    out: Annotated[
        Path | None, typer.Option(help="The folder for the results.", show_default="named after the options")
    ] = None,
    store: Annotated[
        str | None, typer.Option(help="Where real runs are kept.", show_default="OUT/runs.db")
    ] = None,
    size: Annotated[
        str | None, typer.Option(help="small (the default) or paper.", rich_help_panel=_TASK)
    ] = None,
    data: Annotated[Path | None, typer.Option(help="The data set's folder.", rich_help_panel=_TASK)] = None,
    device: Annotated[str | None, typer.Option(help="cpu or cuda.", rich_help_panel=_TASK)] = None,
    steps: Annotated[int | None, typer.Option(min=1, help="Optimiser updates in a run.")] = None,
    minimize: Annotated[
        str | None, typer.Option(help="The metric to lower.", rich_help_panel=_FUNCTION)
    ] = None,
    maximize: Annotated[
        str | None, typer.Option(help="The metric to raise.", rich_help_panel=_FUNCTION)
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Learn a schedule from real runs, check it on fresh ones, and write the policy and a report.

    A function's file defines `space`, and may define `steps` and `minimize` or `maximize`.

    After an interruption, the same command goes on from the last finished run. With the same --out or
    --store, a larger --runs extends the search.

    Example: foretune learn mnist1d --runs 64

    Example: foretune learn train.py:train --minimize val_loss --steps 12000 --runs 32 --earlier runs.db
    """
    from foretune.learning import builtin, job
    from foretune.tasks import load_task

    is_function = ":" in target or target.endswith(".py")
    foreign = (
        {"size": size, "data": data, "device": device}
        if is_function
        else {"minimize": minimize, "maximize": maximize}
    )
    for option, value in foreign.items():
        if value is not None:
            raise UsageError(f"--{option} does not apply to {target}: leave it out")
    is_placed = any(option is not None for option in (ray, cpus, gpus))  # or else one worker is this process
    where = workers_from(workers, ray=ray, threads=cpus, gpus=gpus) if is_placed else workers or 1
    words = [Path(target).name, size, steps, "paper" if paper else None, method, runs, f"seed{seed}"]
    words += [] if check is None else [f"check{check}"]
    words += [_fingerprint(_source(target)[0] if is_function else data)]
    out = out or Path("foretune-" + re.sub(r"\W+", "-", "-".join(str(word) for word in words if word)))

    # What the user's code prints must not spoil the JSON.
    with stages() as progress, quiet_stdout(as_json):
        options = job.Options(
            out=out,
            runs=runs,
            seed=seed,
            progress=progress,
            store=store,
            check=check,
            method=method.value,
            paper=paper,
            workers=where,
            earlier=earlier or None,
        )
        if is_function:
            train, problem = _load(target, steps, minimize, maximize)
            summary = job.run_function(target, train, problem, options)
        else:
            holdout = builtin.PAPER_HOLDOUT if paper else None
            task = load_task(target, size or "small", data, device, holdout=holdout, steps=steps)
            summary = job.run_task(task, data, options)
    (print_json if as_json else print_summary)(summary)


def _source(target: str) -> tuple[Path, str]:
    file, name = (target, "train") if target.endswith(".py") else target.rsplit(":", 1)
    if not (Path(file).is_file() and file.endswith(".py")):
        raise UsageError(f"there is no Python file {file}: give a function as file.py:train")
    return Path(file), name


def _fingerprint(path: Path | None) -> str | None:
    """Other data, another file or an edited one gets its own folder, and so never another job's runs."""
    if path is None:
        return None
    content = path.read_bytes() if path.is_file() else b""
    return f"{zlib.crc32(bytes(path.resolve()) + content):08x}"


def _load(
    target: str, steps: int | None, minimize: str | None, maximize: str | None
) -> tuple[Any, dict[str, Any]]:
    file, name = _source(target)
    path = file.resolve()
    sys.path.insert(0, str(path.parent))  # as when the file is run; workers import it from there too
    try:
        names = vars(importlib.import_module(path.stem))
    except Exception as error:
        raise UsageError(f"cannot load {file}: {type(error).__name__}: {error}") from error
    if Path(names.get("__file__") or "").resolve() != path:
        raise UsageError(f"{file} has the name of another module, {path.stem}: rename it")
    if not callable(names.get(name)):
        raise UsageError(f"{file} has no function {name!r}: name the one that takes a run")
    problem = {
        key: names.get(key, names.get(key.upper())) for key in ("space", "steps", "minimize", "maximize")
    }
    problem = {key: None if callable(value) else value for key, value in problem.items()}  # scipy's minimize
    if minimize or maximize:
        problem |= {"minimize": minimize, "maximize": maximize}
    problem["steps"] = steps or problem["steps"]
    if problem["space"] is None:
        raise UsageError(
            f"{file} defines no `space`: add space = {{'lr': ft.Float(1e-5, 1, log=True, live=True)}}"
        )
    if problem["steps"] is None:
        raise UsageError(
            f"the number of updates in a run is not known: pass --steps, or define `steps` in {file}"
        )
    if (problem["minimize"] is None) == (problem["maximize"] is None):
        raise UsageError("name one reported metric to aim at, with --minimize or --maximize")
    return names[name], problem | {"job": f"{path.parent.name}/{path.name}:{name}"}


@contextmanager
def stages(announce: bool = False) -> Iterator[Callable[[str, int, int], None]]:
    """A bar for the current stage on a terminal. With `announce`, each stage also leaves a line behind."""
    from foretune.learning.runs import counts_updates

    with ExitStack() as stack:
        bars: dict[str, Callable[[float], None]] = {}

        def progress(stage: str, done: int, total: int) -> None:
            if stage not in bars:
                stack.close()
                bars.clear()
                if announce:
                    unit = "update" if counts_updates(stage) else "real run"
                    print(f"{stage} ({total} {unit}{'s' * (total > 1)})", file=sys.stderr, flush=True)
                bars[stage] = stack.enter_context(progress_bar(stage, total))
            bars[stage](done)

        try:
            yield progress
        except KeyboardInterrupt:
            stack.close()
            print("Interrupted. The same command goes on from the last finished run.", file=sys.stderr)
            raise


def print_summary(summary: Mapping[str, Any]) -> None:
    from foretune.learning.report import headline, score_table

    print("\n".join(map(printable, headline(summary))))
    if (scores := score_table(summary)).rows:
        print("\n" + format_table(scores.header, scores.rows))
    print("\n" + format_table(("wrote", "to"), [*summary["files"].items(), ("runs", summary["store"])]))
