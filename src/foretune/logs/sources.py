"""Which files make up each run in a folder, and which reader each file needs."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from foretune.errors import UsageError
from foretune.logs import trackers
from foretune.logs.content import Content, check_bytes
from foretune.logs.delimited import read_delimited
from foretune.logs.documents import read_json
from foretune.logs.names import is_split
from foretune.logs.sheet import Sheet, check_size, with_settings
from foretune.logs.transcript import table_or_transcript

_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".log", ".txt"}
# A tool that writes one of these writes the same run in other forms beside it.
_MAIN_FILES = ("result.json", "progress.csv", "scalars.json")
_SETTINGS_FILES = {"results.csv": "args.yaml", "scalars.json": "config.py"}
_MLFLOW_LINE = re.compile(rb"\d{13} \S+ -?\d+\s")
_PANDAS_RANGE = re.compile(
    r'"kind": "range", "name": "([^"]+)", "start": (\d{1,9}), "stop": \d+, "step": (\d{1,9})'
)


def read_file(path: Path, *, printed: bool = False) -> Sheet:
    """Read a file, and the horizon where its tool keeps that in a file beside it.

    With `printed`, it may also be a program's saved output.
    """
    sheet = _read_by_content(path, printed)
    settings = path.parent / _SETTINGS_FILES.get(path.name, "")
    if settings.is_file() and settings.stat().st_size < 2**20:
        return with_settings(sheet, settings.read_text("utf-8", "replace"))
    return sheet


def _read_by_content(path: Path, printed: bool) -> Sheet:
    """Logs go by any extension."""
    if trackers.is_database(path):
        return trackers.read_mlflow_database(path)
    if path.is_file():
        with path.open("rb") as file:
            head = file.read(64)
        if b"brain.Event" in head or ("tfevents" in path.name and b"\0" in head):
            return _read_together(trackers.read_events, [("", path)])
        if _MLFLOW_LINE.match(head):
            return _read_together(trackers.read_mlflow_files, [(_mlflow_name(path), path)])
    content = Content.of(path)
    try:
        sheet = parse(content, printed)
    except pl.exceptions.PolarsError:
        if not content.has_changed():
            raise
    else:
        if not content.has_changed():
            return sheet
    # A run has written meanwhile, perhaps half a line.
    return parse(Content.of_bytes(content.read()), printed)


def parse(content: Content, printed: bool = True) -> Sheet:
    head = content.head[:4096]
    if head.startswith(b"PAR1"):
        return _read_parquet(content)
    if b"\0" in head or len(re.findall(rb"[\x01-\x07\x0e-\x1a]", head)) > len(head) / 50:
        raise UsageError("it is binary, or text that is not UTF-8: give a CSV, JSON, Parquet or event file")
    start = content.head.removeprefix(codecs.BOM_UTF8).lstrip()
    if not start:
        raise UsageError("it is empty: wait until the run has logged something")
    if b"\r" in content.head and b"\n" not in content.head:
        content = Content.of_bytes(content.read().replace(b"\r", b"\n"))
    is_json = re.match(rb"\{|\[\s*[{\]]", start) or re.search(rb'\n\{\s*"', head)
    read_table = read_json if is_json else read_delimited
    return table_or_transcript(read_table, content) if printed else read_table(content)


def _read_parquet(content: Content) -> Sheet:
    scan = pl.scan_parquet(content.source, glob=False)
    check_size(scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
    rows = scan.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String)).collect()
    # pandas keeps an evenly spaced index, such as the steps, in the metadata alone.
    index = _PANDAS_RANGE.search(pl.read_parquet_metadata(content.source).get("pandas", ""))
    if index and index[1] not in rows.columns:
        rows = rows.with_columns((int(index[2]) + int(index[3]) * pl.int_range(pl.len())).alias(index[1]))
    return Sheet(rows.rename(str.strip), "Parquet")


def _mlflow_name(path: Path) -> str:
    """MLflow keeps "val/loss" in metrics/val/loss."""
    folder = next((parent for parent in path.resolve().parents if _is_mlflow_metrics(parent)), None)
    return path.resolve().relative_to(folder).as_posix() if folder else path.name


def _is_mlflow_metrics(folder: Path) -> bool:
    return folder.name == "metrics" and (folder.parent / "meta.yaml").is_file()


@dataclass(frozen=True)
class Source:
    """A possible run: where it is, the files that reading it opens, and how to read it."""

    place: Path
    files: Sequence[Path]
    read: Callable[[], Sheet]


def file_source(path: Path, place: Path | None = None, *, printed: bool = True) -> Source:
    settings = [path.parent / _SETTINGS_FILES[path.name]] if path.name in _SETTINGS_FILES else []
    return Source(
        place or path, [path, *filter(Path.is_file, settings)], partial(read_file, path, printed=printed)
    )


def _joint_source(
    folder: Path, reader: Callable[[Sequence[tuple[str, Path]]], Sheet], files: Sequence[tuple[str, Path]]
) -> Source:
    return Source(folder, [path for _, path in files], partial(_read_together, reader, files))


def runs_in(folder: Path, *, printed: bool = False) -> Iterator[Source]:
    """Each possible run at or below a folder.

    Saved output often repeats a log near it, so ask for `printed` only where there is no other.
    """
    metrics = folder if _is_mlflow_metrics(folder.resolve()) else folder / "metrics"
    if _is_mlflow_metrics(metrics.resolve()) and metrics.is_dir():
        files = [(p.relative_to(metrics).as_posix(), p) for p in sorted(metrics.rglob("*")) if p.is_file()]
        yield _joint_source(folder, trackers.read_mlflow_files, files)
        return
    # Each checkpoint of Transformers' Trainer repeats the history of those before it.
    states = [*folder.glob("trainer_state.json"), *folder.glob("checkpoint-*/trainer_state.json")]
    if states := list(filter(Path.is_file, states)):
        yield file_source(max(states, key=lambda state: state.stat().st_size), folder)
        return
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    # Keras writes the events of one run into the folders train/ and validation/.
    splits = [entry for entry in entries if is_split(entry.name) and entry.is_dir() and _events_in(entry)]
    splits = splits if len(splits) > 1 else []
    events = [("", file) for file in _events_in(folder)]
    events += [(f"{split.name}/", file) for split in splits for file in _events_in(split)]
    main = next((folder / name for name in _MAIN_FILES if (folder / name).is_file()), None)
    if main and (events or (folder / "params.json").is_file() or folder.name == "vis_data"):
        yield file_source(main, folder)
    else:
        if events:
            yield _joint_source(folder, trackers.read_events, events)
        for entry in entries:
            is_output = printed and (entry.suffix.lower() == ".out" or entry.name == "stdout")
            if entry.is_file() and (
                entry.suffix.lower() in _SUFFIXES or entry.name == "mlflow.db" or is_output
            ):
                yield file_source(entry, printed=printed)
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink() and entry not in splits:
            with suppress(PermissionError, FileNotFoundError):  # another user's, or deleted meanwhile
                yield from runs_in(entry, printed=printed)


def _events_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*tfevents*") if file.is_file())  # names carry the start time


def _read_together(
    reader: Callable[[Sequence[tuple[str, Path]]], Sheet], files: Sequence[tuple[str, Path]]
) -> Sheet:
    check_bytes(sum(path.stat().st_size for _, path in files))
    return reader(files)
