"""Tells a person at a terminal or in a notebook how a long search is going."""

import logging
import re
import sys
from collections.abc import Sequence

from foretune.messages import log, printable, short
from foretune.records.trial import Config, Objective, Trial

_FRAME = re.compile(r'^  File "(.+)", line (\d+)', re.MULTILINE)
_LIBRARY = re.compile(r"[/\\](site-packages|dist-packages|python3[\d.]*|foretune)[/\\]")


def announce(text: str) -> None:
    """Printed where someone watches, unless logging has been set up to show it or to hide it."""
    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if is_watched and not log.level and not log.isEnabledFor(logging.INFO):
        print(printable(text), file=sys.stderr, flush=True)
    else:
        log.info(text)


def outcome_line(trial: Trial, objectives: Sequence[Objective], best: Trial | None) -> str:
    results = zip(objectives, trial.values, strict=False)
    parts = [
        " ".join(f"{objective.name}={short(value)}" for objective, value in results),
        config_line(trial.config),
        f"{trial.seconds or 0:.1f} s",
        "the best so far" if best is not None and best.number == trial.number else trial.reason,
    ]
    return f"trial {trial.number} {trial.state.value}: {', '.join(filter(None, parts))}"


def config_line(config: Config) -> str:
    return " ".join(f"{name}={short(value, 'None')}" for name, value in config.items())


def failure_line(trial: Trial) -> str:
    """With the last place in the user's own code, where there was an exception."""
    places = [place for place in _FRAME.findall(trial.traceback or "") if not _LIBRARY.search(place[0])]
    where = " ({}, line {})".format(*places[-1]) if places else ""
    return f"trial {trial.number} failed: {trial.reason}{where}"
