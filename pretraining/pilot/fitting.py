"""Fits the pilot's forecaster to the logs of real runs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from foretune.control.pilot import moments
from foretune.control.pilot.forecaster import LEAST_SPREAD, REGRETS, RateForecaster
from pretraining.pilot import examples
from pretraining.pilot.flight import Log

MOVES = np.linspace(-2, 2, 21)  # at which a forecast is scored, in decades
WIDTH, MEMORY = 64, 32
NOISE, PLAIN_NOISE = 0.55, 0.2  # on the optimiser's statistics and on the plain features, in their deviations
PLAIN_FEATURES = 43  # the last ones, on the run and its reports
TICKS = len(moments.ticks(10**6))


@dataclass(frozen=True)
class Examples:
    features: Tensor  # (runs, TICKS, features)
    regrets: Tensor  # (runs, TICKS, MOVES)
    weights: Tensor  # (runs, TICKS)
    spent: Tensor  # (runs, TICKS): whether the held-out metric has passed its best, or NaN if that is unknown

    def __getitem__(self, rows: Tensor) -> "Examples":
        return Examples(*(column[rows] for column in vars(self).values()))

    @classmethod
    def join(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls(
            *(torch.cat(column) for column in zip(*(vars(part).values() for part in parts), strict=True))
        )


def examples_of(log: Log, rng: np.random.Generator | None) -> Examples:
    """With `rng`, each run is reported in a way of its own; without, in the usual one."""
    regrets = examples.response(log)[0]
    log, own = examples.whole_runs(log)
    runs, ticks = own.shape
    classifies = bool(np.nanmax(log.finals[:, 1]) > 0)
    reporting = examples.Reporting.drawn(rng, runs, classifies) if rng else examples.Reporting.usual(runs)
    features = np.stack([examples.seen(log, reporting, tick) for tick in range(ticks)], 1)
    levels, curves = log.levels[:, :-1], regrets[reporting.aim]
    targets = [
        np.interp(at[:, None] + MOVES, examples.LEVELS, curve)
        for at, curve in zip(levels, curves, strict=True)
    ]
    best = examples.LEVELS[curves.argmin(1), None] - levels
    own &= np.logical_and.accumulate(np.isfinite(features).all(-1), 1)
    # Early decisions count for most, and a steered run is seldom far above its best peak.
    time = np.array(moments.ticks(log.steps)) / log.steps
    weights = own * (1.1 - time) * np.interp(best, [-1.5, -0.7, 1.5, 2.5], [0.1, 1, 1, 0.3])
    columns = [np.where(np.isfinite(features), features, 0), np.array(targets), weights]
    columns.append(np.where(own, examples.spent(log, reporting), np.nan))
    kept = weights.sum(1) > 1
    padded = [np.pad(c[kept], [(0, 0), (0, TICKS - ticks), (0, 0)][: c.ndim]) for c in columns]
    return Examples(*(torch.from_numpy(column).float() for column in padded))


class Network(nn.Module):
    """The twin of `RateForecaster.step`, over whole runs."""

    def __init__(self, features: int, width: int, memory: int) -> None:
        super().__init__()
        self.read, self.recur = nn.Linear(features, width), nn.GRU(width, memory, batch_first=True)
        self.answer = nn.Linear(memory + width, 2 + 4 * len(REGRETS))
        self.shortcut = nn.Linear(features, 2 + 4 * len(REGRETS))
        nn.init.zeros_(self.shortcut.weight)
        nn.init.constant_(self.shortcut.bias[1:], -1.3)

    def forward(self, inputs: Tensor, moves: Tensor) -> tuple[Tensor, Tensor]:
        """The chance (runs, ticks, REGRETS, moves) of a regret below each, and the logit of `spent`."""
        hidden = self.read(inputs).relu()
        outputs = self.answer(torch.cat([self.recur(hidden)[0], hidden], -1)) + self.shortcut(inputs)
        below, above, *spreads = functional.softplus(outputs[..., 2:, None]).chunk(4, -2)
        offsets = moves - outputs[..., :1, None]
        sides = offsets + below.cumsum(-2), above.cumsum(-2) - offsets
        low, high = (side / (spread + LEAST_SPREAD) for side, spread in zip(sides, spreads, strict=True))
        return low.sigmoid() * high.sigmoid(), outputs[..., 1]

    def layers(self) -> dict[str, Tensor]:
        names = {f"recur.{part}_{side}_l0": f"{name}.{part}" for part in ("weight", "bias")
                 for side, name in (("ih", "write"), ("hh", "recall"))}  # fmt: skip
        return {names.get(name, name): tensor for name, tensor in self.state_dict().items()}


def ranges(data: Examples) -> dict[str, Tensor]:
    rows = data.features[data.weights > 0].numpy()
    rows = rows[:: max(len(rows) // 50_000, 1)]
    least, most = np.quantile(rows, [0.002, 0.998], axis=0).astype(np.float32)
    rows = rows.clip(least, most)
    found = {"least": least, "most": most, "centre": rows.mean(0), "scale": rows.std(0) + 1e-3}
    return {name: torch.from_numpy(values) for name, values in found.items()}


def standard(features: Tensor, known: dict[str, Tensor]) -> Tensor:
    return (features.clamp(known["least"], known["most"]) - known["centre"]) / known["scale"]


def surprise(network: Network, inputs: Tensor, data: Examples) -> tuple[Tensor, Tensor]:
    """The cross-entropy of the regrets, and of `spent`."""
    chances, logits = network(inputs, torch.from_numpy(MOVES).float())
    chances = chances.clamp(1e-4, 1 - 1e-4)
    below = 1 / (1 + (data.regrets[..., None, :] / torch.from_numpy(REGRETS).float()[:, None]) ** 3)
    losses = -(below * chances.log() + (1 - below) * (1 - chances).log())
    known = ~data.spent.isnan() & (data.weights > 0)
    return (
        (losses.mean((-1, -2)) * data.weights).sum() / data.weights.sum(),
        functional.binary_cross_entropy_with_logits(logits[known], data.spent[known]),
    )


def train(data: Examples, known: dict[str, Tensor], seed: int, updates: int) -> Network:
    torch.manual_seed(seed)
    network = Network(data.features.shape[-1], WIDTH, MEMORY)
    optimizer = torch.optim.AdamW(network.parameters(), 5e-3, weight_decay=0.3, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda k: min((k + 1) / 30, 1 - k / updates))
    spread = torch.full(data.features.shape[-1:], NOISE)
    spread[-PLAIN_FEATURES:] = PLAIN_NOISE
    for rows in torch.randint(len(data.weights), (updates, 48)):
        batch = data[rows]
        inputs = standard(batch.features, known)
        # An offset that lasts a whole run stands for another model, so that no task is known by one input.
        inputs = inputs + spread * torch.randn(len(rows), 1, inputs.shape[-1])
        optimizer.zero_grad()
        of_regrets, of_spent = surprise(network, inputs, batch)
        (of_regrets + 0.15 * of_spent).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        schedule.step()
    return network


def ensemble(networks: Sequence[Network], known: dict[str, Tensor]) -> RateForecaster:
    layers = [network.layers() for network in networks]
    tensors = known | {name: torch.stack([each[name] for each in layers]) for name in layers[0]}
    return RateForecaster({name: tensor.double().numpy() for name, tensor in tensors.items()})
