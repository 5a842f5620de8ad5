"""How each recipe divides its real runs."""

from dataclasses import dataclass

import numpy as np

FEWEST_RUNS = 8


@dataclass(frozen=True)
class Budget:
    search: int = 0  # plain schedules, one run each
    heat: tuple[int, int] = (1, 0)  # the best of those, and the seeds that each is run again with
    ppo: tuple[int, ...] = ()  # batches of PPO on real runs
    rounds: tuple[int, ...] = ()  # the real batch of each round of SimPLe
    final: int = 0  # seeds for the policy against the best plain schedule
    practice: int = 0  # simulated batches in each round


def divide(runs: int, method: str, paper: bool) -> Budget:
    """For the paper's recipe, `runs` is what its pilot run has left."""
    practice = int(np.clip(runs // 4, 4, 30))
    batch = int(np.clip(runs // 16, 4, 128))
    if paper:
        if method == "ppo":
            return Budget(ppo=_batches(runs, batch))
        corpus = _batches(runs, batch)[: max(runs // batch // 2, 1)]
        left = runs - sum(corpus)
        # The first round fits the corpus and collects nothing. With no anchor, the policy has far to go.
        return Budget(
            ppo=corpus, rounds=(0, *_parts(left, min(max(left // 12, 1), 4))), practice=2 * practice
        )

    # Few runs go furthest in the search; with many, it has converged long before they are spent.
    search = round(runs * np.interp(np.log2(runs), [4, 9], [0.62, 0.34]))
    heat = (4, runs // 64) if runs >= 256 else (3, runs // 48)
    final = max(runs // 16, 1)
    left = runs - search - heat[0] * heat[1] - 2 * final
    if method == "ppo":
        return Budget(search, heat, ppo=_batches(left, batch), final=final)
    return Budget(search, heat, (), _parts(left, min(max(left // 10, 1), 4)), final, practice)


def _parts(total: int, count: int) -> tuple[int, ...]:
    return tuple((total + part) // count for part in range(count))


def _batches(total: int, size: int) -> tuple[int, ...]:
    return _parts(total, max(round(total / size), 1))
