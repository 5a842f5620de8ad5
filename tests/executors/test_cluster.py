import sys
from pathlib import Path

import pytest

import foretune as ft
from benchmarks.services import sealed


def test_the_contract_and_rays_own_cases_hold_on_two_nodes(require, tmp_path, request):
    require(sealed.obstacle())
    files = [Path(__file__).with_name(name) for name in ("cases_on_ray.py", "test_contract.py")]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path}",
        *files,
    ]
    done = sealed.run(command, cwd=request.config.rootpath, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.splitlines()[-1]


def test_the_tests_cluster_starts_nowhere_else():
    with pytest.raises(RuntimeError, match="only under"), sealed.two_nodes():
        pass


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"address": "local"}, "no address of a running"),
        ({"address": ""}, "no address of a running"),
        ({"count": 0}, "count of workers"),
        ({"gpus": 1.5}, "gpus must be"),
        ({"cpus": "2"}, "cpus must be"),
        ({"cpus": 0}, "need nothing"),
        ({"resources": {"GPU": 1}}, "gpus="),
    ],
)
def test_workers_that_cannot_be_are_refused_where_they_are_described(options, named):
    with pytest.raises(ft.UsageError, match=named):
        ft.Ray(**options)
