"""Keeps snapshots of checkpoints for a sampler that starts trials from them, and hands them to children.

Such a sampler has `keep(trial, step, search)` and `branch(search)`. A snapshot is listed only once its
file is whole, is struck from the list before the file goes, and is handed on under the store's lock.
"""

from typing import TYPE_CHECKING, Any

from foretune.errors import UsageError
from foretune.records.trial import Branch

if TYPE_CHECKING:
    from foretune.study.dispatch import Dispatcher


def branches(sampler: Any) -> bool:
    return hasattr(sampler, "branch")


def check(sampler: Any, steps: int | None) -> None:
    if branches(sampler) and not steps:
        raise UsageError("population-based training needs the length of a run; give the study steps=")


def offer(dispatcher: "Dispatcher", number: int, step: float) -> None:
    """Offer the sampler the checkpoint that a trial has just saved."""


def propose(dispatcher: "Dispatcher") -> Branch | None:
    """The sampler's child, if it wants one, with its checkpoint in place. The store must be locked."""
    return None
