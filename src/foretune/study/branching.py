"""Keeps snapshots of checkpoints for a sampler that starts trials from them, and hands them to children.

A snapshot is listed only once its file is whole, and is struck from the list before the file goes. A child
takes its copy under the store's lock, so no other process can be deleting it.
"""

from typing import TYPE_CHECKING, Any, cast

from foretune.errors import UsageError
from foretune.records.protocols import Brancher
from foretune.records.trial import GENERATION, UNFINISHED, Branch, State
from foretune.store import checkpoints
from foretune.store.ledger import Event

if TYPE_CHECKING:
    from foretune.study.dispatch import Dispatcher

_INHERITED = "inherited.safetensors"
_NOT_AT_REST = (*UNFINISHED, State.PAUSED)


def branches(sampler: Any) -> bool:
    """Whether the sampler is a `Brancher`; `isinstance` would take longer than a whole trial may."""
    return hasattr(sampler, "branch")


def check(sampler: Any, steps: int | None) -> None:
    if branches(sampler) and not steps:
        raise UsageError("population-based training needs the length of a run; give the study steps=")


def offer(dispatcher: "Dispatcher", number: int, step: float) -> None:
    """Make a snapshot of the checkpoint that a trial has just saved, if the sampler wants one."""
    sampler = cast(Brancher, dispatcher.sampler)
    if not (branches(sampler) and sampler.wants(dispatcher.ledger.trials[number], step, dispatcher.search)):
        return
    snapshot = checkpoints.snapshot_path(dispatcher.folder / str(number), step)
    checkpoints.duplicate(snapshot.with_name(checkpoints.FILE), snapshot)
    dispatcher.book.copies.put(snapshot)
    with dispatcher.book.writing() as events:
        events.append(_listing(number, [*dispatcher.ledger.trials[number].snapshots, step]))


def _listing(number: int, steps: list[float]) -> Event:
    return {"kind": "snapshots", "trial": number, "steps": steps}


def propose(dispatcher: "Dispatcher") -> Branch | None:
    """The sampler's child, if it wants one, with a copy of its snapshot put by. The store must be locked."""
    sampler = cast(Brancher, dispatcher.sampler)
    if (branch := sampler.branch(dispatcher.search)) is None:
        return None
    ledger = dispatcher.ledger
    if ledger.true_step(ledger.trials[branch.parent], branch.step) >= ledger.length:
        return None  # the snapshot has turned out to be of the run's end
    source = checkpoints.snapshot_path(dispatcher.folder / str(branch.parent), branch.step)
    copy = dispatcher.folder / str(len(ledger.trials)) / _INHERITED
    if source.exists():
        checkpoints.duplicate(source, copy)
    elif not dispatcher.book.copies.get(source, to=copy):
        return None  # someone has cleared the folder
    return branch


def inherit(dispatcher: "Dispatcher", number: int) -> None:
    """The copy becomes the child's checkpoint only now: had its start failed, another trial would load it."""
    folder = dispatcher.folder / str(number)
    if (folder / _INHERITED).exists():
        (folder / _INHERITED).replace(folder / checkpoints.FILE)
        dispatcher.book.copies.put(folder / checkpoints.FILE)


def prune(dispatcher: "Dispatcher") -> None:
    """Delete the snapshots that the sampler can no longer use, and the checkpoints of its losers."""
    sampler = cast(Brancher, dispatcher.sampler)
    ledger, copies, doomed = dispatcher.ledger, dispatcher.book.copies, []
    with dispatcher.book.writing(sync=True) as events:
        donors, winners = sampler.donors(dispatcher.search), sampler.winners(dispatcher.search)
        for trial in ledger.trials:
            number = trial.number
            if dropped := [step for step in trial.snapshots if (number, step) not in donors]:
                events.append(_listing(number, [step for step in trial.snapshots if step not in dropped]))
                doomed += [
                    checkpoints.snapshot_path(dispatcher.folder / str(number), step) for step in dropped
                ]
            is_member = trial.origin == "sampled" and GENERATION in trial.tags
            may_run = trial.state in _NOT_AT_REST or number in ledger.due or number in ledger.shelved
            if is_member and trial.saved_at is not None and not may_run and number not in winners:
                events.append({"kind": "saved", "trial": number, "step": None, "resumable": False})
                # At once: after the lock is released, another process might resume the trial.
                copies.delete(dispatcher.folder / str(number) / checkpoints.FILE)
    for path in doomed:
        copies.delete(path)
    copies.tidy()
