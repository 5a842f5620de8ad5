"""Sets a study up: opens its store, brings that in line with what was asked for, and picks its stopper."""

from foretune.errors import UsageError
from foretune.messages import log
from foretune.records.protocols import Sampler, Stopper
from foretune.records.trial import State, Trial
from foretune.stoppers import make_stopper
from foretune.store import checkpoints, places
from foretune.store.addresses import locate
from foretune.store.book import Book
from foretune.store.ledger import Event
from foretune.study.dispatch import Dispatcher
from foretune.study.settings import Wanted, reconcile


def open_book(store: places.Store, name: str | None, wanted: Wanted) -> Book:
    if name is not None and not (isinstance(name, str) and name):
        raise UsageError(f"name= takes a string that is not empty, not {name!r}")
    if wanted.space is None and locate(store) is None:
        raise UsageError("a study needs a space, as in Study({'x': ft.Float(0, 1)}), or a store= to open")
    is_unasked = store is None and wanted.steps is not None
    book = Book(locate(places.new_store() if is_unasked else store), name, create=wanted.space is not None)
    if book.journal is not None:
        if is_unasked:
            label = book.journal.database.label
            log.warning(f"foretune keeps this study in {label}; pass that as store= to resume it")
        if wanted.space is None and not book.ledger.settings:
            raise UsageError(f"the study {book.journal.name!r} was never set up; pass its space")
    return book


def store_settings(book: Book, wanted: Wanted) -> bool:
    """Store the settings if they have changed. Returns whether the runs are to become longer."""
    ledger = book.ledger

    def changes() -> list[Event]:
        settings = reconcile(ledger, wanted)
        return [] if repr(settings) == repr(ledger.settings) else [settings]

    steps_before = ledger.settings.get("steps")
    if changes():
        with book.writing(sync=True) as events:
            events.extend(changes())
    return wanted.extend and ledger.settings["steps"] != steps_before


def named_stopper(stopper: str | Stopper | None) -> Stopper | None:
    return make_stopper(stopper, guided=_guided)


def default_stopper(sampler: Sampler, steps: int | None) -> Stopper | None:
    if isinstance(sampler, Stopper):
        return sampler  # a population does its own selection
    return named_stopper("guided" if steps else "auto")


def _guided() -> Stopper:
    from foretune.guided import Guided  # a black box starts a tenth sooner without it

    return Guided()


def tidy(dispatcher: Dispatcher, is_extended: bool) -> None:
    """Deal with what earlier processes left: dead trials, misfits, and runs that are now too short."""

    def extends(trial: Trial) -> bool:
        return (
            trial.state is State.COMPLETE and (dispatcher.files_of(trial.number) / checkpoints.FILE).exists()
        )

    dispatcher.patrol()
    dispatcher.withdraw_misfits()
    if is_extended:
        dispatcher.recall(lambda: [trial.number for trial in dispatcher.ledger.trials if extends(trial)])
