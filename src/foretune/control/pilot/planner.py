"""Chooses the next peak rate from a forecast. A level is a peak in decades from the user's own."""

from dataclasses import dataclass, replace

import numpy as np

from foretune.control.pilot.forecaster import REGRETS, Outlook
from foretune.records.curve import Floats

_LEVELS = np.linspace(-3, 3, 121)
_OWN = len(_LEVELS) // 2
# A regret between two of REGRETS counts as their geometric mean, and one past the last as 2.
_REGRET_STEPS = np.diff(np.r_[0, np.sqrt(REGRETS[1:] * REGRETS[:-1]), 2])
_SAFE = 0.1  # the most danger that a lean may run
_WINDING_DOWN = 0.7  # decades at a tick
_FIRST_LEVEL = -1.0  # so that a rate ten times too high does no harm before the first look
_TIE = 0.02  # expected regrets this close count as equally good
_WARMED_UP, _LEANING = 0.08, 0.4  # shares of the run: where caution ends, and where the lean is whole


@dataclass(frozen=True)
class Heading:
    floor: float
    ceiling: float
    level: float = 0.0  # for the coming updates
    goal: float = 0.0  # the peak that the run is to have, before any lean
    best: float | None = None  # the peak with the least expected regret, whatever the bounds

    @classmethod
    def first(cls, floor: float, ceiling: float) -> "Heading":
        return cls(floor, ceiling, max(_FIRST_LEVEL, floor))

    def cut(self, decades: float, regained: float = 0) -> "Heading":
        """A cut that later forecasts cannot undo, but for `regained`."""
        level = max(self.level - decades, self.floor)
        ceiling = min(level + regained, self.ceiling)
        return replace(self, ceiling=ceiling, level=level, goal=min(self.goal, level))


def confirmed(outlook: Outlook, held_out: Floats, since: float) -> Outlook:
    """Winding down is for good, so it takes a report, made `since` that share of the run, that is no best."""
    parts = np.flatnonzero(~np.isnan(held_out))
    is_new = len(parts) > 1 and (parts[-1] + 1) / len(held_out) >= since
    has_turned = is_new and held_out[parts[-1]] > held_out[parts[:-1]].min()
    return outlook if has_turned else replace(outlook, spent=0.0)


@dataclass(frozen=True)
class Planner:
    """The defaults were chosen by real runs of tasks that the forecaster had not seen."""

    trust: float = 0.5  # the user's peak stays while its chance to do well is this share of the best's
    fear: float = 1.0  # the further regret of a peak that is far too high: that run cannot be saved
    rise: float = 1 / 3  # the most that the level climbs at a tick
    haste: float = 0.55  # or in the warm-up, the share of the way up to the best peak
    fall: float = 0.5
    inertia: float = 0.1  # a smaller change of goal is not made
    caution: float = 0.25  # how far under the best peak the first rises stay, while the forecast is young
    lean: float = 0.15  # a run that is under way bears more than it would have at its start
    spent: float = 0.5  # the chance of having passed its best, from which the run is wound down

    def choose(self, outlook: Outlook, heading: Heading, time: float, own_shape: bool) -> tuple[Heading, str]:
        """The next heading and its reason. `time` is the share of the run that is done."""
        moves = _LEVELS - heading.level
        dangers, chances = outlook.dangers(moves), outlook.chances(moves)
        regrets = (1 - chances) @ _REGRET_STEPS + self.fear * dangers
        odds = np.exp((regrets.min() - regrets) / _TIE)
        best = float(odds @ _LEVELS / odds.sum())
        if outlook.spent > self.spent:
            reason = f"the metric has probably passed its best ({outlook.spent:.0%}): the run is wound down"
            return replace(heading.cut(_WINDING_DOWN), best=best), reason

        goal, reason = best, f"the best peak is forecast at {10**best:.2g} times yours"
        # It is harder to leave the user's peak than to stay away from it, or the rate would flicker.
        if chances[_OWN, 1] >= chances[:, 1].max() * self.trust * (1 if heading.goal else 0.7):
            goal, reason = 0.0, f"{reason}, and yours is about as likely to do well"
        elif heading.goal and abs(goal - heading.goal) < self.inertia:
            goal = heading.goal
        aim, rise = goal, self.rise
        if time < _WARMED_UP:
            aim = min(aim, max(heading.level, best + np.interp(time, [0, _WARMED_UP], [-self.caution, 0.4])))
            rise = min(max(rise, self.haste * (best - heading.level)), 1)
        elif not own_shape:
            room = np.interp(_SAFE, dangers, _LEVELS) - goal
            if (lean := min(np.interp(time, [_WARMED_UP, _LEANING], [0, self.lean]), room)) > 0.02:
                aim, reason = goal + lean, f"{reason}; under way, it bears {10**lean - 1:.0%} more"
        if not heading.floor <= aim <= heading.ceiling:
            reason += f"; the limit is {10 ** min(max(aim, heading.floor), heading.ceiling):.2g}"
        return self.towards(replace(heading, goal=goal, best=best), aim, rise), reason

    def towards(self, heading: Heading, aim: float, rise: float) -> Heading:
        """One tick's move, within the bounds."""
        least, most = heading.level - self.fall, heading.level + rise + 1e-9
        return replace(heading, level=float(min(max(aim, least, heading.floor), most, heading.ceiling)))
