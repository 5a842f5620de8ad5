"""Starts and ends trials. Each decision is made under the store's lock, so processes can share a study."""

import dataclasses
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from foretune.errors import UsageError
from foretune.records.curve import Curve
from foretune.records.protocols import Sampler, Stopper
from foretune.records.trial import Config, Search, Trial
from foretune.space import Space
from foretune.store.book import Book
from foretune.store.ledger import Event
from foretune.store.owners import is_dead, this_process
from foretune.study.attempt import Attempt
from foretune.study.outcome import Ending

log = logging.getLogger("foretune")

_PATROL_SECONDS = 1.0
_MASK = 2**64 - 1


class SpaceUsedUpError(UsageError):
    """Every config of the space has been tried, or is running."""


def trial_seed(seed: int, number: int) -> int:
    """SplitMix64 of the study's seed and the trial's number, cut to 31 bits, which every library takes."""
    mixed = (seed * 0xD1342543DE82EF95 + (number + 1) * 0x9E3779B97F4A7C15) & _MASK
    mixed = ((mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9) & _MASK
    return (((mixed ^ mixed >> 27) * 0x94D049BB133111EB) & _MASK) >> 33


class Dispatcher:
    def __init__(
        self, book: Book, space: Space, sampler: Sampler, stopper: Stopper | None, folder: Path, retries: int
    ) -> None:
        self.book = book
        self.ledger = ledger = book.ledger
        self.sampler = sampler
        self.stopper = stopper
        self.folder = folder
        self.retries = retries
        self.names = [objective.name for objective in ledger.objectives]
        seed, steps = ledger.settings["seed"], ledger.settings["steps"]
        self.search = Search(space, ledger.objectives, seed, ledger.trials, ledger.changes, steps)
        self._owner = "" if book.journal is None else this_process()
        self._patrolled = 0.0

    def plan_for(self, budget: int | None) -> None:
        self.search = dataclasses.replace(self.search, budget=budget)

    def owns(self, number: int) -> bool:
        return self.ledger.owners.get(number) == self._owner

    def start_next(
        self, budget: int | None = None, seed: int | None = None, tags: Mapping[str, Any] | None = None
    ) -> Attempt | None:
        """A trial that is due again, else a queued config, else the sampler's; None if the budget is spent.

        With `seed` or `tags`, the trial is a new one.
        """
        ledger = self.ledger
        if self.book.journal is not None and time.monotonic() - self._patrolled > _PATROL_SECONDS:
            self.patrol()
        with self.book.writing() as events:
            has_room = budget is None or ledger.spent < budget
            is_plain = seed is None and tags is None
            for number in ledger.due if is_plain else ():
                if has_room or not ledger.due_for_budget(number):
                    events.append(
                        {"kind": "restart", "trial": number, "owner": self._owner, "time": time.time()}
                    )
                    break
            else:
                if not has_room:
                    return None
                if is_plain and ledger.queue:
                    events.append(self.start_event(ledger.queue[0], "queued"))
                elif (config := self.sampler.propose(self.search)) is not None:
                    events.append(self.start_event(config, "sampled" if is_plain else "given", seed, tags))
                else:
                    raise SpaceUsedUpError(
                        f"the space is used up: every config has been tried, in {len(ledger.trials)} trials; "
                        "widen it, or give the sampler replicates=True"
                    )
        return self._attempt(events[0]["trial"])

    def start(self, config: Config, origin: str, seed: int | None, tags: Mapping[str, Any] | None) -> Attempt:
        with self.book.writing() as events:
            events.append(self.start_event(config, origin, seed, tags))
        return self._attempt(events[0]["trial"])

    def start_event(
        self, config: Config, origin: str, seed: int | None = None, tags: Mapping[str, Any] | None = None
    ) -> Event:
        number = len(self.ledger.trials)
        event = {
            "kind": "start",
            "trial": number,
            "config": config,
            "seed": trial_seed(self.search.seed, number) if seed is None else seed,
            "origin": origin,
            "owner": self._owner,
            "time": time.time(),
        }
        if tags:
            event["tags"] = tags
        return event

    def _attempt(self, number: int) -> Attempt:
        if self.book.journal is not None:
            self.book.journal.began(number)
        return Attempt(self, number, self.ledger.trials[number].curve)

    def finish(self, attempt: Attempt, ending: Ending) -> Trial:
        """Record the end durably. If that fails, or the result is refused, the trial stays open."""
        event = attempt.judge(ending)
        if attempt.stale:
            attempt.rewind(None)
        return self._close(attempt, event)

    def add(self, config: Config, returned: dict[str, float], curve: Curve | None) -> Trial:
        """An imported trial starts and ends in one transaction."""
        curve = Curve() if curve is None else curve
        if not isinstance(curve, Curve):
            raise UsageError(f"curve= takes a Curve, as ft.read_log returns, not a {type(curve).__name__}")
        with self.book.writing(sync=True) as events:
            start = self.start_event(config, "imported")
            end = Attempt(self, start["trial"], Curve()).judge_import(curve, returned)
            points = {
                "kind": "points",
                "trial": start["trial"],
                "owner": self._owner,
                "row": 0,
                "steps": curve.steps.tolist(),
                "metrics": {name: cells.tolist() for name, cells in curve.metrics.items()},
                "controls": {name: cells.tolist() for name, cells in curve.controls.items()},
            }
            events.extend([start, points, end] if len(curve) else [start, end])
        return self.ledger.trials[start["trial"]]

    def interrupt(self, attempt: Attempt, reason: str, *, died: bool = False) -> Trial:
        event = self._interruption(attempt.number, reason, died)
        return self._close(attempt, event | {"seconds": time.perf_counter() - attempt.began})

    def _close(self, attempt: Attempt, event: Event) -> Trial:
        number = attempt.number
        with self.book.writing(sync=True) as events:
            if self.owns(number):
                events.append(event)
            else:
                log.warning(
                    f"trial {number} was taken for dead after a long silence; this result is left out"
                )
        attempt.open = False
        if self.book.journal is not None:
            self.book.journal.ended(number)
        return self.ledger.trials[number]

    def _interruption(self, number: int, reason: str, died: bool) -> Event:
        trial = self.ledger.trials[number]
        # A run that was asked for in particular may have had its own schedule, which only its asker knows.
        retry = trial.origin != "given" and trial.deaths + died <= self.retries
        if died and not retry and trial.origin != "given":
            reason += f"; it is given up after {trial.deaths + 1} such ends"
        return {
            "kind": "end",
            "trial": number,
            "state": "interrupted",
            "reason": reason,
            "died": died,
            "retry": retry,
        }

    def _fits(self, config: Config) -> bool:
        try:
            self.search.space.check(config)
        except UsageError:
            return False
        return True

    def recall(self, choose: Callable[[], Iterable[int]]) -> None:
        """Have the chosen trials run again to their ends, if the space still holds them."""
        with self.book.writing(sync=True) as events:
            numbers = [number for number in choose() if self._fits(self.ledger.trials[number].config)]
            events.extend({"kind": "due", "trial": number, "protected": True} for number in numbers)

    def withdraw_misfits(self) -> None:
        """What waits to run must fit the space as it is now."""
        ledger = self.ledger
        configs = [config for config in ledger.queue if not self._fits(config)]
        numbers = [number for number in ledger.due if not self._fits(ledger.trials[number].config)]
        if configs or numbers:
            self.book.write({"kind": "withdraw", "configs": configs, "trials": numbers})
            log.warning(
                f"{len(configs) + len(numbers)} waiting trials no longer fit the space, and will not run"
            )

    def patrol(self) -> None:
        """Catch up with other processes, and mark the trials of dead ones interrupted."""
        self._patrolled = time.monotonic()
        self.book.refresh()
        ledger = self.ledger
        others = set(ledger.owners.values()) - {self._owner}
        if dead := {owner for owner in others if is_dead(owner, ledger.last_heard[owner])}:
            with self.book.writing(sync=True) as events:
                for number in sorted(number for number, owner in ledger.owners.items() if owner in dead):
                    events.append(self._interruption(number, "its process died", died=True))
            for event in events:
                log.warning(f"trial {event['trial']} was interrupted: {event['reason']}")
