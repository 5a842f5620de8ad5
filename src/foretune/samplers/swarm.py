"""Particle swarm optimisation. Trial n moves particle n mod `particles`, so the trials are its state."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from foretune.records.curve import Floats
from foretune.samplers.history import FAILED, VOID, History
from foretune.samplers.loop import Loop, opening, reflect, require_count

# Trelea's (2003) first parameter set, which converges in fewer evaluations than the constriction default.
_INERTIA, _PULL = 0.6, 1.7


@dataclass(kw_only=True, eq=False)
class ParticleSwarm(Loop):
    """Each particle keeps its momentum, and is pulled towards its own best trial and the swarm's."""

    particles: int = 10
    several_objectives = False

    def __post_init__(self) -> None:
        require_count(self, "particles", 2)

    def suggest(self, history: History, rng: np.random.Generator) -> Iterator[Floats]:
        rows = np.arange(len(history) % self.particles, len(history), self.particles)
        rows = rows[(history.tiers[rows] != VOID) & history.inside[rows]]
        leaders = history.best(1, rng)
        if not len(rows) or not leaders:
            yield from opening(history, self.particles, rng)
            return
        own = rows[np.lexsort((history.amounts[rows], history.tiers[rows]))[0]]
        own = own if history.tiers[own] < FAILED else leaders[0]
        track = history.points[[rows[-1], rows[max(len(rows) - 2, 0)], own, leaders[0]]]
        columns = len(history.space)
        while True:
            position = np.where(np.isnan(track[0]), rng.random(columns), track[0])
            _, before, own_best, swarm_best = filled = np.where(np.isnan(track), position, track)
            pulls = _PULL * rng.random((2, columns))
            velocity = _INERTIA * (position - before) + (pulls * (filled[2:] - position)).sum(axis=0)
            # An option has no neighbours: it is inherited whole.
            inherited = np.choose(rng.integers(3, size=columns), [position, own_best, swarm_best])
            point = np.where(history.is_choice, inherited, reflect(position + velocity))
            # A rare kick frees a parameter on which the whole swarm has come to agree.
            yield np.where(rng.random(columns) < 0.1 / columns, rng.random(columns), point)
