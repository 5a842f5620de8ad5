"""On a real, small file system, which is mounted where only the test's own process sees it."""

import shutil
import subprocess
import sys

import pytest

MOUNTED = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"']
PROGRAM = """
import contextlib, pathlib, sys
import numpy as np
import foretune as ft
from foretune.store.reading import read_study

disk, workers, saved = pathlib.Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
acknowledged = {}

def train(run):
    run.report(value=run.config["x"])
    if saved:
        run.save(np.zeros(saved))

def acknowledge(trial):
    acknowledged[trial.number] = trial.value
    if len(acknowledged) == 5:
        with contextlib.suppress(OSError):
            (disk / "ballast").write_bytes(bytes(9 << 20))

study = ft.Study({"x": ft.Float(0, 1)}, store=disk / "s.db", sampler="random", stopper="none")
try:
    study.optimize(train, 20, workers=workers, callback=acknowledge)
except ft.UsageError as error:
    print(error)
assert 5 <= len(acknowledged) < 20
assert acknowledged.items() <= {one.number: one.value for one in read_study(disk / "s.db").trials}.items()
(disk / "ballast").unlink()
ft.Study(store=disk / "s.db", sampler="random", stopper="none").optimize(train, 20).close()
trials = read_study(disk / "s.db").trials
assert [(one.state, one.value) for one in trials] == [("complete", one.config["x"]) for one in trials]
assert len(trials) == 20
"""


@pytest.mark.parametrize(("workers", "saved"), [(1, 0), (1, 5000), (2, 5000)])
def test_a_full_disk_gives_one_line_and_the_search_goes_on_when_there_is_room(
    require, tmp_path, workers, saved
):
    can_mount = shutil.which("unshare") and not subprocess.run([*MOUNTED, tmp_path, "true"]).returncode
    require(None if can_mount else "unshare cannot mount a file system here")
    command = [*MOUNTED, tmp_path, sys.executable, "-c", PROGRAM, tmp_path, str(workers), str(saved)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    (line,) = done.stdout.splitlines()
    assert "disk is full" in line or "No space left" in line
