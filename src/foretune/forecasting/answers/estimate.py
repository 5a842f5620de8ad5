"""An uncertain number, and the chance and time of reaching a target."""

from dataclasses import dataclass

import numpy as np

from foretune.errors import UsageError
from foretune.records.curve import Floats


@dataclass(frozen=True, eq=False)
class Estimate:
    """Samples of a number. Those that are not finite, from runs that diverge, count in no summary."""

    samples: Floats

    def quantile(self, share: float) -> float:
        if not 0 <= share <= 1:
            raise UsageError(f"a quantile lies between 0 and 1, not at {share!r}")
        finite = self.samples[np.isfinite(self.samples)]
        return float(np.quantile(finite, share)) if len(finite) else float("nan")

    @property
    def median(self) -> float:
        return self.quantile(0.5)

    def interval(self, level: float = 0.9) -> tuple[float, float]:
        """The central interval that holds this share of the samples."""
        low, high = tails(level)
        return self.quantile(low), self.quantile(high)

    def summary(self, level: float = 0.9) -> dict[str, float]:
        low, high = self.interval(level)
        return {"median": self.median, "low": low, "high": high}

    def __repr__(self) -> str:
        return "Estimate(median={median:.5g}, 90% from {low:.5g} to {high:.5g})".format(**self.summary())


def tails(level: float) -> tuple[float, float]:
    if not 0 < level < 1:
        raise UsageError(f"an interval's level lies between 0 and 1, as 0.9 does, not at {level!r}")
    return (1 - level) / 2, (1 + level) / 2


@dataclass(frozen=True)
class Reach:
    """`step` is when the target is first reached, in the futures that reach it."""

    target: float
    chance: float
    step: Estimate
    already: bool = False
