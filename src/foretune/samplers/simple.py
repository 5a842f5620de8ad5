"""Samplers that need no model."""

import numpy as np

from foretune.records.trial import Config, Search


class Random:
    def propose(self, search: Search) -> Config | None:
        return search.space.complete({}, [search.seed, len(search.trials)])


class Sobol:
    def propose(self, search: Search) -> Config | None:
        from scipy.stats import qmc

        engine = qmc.Sobol(len(search.space), rng=np.random.default_rng(search.seed))
        if search.trials:
            engine.fast_forward(len(search.trials))
        return search.space.decode(engine.random(1)[0])
