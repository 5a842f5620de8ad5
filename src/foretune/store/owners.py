"""Names the process that runs a trial, and tells whether such a process has died."""

import functools
import os
import socket
import time

HEARTBEAT_SECONDS = 30
_SILENCE_SECONDS = 10 * HEARTBEAT_SECONDS


def this_process() -> str:
    return _name(os.getpid())


def is_dead(owner: str, last_heard: float) -> bool:
    """A process on this machine is looked up. One elsewhere is dead after a long silence."""
    machine, pid, birth = owner.rsplit(" ", 2)
    if machine != _machine():
        return time.time() - last_heard > _SILENCE_SECONDS
    # Ids are reused, so the process must also have been born at the same moment.
    now_there = _birth(int(pid))
    return now_there is None or abs(now_there - float(birth)) > 1.5


@functools.cache
def _name(pid: int) -> str:
    return f"{_machine()} {pid} {_birth(pid):.2f}"


@functools.cache
def _machine() -> str:
    """Containers may share a host name without seeing each other's processes."""
    namespace = "/proc/self/ns/pid"
    return socket.gethostname() + (f"/{os.stat(namespace).st_ino}" if os.path.exists(namespace) else "")


def _birth(pid: int) -> float | None:
    """Seconds from boot to the start of a living process; unlike a date, it holds when the clock is set."""
    import psutil

    try:
        process = psutil.Process(pid)
        return (
            None if process.status() == psutil.STATUS_ZOMBIE else process.create_time() - psutil.boot_time()
        )
    except psutil.NoSuchProcess:
        return None
