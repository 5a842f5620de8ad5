"""Shows a search as it runs, on standard error: a live table on a terminal, and plain lines elsewhere."""

import logging
import re
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from foretune.messages import log, printable, short
from foretune.records.trial import State, Trial
from foretune.study.news import config_line, outcome_line
from foretune.tuning.secrets import hide

if TYPE_CHECKING:
    from rich.console import Group

    from foretune.study import Study
    from foretune.tuning.request import Request

_ROWS = 12
_COLOURS = {State.RUNNING: "cyan", State.FAILED: "red", State.DIVERGED: "yellow", State.COMPLETE: ""}
_ARGUMENT = re.compile(r"\b(name|store|trials|more|budget|steps|workers|gpus|threads)=(?=[\s,;]|$)")
_FOR_PYTHON = {
    r"\b(Usage|Program)Error: ": "",
    r"mend the function and call again": "mend the program, and run this command again",
    r"\band call again": "and run this command again",
    r"pass extend=True to make its runs longer": "pass the same",
    r", or give the sampler replicates=True": "",
    r", which sets its schedule; make steps=.*": "; give --steps in the program's own count, or leave it out",
}


def reworded(message: str, secrets: Sequence[str]) -> str:
    """A study's message, with options where it names Python's arguments."""
    for pattern, replacement in _FOR_PYTHON.items():
        message = re.sub(pattern, replacement, message)
    return printable(hide(_ARGUMENT.sub(r"--\1", message), secrets))


class Progress(logging.Handler):
    def __init__(self, request: "Request", secrets: Sequence[str]) -> None:
        super().__init__()
        self._request, self._secrets = request, secrets
        self._began = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        if not re.match(r"trial \d+ failed: ", message := record.getMessage()):  # `ended` has said so
            self._say(message)

    def _say(self, message: str) -> None:
        print(reworded(message, self._secrets), file=sys.stderr, flush=True)  # a live table moves below it

    @contextmanager
    def taking_notices(self) -> Iterator[None]:
        log.addHandler(self)
        try:
            yield
        finally:
            log.removeHandler(self)

    @contextmanager
    def showing(self, study: "Study") -> Iterator[None]:
        self._ledger, store = study.ledger, str(study.store)
        store = store.removeprefix(f"{Path.cwd()}/")
        count = len(self._ledger.trials)
        self._say(f"Resuming the {count} trials in {store}" if count else f"Starting a new study in {store}")
        self._best = study.best
        self._is_live = False
        if not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True, soft_wrap=False)
        self._is_live = console.is_interactive
        with Live(console=console, get_renderable=self._table, transient=True, redirect_stdout=False):
            yield

    def ended(self, trial: Trial) -> None:
        self._best = self._ledger.best
        if not self._is_live or trial.state is State.FAILED:
            self._say(outcome_line(trial, self._ledger.objectives, self._best))

    def _table(self) -> "Group":
        """Drawn by another thread, so it only reads."""
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        trials, best = list(self._ledger.trials), self._best
        running = [trial for trial in trials if trial.state is State.RUNNING]
        recent = [trial for trial in trials[-_ROWS:] if trial.state is not State.RUNNING]
        shown = {trial.number: trial for trial in (*filter(None, [best]), *running, *reversed(recent))}
        names = [objective.name for objective in self._ledger.objectives]
        table = Table(box=None, pad_edge=False)
        for title in ("trial", "state", "step", *names, "forecast"):
            table.add_column(Text(printable(title)), no_wrap=True, min_width=min(len(title) + 3, 9))
        table.add_column("parameters", no_wrap=False, overflow="ellipsis")
        for trial in sorted(list(shown.values())[: max(_ROWS, len(running) + 1)], key=lambda one: one.number):
            is_best = best is not None and trial.number == best.number
            values = trial.values or [trial.curve.last(name) for name in names]
            cells = [trial.number, "best" if is_best else trial.state.value, trial.curve.last_step or None]
            cells += [*values, None if trial.state is State.COMPLETE else trial.forecast]
            cells += [config_line(trial.config)]
            table.add_row(
                *(Text(printable(hide(short(cell), self._secrets))) for cell in cells),
                style="bold green" if is_best else _COLOURS.get(trial.state, "dim"),
            )
        return Group(table, Text(self._status(trials)))

    def _status(self, trials: Sequence[Trial]) -> str:
        states = ", ".join(
            f"{count} {state}" for state, count in Counter(one.state for one in trials).items()
        )
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        planned = f" of {self._request.trials}" if self._request.trials and not self._request.more else ""
        return f"{len(trials)}{planned} trials: {states}; {minutes // 60}:{minutes % 60:02}:{seconds:02}"
