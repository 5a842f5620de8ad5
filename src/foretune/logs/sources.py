"""Which files make up each run in a folder, and which reader each file needs."""

import codecs
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from io import BytesIO
from pathlib import Path

import polars as pl

from foretune.errors import UsageError
from foretune.logs import trackers
from foretune.logs.delimited import read_delimited
from foretune.logs.documents import read_json
from foretune.logs.names import is_split
from foretune.logs.sheet import Sheet, check_size

MAX_BYTES = 512 * 2**20

_SUFFIXES = {".csv", ".tsv", ".json", ".jsonl", ".ndjson", ".parquet", ".log", ".txt"}
# A tool that writes one of these writes the same run in other forms beside it.
_MAIN_FILES = ("result.json", "progress.csv", "scalars.json")
_MLFLOW_LINE = re.compile(rb"\d{10,13} \S+ -?\d+( \S+ \S+)?\r?\n")


def read_file(path: Path) -> Sheet:
    """Read a file by its content: logs go by any extension."""
    _check_bytes([path])
    with path.open("rb") as file:
        head = file.peek(4096)[:4096]
        if head.startswith(b"SQLite format 3\0"):
            return trackers.read_mlflow_database(path)
        if b"brain.Event" in head[:64] or ("tfevents" in path.name and b"\0" in head):
            return trackers.read_events([("", path)])
        if _MLFLOW_LINE.match(head):
            return trackers.read_mlflow_files([(_mlflow_name(path), path)])
        data = path.read_bytes() if path.is_file() else file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise _too_large()
    if head.startswith(b"PAR1"):
        return _read_parquet(data)
    if b"\0" in head or len(re.findall(rb"[\x01-\x08\x0e-\x1a]", head)) > len(head) / 50:
        raise UsageError("it is binary, or text that is not UTF-8: give a CSV, JSON, Parquet or event file")
    start = head.removeprefix(codecs.BOM_UTF8).lstrip()
    if not start and not data.removeprefix(codecs.BOM_UTF8).strip():
        raise UsageError("it is empty: wait until the run has logged something")
    if re.match(rb"\{|\[\s*[{\]]", start) or re.search(rb'\n\{"', head):
        return read_json(data)
    return read_delimited(data if b"\n" in head or b"\r" not in head else data.replace(b"\r", b"\n"))


def _read_parquet(data: bytes) -> Sheet:
    scan = pl.scan_parquet(BytesIO(data))
    check_size(scan.select(pl.len()).collect().item(), len(scan.collect_schema()))
    rows = scan.collect().with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    return Sheet(rows.rename(str.strip), "Parquet")


def _check_bytes(paths: Sequence[Path]) -> None:
    if sum(path.stat().st_size for path in paths) > MAX_BYTES:
        raise _too_large()


def _too_large() -> UsageError:
    return UsageError(f"it is larger than the limit of {MAX_BYTES // 2**20} MB: keep fewer rows or columns")


def _mlflow_name(path: Path) -> str:
    """MLflow keeps "val/loss" in metrics/val/loss."""
    folder = next((parent for parent in path.resolve().parents if _is_mlflow_metrics(parent)), None)
    return path.resolve().relative_to(folder).as_posix() if folder else path.name


def _is_mlflow_metrics(folder: Path) -> bool:
    return folder.name == "metrics" and (folder.parent / "meta.yaml").is_file()


def runs_in(folder: Path) -> Iterator[tuple[Path, Callable[[], Sheet]]]:
    """Each possible run at or below a folder: where it is, and how to read it."""
    metrics = folder if _is_mlflow_metrics(folder.resolve()) else folder / "metrics"
    if _is_mlflow_metrics(metrics.resolve()) and metrics.is_dir():
        files = [(p.relative_to(metrics).as_posix(), p) for p in sorted(metrics.rglob("*")) if p.is_file()]
        yield folder, partial(_read_together, trackers.read_mlflow_files, files)
        return
    # Each checkpoint of Transformers' Trainer repeats the history of those before it.
    states = [*folder.glob("trainer_state.json"), *folder.glob("checkpoint-*/trainer_state.json")]
    if states:
        yield folder, partial(read_file, max(states, key=lambda state: state.stat().st_size))
        return
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    # Keras writes the events of one run into the folders train/ and validation/.
    splits = [entry for entry in entries if is_split(entry.name) and entry.is_dir() and _events_in(entry)]
    splits = splits if len(splits) > 1 else []
    events = [("", file) for file in _events_in(folder)]
    events += [(f"{split.name}/", file) for split in splits for file in _events_in(split)]
    main = next((folder / name for name in _MAIN_FILES if (folder / name).is_file()), None)
    if main and (events or (folder / "params.json").is_file() or folder.name == "vis_data"):
        yield folder, partial(read_file, main)
    else:
        if events:
            yield folder, partial(_read_together, trackers.read_events, events)
        for entry in entries:
            if entry.is_file() and (entry.suffix.lower() in _SUFFIXES or entry.name == "mlflow.db"):
                yield entry, partial(read_file, entry)
    for entry in entries:
        if entry.is_dir() and not entry.is_symlink() and entry not in splits:
            yield from runs_in(entry)


def _events_in(folder: Path) -> list[Path]:
    return sorted(file for file in folder.glob("*tfevents*") if file.is_file())  # names carry the start time


def _read_together(
    reader: Callable[[Sequence[tuple[str, Path]]], Sheet], files: Sequence[tuple[str, Path]]
) -> Sheet:
    _check_bytes([path for _, path in files])
    return reader(files)
