"""The learning rate of a bound optimiser, which foretune shares with the user's own scheduler.

Each group has its *own* rate: what it would be without foretune. The rate applied is that times
`planned / nominal`, where the nominal rate is the peak that the user's code was built around.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import astuple
from operator import is_
from typing import Any

from torch import Tensor
from torch.optim import Optimizer, Rprop

from foretune.control.binding import schedulers
from foretune.control.binding.values import reference_group
from foretune.control.binding.writes import MARK, HandWrites
from foretune.errors import UsageError


class RateCells:
    """Reads and writes each group's rate. One held in a tensor is fetched only after a change."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._known: dict[int, tuple[Tensor, int, float]] = {}

    def read(self, index: int) -> float:
        cell = self._optimizer.param_groups[index]["lr"]
        if not isinstance(cell, Tensor):
            return cell
        known = self._known.get(index)
        if known is None or known[0] is not cell or known[1] != cell._version:
            known = self._known[index] = cell, cell._version, cell.item()
        return known[2]

    def write(self, index: int, value: float) -> None:
        group = self._optimizer.param_groups[index]
        cell = group["lr"]
        if not isinstance(cell, Tensor):
            group["lr"] = value
            return
        cell.fill_(value)  # in place: a compiled step holds on to this tensor
        for other, each in enumerate(self._optimizer.param_groups):
            if each["lr"] is cell:
                self._known[other] = cell, cell._version, value

    def read_all(self) -> list[float]:
        groups = enumerate(self._optimizer.param_groups)
        return [rate if type(rate := group["lr"]) is float else self.read(index) for index, group in groups]


class WatchedRate:
    """A rate that is not live, and is only recorded."""

    by_hand = False

    def __init__(self, optimizer: Optimizer, scheduler: Any) -> None:
        self._optimizer, self._reference = optimizer, nominal_rate(optimizer, None, scheduler)[1]

    def read(self) -> float | Tensor:
        """A tensor's value stays on its device."""
        cell = self._optimizer.param_groups[self._reference]["lr"]
        return cell.detach().clone() if isinstance(cell, Tensor) else cell

    def advance(self, _: float) -> float | None:
        rate = self._optimizer.param_groups[self._reference]["lr"]
        return rate if type(rate) is float else None


class BoundRate:
    def __init__(self, optimizer: Optimizer, configured: float, scheduler: Any) -> None:
        self._optimizer, self._configured, self._cells = optimizer, configured, RateCells(optimizer)
        if isinstance(optimizer, Rprop) or any(group.get("lr") is None for group in optimizer.param_groups):
            raise UsageError(
                f"the live parameter 'lr' is bound to nothing: this {type(optimizer).__name__} picks its own "
                "rate. Use one that follows lr=, or make 'lr' not live"
            )
        declared = schedulers.declared(scheduler, optimizer)
        self.own = self._cells.read_all()
        self.shown = list(self.own)  # what foretune last left in the groups
        self.user_shaped = bool(declared)
        self.last_moving: list[float] = []  # the latest rates that were not all zero
        self._scale = 1.0
        self._schedulers: list[Any] = []
        self._hand = HandWrites()
        self._searched, self._averages = bool(declared), False
        self._driving = False
        self._begun = False  # whether an update has been made
        self._saved_position: int | None = None  # of the schedulers, in a loaded state
        self._loaded: tuple[float, list[float]] | None = None  # from a state that was saved unbound
        self._adopt(declared)
        if not self._searched and schedulers.has_scheduler(optimizer):
            self._search()
        self.nominal, self._reference = nominal_rate(optimizer, configured, self._schedulers)
        if not self.nominal:  # a placeholder: the user left the rate to foretune
            self.nominal, self.own = 1.0, [1.0] * len(self.own)
        if self._schedulers:
            self._announce()

    @property
    def by_hand(self) -> bool:
        """Whether an update must be followed by `rest`."""
        return self._hand.seen or self._hand.opaque or self._driving

    def notice_writes(self) -> None:
        """Take any rate that someone else has written as that group's own."""
        rates = self._cells.read_all()
        if len(rates) > len(self.own):  # add_param_group
            self.shown += rates[len(self.own) :]
            self.own += rates[len(self.own) :]
        if self._schedulers and not self._averages and "swa_lr" in self._optimizer.param_groups[0]:
            self._averages = True
            self._search()  # SWALR comes as a second scheduler, and its first write would pass for a cut
        if not self._searched and schedulers.has_scheduler(self._optimizer) and self._search():
            self._take_from_new_scheduler(rates)
        elif self._driving:
            self.own = list(rates) if rates != self.shown else self.own
        elif rates != self.shown or (not self._begun and self._rewritten(rates)):
            self._take_writes(rates)
        self.shown = rates

    def begin(self) -> None:
        """By the first update, the user's schedulers are built and their state is loaded."""
        if self._begun:
            return
        self.notice_writes()
        if self._saved_position is not None and not self._searched:
            self._search()
        if self._loaded and schedulers.position(self._schedulers):
            self.nominal, self.own = self._loaded
        self._begun, self._saved_position = True, None

    def write(self, planned: float) -> None:
        self._scale, nominal = planned / self.nominal, self.nominal
        # In this order, a group at the nominal rate gets the planned one to the last bit.
        self.show([planned * (own / nominal) for own in self.own])

    def advance(self, planned: float) -> float | None:
        """`notice_writes`, `write` and `read` in one, where nothing unusual has happened; else None."""
        groups, shown, own, nominal = self._optimizer.param_groups, self.shown, self.own, self.nominal
        if len(groups) != len(shown) or not (planned and own[self._reference]):
            return None
        if not self._searched and "initial_lr" in groups[0]:
            return None
        rates, reference = [], self._reference
        for index, group in enumerate(groups):
            if group["lr"] is not shown[index]:
                written = groups[reference]["lr"]
                if not (self._hand.seen and type(written) is float):
                    return None
                was, mine = shown[reference], own[reference]
                if not (was == mine if written == was else self._hand.goes_on(written, was, mine)):
                    return None
                self._replace_own(groups)
                break
        for index, group in enumerate(groups):
            group["lr"] = rate = planned * (own[index] / nominal)
            rates.append(rate)
        self._scale = planned / nominal
        self.shown = self.last_moving = rates
        return rates[reference]

    def _replace_own(self, groups: list[dict[str, Any]]) -> None:
        for index, group in enumerate(groups):
            if group["lr"] != self.shown[index]:
                self.own[index] = group["lr"]

    def hold_last_moving(self, past_the_end: bool) -> None:
        if any(self.shown):
            self.last_moving = self.shown
        elif past_the_end and self.last_moving:
            self.show(self.last_moving + self.shown[len(self.last_moving) :])

    def rest(self) -> None:
        """Leave in the groups what the user's code should find there between updates."""
        if self._driving or self._hand.opaque or (self._saved_position is not None and not self._schedulers):
            self.show(list(self.own))
        elif self._hand.seen and self.shown != self.own:
            marked = []
            for group, rate in zip(self._optimizer.param_groups, self.shown, strict=False):
                group["lr"] = rate = rate * MARK
                marked.append(rate)
            self.shown = marked

    def read(self) -> float:
        return self._cells.read(self._reference)

    def show(self, rates: list[float]) -> None:
        for index, (group, rate) in enumerate(zip(self._optimizer.param_groups, rates, strict=False)):
            if type(group["lr"]) is float:
                group["lr"] = rate
            else:
                self._cells.write(index, rate)
        self.shown = rates

    def state(self) -> list[Any]:
        self.notice_writes()
        writers = [schedulers.position(self._schedulers), *astuple(self._hand)]
        is_configured = self.nominal == self._configured
        return [self._reference, self.nominal, self.own, self.user_shaped, writers, is_configured]

    def restore(self, state: list[Any], bound: bool) -> None:
        """Once `bound`, the current ratios win; only the progress of the user's own shape is taken over."""
        reference, nominal, own, user_shaped, *writers = state
        if user_shaped or not bound:
            self._reference, self.nominal, self.own = reference, nominal, own
            self.user_shaped |= user_shaped
        if user_shaped and writers:
            self._saved_position, self._hand = writers[0][0], HandWrites(*writers[0][1:])
            if self._saved_position is None and writers[1:] == [True]:
                self._take_new_peak()
        elif user_shaped:  # version 1 did not say who writes
            self._hand = HandWrites(opaque=not self._schedulers)

    def _take_new_peak(self) -> None:
        """Code that wrote the rate from its config does so from another now, as in a population's child."""
        built_with = float(self._optimizer.defaults.get("lr") or 0)
        if self._configured and not math.isclose(built_with, self.nominal, rel_tol=1e-6):
            self.own = [each * (self._configured / self.nominal) for each in self.own]
            self.nominal = self._configured

    def note_unbound_state(self) -> None:
        """Its rates are the progress of the user's own shape, if the scheduler's state is loaded too."""
        if self._schedulers and not self._begun:
            nominal = nominal_rate(self._optimizer, None, self._schedulers)[0]
            self._loaded = (nominal, self._cells.read_all()) if nominal else None

    def release(self) -> None:
        self.notice_writes()
        for each in self._schedulers:
            schedulers.give_back(each)
        if self.user_shaped:
            self.show(list(self.own))

    def undo(self) -> None:
        """Put the user's own rates back, unless they have set others since."""
        if self._cells.read_all() == self.shown:
            self.show(list(self.own))

    def drive(self, step: Callable[..., Any], arguments: tuple, options: dict) -> Any:
        """A scheduler works with the own rates, as plain numbers. Then the groups show the applied ones."""
        if self._driving:  # one scheduler inside another
            return step(*arguments, **options)
        groups, shown = self._optimizer.param_groups, self.shown
        cells = [group["lr"] for group in groups]
        if len(cells) != len(shown) or not all(map(is_, cells, shown)):
            self.notice_writes()
        self.shown = own = self.own
        for index, group in enumerate(groups):
            group["lr"] = own[index]
        self._driving = True
        try:
            return step(*arguments, **options)
        finally:
            self._driving = False
            self.own, self.shown = own, shown = [], []
            for index, group in enumerate(groups):
                own.append(rate := float(group["lr"]))
                group["lr"] = rate = rate * self._scale
                shown.append(rate)
                if type(cells[index]) is not float:
                    group["lr"] = cells[index]
                    self._cells.write(index, rate)
            if self._hand.seen or self._hand.opaque:
                self.rest()

    def _adopt(self, found: list[Any]) -> None:
        self._schedulers += found
        for each in found:
            schedulers.take_over(each, self)

    def _search(self) -> bool:
        """Adopt the schedulers that were not declared, and say whether there are any."""
        known = set(map(id, self._schedulers))
        found = [each for each in schedulers.schedulers_of(self._optimizer) if id(each) not in known]
        self._adopt(found)
        self._searched = True
        return bool(found)

    def _take_from_new_scheduler(self, rates: list[float]) -> None:
        """It was built after binding, and building it may have written to the groups."""
        if self._saved_position is not None and schedulers.position(self._schedulers) == self._saved_position:
            return  # it has since been brought to where the loaded rates belong
        if not self.user_shaped:
            shown, own = self.shown[self._reference], self.own[self._reference]
            if shown and own and float(self._optimizer.param_groups[self._reference]["initial_lr"]) == shown:
                self.nominal *= shown / own
            else:
                peak = nominal_rate(self._optimizer, self._configured, self._schedulers)[0]
                self.nominal = peak or self.nominal
        self.own = list(rates)
        self._announce()

    def _rewritten(self, rates: list[float]) -> bool:
        """A shape that starts at the peak writes the very rate that is shown, but as another object."""
        return not self.user_shaped and rates[self._reference] is not self.shown[self._reference]

    def _take_writes(self, rates: list[float]) -> None:
        changed = [index for index, rate in enumerate(rates) if rate != self.shown[index]]
        index = self._reference if self._reference in changed or not changed else changed[0]
        written, shown, own = rates[index], self.shown[index], self.own[index]
        kind = self._hand.kind(written, shown, own) if self._hand.seen else self._first_kind(written, index)
        for each in changed:
            if kind == "multiplies" and self.shown[each] not in (0, self.own[each]):
                self.own[each] *= rates[each] / self.shown[each]
            else:
                self.own[each] = rates[each] + (self.own[each] - self.shown[each] if kind == "adds" else 0)
        self._announce()

    def _first_kind(self, written: float, index: int) -> str:
        # Single precision has no room for the mark.
        self._hand.opaque |= isinstance(self._optimizer.param_groups[index]["lr"], Tensor)
        shown, own = self.shown[index], self.own[index]
        peaks = [own or self.nominal, self.nominal]
        if self._configured and not self.user_shaped:
            peaks = [peaks[0], peaks[0] * self._configured / self.nominal]
        source = self._hand.source_of_first(written, shown, peaks)
        kind = "multiplies" if self._hand.relative else "replaces"
        writes_from_config = self._configured and not self.user_shaped and source == peaks[1] != peaks[0]
        if writes_from_config:
            self.own = [each * self._configured / self.nominal for each in self.own]
            self.nominal = self._configured
        # It may be a second scheduler, or one that leaves no marks. The search takes tens of milliseconds.
        if (self._schedulers or (self._begun and written < shown)) and self._search():
            self._hand = HandWrites()
        return kind

    def _announce(self) -> None:
        if not self.user_shaped:
            self.user_shaped = True
            warnings.warn(
                "something besides foretune sets the learning rate, so its shape is now the base, which "
                "foretune only scales. Pass it as scheduler=, or remove it to get foretune's own shape",
                stacklevel=2,
            )


def nominal_rate(optimizer: Optimizer, configured: float | None, scheduler: Any) -> tuple[float, int]:
    """The peak rate that the user's code was built around, and the group that it belongs to."""
    groups = optimizer.param_groups
    starts = [float(group.get("initial_lr", group["lr"])) for group in groups]
    peaks = [float(group.get("max_lr", start)) for group, start in zip(groups, starts, strict=True)]
    for each in schedulers.declared(scheduler, optimizer):
        peaks = [float(peak) for peak in getattr(each, "max_lrs", peaks)]  # CyclicLR
    default = optimizer.defaults.get("lr")
    index = reference_group(peaks, configured, default and float(default))
    if configured:  # if the user's code has applied it already, it must not be applied again
        shaped = scheduler or schedulers.has_scheduler(optimizer)
        sources = [peaks[index], starts[index], *([float(default)] if default and shaped else [])]
        if any(math.isclose(rate, configured, rel_tol=1e-6) for rate in sources):
            return configured, index
    return peaks[index], index
