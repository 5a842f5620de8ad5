"""`foretune forecast --follow`: waits for a log to grow."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from foretune.errors import UsageError
from foretune.logs import Log
from foretune.messages import printable


def follow_log(
    path: Path, read: Callable[[], Log], tell: Callable[[Log], bool], until: float | None, every: float
) -> None:
    """Until the run reaches its horizon or diverges, or Ctrl-C. It waits for a log that is not ready."""
    if not path.exists():
        read()  # refuses it: a misspelt name would be waited for in vain
    state, told, complaint = None, None, None
    try:
        while True:
            try:
                if state != (state := _state(path)) and told != (told := _latest(found := read())):
                    end = until or found.curve.horizon
                    if end and found.curve.last_step >= end:
                        print(f"The run has reached step {end:,.10g}.", file=sys.stderr)
                        return
                    if tell(found):
                        return
            except (UsageError, FileNotFoundError) as error:
                if complaint != (complaint := str(error)):
                    print(f"foretune: waiting, since {printable(complaint)}", file=sys.stderr)
            time.sleep(every)
    except KeyboardInterrupt:
        return


def _latest(log: Log) -> str:
    """Changes with each new measurement, but not when a checkpoint or a plot appears in the run's folder."""
    return repr([log.curve.last_step, *map(log.curve.last, log.curve.metric_names)])


def _state(path: Path) -> list[tuple[int, int]]:
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    # SQLite may write to a journal beside the database, and leave the database itself unchanged.
    files += [journal] if (journal := Path(f"{path}-wal")).exists() else []
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
