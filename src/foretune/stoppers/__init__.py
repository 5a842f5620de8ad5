"""Stoppers end runs that are not worth finishing."""

from foretune.errors import UnknownNameError
from foretune.records.protocols import Stopper


def make_stopper(stopper: str | Stopper | None) -> Stopper | None:
    if stopper in (None, "none", "auto"):
        return None
    if isinstance(stopper, Stopper):
        return stopper
    raise UnknownNameError(f"there is no stopper {stopper!r}")
