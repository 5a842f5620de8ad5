"""Runs from before the search, in stores or logs, as evidence about designs."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from foretune.errors import UsageError
from foretune.forecasting.pretrained.model import PretrainedForecaster
from foretune.learning.designs import design_of
from foretune.learning.surface import Outcome, final_loss
from foretune.logs import read_logs
from foretune.logs.trackers import is_other_database
from foretune.records.curve import Curve
from foretune.records.protocols import Setup
from foretune.records.trial import SET_ASIDE, Config, Objective, State, Trial
from foretune.schedules import Linear
from foretune.space import Space
from foretune.store.addresses import locate, masked
from foretune.store.reading import read_study, study_names
from foretune.study.settings import is_near
from foretune.study.study import Study

One = Study | Curve | str | os.PathLike[str]
Earlier = One | Sequence[One] | None

_MOST_RUNS, _MOST_FORECASTS = 128, 32  # of each source


@dataclass(frozen=True)
class Record:
    config: Config  # empty for a log
    curve: Curve
    loss: float | None  # None for a run that ended early, with no forecast


@dataclass(frozen=True)
class Source:
    """Runs of one job, which may or may not be the job in hand."""

    records: Sequence[Record]
    steps: float
    place: tuple[str | None, str | None] | None = None  # the store and the name of its study

    def outcomes(self, space: Space, objective: Objective, group: str) -> list[Outcome]:
        """The runs that fit the space, best first. Those that ended early count by their forecasts."""
        ended = sorted((one for one in self.records if one.loss is not None), key=lambda one: one.loss or 0)
        if len(ended) > _MOST_RUNS:  # the best ones, and a few of all the rest
            places = np.geomspace(1, len(ended), _MOST_RUNS).round().astype(int) - 1
            ended = [ended[place] for place in np.maximum(places, np.arange(_MOST_RUNS))]
        cut = sorted((one for one in self.records if one.loss is None), key=lambda one: -one.curve.last_step)
        outcomes = []
        for record in [*ended, *cut[:_MOST_FORECASTS]]:
            design = design_of(space, record.config, record.curve, self.steps)
            loss = record.loss
            if design and loss is None and (loss := self._forecast(record, objective)) is not None:
                loss = max(loss, ended[0].loss or 0) if ended and ended[0].loss != math.inf else loss
            if design and loss is not None:
                outcomes.append(Outcome(design, loss, group))
        return sorted(outcomes, key=lambda outcome: outcome.loss)

    def _forecast(self, record: Record, objective: Objective) -> float | None:
        curve = record.curve
        steps, values = curve.series(objective.name)
        if len(np.unique(steps[np.isfinite(values)])) < 2 or steps[-1] >= self.steps:
            return None
        design = {"lr": record.config["lr"]} if "lr" in record.config.keys() & curve.control_names else None
        plan = Linear().plan(curve, Setup(design, self.steps)) if design else None
        paths = PretrainedForecaster.shipped().sample(
            curve, objective.name, until=self.steps, plan=plan, maximize=objective.maximize, samples=64
        )
        return float(
            np.median(np.nan_to_num(objective.sign * paths.values[:, -1], nan=np.inf, posinf=np.inf))
        )


def read_earlier(earlier: Earlier, objective: Objective) -> list[Source]:
    """A source for each study, and one for all logs together."""
    given = [] if earlier is None else earlier if isinstance(earlier, list | tuple) else [earlier]
    sources, logs = [], []
    for one in given:
        curves, studies = _read(one, objective)
        curves = [curve for curve in curves if objective.name in curve.metric_names]
        found = [source for source in studies if source.records]
        if not (curves or found):
            what = masked(os.fspath(one)) if isinstance(one, str | os.PathLike) else repr(one)
            raise UsageError(
                f"no run in {what} has a result for {objective.name!r}: name earlier runs that report it"
            )
        sources += found
        logs += curves
    if logs:
        steps = max(max(curve.horizon or 0, curve.last_step) for curve in logs)
        sources.append(Source([_of_log(curve, objective, steps) for curve in logs], steps))
    return sources


def _read(one: object, objective: Objective) -> tuple[list[Curve], list[Source]]:
    if isinstance(one, Curve):
        return [one], []
    if isinstance(one, Study):
        source = source_of(one.trials, one.objectives, one.steps, objective)
        return [], [replace(source, place=(one.store, one.name) if one.store else None)]
    if not isinstance(one, str | os.PathLike):
        raise UsageError(f"earlier= takes studies, stores, logs or curves, not a {type(one).__name__}")
    if "://" not in os.fspath(one) and not is_other_database(Path(one).expanduser()):
        return read_logs(one), []
    sources = []
    for name in study_names(one):
        ledger = read_study(one, name)
        source = source_of(ledger.trials, ledger.objectives, ledger.settings["steps"], objective)
        sources.append(replace(source, place=(masked(locate(one) or ""), name)))
    return [], sources


def source_of(
    trials: Sequence[Trial], aims: Sequence[Objective], steps: int | None, objective: Objective
) -> Source:
    """The trials of a study with these `aims` and `steps` that tell something about `objective`."""

    def records() -> Iterator[Record]:
        for trial in trials:
            reported = objective.name in trial.curve.metric_names
            if trial.branched_at is not None:  # its config had only a part in its result
                continue
            if trial.state is State.DIVERGED and (reported or objective in aims):
                yield Record(trial.config, trial.curve, math.inf)
            elif trial.state is State.COMPLETE and reported:
                yield Record(trial.config, trial.curve, final_loss(trial.curve, objective))
            elif trial.state is State.COMPLETE and objective in aims:
                yield Record(trial.config, trial.curve, objective.sign * trial.values[aims.index(objective)])
            elif trial.state in SET_ASIDE and reported:
                yield Record(trial.config, trial.curve, None)

    return Source(list(records()), steps or max((trial.curve.last_step for trial in trials), default=0))


def _of_log(curve: Curve, objective: Objective, steps: float) -> Record:
    loss = final_loss(curve, objective)
    return Record({}, curve, loss if loss == math.inf or is_near(curve.last_step, steps) else None)


def agrees(outcomes: Sequence[Outcome], repeated: float) -> bool:
    """Whether a source's best run, made again here, ended about as it did there."""
    losses = np.array([outcome.loss for outcome in outcomes if outcome.loss < math.inf])
    return abs(repeated - losses[0]) <= max(np.median(losses) - losses[0], 0.1 * abs(losses[0]))
