"""Counts the steps that a study's trials really train: a step that is done twice counts twice."""

from foretune.records.trial import Trial

BUDGETED = frozenset({"sampled", "queued", "given"})


class Meter:
    """It reads running trials from their curves, so a report costs it nothing."""

    def __init__(self) -> None:
        self._closed: float = 0
        # The step from which each running trial trains; None until a restarted one has loaded or reported.
        self._since: dict[int, float | None] = {}

    def begin(self, number: int, step: float | None) -> None:
        self._since[number] = step

    def close(self, trial: Trial, step: float = 0) -> float:
        """Stop counting for a trial that has got to `step` at least. Returns the steps since `begin`."""
        since = self._since.pop(trial.number, None)
        steps = 0 if since is None else max(step, trial.curve.last_step, since) - since
        if trial.origin in BUDGETED:
            self._closed += steps
        return steps

    def position(self, trial: Trial) -> float | None:
        """The step that a running trial has reached in this attempt."""
        since = self._since.get(trial.number)
        return None if since is None else max(trial.curve.last_step, since)

    def total(self, trials: list[Trial]) -> float:
        steps = self._closed
        for number, since in self._since.copy().items():  # a progress display reads from its own thread
            if since is not None and trials[number].origin in BUDGETED:
                steps += max(trials[number].curve.last_step - since, 0)
        return steps
