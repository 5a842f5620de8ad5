"""Works out what a rate written by hand would have been without foretune.

Between updates the groups show the applied rate. Code may overwrite it (`lr = peak * shape`) or work from it
(`lr *= 0.5`), and the second kind must not be scaled again. The shown rate carries a mark in its twelfth
digit, so that only a rate that was worked from it can be a round multiple of it. For code that is not
understood, the groups show the user's own rates between updates, which is right for any writer.
"""

import math
from dataclasses import dataclass

MARK = 1 + 2**-40


@dataclass
class HandWrites:
    """What the writes so far have shown of the writer."""

    seen: bool = False
    relative: bool = False  # the last write worked from the shown rate
    opaque: bool = False  # it needs to be shown its own rates
    pace: float = 1.0  # the factor by which the last write changed the own rate
    factor: float = 0.0  # the last write over the rate shown
    difference: float = 0.0

    def source_of_first(self, written: float, shown: float, peaks: list[float]) -> float:
        """Which of `peaks` the first write worked from, unless that was `shown`, which had no mark yet."""
        self.seen, self.difference = True, written - shown
        if not (written > 0 and shown > 0):
            return peaks[0]

        def doubt(rate: float) -> tuple[bool, float]:
            typed = _is_typed(written / rate)
            return not typed, abs(math.log(written / rate)) * (1 if typed or rate in peaks else 10)

        source = min([*peaks, shown], key=doubt)
        self.pace, self.relative = written / source, source not in peaks
        self.opaque |= self.relative and not _is_typed(self.pace)
        return source

    def goes_on(self, written: float, shown: float, own: float) -> bool:
        """A quick look for the usual case, a smooth shape that replaces the rate at every update."""
        if self.relative or not (shown and own):
            return False
        factor, change = written / shown, written / own
        is_smooth = (
            abs(change - self.pace) < 0.01 * abs(factor - self.pace) and (factor * 1e5 + 1e-3) % 1 > 2e-3
        )
        if change > 0 and (own in (shown, written) or (is_smooth and abs(factor - self.factor) > 1e-14)):
            self.pace, self.factor, self.difference = change, factor, written - shown
            return True
        return False

    def kind(self, written: float, shown: float, own: float) -> str:
        """Whether a later write "multiplies" the shown rate, "adds" to it, or "replaces" it."""
        if min(written, shown, own) <= 0 or self.goes_on(written, shown, own):
            return "replaces"
        factor, change, difference = written / shown, written / own, written - shown
        if shown == own:
            kind = "multiplies" if self.relative else "replaces"  # they are the same
        elif _is_typed(factor):
            kind = "multiplies"
        elif _is_typed(change):
            kind = "replaces"
        elif math.isclose(difference, self.difference, rel_tol=1e-11):
            kind, self.opaque = "adds", True
        elif self.relative or self._leaps(factor, change) or math.isclose(factor, self.pace, rel_tol=1e-14):
            kind, self.opaque = "multiplies", True
        else:
            kind = "replaces"
            self.opaque |= math.isclose(factor, self.factor, rel_tol=1e-14)  # either kind could do that
        self.relative = kind == "multiplies"
        self.pace, self.factor, self.difference = factor if self.relative else change, factor, difference
        return kind

    def _leaps(self, factor: float, change: float) -> bool:
        """A writer that breaks its pace, and lands beside the shown rate, has begun to work from that."""
        return abs(math.log(change)) > 4 * max(abs(math.log(factor)), abs(math.log(self.pace)))


def _is_typed(factor: float) -> bool:
    """Whether a person could have typed it: 0.97, 1 / 3, sqrt(0.1) or exp(-0.1)."""
    for number in (factor, 1 / factor, factor * factor, abs(math.log(factor))):
        # The first test only spares most numbers the slow round().
        if (
            (number * 1e5 + 1e-3) % 1 < 2e-3
            and 1e-6 < number < 1e5
            and abs(number - round(number, 5)) < 1e-14 * max(number, 0.1)
        ):
            return True
    return False
