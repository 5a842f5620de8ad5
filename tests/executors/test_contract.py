"""What holds wherever trials run. test_cluster.py runs this file again, sealed, for Ray."""

import errno
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import foretune as ft
from benchmarks.services import sealed
from foretune.records.trial import Decision

SPACE = {"x": ft.Float(0, 1)}
APART = ["ray"] if sealed.is_sealed() else ["processes"]
ANYWHERE = ["ray"] if sealed.is_sealed() else ["here", "processes"]
# Three ways for a program to slip out of a process tree.
SLIPPERY = "sleep 600 & echo $!; setsid sleep 600 & echo $!; (trap '' TERM; setsid sleep 600 & echo $!)"


@pytest.fixture
def workers(request):
    def make(count, **options):
        if request.param == "ray":
            request.getfixturevalue("connected")
            return ft.Ray(count=count, **options)
        return 1 if request.param == "here" else ft.Processes(count, **options)

    return make


anywhere = pytest.mark.parametrize("workers", ANYWHERE, indirect=True)
apart = pytest.mark.parametrize("workers", APART, indirect=True)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt orphans")


@anywhere
def test_reports_decisions_errors_and_files_travel_both_ways(workers, tmp_path):
    class StopsOdd:
        def reason_to_stop(self, trial, search):
            return "odd" if trial.number % 2 else None

    offset = 3

    def train(run):
        (run.folder / "logs").mkdir()
        (run.folder / "logs" / "seed").write_text(str(run.seed))
        if run.number == 4:
            raise MemoryError("too wide")
        for step in (1, 2, 3):
            run.report(loss=offset + run.config["x"], step=step)
            if run.should_stop:
                break

    study = ft.Study(SPACE, minimize="loss", stopper=StopsOdd(), folder=tmp_path)
    trials = study.optimize(train, 6, workers=workers(2)).trials
    assert " ".join(trial.state for trial in trials) == "complete stopped complete stopped failed stopped"
    assert [len(trial.curve) for trial in trials] == [3, 1, 3, 1, 0, 1]
    assert study.best.value == 3 + study.best.config["x"]
    assert "too wide" in trials[4].traceback
    seeds = [int((study.folder / str(trial.number) / "logs" / "seed").read_text()) for trial in trials]
    assert seeds == [trial.seed for trial in trials]
    assert len(set(seeds)) == len({trial.config["x"] for trial in trials}) == 6


@anywhere
def test_a_paused_trial_goes_on_from_its_checkpoint(workers, tmp_path):
    class PausesOnce:
        def decide(self, trial, search):
            return Decision("pause", "for now") if trial.curve.last_step == 2 else None

        def reason_to_stop(self, trial, search):
            return None

        def thaw(self, search):
            return next(((one.number, "its turn") for one in search.trials if one.state == "paused"), None)

    def train(run):
        state = run.load() or {"weights": np.zeros(1_200_000), "starts": 0}  # more than one chunk
        state["starts"] += 1
        for step in range(int(run.step) + 1, 5):
            state["weights"] += step
            run.report(value=state["weights"].mean(), step=step)
            run.save(state)
            if run.should_stop:
                break

    study = ft.Study(SPACE, steps=4, store=tmp_path / "s.db", stopper=PausesOnce(), sampler="random")
    for trial in study.optimize(train, 2, workers=workers(2)).trials:
        assert trial.curve.series("value")[1].tolist() == [1, 3, 6, 10]
        assert study.checkpoint(trial)["starts"] == 2


@anywhere
def test_a_child_in_a_population_starts_from_its_parents_state(workers, tmp_path):
    def train(run):
        total = run.load() or 0.0
        for step in range(int(run.step) + 1, 21):
            total += run.config["x"]
            run.report(value=-total, steps_seen=step, step=step)
            run.save(total)
            if run.should_stop:
                break

    space = {"x": ft.Float(0.1, 1, live=True)}
    study = ft.Study(space, steps=20, store=tmp_path / "s.db", sampler="pbt", seed=0)
    trials = study.optimize(train, 16, workers=workers(2)).trials
    children = [trial for trial in trials if trial.parent is not None]
    assert children
    for child in children:
        steps, values = child.curve.series("value")
        assert values[-1] != pytest.approx(-steps[-1] * child.config["x"])  # as it would be from scratch
        assert np.diff(values)[-1:] == pytest.approx(-child.config["x"])


@anywhere
def test_a_full_disk_ends_the_search_and_is_no_evidence(workers):
    def train(run):
        raise OSError(errno.ENOSPC, "No space left on device")

    study = ft.Study(SPACE)
    with pytest.raises(ft.UsageError, match="disk is full"):
        study.optimize(train, 3, workers=workers(1))
    assert [trial.state for trial in study.trials] == ["interrupted"]


@apart
def test_a_dead_worker_costs_only_its_own_trial_and_leaves_nothing_running(workers, tmp_path, survivors):
    def train(run):
        if not run.load():
            run.report(value=2, step=1)
            run.save(True)
            run.report(value=9, step=2)
            if run.number == 1:
                (tmp_path / "pid").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
                os.kill(os.getpid(), signal.SIGKILL)
            if run.number == 2:
                sys.exit(3)
        run.report(value=1, step=3)

    trials = ft.Study(SPACE, store=tmp_path / "s.db").optimize(train, 3, workers=workers(2)).trials
    assert [(trial.state, trial.deaths) for trial in trials] == [("complete", deaths) for deaths in (0, 1, 1)]
    assert [trial.curve.steps.tolist() for trial in trials] == [[1, 2, 3], [1, 3], [1, 3]]
    assert survivors([int((tmp_path / "pid").read_text())]) == []


@apart
@on_linux
def test_a_time_limit_ends_the_whole_tree_and_the_search_goes_on(workers, tmp_path, survivors):
    def train(run):
        if run.number == 0:
            with (tmp_path / "pids").open("w") as file:
                print(os.getpid(), file=file, flush=True)
                subprocess.run(["sh", "-c", SLIPPERY], stdout=file)
            run.report(value=5)
            time.sleep(600)
        return 1

    late, sound = ft.Study(SPACE).optimize(train, 2, workers=workers(1), trial_seconds=3).trials
    assert (late.state, late.reason, len(late.curve)) == ("failed", "it ran past the time limit of 3 s", 1)
    assert sound.state == "complete"
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    assert len(pids) == 4
    assert survivors(pids) == []


@apart
def test_a_time_limit_ends_a_call_that_never_lets_go_of_the_interpreter(workers, tmp_path, survivors):
    def train(run):
        import ctypes

        (tmp_path / "pid").write_text(str(os.getpid()))
        ctypes.PyDLL(None).sleep(600)

    assert ft.Study(SPACE).optimize(train, 1, workers=workers(1), trial_seconds=1).trials[0].state == "failed"
    assert survivors([int((tmp_path / "pid").read_text())]) == []


@apart
@pytest.mark.parametrize("fresh", [False, True])
def test_a_process_serves_many_trials_or_one(workers, fresh, survivors):
    study = ft.Study(SPACE).optimize(lambda run: os.getpid(), 2, workers=workers(1, fresh=fresh))
    pids = {int(trial.value) for trial in study.trials}
    assert len(pids - {os.getpid()}) == 1 + fresh
    assert survivors(pids) == []


@apart
def test_workers_are_kept_for_the_same_function_until_the_block_ends(workers, survivors):
    def train(run):
        return os.getpid()

    study = ft.Study(SPACE, sampler="random")
    with study.keeping_workers():
        study.optimize(train, 1, workers=workers(1))
        study.execute_all(train, [study.ask()], workers=workers(1))
        study.optimize(lambda run: -os.getpid(), more=1, workers=workers(1))
    first, second, other = (int(trial.value) for trial in study.trials)
    assert first == second != -other > 0
    assert survivors([first, -other]) == []


@anywhere
def test_a_thread_that_outlives_its_trial_reports_to_no_other(workers):
    def train(run):
        if run.number == 0:
            threading.current_thread().late = run.report
        else:
            with pytest.raises(ft.UsageError, match="ended already"):
                vars(threading.current_thread()).pop("late")(value=9)
        return 1

    trials = ft.Study(SPACE, sampler="random").optimize(train, 2, workers=workers(1)).trials
    assert [(trial.value, trial.curve.last("value")) for trial in trials] == [(1, 1)] * 2


@apart
def test_a_function_that_cannot_travel_is_refused(workers):
    lock, study = threading.Lock(), ft.Study(SPACE)
    with pytest.raises(ft.UsageError, match=r"cannot be sent.*workers=1"):
        study.optimize(lambda run: lock.locked(), 2, workers=workers(2))
    assert study.trials == []

    class Homesick:
        def __reduce__(self):
            return __import__, ("a_module_of_the_drivers",)

        def __call__(self, run):
            return 0

    with pytest.raises(ft.UsageError, match=r"could not load.*a_module_of_the_drivers"):
        study.optimize(Homesick(), 1, workers=workers(1))
    assert [(trial.state, trial.deaths) for trial in study.trials] == [("interrupted", 0)]


DRIVER = """
import os, signal, subprocess, sys, time, foretune as ft
signal.signal(signal.SIGINT, signal.default_int_handler)
store, pipe, address = sys.argv[1:]
def train(run):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    with open(pipe, "w") as file:
        print(os.getpid(), child.pid, file=file)
    time.sleep(600)
ft.Study({"x": ft.Float(0, 1)}, store=store).optimize(train, 2, workers=ft.Ray(address) if address else 2)
"""


@pytest.mark.parametrize("kind", APART)
@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_workers_end_with_their_driver(request, kind, sent, tmp_path, survivors):
    address = request.getfixturevalue("cluster").address if kind == "ray" else ""
    store, pipe = tmp_path / "s.db", Path(tmp_path, "pipe")
    os.mkfifo(pipe)
    command = [sys.executable, "-c", DRIVER, store, pipe, address]
    with open(os.open(pipe, os.O_RDWR)) as lines, subprocess.Popen(command) as driver:
        pids = [int(pid) for _ in range(2) for pid in lines.readline().split()]
        driver.send_signal(sent)
    assert survivors(pids) == []
    assert [trial.state for trial in ft.Study(store=store).trials] == ["interrupted"] * 2
