"""A run's checkpoint: one safetensors file, with everything that is not an array as JSON in its header."""

import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from foretune.errors import UsageError
from foretune.space import pack, unpack
from foretune.store.addresses import StoreError

FORMAT = 1
FILE = "checkpoint.safetensors"
_KIND = "foretune:kind"


def save(folder: Path, state: Any, step: float) -> None:
    """Replace the checkpoint in one move, so that a crash leaves the old one or the new one."""
    arrays: dict[str, Any] = {}
    tree = pack(_split(state, "state", arrays))
    framework = "numpy" if all(isinstance(array, np.ndarray) for array in arrays.values()) else "pt"
    header = {"foretune": json.dumps({"format": FORMAT, "step": step, "framework": framework, "state": tree})}
    from safetensors import SafetensorError

    draft = folder / f"{FILE}.part"
    try:
        if framework == "pt":
            from safetensors.torch import save_file as save_tensors

            save_tensors(_unshared(arrays), draft, header)
        else:
            from safetensors.numpy import save_file

            save_file(arrays, draft, header)
    except SafetensorError as error:
        draft.unlink(missing_ok=True)
        raise StoreError(f"cannot write a checkpoint in {folder}: {error}; the one before is kept") from error
    with draft.open("rb+") as file:
        os.fsync(file.fileno())
    draft.replace(folder / FILE)


def load(folder: Path) -> tuple[Any, float] | None:
    """The state, with its tensors on the CPU, and the step at which it was saved."""
    path = folder / FILE
    if not path.exists():
        return None
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})["foretune"])
        if header["format"] > FORMAT:
            raise UsageError(f"{path} has checkpoint format {header['format']}; upgrade foretune to open it")
        with safe_open(path, header["framework"]) as file:
            return _join(unpack(header["state"]), file), header["step"]
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise UsageError(
            f"the checkpoint {path} is damaged ({error}); delete it to start the run afresh"
        ) from error


def snapshot_path(folder: Path, step: float) -> Path:
    return folder / f"snapshot-{step}.safetensors"


def duplicate(source: Path, target: Path) -> None:
    """Give a checkpoint a second name, in one move. Saving replaces a file and never edits it, so a hard
    link stays whole and takes no room."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"{target.name}.part")
    draft.unlink(missing_ok=True)
    try:
        draft.hardlink_to(source)
    except OSError:  # FAT and many network file systems have no links
        shutil.copyfile(source, draft)
    draft.replace(target)
    draft.unlink(missing_ok=True)  # renaming a link onto its twin leaves both


def _split(value: Any, where: str, arrays: dict[str, Any]) -> Any:
    """`value` as plain data. Its arrays move to `arrays`, under the path that leads to them."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        arrays[where] = value.detach().cpu().resolve_conj().resolve_neg().contiguous()
        return {_KIND: "tensor", "value": where}
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays[where] = np.array(value, order="C")
        return {_KIND: "array", "value": where}
    if isinstance(value, Mapping):
        items = {key: _split(item, f"{where}[{key!r}]", arrays) for key, item in value.items()}
        return {_KIND: "counter", "value": items} if isinstance(value, Counter) else items
    if isinstance(value, list | tuple | set):
        parts = [_split(item, f"{where}[{index}]", arrays) for index, item in enumerate(value)]
        if isinstance(value, set):
            return {_KIND: "set", "value": parts}
        return parts if isinstance(value, list) else tuple(parts)
    if isinstance(value, bytes):
        return {_KIND: "bytes", "value": value.hex()}
    if value is None or isinstance(value, int | float | str | np.number | np.bool_):
        return value
    way_out = (
        "save its state_dict()" if hasattr(value, "state_dict") else "save tensors, arrays and plain data"
    )
    raise UsageError(f"{where} is a {type(value).__name__}, which a checkpoint cannot hold; {way_out}")


def _unshared(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """As tensors. Only those that share memory, as tied weights do, are copied: safetensors refuses them."""
    import torch

    tensors, seen = {}, set()
    for key, array in arrays.items():
        tensor = torch.as_tensor(array)
        address = tensor.untyped_storage().data_ptr()
        tensors[key] = tensor.clone() if address in seen else tensor
        seen.add(address)
    return tensors


def _join(value: Any, file: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value)(_join(item, file) for item in value)
    if not isinstance(value, dict):
        return value
    match value.get(_KIND):
        case "tensor":
            return file.get_tensor(value["value"]).clone()  # off the file, which the next save replaces
        case "array":
            return np.asarray(file.get_tensor(value["value"])).copy()
        case "counter":
            return Counter(_join(value["value"], file))
        case "set":
            return set(_join(value["value"], file))
        case "bytes":
            return bytes.fromhex(value["value"])
    return {key: _join(item, file) for key, item in value.items()}
