"""Ends a process with all that it started, and sees to it that none of them outlives its worker."""

import contextlib
import ctypes
import os
import signal
import sys
import time
from collections.abc import Callable, Collection, Iterable
from typing import Any

import psutil

GRACE_SECONDS = 2.0
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36  # of Linux's prctl(2)

_top: int | None = None  # in a worker: the process that all that it starts descends from


def _pause() -> None:
    time.sleep(0.005)


def end_tree(pid: int) -> None:
    """Kill a process and its descendants. None is reaped."""
    with contextlib.suppress(psutil.NoSuchProcess):
        _end(psutil.Process(pid), set(), 0, _pause)


def end_descendants(grace: float = 0.0, wait: Callable[[], Any] = _pause) -> None:
    """End all that this process has started: in a worker, also those whose parents have exited.

    They get SIGTERM, and SIGKILL after `grace` seconds, during which `wait` is called again and again.
    """
    try:
        top = psutil.Process(_top)
    except psutil.NoSuchProcess:  # the keeper was killed, and the other is about to end this process
        top = psutil.Process()
    _end(top, {top.pid, os.getpid()}, grace, wait)


def adopt_orphans() -> None:
    """On Linux, a descendant whose parent exits becomes this process's child, and so stays in its tree."""
    global _top
    _top = os.getpid()
    if sys.platform == "linux":
        _prctl(_SET_CHILD_SUBREAPER, 1)


def fork_keepers(driver: int, private: int) -> None:
    """Go on as a grandchild, which alone holds the descriptor `private`, under two keepers. For Linux.

    A keeper runs none of the user's code, so nothing hangs or crashes it. It ends the whole tree when its
    child or its parent dies, and exits with the child's status as a shell would give it. There are two
    because a keeper can be killed too. SIGTERM to the outer one ends the tree gently.
    """
    adopt_orphans()
    outer = os.getpid()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    _fork_keeper(driver, private, is_outer=True)
    adopt_orphans()
    _fork_keeper(outer, private, is_outer=False)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _fork_keeper(parent: int, private: int, *, is_outer: bool) -> None:
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)
    if (child := os.fork()) == 0:
        return
    os.close(private)
    os.setpgid(0, 0)  # so as to outlast a kill of the driver's whole group
    statuses: dict[int, int] = {}
    while child not in statuses and os.getppid() == parent:
        if signal.sigwait({signal.SIGCHLD, signal.SIGTERM}) == signal.SIGTERM and os.getppid() == parent:
            if not is_outer:
                break
            os.kill(child, signal.SIGTERM)
        statuses = _reap()
    # Once a keeper or the driver is gone there is no grace: the job may be taken up again at any moment,
    # and its worker must not report the death of its own children as a result.
    end_descendants(GRACE_SECONDS if not is_outer and os.getppid() == parent else 0)
    code = (_reap() | statuses).get(child, -signal.SIGKILL)
    os._exit(128 - code if code < 0 else code)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def _reap() -> dict[int, int]:
    statuses = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return statuses


def _end(root: psutil.Process, spared: set[int], grace: float, wait: Callable[[], Any]) -> None:
    def with_descendants(*known: psutil.Process) -> list[psutil.Process]:
        """Each comes after its parent."""
        found: dict[psutil.Process, None] = {}
        for process in [root, *known]:
            if process not in found and is_alive(process):
                with contextlib.suppress(psutil.NoSuchProcess):
                    found |= dict.fromkeys([process, *process.children(recursive=True)])
        return [process for process in found if process.pid not in spared]

    if not (tree := with_descendants()):
        return
    if grace:
        _tell(tree, "terminate")
        _await(tree, grace, wait)
    # Each is frozen before any is killed, or one could start another that the kill of its parent would hide.
    frozen: dict[psutil.Process, None] = {}
    while moving := [process for process in with_descendants(*tree, *frozen) if process not in frozen]:
        _tell((process for process in moving if process.pid != os.getpid()), "suspend")
        frozen |= dict.fromkeys(moving)
    # Children first. When a frozen process is orphaned, the kernel may send SIGHUP to its whole process
    # group, and a worker's group is the driver's.
    _tell(sorted(frozen, key=lambda process: process.pid != os.getpid())[::-1], "kill")
    _await(frozen, 10, _pause)  # until then, they may hold a GPU's memory


def _tell(processes: Iterable[psutil.Process], method: str) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            getattr(process, method)()


def _await(processes: Collection[psutil.Process], seconds: float, wait: Callable[[], Any]) -> None:
    deadline = time.monotonic() + seconds
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        wait()


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
