"""Models and policies on disk: a folder with weights in safetensors and a description in JSON.

The description names its weights by their checksum and is written last, so one rename switches a folder from
the old model to the new, and a save that is killed leaves the old one whole.
"""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import safetensors.torch
import torch
from torch import Tensor, nn

from foretune.errors import UsageError
from foretune.forecasting.defaults import one_thread, torch_defaults

DESCRIPTION = "model.json"
MAX_DESCRIPTION_BYTES = 2**24
MAX_WEIGHT_BYTES = 2**29
_OWN_FILE = re.compile(r"weights-[0-9a-f]{16}\.safetensors|\.partial-[0-9a-f]{32}")

Folder = str | os.PathLike[str]
Module = TypeVar("Module", bound=nn.Module)


def save(
    folder: Folder, *, kind: str, version: int, tensors: Mapping[str, Tensor], description: Mapping[str, Any]
) -> Path:
    """Write to a new or empty folder, or over an earlier model of this kind. Other files are left alone."""
    path = _path(folder, kind)
    weights = safetensors.torch.save(
        {name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}
    )
    if len(weights) > MAX_WEIGHT_BYTES:
        raise UsageError(
            f"this {kind} is over {MAX_WEIGHT_BYTES >> 20} MB and would not load: use a smaller one"
        )
    record: dict[str, Any] = {
        "kind": kind,
        "format": version,
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
        "description": json.loads(json.dumps(description, allow_nan=False)),
    }
    record["sha256"] = _checksum(record)
    try:
        check_writable(path, kind=kind, version=version)
        path.mkdir(parents=True, exist_ok=True)
        current = _weights_file(path, record)
        _write(current, weights)
        _write(path / DESCRIPTION, json.dumps(record, indent=1).encode() + b"\n")
        for file in path.iterdir():
            if file != current and _OWN_FILE.fullmatch(file.name):
                file.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot save the {kind} to {path}: {error.strerror}; choose another path"
        ) from error
    return path


def check_writable(folder: Folder, *, kind: str, version: int) -> None:
    """Refuse a path at which `save` would destroy something else. Call it before long work, too."""
    path = _path(folder, kind)
    if (path / DESCRIPTION).exists():
        try:
            _record(path, kind, version)
        except UsageError as error:
            raise UsageError(f"will not save over {path}, choose another path ({error})") from error
    elif path.exists() and not (path.is_dir() and all(_OWN_FILE.fullmatch(f.name) for f in path.iterdir())):
        raise UsageError(f"will not save over {path}: it exists and is not a {kind}; choose another path")


@torch_defaults()
def load(folder: Folder, *, kind: str, version: int) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors and the description of a model in format `version` or older."""
    path = _path(folder, kind)
    if not (path / DESCRIPTION).is_file():
        raise UsageError(f"there is no {kind} at {path}: give the folder that holds its {DESCRIPTION}")
    record = _record(path, kind, version)
    if record.pop("sha256", None) != _checksum(record):
        raise _damaged(path, f"{DESCRIPTION} does not match its checksum")
    weights = _read(_weights_file(path, record), MAX_WEIGHT_BYTES)
    if hashlib.sha256(weights).hexdigest() != record["weights_sha256"]:
        raise _damaged(path, "the weights do not match their checksum")
    try:
        return safetensors.torch.load(weights), record["description"]
    except safetensors.SafetensorError as error:
        raise _damaged(path, "the weights are not in the safetensors format") from error


@torch_defaults()
@one_thread()
def restore(folder: Folder, build: Callable[[], Module], tensors: Mapping[str, Tensor]) -> Module:
    """The module that `build` makes from a loaded description, holding the loaded tensors."""
    try:
        with torch.random.fork_rng(devices=[]):  # the caller's run keeps its random numbers
            module = build()
        module.load_state_dict(tensors)
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise _damaged(Path(folder), "the weights do not fit their description") from error
    return module.eval()


def require_names(owner: object, what: str, stored: Sequence[str], wanted: Sequence[str] | None) -> None:
    """Refuse a model that was made for other metrics or controls. Their order does not matter."""
    if wanted is not None and set(stored) != set(wanted):
        raise UsageError(
            f"{owner} was made for the {what} {list(stored)}, not {list(wanted)}: "
            f"use the same {what}, or fit a new one"
        )


def _path(folder: Folder, kind: str) -> Path:
    if not isinstance(folder, str | os.PathLike):
        raise UsageError(f"a {kind} is kept in a folder: give its path, not {type(folder).__name__}")
    return Path(folder)


def _record(path: Path, kind: str, version: int) -> dict[str, Any]:
    text = _read(path / DESCRIPTION, MAX_DESCRIPTION_BYTES)
    try:
        record = json.loads(text)
        found, newer = record["kind"], record["format"] > version
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(path, f"{DESCRIPTION} is not a description of a model") from error
    if found != kind:
        raise UsageError(f"{path} holds a {found}, not a {kind}: give the folder of a {kind}")
    if newer:
        raise UsageError(
            f"{path} is in the newer format {record['format']}, and this foretune reads up to {version}: "
            "upgrade foretune"
        )
    return record


def _checksum(record: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()


def _weights_file(path: Path, record: Mapping[str, Any]) -> Path:
    file = path / f"weights-{str(record.get('weights_sha256'))[:16]}.safetensors"
    if not _OWN_FILE.fullmatch(file.name) or file.parent != path:
        raise _damaged(path, f"{DESCRIPTION} names no weights")
    return file


def _read(file: Path, limit: int) -> bytes:
    try:
        if file.stat().st_size > limit:
            raise UsageError(f"{file} is over the limit of {limit >> 20} MB: check that it is the right file")
        return file.read_bytes()
    except OSError as error:
        raise _damaged(file.parent, f"cannot read {file.name} ({error.strerror})") from error


def _write(file: Path, content: bytes) -> None:
    partial = file.with_name(f".partial-{uuid.uuid4().hex}")
    with partial.open("xb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())
    partial.replace(file)


def _damaged(path: Path, reason: str) -> UsageError:
    return UsageError(f"{path} is damaged: {reason}; restore it from a copy, or make it again")
