"""Carries a function to a worker, with the definitions that it needs from the user's script.

The script is not run again there, so it needs no `__main__` guard. Its classes and functions travel by value,
and get their names back in `__main__`, where `pickle` looks for them under `torch.save` or `multiprocessing`.
"""

import io
import pickle
import sys
from importlib.machinery import ModuleSpec
from types import FunctionType
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.definitions: dict[str, Any] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            name = value.__name__
            if vars(sys.modules["__main__"]).get(name) is value:
                self.definitions[name] = value
        return super().reducer_override(value)


def wrap(function: Any) -> bytes:
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(function)
    # By these two, a process that the function spawns finds the script.
    script = sys.modules["__main__"]
    spec = getattr(script, "__spec__", None)
    origin = {"__file__": getattr(script, "__file__", None), "__spec__": spec and ModuleSpec(spec.name, None)}
    pickler.dump(pickler.definitions | origin)
    return file.getvalue()


def unwrap(parcel: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(parcel))
    function = unpickler.load()
    vars(sys.modules["__main__"]).update(unpickler.load())
    return function
