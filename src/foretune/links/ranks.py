"""Passes rank 0's decisions to the other ranks of `torch.distributed`.

They go through the process group's key-value store. A collective would have to fit in among the training's
own, and under NCCL would wait for the GPU.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from foretune.errors import UsageError
from foretune.messages import log
from foretune.space import pack

_READING_SECONDS = 5
_STARTING_SECONDS = 30  # after which a rank says what it is waiting for


class Ranks:
    """A numbered stream of messages. Every rank calls `decide` in the same order."""

    def __init__(self, store: Any, rank: int, size: int, name: str) -> None:
        self.rank, self._store, self._size = rank, store, size
        self._name, self._messages, self._meetings = _key(name), 0, 0
        self._unread: str | None = None

    def side_stream(self, name: str) -> "Ranks":
        return Ranks(self._store, self.rank, self._size, name)

    def decide(self, kind: str, step: float, compute: Callable[[], Any], wait: bool = False) -> Any:
        """The plain data that `compute` gives on rank 0, or its error.

        With `wait`, rank 0 gives the others time to read it: the store may end with its process.
        """
        self._messages += 1
        key, store = f"{self._name}/{self._messages}", self._store
        if self.rank:
            return self._receive(key, kind, step)
        try:
            value = compute()
        except Exception as error:
            self._send_error(key, error)
            raise
        store.set(key, json.dumps([kind, step, value, None]))
        # A rank that never reports learns so at its next update message, and must get there soon.
        if wait and not (self._unread and store.check([self._unread])):
            self._unread = None if _wait_for(lambda: not store.check([key]), _READING_SECONDS) else key
        return value

    def abandon(self, error: Exception) -> None:
        """Rank 0 will decide no more: the others get `error` in place of the message that they wait for."""
        if not self.rank:
            self._send_error(f"{self._name}/{self._messages + 1}", error)

    def _send_error(self, key: str, error: Exception) -> None:
        self._store.set(key, json.dumps([None, None, None, [isinstance(error, UsageError), str(error)]]))

    def _receive(self, key: str, kind: str, step: float) -> Any:
        if kind == "start" and not _wait_for(lambda: self._store.check([key]), _STARTING_SECONDS):
            log.warning(
                f"rank {self.rank} is waiting for rank 0 to start the same run; "
                "if each rank trains a model of its own, pass distributed=False"
            )
        sent_kind, sent_step, value, error = json.loads(self._store.get(key))
        if self._store.add(f"{key}/read", 1) == self._size - 1:
            self._store.delete_key(f"{key}/read")
            self._store.delete_key(key)
        if error:
            raise (UsageError if error[0] else RuntimeError)(f"on rank 0: {error[1]}")
        if (sent_kind, sent_step) != (kind, step):
            raise UsageError(
                f"rank {self.rank} is at its {kind} of step {step}, but rank 0 at its {sent_kind} of step "
                f"{sent_step}: call run.report and run.load on every rank (only rank 0's metrics count)"
            )
        return value

    def arrive(self) -> str:
        """Say that this rank has come as far as the next meeting."""
        self._meetings += 1
        key = f"{self._name}/meeting {self._meetings}"
        self._store.add(key, 1)
        return key

    def meet(self, seconds: float) -> bool:
        """`arrive`, and say whether all have within `seconds`. Once one rank has given up, none has met."""
        key, store = self.arrive(), self._store
        _wait_for(lambda: store.add(key, 0) >= self._size, seconds)
        if store.add(key, 0) == self._size:
            return True
        store.add(key, self._size + 1)
        return False


def world_size() -> int:
    """Of the default process group; 1 where there is none. It never loads PyTorch."""
    distributed = sys.modules.get("torch.distributed")
    started = distributed is not None and distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if distributed and started else 1


def of_group(name: str | None = None) -> Ranks | None:
    """A stream among the ranks of the default process group. Unnamed ones pair up in the order of opening."""
    if (size := world_size()) == 1:
        return None
    from torch.distributed import distributed_c10d, get_rank

    store, rank = distributed_c10d._get_default_store(), get_rank()
    return Ranks(store, rank, size, name or f"run {store.add(_key(f'runs of rank {rank}'), 1)}")


def join(steps: int | None, config: dict[str, Any] | None) -> Ranks | None:
    """The stream of a run, once it is certain that every rank holds the same run."""
    ranks, own = of_group(), [steps, pack(config)]
    if ranks is not None and (first := ranks.decide("start", 0, lambda: own)) != own:
        raise UsageError(
            f"rank {ranks.rank} has other steps or another config than rank 0 ({own} against {first}): "
            "give all the same, and start the process group before ft.optimize_on_ranks"
        )
    return ranks


def _key(name: str) -> str:
    return f"foretune/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{name}"  # torchrun keeps its store


def _wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.001)
    return True
