"""The script's side of a trial of `foretune tune`: its settings, and a `Link` to the trial's worker."""

import json
import os
import socket
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foretune.errors import UsageError
from foretune.links.link import Link, Remote
from foretune.records.curve import Curve
from foretune.records.trial import Config, Objective
from foretune.run import Run
from foretune.space import unpack

VARIABLE = "FORETUNE_RUN"
RANGES = "FORETUNE_RANGES"  # apart, since the script may run under another version of foretune


@dataclass(frozen=True)
class JoinedTrial:
    number: int
    seed: int
    config: Config
    live: Config  # the part of the config that a bound run sets
    ranges: dict[str, tuple[float, float]]  # what the space allows for those
    objective: Objective
    steps: int | None
    folder: Path
    address: str

    def link(self, steps: int | None) -> Link | None:
        """None for every process of a distributed run but the first, which reports for all."""
        return _Channel(self, steps) if os.environ.get("RANK", "0") == "0" else None


def joined_trial() -> JoinedTrial | None:
    """The trial that this process was started for, or None if it runs on its own."""
    if VARIABLE not in os.environ:
        return None
    given = unpack(json.loads(os.environ[VARIABLE]))
    given |= {"objective": Objective(*given["objective"]), "folder": Path(given["folder"])}
    ranges = {name: (low, high) for name, (low, high) in json.loads(os.environ.get(RANGES, "{}")).items()}
    return JoinedTrial(**given, ranges=ranges)


def current_run(
    defaults: Mapping[str, Any] | None = None,
    *,
    steps: int | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> Run:
    """The run of this script's trial under `foretune tune`, or else a run on its own.

    Its config is `defaults`, with the trial's parameters over them. `folder` serves only on its own.
    """
    if (trial := joined_trial()) is None:
        return Run(defaults, steps=steps, folder=folder)
    steps = steps or trial.steps
    return Run(
        {**(defaults or {}), **trial.config},
        live=list(trial.live),
        ranges=trial.ranges,
        steps=steps,
        seed=trial.seed,
        number=trial.number,
        folder=trial.folder,
        link=trial.link(steps),
    )


class _Channel(Remote):
    """Sends each call as a line of JSON, and waits for the answer."""

    def __init__(self, trial: JoinedTrial, steps: int | None) -> None:
        super().__init__(Curve(horizon=steps), trial.folder)
        self._lock = threading.Lock()
        with socket.socket(socket.AF_UNIX) as connection:
            try:
                connection.connect(trial.address)
            except OSError as error:
                raise UsageError(
                    f"the script cannot reach the `foretune tune` that began it ({error.strerror}); "
                    f"run both on one machine, or unset {VARIABLE} and print the metrics"
                ) from None
            self._stream = connection.makefile("rw", encoding="utf-8")
        self._call("join")

    def _call(self, *request: Any) -> Any:
        with self._lock:
            print(json.dumps(request), file=self._stream, flush=True)
            answer = self._stream.readline()
        if not answer:
            raise SystemExit("foretune: the `foretune tune` that began this script has ended")
        return json.loads(answer)

    def rewind(self, step: float) -> None:
        self.curve = Curve(horizon=self.curve.horizon)
        for point in self._call("rewind", step):
            self.curve.append(*point)
