"""What a complete run can show to be wrong with a whole search."""

from typing import cast

from foretune.errors import UsageError
from foretune.records.protocols import Brancher
from foretune.records.trial import State, Trial
from foretune.study.branching import branches
from foretune.study.dispatch import Dispatcher
from foretune.study.settings import is_near


class SearchError(UsageError):
    """A search was stopped because going on would waste its budget. Its trials are kept."""


def first_complaint(dispatcher: Dispatcher, trial: Trial, longest_before: float) -> str | None:
    if trial.state is not State.COMPLETE:
        return None
    steps, ended = dispatcher.ledger.settings["steps"], dispatcher.ledger.longest
    if steps and ended and not longest_before and not is_near(ended, steps):
        return length_advice(f"trial {trial.number}", ended, steps)
    if (
        branches(dispatcher.sampler)
        and trial.origin in ("sampled", "queued")
        and (fault := _no_parent(dispatcher, trial))
    ):
        return (
            f"population-based training goes on from checkpoints, but trial {trial.number} {fault}; "
            "begin the function with run.load(), and call run.report(...) and run.save(state) as it trains"
        )
    return None


def _no_parent(dispatcher: Dispatcher, trial: Trial) -> str | None:
    if not trial.saves:
        return "saved no checkpoint" if trial.saved_at is None else "never called run.load()"
    if trial.violation or cast(Brancher, dispatcher.sampler).donors(dispatcher.search):
        return None
    return f"had no checkpoint with a report of {dispatcher.names[0]!r} before its end"


def length_advice(run: str, ended: float, steps: int) -> str:
    return (
        f"{run} ended at step {ended:.0f}, but the study has steps={steps}, which sets its schedule; "
        "make steps= the number of optimiser updates in a run, and bind the optimiser or report with step="
    )
