"""Which study a command belongs to: the same one each time, and never that of another command."""

import hashlib
import json
import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from foretune.errors import UsageError
from foretune.messages import log
from foretune.records.trial import State, Trial
from foretune.store.ledger import Ledger
from foretune.tuning.request import Request
from foretune.tuning.secrets import hide

KEY = "tune"
_FORMAT = 1
_MOST_FILE_BYTES = 2**20  # a larger file in a command is data or weights, and slow to read


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def _fingerprint(request: Request) -> str:
    """Of all that decides what a config measures. A password is no part of that, and may change."""
    environment = {name: hide(str(text), ()) for name, text in request.env.items() if name != "PGPASSWORD"}
    words = [hide(word, ()) for word in request.command]
    return _digest(words, environment, request.cwd, request.log, request.counter)


def default_store(request: Request) -> str:
    """Named after the command and its objectives, so that a change of either begins a new study."""
    scripts = [word for word in request.command[:3] if re.fullmatch(r"[\w./{}-]+\.[A-Za-z]+", word)]
    stem = re.sub(r"\W+", "-", Path((scripts or request.command)[0]).stem)[:30]
    digest = _digest(_fingerprint(request), request.minimize, request.maximize)[:8]
    return str(request.home / f"foretune-{stem}-{digest}.db")


def record_of(request: Request, secrets: Sequence[str]) -> dict[str, Any]:
    """What a study keeps of its command, under `KEY` in its metadata."""
    return {
        "format": _FORMAT,
        "command": hide(shlex.join(request.command), secrets),
        "fingerprint": _fingerprint(request),
        "files": _files(request),
    }


def has_results(trials: Sequence[Trial]) -> bool:
    return any(trial.state not in (State.FAILED, State.INTERRUPTED) for trial in trials)


def compare(stored: Ledger, now: dict[str, Any], request: Request) -> None:
    """Refuse a study whose results come from another command, and say if a file of this one was edited."""
    before = stored.metadata.get(KEY, {})
    if not has_results(stored.trials):
        return
    if before.get("fingerprint") != now["fingerprint"] and not request.accept_change:
        raise UsageError(
            f"the study holds the results of {_other(before, now)}; start another with --name or --store, "
            "or pass --accept-change if old and new results are comparable"
        )
    files = before.get("files", {})
    if changed := [name for name, digest in now["files"].items() if files.get(name, digest) != digest]:
        log.warning(
            f"{', '.join(changed)} changed after trial {len(stored.trials) - 1}; the earlier results still "
            "count, so pass a new --name if they are no longer comparable"
        )


def _other(before: dict[str, Any], now: dict[str, Any]) -> str:
    if not before:
        return "a Python function"
    if before["command"] == now["command"]:
        return "this command with another --env, --cwd, --log or --counter"
    return f"`{before['command']}`, not of `{now['command']}`"


def _files(request: Request) -> dict[str, str]:
    """A digest of each script or settings file that the command names."""
    digests = {}
    for word in request.command:
        with suppress(OSError, ValueError):
            path = request.home / word.removeprefix("{here}/").rpartition("=")[2]
            if word != request.log and path.is_file() and path.stat().st_size < _MOST_FILE_BYTES:
                digests[word] = hashlib.sha256(path.read_bytes()).hexdigest()[:12]
    return digests
