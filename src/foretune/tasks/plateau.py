"""The paper's "human" schedule for image classifiers: a warm-up, then a cut at each plateau."""

from dataclasses import dataclass, replace

from foretune.records.curve import Curve
from foretune.records.protocols import Plan, Setup
from foretune.schedules import Constant


@dataclass(frozen=True, kw_only=True)
class Plateau:
    """Divides the rate by `cut` whenever `patience` reports in a row bring no new best `metric`."""

    patience: int
    warmup: float = 0.05
    cut: float = 1.5
    margin: float = 0.001  # a new best is higher by at least this share
    metric: str = "val_accuracy"

    def plan(self, curve: Curve, setup: Setup) -> Plan:
        rate, best, waited = setup.start["lr"], 0.0, 0
        for value in curve.series(self.metric)[1].tolist() if len(curve) else ():
            best, waited = (value, 0) if value > best * (1 + self.margin) else (best, waited + 1)
            if waited == self.patience:
                rate, waited = rate / self.cut, 0
        return Constant(warmup=self.warmup).plan(curve, replace(setup, start={**setup.start, "lr": rate}))
