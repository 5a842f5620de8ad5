"""Samplers pick the config that a trial starts from."""

from collections.abc import Sequence

from foretune.errors import UnknownNameError, UsageError
from foretune.records.protocols import Sampler
from foretune.records.trial import Objective
from foretune.samplers.bayesian import GP, Auto
from foretune.samplers.evolution import CMAES
from foretune.samplers.loop import Loop
from foretune.samplers.population import PBT
from foretune.samplers.simple import Grid, Random, Sobol
from foretune.samplers.simplex import NelderMead
from foretune.samplers.swarm import ParticleSwarm
from foretune.samplers.tpe import TPE
from foretune.space import Space

__all__ = [
    "CMAES",
    "GP",
    "PBT",
    "TPE",
    "Auto",
    "Grid",
    "NelderMead",
    "ParticleSwarm",
    "Random",
    "Sobol",
    "make_sampler",
]

NAMED: dict[str, type[Loop]] = {
    "auto": Auto,
    "random": Random,
    "grid": Grid,
    "sobol": Sobol,
    "tpe": TPE,
    "gp": GP,
    "cmaes": CMAES,
    "pso": ParticleSwarm,
    "nelder-mead": NelderMead,
}


def make_sampler(sampler: str | Sampler, space: Space, objectives: Sequence[Objective]) -> Sampler:
    """The sampler of that name, or the object itself, once it is known to serve the study."""
    if isinstance(sampler, str):
        kinds = NAMED | {"pbt": PBT}  # the others serve any function; this one needs checkpoints
        if sampler not in kinds:
            raise UnknownNameError(f"there is no sampler {sampler!r}; choose from {', '.join(kinds)}")
        sampler = kinds[sampler]()
    if isinstance(sampler, type) or not isinstance(sampler, Sampler):
        raise UsageError(f"sampler= takes a name or an object with propose(search), not {sampler!r}")
    if isinstance(sampler, Loop):
        sampler.check(space, len(objectives))
    return sampler
