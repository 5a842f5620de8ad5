"""What holds on Ray alone. test_cluster.py runs this file, sealed."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import foretune as ft

SPACE = {"x": ft.Float(0, 1)}


def test_no_cluster_is_started_unasked():
    import ray

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{closed.getsockname()[1]}"
        for address, named in [(None, "needs a running cluster"), (nowhere, f"{nowhere}.*check the address")]:
            study = ft.Study(SPACE)
            with pytest.raises(ft.UsageError, match=named):
                study.optimize(lambda run: 0, 1, workers=ft.Ray(address))
            assert study.trials == []
    assert not ray.is_initialized()


def test_trials_spread_over_the_nodes_with_their_resources_and_rays_objects(connected, tmp_path):
    ray, data = connected, connected.put([1, 2, 3])

    def train(run):
        assert not run.folder.is_relative_to(tmp_path)
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "0"
        assert ray.get_runtime_context().get_assigned_resources() == {"CPU": 1, "GPU": 1}
        (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
        while len(list(tmp_path.glob("node-*"))) < 2:
            time.sleep(0.01)
        return sum(ray.get(data))

    # One worker more than fits: its trial must not wait for it.
    study = ft.Study(SPACE, folder=tmp_path)
    study.optimize(train, 5, workers=ft.Ray(count=3, gpus=1), trial_seconds=120)
    assert [(trial.value, trial.traceback) for trial in study.trials] == [(6, None)] * 5
    assert ray.is_initialized()
    with pytest.raises(ft.UsageError, match=r"no node.*'GPU': 2"):
        study.optimize(train, more=1, workers=ft.Ray(gpus=2))
    with pytest.raises(ft.UsageError, match="connected to a Ray cluster already"):
        study.optimize(train, more=1, workers=ft.Ray("127.0.0.1:1"))


def test_a_trial_outlives_its_node_and_goes_on_from_its_checkpoint_on_another(cluster, connected, tmp_path):
    def train(run):
        if (first_folder := run.load()) is None:
            run.report(value=2, step=1)
            run.save(str(run.folder))
            (tmp_path / "saved").touch()
            time.sleep(600)
        run.report(value=float(first_folder != str(run.folder)), step=2)

    doomed = cluster.add_node(num_cpus=0, resources={"spot": 1})
    study, workers = ft.Study(SPACE, store=tmp_path / "s.db"), ft.Ray(count=1, cpus=0, resources={"spot": 1})
    search = threading.Thread(target=lambda: study.optimize(train, 1, workers=workers), daemon=True)
    search.start()
    while search.is_alive() and not (tmp_path / "saved").exists():
        time.sleep(0.01)
    cluster.kill_node(doomed)
    spare = cluster.add_node(num_cpus=0, resources={"spot": 1})
    search.join(120)
    cluster.kill_node(spare)
    (trial,) = study.trials
    assert (trial.state, trial.deaths, trial.curve.series("value")[1].tolist()) == ("complete", 1, [2, 1])


def test_learn_makes_all_its_real_runs_on_the_cluster(connected, tmp_path):
    driver = os.getpid()

    def train(run):
        assert os.getpid() != driver
        loss = 1.0
        for step in range(10, 50, 10):
            for rate in run.plan(range(step - 10, step))["lr"]:
                loss = (1 - rate) ** 2 * loss + 0.01 * rate**2
            run.report(val_loss=loss, step=step)

    space, store = {"lr": ft.Float(1e-3, 1, log=True, live=True)}, tmp_path / "s.db"
    learned = ft.learn(
        train,
        space,
        minimize="val_loss",
        steps=40,
        runs=8,
        method="ppo",
        paper=True,
        store=store,
        workers=ft.Ray(count=1),
    )
    assert [trial.state for trial in learned.study.trials] == ["complete"] * 8


SEARCH = """
import sys, foretune as ft, helper
workers = ft.Ray(sys.argv[1], count=1, runtime_env={"working_dir": "."})
def train(run):
    return float(helper.__file__ != here)
here = helper.__file__
print(ft.Study({"x": ft.Float(0, 1)}).optimize(train, 1, workers=workers).best.value)
"""


def test_a_runtime_environment_carries_the_users_modules(cluster, tmp_path):
    (tmp_path / "helper.py").touch()
    (tmp_path / "search.py").write_text(SEARCH)
    command = [sys.executable, "search.py", cluster.address]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "1.0\n", done.stderr


def test_the_tune_command_runs_a_program_on_the_cluster(cluster, tmp_path):
    command = [sys.executable, "-m", "foretune", "tune", "--param", "x=int(1,3)", "--minimize", "loss"]
    command += ["--trials", "3", "--store", "s.db", "--ray", cluster.address, "--json"]
    done = subprocess.run([*command, "--", "echo", "loss={x}"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["best"]["value"] == 1
    outputs = [file.read_text() for file in Path(tmp_path).glob("s.db-files/*/*/*")]
    assert {"loss=1\n", "loss=2\n", "loss=3\n"} <= set(outputs)
