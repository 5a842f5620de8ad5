"""A program as a study's function: what it is given for a trial, and what its end means."""

import json
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from foretune.errors import UsageError
from foretune.logs.printed import Record
from foretune.run import Run
from foretune.space import pack
from foretune.tuning import joining
from foretune.tuning.command import CONFIG_FILE, Call, Command
from foretune.tuning.metrics import Aim, Metrics
from foretune.tuning.secrets import hide
from foretune.tuning.supervisor import COLUMNS, STREAMS, Supervisor

# The terminal is there to prevent buffering: nobody watches it, so nothing need draw on it.
_PLAIN = {"PYTHONUNBUFFERED": "1", "TERM": "dumb", "NO_COLOR": "1", "COLUMNS": str(COLUMNS), "PAGER": "cat"}
_NO_FAULT = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)


class ProgramError(Exception):
    """A program that ended badly."""


@dataclass(frozen=True)
class Program:
    kept_in: Path  # the study's folder; on a cluster, a run's own is only a scratch copy
    command: Command
    aim: Aim
    live: Sequence[str] = ()
    grace: float = 10
    secrets: Sequence[str] = ()

    def __call__(self, run: Run) -> Record | None:
        folder, kept = run.folder, self.kept_in / str(run.number)
        call = self.command.for_trial(run.config, run.number or 0, run.seed, folder)
        metrics = Metrics(run, self.aim, call.log, again=(folder / STREAMS[0]).exists())
        (folder / CONFIG_FILE).write_text(json.dumps(run.config, indent=2) + "\n")
        (folder / "command").write_bytes(os.fsencode(hide(f"{call}\n", self.secrets)))
        with ExitStack() as stack:
            supervisor = Supervisor(run, metrics, self.secrets, stack)
            process = supervisor.start(call, self._environment(run, call, supervisor.listener.address))
            status = supervisor.follow(process, self.grace)
        if supervisor.is_terminated or (not metrics.stopping and _signal_of(status) in _NO_FAULT):
            # Ended from outside, which says nothing of the config. A trial whose worker dies is retried.
            os.kill(os.getpid(), signal.SIGKILL if _signal_of(status) == signal.SIGKILL else signal.SIGTERM)
        metrics.finish()
        if metrics.stopping or (supervisor.listener.has_told_to_stop and not status):
            return None
        if status:
            raise self._failure(status, supervisor, kept)
        unused = [name for name in self.command.unplaced() if name in run.config]
        if unused and not supervisor.listener.joined:
            raise UsageError(
                f"the live parameter {unused[0]!r} never reached the program; "
                f"call ft.steer in the script, or put {{{unused[0]}}} in the command"
            )
        return metrics.result(kept)

    def _environment(self, run: Run, call: Call, address: str) -> dict[str, str]:
        objective = self.aim.objectives[0]
        trial = {
            "number": run.number,
            "seed": run.seed,
            "config": run.config,
            "live": {name: run.config[name] for name in self.live if name in run.config},
            "objective": [objective.name, objective.maximize],
            "steps": run.steps,
            "folder": str(run.folder),
            "address": address,
        }
        own = {
            "PWD": str(call.directory),
            "FORETUNE_TRIAL": str(run.number),
            "FORETUNE_SEED": str(run.seed),
            "FORETUNE_FOLDER": str(run.folder),
            joining.VARIABLE: json.dumps(pack(trial)),
            joining.RANGES: json.dumps(dict(run.ranges)),
        }
        return {**os.environ, **_PLAIN, **own, **call.environment}

    def _failure(self, status: int, supervisor: Supervisor, folder: Path) -> ProgramError:
        lines = supervisor.captures[1].last_lines(20) or supervisor.captures[0].last_lines(20)
        how = f"exited with status {status}" if status > 0 else f"died of signal {-status}"
        last = f" ({lines[-1].strip()})" if lines else ""
        error = ProgramError(f"the program {how}{last}; its output is in {folder}")
        error.add_note("\n".join(lines))
        return error


def _signal_of(status: int) -> int:
    """A shell passes on the signal that ended its child as 128 more."""
    return -status if status < 0 else status - 128
