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

from foretune.errors import UsageError


def wrap(function: Any, library: Any = cloudpickle) -> bytes:
    """`library` is cloudpickle, or a variant of it."""
    script = sys.modules["__main__"]
    if script.__name__ == "__mp_main__":  # its name in a process that `multiprocessing` has spawned
        library.register_pickle_by_value(script)
    definitions: dict[str, Any] = {}

    class Pickler(library.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, type | FunctionType) and value.__module__ == script.__name__:
                name = value.__name__
                if vars(script).get(name) is value:
                    definitions[name] = value
            return super().reducer_override(value)

    pickler = Pickler(file := io.BytesIO())
    try:
        pickler.dump(function)
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"the function cannot be sent to a worker process ({error}); "
            "create that object inside the function, or use workers=1"
        ) from error
    # By these two, a process that the function spawns finds the script.
    spec = getattr(script, "__spec__", None)
    origin = {"__file__": getattr(script, "__file__", None), "__spec__": spec and ModuleSpec(spec.name, None)}
    pickler.dump(definitions | origin)
    return file.getvalue()


def unwrap(parcel: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(parcel))
    function = unpickler.load()
    vars(sys.modules["__main__"]).update(unpickler.load())
    return function
