"""Stoppers end runs that are not worth finishing. The study itself ends those that diverge."""

from collections.abc import Callable

from foretune.errors import UnknownNameError, UsageError
from foretune.records.protocols import Stopper
from foretune.stoppers.cautious import Cautious
from foretune.stoppers.halving import ASHA, Hyperband, Screen
from foretune.stoppers.simple import Median, Patience

__all__ = ["ASHA", "Cautious", "Hyperband", "Median", "Patience", "Screen", "make_stopper"]

_KINDS: dict[str, Callable[[], Stopper] | None] = {
    "auto": Cautious,
    "cautious": Cautious,
    "median": Median,
    "asha": ASHA,
    "hyperband": Hyperband,
    "patience": Patience,
    "screen": Screen,
    "none": None,
}


def make_stopper(stopper: str | Stopper | None, **more: Callable[[], Stopper]) -> Stopper | None:
    """The stopper of that name, or the object itself. None stops nothing.

    `more` names stoppers from the layers above, which this one may not import.
    """
    if isinstance(stopper, str):
        kinds = _KINDS | more
        if stopper not in kinds:
            raise UnknownNameError(f"there is no stopper {stopper!r}; choose from {', '.join(kinds)}")
        kind = kinds[stopper]
        return None if kind is None else kind()
    if stopper is not None and (isinstance(stopper, type) or not hasattr(stopper, "reason_to_stop")):
        raise UsageError(f"stopper= takes a name or an object such as ft.stoppers.ASHA(), not {stopper!r}")
    return stopper
