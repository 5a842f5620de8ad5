"""The paper's "human" schedule for image classifiers: a warm-up, then a cut at each plateau."""

from dataclasses import dataclass, replace

from foretune.records.curve import Curve
from foretune.records.protocols import Plan, Setup
from foretune.schedules import Constant

_WARMUP, _CUT = 0.05, 1.5
_MARGIN = 0.001  # a new best is higher by at least this share


@dataclass(frozen=True, kw_only=True)
class Plateau:
    """Divides the rate by 1.5 whenever `patience` reports in a row bring no new best validation accuracy."""

    patience: int

    def plan(self, curve: Curve, setup: Setup) -> Plan:
        rate, best, waited = setup.start["lr"], 0.0, 0
        for value in curve.series("val_accuracy")[1].tolist() if len(curve) else ():
            best, waited = (value, 0) if value > best * (1 + _MARGIN) else (best, waited + 1)
            if waited == self.patience:
                rate, waited = rate / _CUT, 0
        return Constant(warmup=_WARMUP).plan(curve, replace(setup, start={**setup.start, "lr": rate}))
