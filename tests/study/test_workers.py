import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import foretune as ft

SPACE = {"x": ft.Float(0, 1)}


def test_workers_run_a_closure_for_a_study_in_memory(tmp_path):
    class StopsOdd:
        def reason_to_stop(self, trial, search):
            return "odd" if trial.number % 2 else None

    offset = 3

    def train(run):
        if run.number == 4:
            raise MemoryError("too wide")
        for step in (1, 2, 3):
            run.report(loss=offset + run.config["x"], pid=os.getpid(), step=step)
            if run.should_stop:
                break

    study = ft.Study(SPACE, minimize="loss", stopper=StopsOdd()).optimize(train, 6, workers=2)
    trials = study.trials
    assert [trial.state for trial in trials] == [
        "complete",
        "stopped",
        "complete",
        "stopped",
        "failed",
        "stopped",
    ]
    assert [len(trial.curve) for trial in trials] == [3, 1, 3, 1, 0, 1]
    assert study.best.value == 3 + study.best.config["x"]
    assert "too wide" in trials[4].traceback
    pids = {int(trial.curve.last("pid")) for trial in trials[:4]}
    assert len(pids - {os.getpid()}) == 2
    assert not any(map(psutil.pid_exists, pids))


def test_a_dead_worker_costs_only_its_own_trial_which_goes_on_from_its_checkpoint(tmp_path):
    def train(run):
        resumed = run.load()
        if not resumed:
            run.report(value=2, step=1)
            run.save(True)
            run.report(value=9, step=2)
            if run.number == 1:
                os.kill(os.getpid(), signal.SIGKILL)
        run.report(value=1, step=3)

    trials = ft.Study(SPACE, store=tmp_path / "s.db").optimize(train, 3, workers=2).trials
    assert [(trial.state, trial.deaths) for trial in trials] == [
        ("complete", 0),
        ("complete", 1),
        ("complete", 0),
    ]
    assert trials[1].curve.steps.tolist() == [1, 3]


def test_a_function_that_kills_every_worker_stops_the_search():
    study = ft.Study(SPACE, retries=0)
    with pytest.raises(ft.UsageError, match="status 7"):
        study.optimize(lambda run: os._exit(7), 50, workers=2)
    assert {trial.state for trial in study.trials} == {"interrupted"}


def test_a_function_that_cannot_travel_is_refused_before_any_trial():
    lock, study = threading.Lock(), ft.Study(SPACE)
    with pytest.raises(ft.UsageError, match="workers=1"):
        study.optimize(lambda run: lock.locked(), 2, workers=2)
    assert study.trials == []


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_their_driver(tmp_path, sent):
    program = """
import os, signal, sys, time, foretune as ft
signal.signal(signal.SIGINT, signal.default_int_handler)
def train(run):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(60)
ft.Study({"x": ft.Float(0, 1)}, store=sys.argv[1]).optimize(train, 2, workers=2)
"""
    command = [sys.executable, "-c", program, tmp_path / "s.db"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as driver:
        workers = [psutil.Process(int(driver.stdout.readline())) for _ in range(2)]
        driver.send_signal(sent)
    deadline = time.monotonic() + 30
    while any(map(is_alive, workers)) and time.monotonic() < deadline:
        time.sleep(0.02)
    assert not any(map(is_alive, workers))
    assert [trial.state for trial in ft.Study(store=tmp_path / "s.db").trials] == ["interrupted"] * 2


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_processes_that_start_together_on_a_new_file_run_exactly_the_budget(tmp_path):
    program = """
import sys, time, foretune as ft, foretune.study, foretune.store.journal
print(flush=True)
sys.stdin.read()
def train(run):
    time.sleep(0.01)
    print(run.number)
    return run.config["n"]
ft.Study({"n": ft.Int(1, 50)}, store=sys.argv[1], sampler="random").optimize(train, 48)
"""
    command = [sys.executable, "-c", program, tmp_path / "s.db"]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(6)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    numbers = []
    for process in processes:
        with process:
            numbers += map(int, process.stdout.read().split())
        assert process.returncode == 0
    assert sorted(numbers) == list(range(48))
    assert len({trial.value for trial in ft.Study(store=tmp_path / "s.db").trials}) == 48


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
