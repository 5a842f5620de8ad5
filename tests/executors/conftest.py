import time

import psutil
import pytest

from benchmarks.services import sealed
from foretune.executors.trees import is_alive


@pytest.fixture(scope="session")
def cluster():
    """Ray is told that each node has a GPU. It hands out their numbers, and never looks at the devices."""
    with sealed.two_nodes(num_cpus=1, num_gpus=1) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def connected(cluster):
    import ray

    ray.init(cluster.address)
    yield ray
    ray.shutdown()


@pytest.fixture
def survivors():
    """Those of some processes that are still alive after ample time to die."""

    def find(pids):
        def living():
            return [pid for pid in pids if pid in processes and is_alive(processes[pid])]

        processes = {process.pid: process for process in psutil.process_iter() if process.pid in pids}
        deadline = time.monotonic() + 30
        while living() and time.monotonic() < deadline:
            time.sleep(0.02)
        return living()

    return find
