"""The processes that hold one run: its trial's own, any that it starts, and the ranks among them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from foretune.errors import UsageError
from foretune.links import ranks
from foretune.links.link import Alone, Link
from foretune.store import checkpoints

Numbers = dict[str, float]


class Peers:
    """Only rank 0 uses the run's link. Each other rank mirrors its curve in a link that leads nowhere."""

    __slots__ = ("_process", "_relay", "distributed", "link", "ranks")

    def __init__(self, link: Link, distributed: bool) -> None:
        self.link, self.distributed = link, distributed
        self.ranks: ranks.Ranks | None = None
        self._relay: Any = None
        self._process: int | None = os.getpid()  # the only one in which the link works

    def join(self, steps: int | None, config: dict[str, Any] | None) -> "ranks.Ranks | None":
        """The stream among the ranks of a distributed run, once their process group exists."""
        if self._process not in (None, os.getpid()) and not isinstance(self.link, Alone):
            if self._relay is None:
                raise UsageError("this process was forked from a trial's: call run.share() before forking")
            self.link, self.distributed = self.for_child().link, True
            self.ranks = self._relay = self._process = None
        if self.distributed and self.ranks is None:
            self.ranks = ranks.join(steps, config)
            if self.ranks is not None and self.ranks.rank and not isinstance(self.link, Alone):
                curve, self.link = self.link.curve, Alone(steps, self.link.folder())
                self.link.curve = curve
        return self.ranks

    def report(
        self, step: float, metrics: Numbers, controls: Numbers, judge: Callable[[Numbers], str | None]
    ) -> str | None:
        """Add rank 0's point to each rank's curve. Returns the study's reason to stop, or else `judge`'s."""

        def recorded() -> tuple[Numbers, Numbers, str | None]:
            reason, own = self.link.report(step, metrics, controls), judge(metrics)
            return metrics, controls, reason or own

        if self.ranks is None:
            return recorded()[2]
        *point, reason = self.ranks.decide("report", step, recorded, wait=True)
        if self.ranks.rank:
            self.link.report(step, *point)
        return reason

    def load(self) -> tuple[Any, float] | None:
        """Rank 0's checkpoint and its step."""
        if self.ranks is None:
            return checkpoints.load(self.link.fetch())
        folder = Path(self.ranks.decide("load", 0, lambda: str(self.link.fetch())))
        checkpoint = checkpoints.load(folder)
        if self.ranks.decide("load", 0, lambda: checkpoint is not None) and not checkpoint:
            raise UsageError(
                f"rank {self.ranks.rank} cannot read the checkpoint in {folder}: use a shared folder="
            )
        return checkpoint

    def rewind(self, step: float) -> None:
        def rewound() -> list[Any]:
            self.link.rewind(step)
            return [(point.step, point.metrics, point.controls) for point in self.link.curve]

        if self.ranks is None:
            self.link.rewind(step)
            return
        points = self.ranks.decide("resume", step, rewound)
        if self.ranks.rank:
            self.link.rewind(-1)
            for point in points:
                self.link.report(*point)

    def listen(self, answer: Callable[..., Any]) -> None:
        """Until `close`, have `answer` take the calls that child processes make on their links."""
        if self._relay is None and not isinstance(self.link, Alone):
            from foretune.links.relay import Relay

            self._relay = Relay(answer)

    def for_child(self) -> "Peers":
        if self._relay is None:
            return Peers(self.link, self.distributed)
        child = Peers(self._relay.link(self.link.curve, self.link.folder()), distributed=True)
        child._process = None
        return child

    def close(self) -> None:
        if self._relay is not None and self._process in (None, os.getpid()):
            self._relay.close()
            self._relay = None
