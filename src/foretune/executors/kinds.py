"""What `workers=` takes besides a number: processes on this machine, or a Ray cluster."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any, Literal

from foretune.errors import UsageError
from foretune.records.numbers import whole


@dataclass(frozen=True)
class Processes:
    """`count` worker processes, each with `threads` threads and `gpus` GPUs: by default, an even share.

    With `fresh`, each trial has a new process.
    """

    count: int = 1
    _: KW_ONLY
    threads: int | None = None
    gpus: float | Literal["all"] | None = None
    fresh: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "count", whole("the count of workers", self.count, 1))
        if self.threads is not None:
            object.__setattr__(self, "threads", whole("threads", self.threads, 1))
        if self.gpus not in (None, "all"):
            _check_amount("gpus", self.gpus)


@dataclass(frozen=True)
class Ray:
    """Workers on the running Ray cluster at `address`, or on the one that this program is connected to.

    There are up to `count` of them, by default as many as fit. Each holds `cpus`, `gpus` and `resources`.
    """

    address: str | None = None
    _: KW_ONLY
    count: int | None = None
    cpus: float = 1
    gpus: float = 0
    resources: Mapping[str, float] = field(default_factory=dict)
    runtime_env: Mapping[str, Any] | None = None
    fresh: bool = False

    def __post_init__(self) -> None:
        # To Ray, "local" and "" mean that it should start a cluster.
        if self.address is not None and not (self.address == "auto" or ":" in str(self.address)):
            raise UsageError(
                f"{self.address!r} is no address of a running Ray cluster; "
                "give 'host:port', 'ray://host:port', or 'auto' on one of its nodes"
            )
        if self.count is not None:
            object.__setattr__(self, "count", whole("the count of workers", self.count, 1))
        if self.resources.keys() & {"CPU", "GPU"}:
            raise UsageError("resources= is for a cluster's own resources; use cpus= and gpus= for these")
        for name, amount in {"cpus": self.cpus, "gpus": self.gpus, **self.resources}.items():
            _check_amount(name, amount)
        if self.count is None and not self.needs:
            raise UsageError("any number of workers fit if they need nothing; give cpus= or count=")

    @property
    def needs(self) -> dict[str, float]:
        """What one worker holds, by Ray's names."""
        amounts = {"CPU": self.cpus, "GPU": self.gpus, **self.resources}
        return {name: amount for name, amount in amounts.items() if amount}


Workers = int | Processes | Ray


def workers_from(
    count: int | None, *, ray: str | None, threads: int | None, gpus: float | None
) -> Processes | Ray:
    """The workers that a command's options describe. None stands for an option that was left out."""
    if ray is None:
        return Processes(count or 1, threads=threads, gpus=gpus)
    return Ray(ray, count=count, cpus=threads or 1, gpus=gpus or 0)


def _check_amount(name: str, value: Any) -> None:
    is_number = isinstance(value, Real) and 0 <= float(value) < math.inf
    if not is_number or (value > 1 and value % 1 and name != "memory"):
        raise UsageError(f"{name} must be a whole number, or a fraction between 0 and 1, not {value!r}")
