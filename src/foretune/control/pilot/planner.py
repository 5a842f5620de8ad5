"""Chooses the next peak rate from a forecast. A level is a peak in decades from the user's own."""

from dataclasses import dataclass

import numpy as np

from foretune.control.pilot.forecaster import Outlook

FIRST_LEVEL = -1.0  # so that a rate ten times too high does no harm before the first look
_LEVELS = np.linspace(-3, 3, 121)


@dataclass(frozen=True)
class Choice:
    level: float  # for the coming updates
    goal: float  # where it is heading
    best: float  # the level with the least expected regret, whatever the bounds
    reason: str


@dataclass(frozen=True)
class Planner:
    trust: float = 0.5  # the user's peak stays while its chance to do well is this share of the best's
    rise: float = 1 / 3  # the most that the level moves at a tick
    fall: float = 0.5
    inertia: float = 0.12  # a smaller move is not made
    caution: float = 0.25  # how far under the goal the first rises stay, while the forecast is young
    settled: float = 0.08  # the share of the run by which that caution has gone
    lean: float = 0.0

    def choose(self, outlook: Outlook, level: float, time: float, limits: tuple[float, float]) -> Choice:
        """`time` is the share of the run that is done."""
        regrets, chances = outlook.regrets(_LEVELS - level), outlook.chances(_LEVELS - level)[:, 1]
        odds = np.exp((regrets.min() - regrets) / 0.02)
        best = float(odds @ _LEVELS / odds.sum())
        forecast = f"the best peak is forecast at {10**best:.2g} times yours"
        share = chances[len(_LEVELS) // 2] / chances.max()
        if share >= self.trust:
            goal, reason = 0.0, f"{forecast}, and yours is about as likely to do well"
        else:
            goal, reason = best + self.lean, forecast
        if not limits[0] <= goal <= limits[1]:
            goal = min(max(goal, limits[0]), limits[1])
            reason += f", past the bound of {10**goal:.2g}"
        elif goal and abs(goal - level) < self.inertia:
            goal = level
        safe = (
            min(goal, best + 0.3 - (0.3 + self.caution) * max(1 - time / self.settled, 0))
            if time < self.settled
            else goal
        )
        aim = max(safe, min(goal, level))
        return Choice(self.towards(aim, level), goal, best, reason)

    def towards(self, goal: float, level: float) -> float:
        return (
            goal
            if -self.fall <= goal - level <= self.rise + 1e-9
            else level + (self.rise if goal > level else -self.fall)
        )
