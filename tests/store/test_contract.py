"""What holds for a study in SQLite and in PostgreSQL alike."""

import json
import math
import subprocess
import sys
import time

import pytest

import foretune as ft
from foretune.store.reading import read_study, study_names

SPACE = {"x": ft.Float(0, 1)}


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return str(tmp_path / "s.db") if request.param == "sqlite" else request.getfixturevalue("postgresql_url")


def test_values_keep_their_types_and_curves_their_gaps(store):
    options = [True, 1, 1.0, "1", None, (1, 2), [1, 2], {"$float": "é\0"}, math.inf]

    def train(run):
        run.report(a=math.nan, step=0.5)
        run.report({"$b": -math.inf, "value": 1 / 3}, step=2**40, controls={"lr": 1e-300})

    with ft.Study({"c": ft.Choice(options)}, store=store) as study:
        study.optimize(train, len(options))
    trials = read_study(store).trials
    assert trials == study.trials
    assert sorted(repr(trial.config["c"]) for trial in trials) == sorted(map(repr, options))


def test_studies_in_one_store_are_apart(store):
    for name, trials in (("é", 1), ("b'; --", 2)):
        with ft.Study(SPACE, store=store, name=name) as study:
            study.optimize(lambda run, name=name: run.save(name) or 0, trials)
    assert [len(read_study(store, name).trials) for name in study_names(store)] == [1, 2]
    assert ft.Study(store=store, name="é").checkpoint(0) == "é"
    with pytest.raises(ft.UsageError, match="'é', \"b'; --\""):
        ft.Study(store=store)


def test_five_trials_and_five_more_equal_ten(store):
    for trials in (5, 10):
        with ft.Study(SPACE, store=store, seed=0, sampler="tpe") as study:
            study.optimize(lambda run: run.config["x"], trials)
    straight = ft.Study(SPACE, seed=0, sampler="tpe").optimize(lambda run: run.config["x"], 10)
    assert [trial.value for trial in study.trials] == [trial.value for trial in straight.trials]


def test_reports_reach_the_store_while_a_run_is_silent(store):
    with ft.Study(SPACE, store=store) as study:
        run = study.ask()
        run.report(value=1)
        deadline = time.monotonic() + 30
        while not len(curve := read_study(store).trials[0].curve) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert curve == run.curve
        study.tell(run)


KILLED = """
import os, signal, sys, foretune as ft
study = ft.Study({"x": ft.Float(0, 1)}, store=sys.argv[1])
study.tell(study.ask(), 5)
run = study.ask()
run.report(value=2)
run.save("half")
with study._book.writing() as events:
    events.append({"kind": "metadata", "values": {"torn": True}})
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_process_killed_with_the_lock_leaves_a_store_that_opens_and_goes_on(store):
    subprocess.run([sys.executable, "-c", KILLED, store])
    with ft.Study(store=store) as study:
        assert [trial.state for trial in study.trials] == ["complete", "interrupted"]
        study.optimize(lambda run: len(run.load()), 2)
        assert ([trial.value for trial in study.trials], study.metadata) == ([5, 4], {})


CROWD = """
import multiprocessing, os, sys, time
import foretune as ft, foretune.study.study, foretune.store.journal
import psutil, sqlalchemy.dialects.postgresql, sqlalchemy.dialects.sqlite  # once, and not 32 times
if "://" in sys.argv[1]:
    import psycopg

def train(run):
    time.sleep(0.05)
    os.write(1, b"%d " % run.number)
    return run.config["n"]

def work():
    start.wait()
    with ft.Study({"n": ft.Int(1, 100)}, store=sys.argv[1], sampler="random") as study:
        study.optimize(train, 96)

context = multiprocessing.get_context("fork")
start = context.Barrier(32)
workers = [context.Process(target=work) for _ in range(32)]
for action in (context.Process.start, context.Process.join):
    for worker in workers:
        action(worker)
sys.exit(any(worker.exitcode for worker in workers))
"""


def test_32_workers_that_start_together_on_a_new_store_run_exactly_the_budget(store):
    done = subprocess.run([sys.executable, "-c", CROWD, store], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert sorted(map(int, done.stdout.split())) == list(range(96))
    trials = read_study(store).trials
    assert len(trials) == len({trial.value for trial in trials if trial.state == "complete"}) == 96


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a process adopt orphans")
def test_kills_at_random_moments_lose_nothing_and_leave_nothing(store, request):
    command = [sys.executable, "-m", "benchmarks.kills", "--kills=5", f"--store={store}"]
    counts = json.loads(subprocess.check_output(command, cwd=request.config.rootpath))
    assert counts.pop("kills of a worker", 0) + counts.pop("kills of the driver") == 5
    assert counts.pop("trials") >= counts.pop("acknowledged") >= 2
    assert counts == {"lost": 0, "left running": 0, "orphans": 0, "wrong": 0, "errors": 0}
