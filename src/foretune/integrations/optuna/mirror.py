"""A running Optuna study as the `Search` that foretune's samplers and stoppers read."""

from collections.abc import Iterator
from dataclasses import replace

from optuna import Study
from optuna.trial import FrozenTrial, TrialState

from foretune.integrations.optuna.records import objectives_of
from foretune.integrations.optuna.spaces import Survey
from foretune.records.trial import Search, State, Trial


class Mirror:
    """Trials get rows in the order in which they are put in, since Optuna's get their parameters late."""

    def __init__(self, study: Study, seed: int = 0, steps: int | None = None) -> None:
        self._storage, self._identity = study._storage, (study._study_id, study.study_name)
        self.objectives, self._seed, self.steps = objectives_of(study), seed, steps
        self._survey = Survey(current=True)
        self._trials: list[Trial] = []
        self._changes: list[int] = []
        self._rows: dict[int, int] = {}  # by Optuna's number
        self._open: list[int] = []
        self._seen = 0

    def shows(self, study: Study) -> bool:
        return study._storage is self._storage and (study._study_id, study.study_name) == self._identity

    def news(self) -> Iterator[FrozenTrial]:
        """The trials that are running, and those that have ended since the last call."""
        # From the storage, because under HyperbandPruner a sampler's study shows only one bracket.
        trials = self._storage.get_all_trials(self._identity[0], deepcopy=False)
        fresh = [trials[number] for number in (*self._open, *range(self._seen, len(trials)))]
        self._open, self._seen = [one.number for one in fresh if not one.state.is_finished()], len(trials)
        for trial in fresh:
            if trial.state.is_finished():
                self._survey.see(trial)
        return (trial for trial in fresh if trial.state is not TrialState.WAITING)

    def get(self, number: int) -> Trial | None:
        return self._trials[self._rows[number]] if number in self._rows else None

    def put(self, record: Trial) -> Trial:
        """The record, under its row's number. A config is read once, so a changed one gets a new row."""
        number, known = record.number, self.get(record.number)
        if known and repr(sorted(known.config.items())) != repr(sorted(record.config.items())):
            self._write(replace(known, state=State.INTERRUPTED))
            known = None
        self._rows[number] = len(self._trials) if known is None else known.number
        return self._write(replace(record, number=self._rows[number]))

    def _write(self, record: Trial) -> Trial:
        row = record.number
        if row == len(self._trials) or self._trials[row].state is not record.state:
            self._changes.append(row)
        self._trials[row : row + 1] = [record]
        return record

    def search(self) -> Search:
        space = self._survey.settle()
        return Search(space, self.objectives, self._seed, self._trials, self._changes, self.steps)
