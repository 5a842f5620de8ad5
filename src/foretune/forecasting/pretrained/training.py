"""Training the network on a mix of simulated and real runs: from nothing, or further on a user's own."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from foretune.errors import UsageError
from foretune.forecasting.fitting import Progress, Training, train
from foretune.forecasting.pretrained.dice import Dice
from foretune.forecasting.pretrained.examples import FEWEST_POINTS, Examples, Family, Library, examples_of
from foretune.forecasting.pretrained.network import Network
from foretune.forecasting.pretrained.simulator import simulate
from foretune.forecasting.pretrained.tracks import join
from foretune.logs.names import by_interest, higher_is_better
from foretune.records.curve import Curve

MOST_METRICS = 4  # that fine-tuning picks by itself


def batches(
    library: Library, dice: Dice, size: int, real_share: float, with_context: bool
) -> Iterator[Examples]:
    """Endless batches of `size` examples. Real ones are spread evenly among simulated ones."""
    # Making examples takes thousands of small operations, so they are made in bulk.
    bulk = 48 if dice.device.type == "cuda" else 16
    groups = size // 2 * bulk
    real = round(groups * real_share) if library.size else 0
    while True:
        parts = [
            draw(dice, count) for draw, count in ((library.draw, real), (simulate, groups - real)) if count
        ]
        order = torch.randperm(groups, generator=dice.generator, device=dice.device)
        examples = examples_of(join(parts).take(order), dice, with_context)
        yield from (Examples(*fields) for fields in zip(*(x.chunk(bulk) for x in examples), strict=True))


def mixed_loss(
    network: Network, library: Library, dice: Dice, size: int, real_share: float, half: bool = False
) -> Callable[[int], Tensor]:
    """The loss for `train`. Every third batch has context runs, and is then far longer."""
    alone, beside = (batches(library, dice, size, real_share, with_context) for with_context in (False, True))
    sources = itertools.cycle([alone, alone, beside])

    def loss(update: int) -> Tensor:
        examples = next(next(sources))
        with torch.autocast(dice.device.type, torch.bfloat16, enabled=half):
            return network.loss(*examples, dice.generator)

    return loss


def held_out_loss(
    network: Network, library: Library, dice: Dice, size: int, count: int
) -> Callable[[], float]:
    """The mean loss on `count` fixed batches of real examples."""
    fixed = list(itertools.islice(batches(library, dice, size, 1.0, with_context=False), count))
    return lambda: float(
        np.mean([network.loss(*batch, Dice.seeded(0, dice.device).generator).item() for batch in fixed])
    )


def fine_tune(
    network: Network,
    curves: Sequence[Curve],
    metrics: Sequence[str] | None,
    *,
    updates: int,
    seconds: float | None,
    seed: int,
    progress: Progress | None,
) -> None:
    """Simulated runs stay in the mix, so that the network keeps what it knows of schedules these runs lack.

    With five runs or more, a fifth of them are held out and pick the weights.
    """
    metrics = [metrics] if isinstance(metrics, str) else metrics
    found = list(dict.fromkeys(name for curve in curves for name in curve.metric_names))
    if unknown := [name for name in metrics or () if name not in found]:
        raise UsageError(f"no run has the metric {unknown[0]!r}; found: {', '.join(found) or 'none'}")
    names = metrics or (by_interest(found) or list(filter(higher_is_better, found)))[:MOST_METRICS]
    if found and not names:
        raise UsageError(f"no metric is plainly a loss or a score: name one of {', '.join(found)}")
    shuffled = [curves[n] for n in np.random.default_rng(seed).permutation(len(curves))]
    cut = len(curves) // 5
    held_out, library = (
        Library([Family(part, name) for name in names]) for part in (shuffled[:cut], shuffled[cut:])
    )
    if not library.size:
        raise UsageError(
            f"fine-tuning needs runs with {FEWEST_POINTS} or more values of a metric, and found none"
        )
    dice = Dice.seeded(seed)
    train(
        network,
        mixed_loss(network, library, dice, size=16, real_share=0.7),
        Training(updates, seconds=seconds, rate=1e-4, weight_decay=0, checks=5),
        validate=held_out_loss(network, held_out, dice, size=32, count=4) if held_out.size else None,
        progress=progress,
    )
