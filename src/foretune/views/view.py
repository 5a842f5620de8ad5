"""A study at one moment, with what its figures and tables need worked out once."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from foretune.errors import UnknownNameError
from foretune.forecasting.answers.metrics import ENOUGH_POINTS
from foretune.logs.names import by_interest, control_of, counters_among, higher_is_better
from foretune.messages import listed, short
from foretune.records.curve import Curve
from foretune.records.trial import Objective, State, Trial
from foretune.space import Space
from foretune.store.ledger import Ledger
from foretune.study import results
from foretune.study.settings import in_words

RUN, MAIN = "run", "main metric"  # the tags of a log's run: its name, and what it is judged by


@lru_cache(maxsize=256)
def _ordered(names: tuple[str, ...]) -> list[str]:
    """Metrics from the most telling down, without those that only count steps or repeat a control."""
    counters = counters_among(names)
    rest = [name for name in names if name not in counters and not control_of(name)]
    return list(dict.fromkeys([*by_interest(names), *rest] or names))


def main_metric(curve: Curve) -> str | None:
    """As a forecast picks it: the most telling one that has enough values."""
    names = _ordered(tuple(curve.metric_names))
    enough = (name for name in names if np.isfinite(curve.series(name)[1]).sum() >= ENOUGH_POINTS)
    return next(enough, names[0] if names else None)


def blank_ledger(objective: Objective) -> Ledger:
    """That of a study with no parameters and no trials."""
    ledger = Ledger()
    aims = [[objective.name, objective.maximize]]
    ledger.apply({"kind": "settings", "objectives": aims, "steps": None, "space": Space({}).to_json()})
    return ledger


@dataclass(frozen=True, eq=False)
class View:
    """The ledger is a snapshot. Runs from logs are trials with no parameters, whose names are tags."""

    title: str
    ledger: Ledger
    of_logs: bool = False
    notes: tuple[str, ...] = ()

    @property
    def trials(self) -> list[Trial]:
        return self.ledger.trials

    def name_of(self, trial: Trial) -> str:
        return trial.tags[RUN] if self.of_logs else f"trial {trial.number}"

    @cached_property
    def space(self) -> Space:
        return Space.from_json(self.ledger.settings["space"])

    @cached_property
    def ranked(self) -> list[Trial]:
        """The trials that could be the best, from the best down. A log need not say that it is complete."""
        if self.of_logs:
            return sorted((trial for trial in self.trials if trial.values), key=self.ledger.rank)
        return results.ranked(self.ledger)

    @cached_property
    def states(self) -> Counter[State]:
        return Counter(trial.state for trial in self.trials)

    @cached_property
    def compute(self) -> dict[str, float] | None:
        compute = results.compute(self.ledger)
        return compute if compute and compute["used"] else None

    @cached_property
    def runs(self) -> list[Trial]:
        """The trials that have curves. A black box's single point is none."""
        return [trial for trial in self.trials if len(trial.curve) > 1 or trial.curve.last_step > 1]

    @cached_property
    def metrics(self) -> list[str]:
        """The objectives come first. Logs may differ in their names, so there the common ones follow."""
        counts = Counter(name for trial in self.runs for name in trial.curve.metric_names)
        aims = [one.name for one in self.ledger.objectives if one.name in counts]
        names = _ordered(tuple(counts))
        if self.of_logs:
            names = sorted(names, key=counts.__getitem__, reverse=True)
        return list(dict.fromkeys([*aims, *names]))

    def metrics_of(self, curve: Curve) -> list[str]:
        names = curve.metric_names
        first = [main_metric(curve)] if self.of_logs else [one.name for one in self.ledger.objectives]
        return list(dict.fromkeys([*(name for name in first if name in names), *_ordered(tuple(names))]))

    @cached_property
    def controls(self) -> list[str]:
        names = dict.fromkeys(name for trial in self.runs for name in trial.curve.control_names)
        return sorted(names, key="lr".__ne__)

    def metric(self, name: str | None) -> str:
        if name is not None and name not in self.metrics:
            raise UnknownNameError(f"no run has a curve of {name!r}; choose from {listed(self.metrics)}")
        return name or self.metrics[0]

    def objective(self, name: str | None) -> int:
        names = [one.name for one in self.ledger.objectives]
        if name is not None and name not in names:
            raise UnknownNameError(f"{name!r} is not an objective of this study; choose from {names}")
        return names.index(name) if name else 0

    def maximizes(self, metric: str) -> bool | None:
        """None where neither the study nor the name says."""
        aims = {} if self.of_logs else {one.name: one.maximize for one in self.ledger.objectives}
        return aims.get(metric, higher_is_better(metric))

    def headlines(self) -> list[dict[str, Any]]:
        """The few facts to read first. Each has a label, a value and a remark, and may name a trial."""
        states = ", ".join(f"{self.states[state]:,} {state}" for state in State if self.states[state])
        facts: list[dict[str, Any]] = [
            {
                "label": "Runs" if self.of_logs else "Trials",
                "value": f"{len(self.trials):,}",
                "remark": states,
            }
        ]
        if self.ranked:
            best, label = self.ranked[0], f"Best {self.ledger.objectives[0].name}"
            remark = self.name_of(best)
            facts.append({"label": label, "value": short(best.value), "remark": remark, "trial": best.number})
        else:
            facts.append({"label": "Best", "value": "none yet", "remark": in_words(self.ledger.objectives)})
        if self.compute:
            used, saved = self.compute["used"], max(self.compute["saved"], 0)
            length = f"full runs of {self.ledger.length:,.10g} steps"
            share = f"full runs: {saved / (used + saved):.0%} less than with no stops"
            facts.append({"label": "Compute used", "value": f"{used:,.1f}", "remark": length})
            facts.append({"label": "Compute saved", "value": f"{saved:,.1f}", "remark": share})
        return facts
