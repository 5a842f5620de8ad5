"""Starts and ends trials. Each decision is made under the store's lock, so processes can share a study."""

import dataclasses
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from foretune.errors import UsageError
from foretune.messages import log
from foretune.records.protocols import Sampler, Schedule, Stopper
from foretune.records.trial import GENERATION, Branch, Config, Search, State, Trial
from foretune.space import Space
from foretune.store import checkpoints
from foretune.store.book import Book
from foretune.store.ledger import Event
from foretune.store.owners import is_dead, this_process
from foretune.study import ancestry, branching, freezer
from foretune.study.attempt import Attempt
from foretune.study.budget import Budget
from foretune.study.outcome import Ending
from foretune.study.results import RERUN_OF

_PATROL_SECONDS = 1.0
_NO_LIMIT = Budget()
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
        self,
        book: Book,
        space: Space,
        sampler: Sampler,
        stopper: Stopper | None,
        schedule: Schedule | None,
        folder: Path,
        retries: int,
    ) -> None:
        self.book = book
        self.ledger = ledger = book.ledger
        self.sampler = sampler
        self.stopper = stopper
        self.folder = folder
        self.retries = retries
        self.names = [objective.name for objective in ledger.objectives]
        seed, steps = ledger.settings["seed"], ledger.settings["steps"]
        self._search = Search(
            space, ledger.objectives, seed, ledger.trials, ledger.changes, steps, schedule=schedule
        )
        self._owner = "" if book.journal is None else this_process()
        self._patrolled = 0.0
        self._branches = branching.branches(sampler)

    @property
    def search(self) -> Search:
        search = self._search
        if (search.steps or search.compute) and (used := self.ledger.used) != search.used:
            search = self._search = dataclasses.replace(search, used=used)
        return search

    def plan_for(self, budget: Budget) -> None:
        self._search = dataclasses.replace(self._search, budget=budget.trials, compute=budget.compute)

    def files_of(self, number: int) -> Path:
        """A trial's folder, with its checkpoint in it even if another machine saved that."""
        path = self.folder / str(number) / checkpoints.FILE
        if number not in self.ledger.owners or not path.exists():  # a running trial's own file may be newer
            self.book.copies.get(path)
        return path.parent

    def owns(self, number: int) -> bool:
        return self.ledger.owners.get(number) == self._owner

    def start_next(
        self, budget: Budget = _NO_LIMIT, seed: int | None = None, tags: Mapping[str, Any] | None = None
    ) -> Attempt | None:
        """A trial that is due again or thawed, else a new one; None if the budget covers none of them.

        With `seed` or `tags`, the trial is a new one.
        """
        if self.book.journal is not None and time.monotonic() - self._patrolled > _PATROL_SECONDS:
            self.patrol()
        if self._search.compute != budget.compute:  # as when `ask` follows `optimize(budget=)`
            self.plan_for(budget)
        if self.ledger.shelved:
            freezer.unshelve(self, budget)
        if hasattr(self.stopper, "revise"):
            freezer.revise(self)
        if self._branches:
            branching.prune(self)
        with self.book.writing() as events:
            is_plain = seed is None and tags is None
            if is_plain:
                events.extend(self._again(budget))
            if not events:
                if not budget.covers_new(self):
                    return None
                events.append(self._new(budget, is_plain, seed, tags))
        return self._attempt(events[-1]["trial"])

    def _again(self, budget: Budget) -> list[Event]:
        ledger = self.ledger
        due = (number for number in ledger.due if budget.covers(ledger, ledger.trials[number]))
        if (number := next(due, None)) is not None:
            events = []
        elif thaw := freezer.thaw(self, budget):
            number, events = thaw["trial"], [thaw]
        else:
            return []
        return [*events, {"kind": "restart", "trial": number, "owner": self._owner, "time": time.time()}]

    def _new(self, budget: Budget, is_plain: bool, seed: int | None, tags: Mapping[str, Any] | None) -> Event:
        ledger = self.ledger
        if is_plain and ledger.queue:
            event = self.start_event(ledger.queue[0], "queued")
        elif is_plain and self._branches and (branch := branching.propose(self)):
            return self._child(branch)
        elif (config := self.sampler.propose(self.search)) is not None:
            tags = {GENERATION: 0} if is_plain and self._branches else tags
            event = self.start_event(config, "sampled" if is_plain else "given", seed, tags)
        else:
            raise SpaceUsedUpError(
                f"the space is used up: every config has been tried, in {len(ledger.trials)} trials; "
                "widen it, or give the sampler replicates=True"
            )
        if budget.is_last_chance(self):
            event["protected"] = True
        return event

    def _child(self, branch: Branch) -> Event:
        # The parent's seed: one run on that seed can then replay the whole ancestry.
        seed = self.ledger.trials[branch.parent].seed
        event = self.start_event(branch.config, "sampled", seed, {GENERATION: branch.generation})
        return event | {"parent": branch.parent, "stamp": branch.step}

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
            "seed": trial_seed(self._search.seed, number) if seed is None else seed,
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
        trial = self.ledger.trials[number]
        if trial.saved_at is not None:
            self.book.copies.get(self.folder / str(number) / checkpoints.FILE)
        if trial.parent is not None:
            branching.inherit(self, number)
        attempt = Attempt(self, number, trial.curve)
        if trial.origin == "rerun" and (original := self.ledger.trials[trial.tags[RERUN_OF]]).branched_at:
            # A child's config is only the last stretch of what it went through.
            attempt.schedule = ancestry.schedule(self.ledger, original, self._search.schedule)
        return attempt

    def finish(self, attempt: Attempt, ending: Ending) -> Trial:
        """Record the end durably. If that fails, or the result is refused, the trial stays open."""
        event = attempt.judge(ending)
        if attempt.stale:
            attempt.rewind(None)
        return self._close(attempt, event)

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

    def enqueue(self, given: Config, again: bool) -> None:
        queued = self.ledger.ever_queued
        with self.book.writing(sync=True) as events:
            if again or repr(given) not in queued:
                config = self._search.space.complete(given, trial_seed(self._search.seed, -2 - len(queued)))
                events.append({"kind": "queue", "given": given, "config": config})

    def recall(self, choose: Callable[[], Iterable[int]]) -> None:
        """Have the chosen trials run again to their ends, if the space still holds them."""
        with self.book.writing(sync=True) as events:
            numbers = [number for number in choose() if self._search.fits(self.ledger.trials[number].config)]
            events.extend({"kind": "due", "trial": number, "protected": True} for number in numbers)

    def resume(self, numbers: Iterable[int]) -> None:
        """As `recall`, for trials that a user names: one that cannot run again is refused."""
        with self.book.writing(sync=True) as events:
            for trial in map(self.ledger.trial, numbers):
                if trial.state is State.RUNNING or trial.origin == "imported":
                    raise UsageError(
                        f"trial {trial.number} is running or imported; only one that ended here resumes"
                    )
                self._search.space.check(trial.config)
                events.append({"kind": "due", "trial": trial.number, "protected": True})

    def withdraw_misfits(self) -> None:
        """What waits to run must fit the space as it is now."""
        ledger = self.ledger
        configs = [config for config in ledger.queue if not self._search.fits(config)]
        numbers = [number for number in ledger.due if not self._search.fits(ledger.trials[number].config)]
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
