"""Copies an Optuna study into a foretune study."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from foretune.errors import UsageError
from foretune.integrations.optuna.records import curve_of, objectives_of, record_of
from foretune.integrations.optuna.spaces import Survey, config_of
from foretune.messages import log
from foretune.records.trial import Objective, State, Trial
from foretune.study import Study
from foretune.study.settings import in_words

_TAG = "optuna"


def import_study(source: optuna.Study, into: Study | None = None, **options: Any) -> Study:
    """The trials of `source`, added to `into` or to `Study(**options)`. Those that are there are passed over.

    Unless `space=` is given, a new study's space is worked out from the trials.
    """
    if not isinstance(source, optuna.Study):
        raise UsageError(f"pass an Optuna study, as optuna.load_study returns, not a {type(source).__name__}")
    if into is not None and (options or not isinstance(into, Study)):
        raise UsageError("pass either into=, a foretune study, or the options of a new one, such as store=")
    trials, objectives = source.get_trials(deepcopy=False), objectives_of(source, source.metric_names)
    started = [trial for trial in trials if trial.state is not TrialState.WAITING]
    study = into or _new_study(started, objectives, options)
    columns = _columns(objectives, study.objectives)
    # With several objectives Optuna takes no reports, but a trial may have been added with some.
    metric = study.objectives[columns.index(0)].name
    known = {_identity(trial) for trial in study.trials if _TAG in trial.tags}
    records = (_record(trial, source.study_name, metric, columns) for trial in started)
    study.add_all([record for record in records if _identity(record) not in known])
    for trial in trials:
        if trial.state is TrialState.WAITING:
            try:
                study.enqueue(config_of(trial.system_attrs.get("fixed_params", {})))
            except UsageError as error:
                log.warning("Optuna's waiting trial %d is not queued here: %s", trial.number, error)
    return study


def _new_study(
    trials: Sequence[FrozenTrial], objectives: Sequence[Objective], options: dict[str, Any]
) -> Study:
    if not options.keys() & {"minimize", "maximize"}:
        options["minimize"] = [one.name for one in objectives if not one.maximize]
        options["maximize"] = [one.name for one in objectives if one.maximize]
    if options.get("space") is None:
        survey = Survey()
        for trial in trials:
            survey.see(trial)
        options["space"] = survey.settle()
        if not len(options["space"]):
            raise UsageError("no trial of the Optuna study has a parameter: run one first, or pass space=")
    return Study(**options)


def _columns(theirs: Sequence[Objective], ours: Sequence[Objective]) -> list[int]:
    """The place of each of our objectives among Optuna's: by name, else in order within each direction."""
    columns = sorted(range(len(theirs)), key=lambda column: theirs[column].maximize)
    names = [one.name for one in theirs]
    if sorted(names) == sorted(one.name for one in ours):
        columns = [names.index(one.name) for one in ours]
    if [theirs[column].maximize for column in columns] != [one.maximize for one in ours]:
        raise UsageError(
            f"the Optuna study is to {in_words(theirs)}, and this one to {in_words(ours)}: "
            "import it into a study with the same directions"
        )
    return columns


def _record(trial: FrozenTrial, study: str, metric: str, columns: Sequence[int]) -> Trial:
    record = record_of(trial, curve_of(trial, metric))
    if record.state is State.RUNNING:
        record = replace(record, state=State.INTERRUPTED, reason="it had not ended in Optuna")
    origin = {"study": study, "number": trial.number, "started": str(trial.datetime_start)}
    return replace(
        record,
        values=tuple(record.values[column] for column in columns) if record.values else (),
        tags=config_of(trial.user_attrs) | {_TAG: origin},
    )


def _identity(trial: Trial) -> tuple[int, str, bool]:
    """Not the study's name, which a copy changes. A trial that was running comes again once it has ended."""
    return trial.tags[_TAG]["number"], trial.tags[_TAG]["started"], trial.state is State.INTERRUPTED
