"""Runs Ray where it can reach nothing: in namespaces of its own, with loopback as the only network.

python -m benchmarks.services.sealed COMMAND...

Even with usage statistics off, Ray 2.61 reaches out in three ways. Check them again in a new version.

- The head asks the clouds' metadata addresses, unless it finds ~/ray_bootstrap_config.yaml
  (`get_cluster_config_to_report`).
- Each process probes a public address to find its own, unless RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER is 0
  (`get_node_ip_address`).
- The head reports that statistics are off, unless it has no URL to report to (`_report_disabled_usage_sync`).
"""

import importlib.metadata
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks import harness

_CHECKED_VERSION = "2.61.0"
_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
}
_CONFIG_FILE, _CONFIG = "ray_bootstrap_config.yaml", "max_workers: 0\n"
# The first process of the PID namespace dies with this one, and all the others with it.
_UNSHARE = ["setpriv", "--pdeathsig=KILL", "unshare", "-rnpf", "--mount-proc", "--kill-child"]
# With an empty resolv.conf, which only this namespace sees, a look-up of a name goes to loopback too.
_PREPARE = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && mount --bind /dev/null /etc/resolv.conf'
_LOOPBACK_UP = ["sh", "-c", f'{_PREPARE} && "$@"; exit $?', "sh"]


def obstacle() -> str | None:
    """Why Ray cannot be run sealed on this machine."""
    found = [one.version for one in importlib.metadata.distributions(name="ray")]
    if found[:1] != [_CHECKED_VERSION]:
        return f"Ray {_CHECKED_VERSION} is not installed, and no other version's start-up has been checked"
    if not shutil.which("setpriv") or subprocess.run([*_UNSHARE, *_LOOPBACK_UP, "true"]).returncode:
        return "unshare and ip cannot make a network namespace here"
    return None


def is_sealed() -> bool:
    config = Path.home() / _CONFIG_FILE
    return (
        [name for _, name in socket.if_nameindex()] == ["lo"]
        and _SETTINGS.items() <= os.environ.items()
        and config.is_file()
        and config.read_text() == _CONFIG
    )


def run(command: Sequence[Any], **options: Any) -> subprocess.CompletedProcess:
    """`subprocess.run`, sealed."""
    if reason := obstacle():
        raise SystemExit(reason)
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as home:  # a socket's path must be short
        Path(home, _CONFIG_FILE).write_text(_CONFIG)
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("RAY_") and not name.lower().endswith("_proxy")
        }
        private = dict.fromkeys(["HOME", "RAY_TMPDIR", "TMPDIR"], home)
        return subprocess.run(
            [*_UNSHARE, *_LOOPBACK_UP, *command], env=inherited | _SETTINGS | private, **options
        )


class Cluster:
    def __init__(self, nodes: Any) -> None:
        self._nodes = nodes

    @property
    def address(self) -> str:
        return self._nodes.address

    def add_node(self, **options: Any) -> Any:
        return self._nodes.add_node(node_ip_address="127.0.0.1", include_dashboard=False, **options)

    def kill_node(self, node: Any) -> None:
        self._nodes.remove_node(node, allow_graceful=False)


@contextmanager
def two_nodes(**each: Any) -> Iterator[Cluster]:
    """A cluster whose nodes have the resources "first" and "second". It starts nowhere but under `run`."""
    if not is_sealed() or importlib.metadata.version("ray") != _CHECKED_VERSION:
        raise RuntimeError("Ray is started only under `python -m benchmarks.services.sealed`")
    from ray import cluster_utils

    nodes = cluster_utils.Cluster()
    cluster = Cluster(nodes)
    # A killed node refuses connections, so it is missed within two seconds; a slow one is given a minute.
    health = {"initial_delay_ms": 0, "period_ms": 500, "failure_threshold": 3, "timeout_ms": 20_000}
    settings = {f"health_check_{name}": value for name, value in health.items()}
    try:
        cluster.add_node(resources={"first": 1}, _system_config=settings, **each)
        cluster.add_node(resources={"second": 1}, **each)
        yield cluster
    finally:
        nodes.shutdown()


def main() -> None:
    command = harness.wrapped_command(__doc__)
    sys.exit(run(command).returncode)


if __name__ == "__main__":
    main()
