"""Where a run's reports and checkpoints go."""

import abc
import os
import tempfile
from pathlib import Path
from typing import Any, Protocol

from foretune.messages import log
from foretune.records.curve import Curve


class Link(Protocol):
    """Where a run's reports go: to a study here, to one in another process, or nowhere."""

    curve: Curve

    def report(self, step: float, metrics: dict[str, float], controls: dict[str, float]) -> str | None:
        """Add a point to the curve. Returns a reason to stop, if there is one."""

    def rewind(self, step: float) -> None:
        """Go on from a checkpoint: keep the points up to `step`, and no others."""

    def flush(self) -> None:
        """Make the reports so far durable."""

    def folder(self) -> Path: ...

    def saved(self, step: float, exact: bool) -> None:
        """A new checkpoint is in the folder. Unless `exact`, its step is only that of the last report."""

    def fetch(self) -> Path:
        """The run is about to load. Returns the folder, once any checkpoint of the run's is in it."""

    def note(self, step: float, text: str) -> None:
        """Record that the run goes on in spite of something, such as a policy that failed."""


class Alone:
    """The link of a run with no study. It only keeps the curve."""

    def __init__(self, steps: int | None, folder: str | os.PathLike[str] | None) -> None:
        self.curve = Curve(horizon=steps)
        self._folder = folder

    def report(self, step: float, metrics: dict[str, float], controls: dict[str, float]) -> None:
        self.curve.append(step, metrics, controls)

    def rewind(self, step: float) -> None:
        self.curve = self.curve.until(step)

    def flush(self) -> None:
        pass

    def folder(self) -> Path:
        if not self._folder:
            self._folder = tempfile.mkdtemp(prefix="foretune-")
            log.warning(
                f"this run keeps its files in {self._folder}; pass folder= for a later run to find them"
            )
        return Path(self._folder)

    def saved(self, step: float, exact: bool) -> None:
        pass

    def fetch(self) -> Path:
        return self.folder()

    def note(self, step: float, text: str) -> None:
        pass


class Remote(abc.ABC):
    """The link of a run whose trial is held by another process. It mirrors the curve."""

    def __init__(self, curve: Curve, folder: Path) -> None:
        self.curve = curve
        self._folder = folder

    @abc.abstractmethod
    def _call(self, *request: Any) -> Any:
        """Send a method's name and arguments to the other process, and return its answer."""

    def report(self, step: float, metrics: dict[str, float], controls: dict[str, float]) -> str | None:
        self.curve.append(step, metrics, controls)
        return self._call("report", step, metrics, controls)

    def rewind(self, step: float) -> None:
        self.curve = self._call("rewind", step)

    def flush(self) -> None:
        self._call("flush")

    def folder(self) -> Path:
        return self._folder

    def saved(self, step: float, exact: bool) -> None:
        self._call("saved", step, exact)

    def fetch(self) -> Path:
        self._call("fetch")
        return self._folder

    def note(self, step: float, text: str) -> None:
        self._call("note", step, text)
