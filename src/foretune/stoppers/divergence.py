"""Tells from one objective's reports, with no other run to compare, whether a run has diverged."""

import math

from foretune.records.trial import Objective

_BLOW_UP = 100  # times the size of the early level, or of 1 if that is more
_EARLY_REPORTS = 3  # the best of them is the early level: the very first may be huge
_WILD_REPORTS = 3  # in a row: a spike that passes is no divergence
_RECOVERY = 0.9  # a wild run that falls to this share at each report is on its way back
_GRACE = 0.1  # of the run, in which a metric such as perplexity may still overflow


class Divergence:
    """`trouble` says what is wrong, for as long as something is. `hopeless` says that it will not pass."""

    def __init__(self, objective: Objective, steps: float | None) -> None:
        self.objective = objective
        self.trouble: str | None = None
        self.hopeless = False
        self._grace = _GRACE * (steps or 0)
        self._level = math.inf
        self._finite = 0
        self._previous = 0.0
        self._wild = 0
        self._falls = 0

    def see(self, step: float, value: float) -> None:
        name, sign = self.objective.name, self.objective.sign
        if step == 0 and not math.isfinite(value):
            return  # nothing has been trained, so nothing has diverged
        if math.isnan(value):
            self.trouble, self.hopeless = f"{name} is nan at step {step:g}", True
            return
        loss = sign * value if math.isfinite(value) else math.inf
        if loss < math.inf and self._finite < _EARLY_REPORTS:
            self._level, self._finite = min(self._level, loss), self._finite + 1
        high = loss - self._level > _BLOW_UP * max(abs(self._level), 1)
        # It takes a leap to begin, so that a total that grows steadily, such as a cost, is no blow-up.
        is_wild = loss == math.inf or (high and (self._wild > 0 or loss > 2 * self._previous))
        self._wild = self._wild + 1 if is_wild else 0
        self._falls = self._falls + 1 if loss < _RECOVERY * self._previous else 0
        self._previous = loss
        lasting = self._wild >= _WILD_REPORTS
        self.hopeless = lasting and self._falls < 2 and (self._finite > 0 or step >= self._grace)
        if loss == math.inf:
            self.trouble = f"{name} is {value} at step {step:g}"
        elif lasting:
            self.trouble = f"{name} blew up from {sign * self._level:.4g} to {value:.4g} by step {step:g}"
        else:
            self.trouble = None
