"""What foretune's search needs as a guest in another library's loop."""

import copy
from typing import Any

from foretune.errors import UsageError
from foretune.records.protocols import Sampler
from foretune.samplers import PBT, make_sampler
from foretune.space import Space, pack, unpack


def label(value: Any) -> Any:
    """A study holds only plain data, so any other object is known by its `repr`."""
    try:
        return unpack(pack(value))
    except UsageError:
        return repr(value)


def black_box_sampler(sampler: str | Sampler) -> Sampler:
    """A sampler of the guest's own, since it keeps caches."""
    if sampler == "pbt" or isinstance(sampler, PBT):
        raise UsageError("population-based training needs foretune's checkpoints: run it in an ft.Study")
    return copy.deepcopy(make_sampler(sampler, Space({}), ()))
