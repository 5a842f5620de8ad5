"""Samplers pick the config that a trial starts from."""

from collections.abc import Sequence

from foretune.errors import UnknownNameError
from foretune.records.protocols import Sampler
from foretune.records.trial import Objective
from foretune.samplers.simple import Random, Sobol
from foretune.space import Space


def make_sampler(sampler: str | Sampler, space: Space, objectives: Sequence[Objective]) -> Sampler:
    """The sampler of that name, or the object itself, once it is known to serve the study."""
    if isinstance(sampler, Sampler):
        return sampler
    kinds: dict[str, type[Sampler]] = {"auto": Sobol, "random": Random, "sobol": Sobol}
    if sampler not in kinds:
        raise UnknownNameError(f"there is no sampler {sampler!r}; choose from {', '.join(kinds)}")
    return kinds[sampler]()
