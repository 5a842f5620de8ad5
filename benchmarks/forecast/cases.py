"""The runs that accuracy is measured on, and how each is put to `ft.forecast`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import foretune as ft
from foretune.logs.names import by_interest, is_validation, kind_of
from foretune.records.curve import Curve
from foretune.records.protocols import Forecaster
from foretune.schedules import Table
from pretraining.corpus import Record

if TYPE_CHECKING:
    from foretune.forecasting.answers.future import Future

SHARES = (0.25, 0.5)
FEWEST_POINTS = 5  # in the shortest prefix
LOG_FAMILIES = {
    "deit_jsonl": "DeiT-style logs",
    "timm_summary": "timm logs",
    "ultralytics": "Ultralytics logs",
    "hf_trainer_state": "Trainer logs",
    "keras_csv": "Keras logs",
}


@dataclass(frozen=True)
class Case:
    name: str
    curve: Curve
    metric: str = "val_loss"

    @property
    def end(self) -> float:
        return self.curve.series(self.metric)[0][-1].item()

    @property
    def final(self) -> float:
        return float(self.curve.series(self.metric)[1][-1])

    @property
    def is_measurable(self) -> bool:
        """A ratio to the final loss needs a run that did not diverge, and losses above zero."""
        steps, values = self.curve.series(self.metric)
        early = np.count_nonzero(steps <= SHARES[0] * steps.max(initial=0))
        return bool(early >= FEWEST_POINTS and np.isfinite(values).all() and values.min() > 0)

    def forecast(
        self,
        now: float,
        forecaster: Forecaster | None,
        context: Sequence[Curve] = (),
        until: float | None = None,
    ) -> "Future":
        """From the points up to step `now`, given the controls that really followed if the rate is logged."""
        return ft.forecast(
            self.curve.until(now),
            self.metric,
            until=until or self.end,
            schedule=real_schedule(self.curve),
            context=context,
            maximize=False,
            forecaster=forecaster,
        )


def real_schedule(curve: Curve) -> Table | None:
    """Each logged control holds from the point before it."""
    if "lr" not in curve.control_names:
        return None
    steps, controls = np.unique(curve.steps), {}
    for name in curve.control_names:
        logged, values = curve.control(name)
        if len(values) and np.isfinite(values).all():
            controls[name] = np.repeat(values[np.searchsorted(logged[:-1], steps[1:])], 2)
    return Table(np.repeat(steps, 2)[1:-1], **controls)


def from_records(records: Sequence[Record], most: int) -> list[Case]:
    """A fixed random choice among the measurable runs."""
    cases = [Case(f"{run.task} {run.curve.name}", run.curve) for run in records]
    shuffled = (cases[index] for index in np.random.default_rng(0).permutation(len(cases)))
    return [case for case in shuffled if case.is_measurable][:most]


def without_controls(case: Case) -> Case:
    curve = case.curve
    return Case(case.name, Curve(curve.steps, curve.metrics, horizon=curve.horizon), case.metric)


def from_logs(folder: Path) -> dict[str, list[Case]]:
    """`folder` holds FORMAT/NUMBER/ with a log in each."""
    families: dict[str, list[Case]] = {name: [] for name in (*LOG_FAMILIES.values(), "other logs")}
    for path in sorted(folder.glob("*/[0-9]*")):
        for curve in ft.read_logs(path):
            for metric in _losses(path.parent.name, curve):
                case = Case(f"{path.parent.name}/{path.name} {curve.name} {metric}", curve, metric)
                if case.is_measurable:
                    families[LOG_FAMILIES.get(path.parent.name, "other logs")].append(case)
    return families


def _losses(family: str, curve: Curve) -> Iterator[str]:
    """The loss that `forecast` would pick, and more from the two families that have only two logs."""
    losses = [name for name in by_interest(curve.metric_names) if kind_of(name) == "loss"]
    yield from losses[:1]
    if family == "ultralytics":
        yield from filter(is_validation, losses[1:])
    if family == "hf_trainer_state" and "loss" in losses[1:]:
        yield "loss"
