"""How each recipe divides its real runs."""

from dataclasses import dataclass

import numpy as np

FEWEST_RUNS = 8
_ONLY_SEARCH = 128  # up to here, runs do more in the search than around one policy


@dataclass(frozen=True)
class Budget:
    search: int = 0  # designs, one run each
    ppo: tuple[int, ...] = ()  # batches of PPO on real runs
    rounds: tuple[int, ...] = ()  # the real batch of each round of SimPLe
    final: int = 0  # seeds for the policy against the best plain schedule
    practice: int = 0  # simulated batches in each round


def divide(runs: int, method: str, paper: bool, spent: int = 0) -> Budget:
    """What is left of `runs` after `spent`: the paper's pilot runs, or a search that is being extended."""
    left = max(runs - spent, 0)
    batch = int(np.clip(left // 16, 4, 128))
    if paper:
        if method == "ppo":
            return Budget(ppo=_batches(left, batch))
        corpus = _batches(left, batch)[: max(left // batch // 2, 1)]
        rest = left - sum(corpus)
        # The first round fits the corpus and collects nothing. With no anchor, the policy has far to go.
        rounds = (0, *_parts(rest, min(max(rest // 12, 1), 4)))
        return Budget(ppo=corpus, rounds=rounds, practice=2 * int(np.clip(left // 4, 4, 30)))

    # A short race cannot part two good schedules, so it only guards against one that fails on other seeds.
    final = min(max(runs // (32 if runs <= _ONLY_SEARCH else 16), 1), 32, left // 4)
    share, left = 0.7 * max(1 - _ONLY_SEARCH / runs, 0), left - 2 * final
    if method == "ppo":
        real = round(max(share, 0.4) * left)
        return Budget(left - real, ppo=_batches(real, batch) if real else (), final=final)
    real = round(share * left) if share * left >= 12 else 0
    rounds = _parts(real, min(max(real // 24, 1), 4))
    return Budget(left - real, rounds=rounds, final=final, practice=int(np.clip(runs // 12, 3, 30)))


def _parts(total: int, count: int) -> tuple[int, ...]:
    return tuple((total + part) // count for part in range(count))


def _batches(total: int, size: int) -> tuple[int, ...]:
    return _parts(total, max(round(total / size), 1))
