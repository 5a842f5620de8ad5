"""What holds for worker processes on this machine alone."""

import json
import os
import subprocess
import sys
import time

import loky
import psutil
import pytest

import foretune as ft
from foretune.executors import trees
from foretune.executors.local import LocalProcesses
from foretune.executors.shares import environments

SPACE = {"x": ft.Float(0, 1)}
GPUS = "CUDA_VISIBLE_DEVICES"


def test_a_function_that_kills_every_worker_stops_the_search():
    study = ft.Study(SPACE, retries=0)
    with pytest.raises(ft.UsageError, match="status 7"):
        study.optimize(lambda run: os._exit(7), 50, workers=2)
    assert {trial.state for trial in study.trials} == {"interrupted"}


def test_a_time_limit_alone_takes_a_worker_and_warns_it_before_the_kill(tmp_path):
    def train(run):
        program = f"trap 'echo saved > {tmp_path}/last_words; exit' TERM; sleep 600 & wait"
        subprocess.Popen(["sh", "-c", program])
        time.sleep(600)

    assert ft.Study(SPACE).optimize(train, 1, trial_seconds=1.5).trials[0].state == "failed"
    assert (tmp_path / "last_words").read_text() == "saved\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has keepers")
def test_a_killed_keeper_takes_its_whole_tree_along(tmp_path, survivors):
    def train(run):
        if not (record := tmp_path / str(run.number)).exists():
            with record.open("w") as file:
                print(os.getpid(), file=file, flush=True)
                subprocess.run(["sh", "-c", "setsid sleep 600 & echo $!"], stdout=file)
            psutil.Process().parents()[run.number].kill()
            time.sleep(600)
        return 1

    trials = ft.Study(SPACE).optimize(train, 2, workers=2).trials
    assert [(trial.state, trial.deaths) for trial in trials] == [("complete", 1)] * 2
    assert survivors([int(pid) for name in "01" for pid in (tmp_path / name).read_text().split()]) == []


def test_a_large_closure_holds_nothing_up_when_a_worker_dies_as_it_starts(monkeypatch):
    monkeypatch.setenv("PYTHONHOME", "/nowhere")
    data = bytes(2**20)
    with pytest.raises(ft.UsageError, match="lost every worker"):
        ft.Study(SPACE, retries=0).optimize(lambda run: len(data), 9, workers=2)


def test_a_worker_that_was_reaped_gets_no_signal(monkeypatch):
    monkeypatch.setenv("PYTHONHOME", "/nowhere")
    crew = LocalProcesses(ft.Processes(1), print)
    worker = crew.start()
    worker.process.join()
    crew.dismiss(worker, busy=True)
    assert [kind for _, kind, _ in crew.receive(1)] == ["died"]


# A driver that is slow to kill, as on a busy machine. Its workers are in its group, and their keeper is not.
ENDS_TREES = """
import os, psutil, runpy, signal, sys, time
signal.signal(signal.SIGHUP, lambda *_: os.write(1, b"hangup"))
kill = psutil.Process.kill
psutil.Process.kill = lambda process: (kill(process), time.sleep(0.05))
end_tree = runpy.run_path(sys.argv[1])["end_tree"]
for _ in range(4):
    ours, theirs = os.pipe()
    if not (keeper := os.fork()):
        if all(os.fork() for _ in range(3)):
            os.setpgid(0, 0)
            os.write(theirs, b"!")
        time.sleep(600)
    os.read(ours, 1)
    end_tree(keeper)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has keepers")
def test_the_end_of_a_tree_sends_no_hangup_to_the_drivers_group():
    """As in a batch job, where no shell with job control stands above the driver's process group."""
    command = [sys.executable, "-c", ENDS_TREES, trees.__file__]
    assert subprocess.check_output(command, start_new_session=True, timeout=120) == b""


def test_each_worker_and_the_one_that_replaces_it_has_its_own_gpu_and_threads(monkeypatch):
    monkeypatch.setenv(GPUS, "4,6")

    def train(run):
        return {
            "value": int(os.environ[GPUS]),
            "threads": int(os.environ["OMP_NUM_THREADS"]),
            "pid": os.getpid(),
        }

    trials = ft.Study(SPACE).optimize(train, 3, workers=ft.Processes(2, threads=3, fresh=True)).trials
    assert [trial.value for trial in trials] in ([4, 6, 4], [4, 6, 6])
    assert {trial.curve.last("threads") for trial in trials} == {3}
    assert len({trial.curve.last("pid") for trial in trials}) == 3


@pytest.mark.parametrize(
    ("visible", "count", "gpus", "shares"),
    [
        ("0,1,2,3", 2, None, ["0,1", "2,3"]),
        ("0,1,2", 2, None, ["0", "1"]),
        ("GPU-a, GPU-b", 3, None, ["GPU-a", "GPU-b", "GPU-a"]),
        ("3,2,1,0", 2, 1, ["3", "2"]),
        ("0,1,2,3,4", 2, 2, ["0,1", "2,3"]),
        ("0,1", 4, 0.5, ["0", "1", "0", "1"]),
        ("0,1", 1, 0, [""]),
        ("0,1", 2, "all", [None, None]),
        ("-1", 2, None, [None, None]),
    ],
)
def test_gpus_are_shared_out(monkeypatch, visible, count, gpus, shares):
    monkeypatch.setenv(GPUS, visible)
    assert [one.get(GPUS) for one in environments(ft.Processes(count, gpus=gpus))] == shares


def test_gpus_are_counted_from_the_drivers_listing(monkeypatch, tmp_path):
    (program := tmp_path / "nvidia-smi").write_text(
        "#!/bin/sh\necho 'GPU 0: NVIDIA L4 (UUID: GPU-a)'\necho 'GPU 1: NVIDIA L4 (UUID: GPU-b)'\n"
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv(GPUS, raising=False)
    assert [one[GPUS] for one in environments(ft.Processes(2))] == ["0", "1"]


def test_cores_are_shared_out_unless_the_user_has_chosen(monkeypatch):
    for library in ("OMP", "MKL", "OPENBLAS"):
        monkeypatch.delenv(f"{library}_NUM_THREADS", raising=False)
    cores = loky.cpu_count()
    for count, threads in [(1, cores), (cores, 1), (cores + 1, 1)]:
        assert {one["MKL_NUM_THREADS"] for one in environments(ft.Processes(count))} == {str(threads)}
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    assert "OMP_NUM_THREADS" not in environments(ft.Processes(2))[0]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (lambda: {"workers": ft.Processes(3, gpus=1)}, "2 GPUs.*room for 2 workers, not 3"),
        (lambda: {"workers": ft.Processes(5, gpus=0.4)}, "room for 4 workers, not 5"),
        (lambda: {"workers": ft.Processes(0)}, "count of workers"),
        (lambda: {"workers": ft.Processes(threads=0.5)}, "threads"),
        (lambda: {"workers": ft.Processes(gpus="0,1")}, "gpus"),
        (lambda: {"workers": "ray"}, "workers"),
        (lambda: {"trial_seconds": 0}, "trial_seconds"),
        (lambda: {"trial_seconds": "10m"}, "trial_seconds"),
    ],
)
def test_what_cannot_work_is_refused_before_any_trial(monkeypatch, options, named):
    monkeypatch.setenv(GPUS, "0,1")
    study = ft.Study(SPACE)
    with pytest.raises(ft.UsageError, match=named):
        study.optimize(lambda run: 0, 1, **options())
    assert study.trials == []


CELLS = [
    "import os, foretune as ft\nclass Model:\n    scale = 2\noffset = 1",
    "def train(run):\n    return Model.scale * (os.getpid() != driver) + offset",
    "driver = os.getpid()\nstudy = ft.Study({'x': ft.Float(0, 1)}).optimize(train, 2, workers=2)",
    "offset = 10\nvalues = [trial.value for trial in study.optimize(train, 3, workers=2).trials]",
]


def test_workers_run_the_current_definitions_of_a_notebook(tmp_path, monkeypatch):
    from jupyter_client.manager import KernelManager

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager = KernelManager(ip="127.0.0.1", connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel(cwd=str(tmp_path))
    try:
        client = manager.client()
        client.start_channels()
        client.wait_for_ready(120)
        for cell in CELLS:
            reply = client.execute_interactive(cell, user_expressions={"it": "values"}, timeout=120)[
                "content"
            ]
            assert reply["status"] == "ok", reply
        client.stop_channels()
    finally:
        manager.shutdown_kernel(now=True)
    assert json.loads(reply["user_expressions"]["it"]["data"]["text/plain"]) == [3, 3, 12]


NESTING = """
import multiprocessing, pickle, sys
import foretune as ft

class Model:
    pass

def square(x):
    return x * x

def train(run):
    assert type(pickle.loads(pickle.dumps(Model()))) is Model
    child = multiprocessing.Process(target=square, args=(2,))  # as a DataLoader does
    child.start()
    child.join()
    with multiprocessing.Pool(1) as pool:
        return pool.apply(square, (3,)) + child.exitcode

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    print(ft.Study({"x": ft.Float(0, 1)}, sampler="random").optimize(train, 1, workers=2).trials[0].value)
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_function_in_a_worker_can_start_processes_and_pickle_its_scripts_classes(tmp_path, method):
    (tmp_path / "script.py").write_text(NESTING)
    done = subprocess.run(
        [sys.executable, "script.py", method], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.stdout == "9.0\n", done.stderr


SPAWNED = """
import multiprocessing, pickle
import foretune as ft

class Model:
    pass

def train(run):
    return float(type(pickle.loads(pickle.dumps(Model()))) is Model)

def search():
    print(ft.Study({"x": ft.Float(0, 1)}, sampler="random").optimize(train, 1, workers=2).trials[0].value)

if __name__ == "__main__":
    multiprocessing.get_context("spawn").Process(target=search).start()
"""


def test_a_search_in_a_spawned_process_can_send_its_scripts_function(tmp_path):
    (tmp_path / "script.py").write_text(SPAWNED)
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    assert done.stdout == "1.0\n", done.stderr
