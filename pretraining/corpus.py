"""A corpus: runs grouped by task, and the one compressed file that holds them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from foretune.errors import UsageError
from foretune.records.curve import Curve

Split = Literal["train", "dev", "test"]
SPLITS: tuple[Split, ...] = ("train", "dev", "test")
METRICS = ("train_loss", "val_loss", "train_accuracy", "val_accuracy")
CONTROLS = ("lr", "weight_decay", "momentum", "dropout")
FOLDER = Path("work/corpus")
FORMAT = 1
MANTISSA = 23  # of float32


@dataclass(frozen=True, slots=True)
class Record:
    """One run. Runs of one task share model, data and metrics, so they can be each other's context.

    A branch repeats the run at index `parent` of the same list up to `branch_step`, in its own curve.
    """

    task: str
    curve: Curve
    parent: int | None = None
    branch_step: float | None = None

    @property
    def collection(self) -> str:
        return self.task.partition("/")[0]


def join(corpora: Iterable[Sequence[Record]]) -> list[Record]:
    """One list of several, with each `parent` still pointing at the same run."""
    joined: list[Record] = []
    for corpus in corpora:
        offset = len(joined)
        joined += [run if run.parent is None else replace(run, parent=run.parent + offset) for run in corpus]
    return joined


def save(records: Sequence[Record], path: Path | str, *, bits: int = MANTISSA) -> None:
    """Write float32 values. Fewer `bits` of mantissa save space, at a relative error of 2^-(bits+1)."""
    arrays: dict[str, Any] = {
        "format": FORMAT,
        "bits": bits,
        "task": np.array([run.task for run in records], dtype=str),
        "name": np.array([run.curve.name or "" for run in records], dtype=str),
        "length": np.array([len(run.curve) for run in records], dtype=np.int64),
        "parent": np.array([run.parent for run in records], dtype=np.float64),
        "branch_step": np.array([run.branch_step for run in records], dtype=np.float64),
        "horizon": np.array([run.curve.horizon for run in records], dtype=np.float64),
        "steps": _pack([run.curve.steps for run in records], MANTISSA),
    }
    tables = [run.curve.metrics | run.curve.controls for run in records]
    if unknown := {name for table in tables for name in table} - {*METRICS, *CONTROLS}:
        raise UsageError(f"a corpus cannot hold {sorted(unknown)}: use the names {METRICS + CONTROLS}")
    for name in METRICS + CONTROLS:
        columns = [table[name] for table in tables if name in table]
        masks = [np.ma.getmaskarray(column) for column in columns]
        arrays[f"{name}.has"] = np.array([name in table for table in tables], dtype=bool)
        arrays[f"{name}.empty"] = np.concatenate([np.zeros(0, dtype=bool), *masks])
        arrays[name] = _pack([column.data[~mask] for column, mask in zip(columns, masks, strict=True)], bits)
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")  # a killed writer must not leave half a corpus
    with partial.open("wb") as file:
        np.savez_compressed(file, **arrays)
    partial.replace(path)


def save_split(records: Sequence[Record], path: Path, bits: int) -> None:
    """`save`, with a line that tells a command's user what the file holds."""
    save(records, path, bits=bits)
    print(f"{path}: {len(records)} runs of {len({run.task for run in records})} tasks", flush=True)


def load(path: Path | str) -> list[Record]:
    with np.load(path) as file:
        arrays = dict(file)
    if arrays["format"] > FORMAT:
        raise UsageError(f"{path} is a corpus of format {arrays['format']}: read it with a newer foretune")
    lengths = arrays["length"]
    steps = _unpack(arrays["steps"], MANTISSA)
    tables: list[dict[str, Any]] = [{} for _ in lengths]
    for name in METRICS + CONTROLS:
        owners, empty = np.flatnonzero(arrays[f"{name}.has"]), arrays[f"{name}.empty"]
        values = np.zeros(len(empty))
        values[~empty] = _unpack(arrays[name], int(arrays["bits"]))
        for owner, rows in zip(owners, _slices(lengths[owners]), strict=True):
            gaps = empty[rows]
            tables[owner][name] = np.ma.masked_array(values[rows], gaps) if gaps.any() else values[rows]
    horizons, parents, branch_steps = (
        [None if value != value else value for value in arrays[key].tolist()]
        for key in ("horizon", "parent", "branch_step")
    )
    records = []
    for index, (table, rows) in enumerate(zip(tables, _slices(lengths), strict=True)):
        metrics, controls = ({n: table[n] for n in names if n in table} for names in (METRICS, CONTROLS))
        curve = Curve(
            steps[rows], metrics, controls, horizon=horizons[index], name=str(arrays["name"][index]) or None
        )
        parent = None if (number := parents[index]) is None else int(number)
        records.append(Record(str(arrays["task"][index]), curve, parent, branch_steps[index]))
    return records


def _slices(lengths: NDArray[np.int64]) -> list[slice]:
    return [slice(start, end) for start, end in pairwise([0, *np.cumsum(lengths).tolist()])]


def _pack(parts: Sequence[NDArray[Any]], bits: int) -> NDArray[np.uint8]:
    """Differences of neighbouring bit patterns, a row for each byte: unlike floats, these deflate well."""
    with np.errstate(over="ignore"):
        values = np.concatenate([np.zeros(0), *parts]).astype("<f4")
    values[np.isnan(values)] = np.nan  # rounding would carry a full payload over into the sign
    dropped = MANTISSA - bits
    change = np.diff((values.view("<i4") + (1 << dropped >> 1)) >> dropped, prepend=np.int32(0))
    folded = (change << 1) ^ (change >> 31)  # small changes of either sign become small numbers
    return np.ascontiguousarray(folded.astype("<i4").view(np.uint8).reshape(-1, 4).T)


def _unpack(planes: NDArray[np.uint8], bits: int) -> NDArray[np.float64]:
    folded = np.ascontiguousarray(planes.T).view("<u4").ravel()
    change = (folded >> 1).astype(np.int32) ^ -(folded & 1).astype(np.int32)
    return (np.cumsum(change, dtype=np.int32) << (MANTISSA - bits)).view(np.float32).astype(np.float64)
