import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from torch.distributed import TCPStore

import foretune as ft
from foretune.records.protocols import Setup

JOB, STEPS = Path(__file__).parent / "ranks" / "job.py", 12


def run_job(name, folder, variables=({},), status=0):
    settings = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "MASTER_ADDR": "127.0.0.1"}
    with (folder / "output").open("w") as output:
        options = {"cwd": folder, "stdout": output, "stderr": output}
        ranks = [
            subprocess.Popen([sys.executable, JOB, name], env=settings | each, **options)
            for each in variables
        ]
    try:
        assert [rank.wait(300) for rank in ranks] == [status] * len(ranks), (folder / "output").read_text()
    finally:
        for rank in ranks:
            rank.kill()


def seen_by_ranks(folder, prefix=""):
    return [json.loads((folder / f"{prefix}{rank}.json").read_text()) for rank in range(2)]


def linear(peak):
    return ft.schedules.Linear(peak).plan(ft.Curve(), Setup({}, STEPS))(np.arange(float(STEPS)))["lr"]


def check_trials(folder, name, prefix=""):
    """Trial 0 was paused at step 8 and went on, trial 1 was stopped at 4, and both ranks did the same."""
    first, second = (seen["trials"] for seen in seen_by_ranks(folder, prefix))
    assert first == second
    trials = ft.Study(store=folder / "runs.db", name=name).trials
    assert [(trial.state, trial.value) for trial in trials[:2]] == [("complete", 13), ("stopped", 5)]
    assert trials[0].curve.series("val_loss")[1].tolist() == [5, 9, 13]
    for trial, lengths in zip(trials, ([8, 4], [4]), strict=False):
        parts = [
            result["used"]
            for number, config, result in first
            if (number, config) == (trial.number, trial.config)
        ]
        rates, dropouts = np.concatenate(parts).T
        assert (list(map(len, parts)), set(dropouts)) == (lengths, {trial.config["dropout"]})
        assert rates == pytest.approx(linear(trial.config["lr"])[: len(rates)])
    return trials


@pytest.fixture(scope="module")
def launched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("launched")
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = TCPStore(
        "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
    )
    torchrun = {"WORLD_SIZE": "2", "MASTER_PORT": str(store.port), "TORCHELASTIC_USE_AGENT_STORE": "True"}
    run_job("launched", folder, [torchrun | {"RANK": str(rank)} for rank in range(2)])
    return folder


def test_launched_ranks_share_each_trial_and_outlive_one_that_fails(launched):
    trials = check_trials(launched, "launched")
    assert [trial.state for trial in trials[2:]] == ["failed", "complete"]
    assert [seen["best"][0] for seen in seen_by_ranks(launched)] == [trials[0].config] * 2


def test_ranks_that_fail_at_different_places_go_on_to_the_next_trial(launched):
    trials = ft.Study(store=launched / "runs.db", name="uneven").trials
    assert [trial.state for trial in trials] == ["failed", "failed", "complete", "complete"]
    assert [seen["best"][1] for seen in seen_by_ranks(launched)] == [trials[3].config] * 2


def test_an_error_that_ends_the_search_is_raised_on_every_rank(launched):
    assert all("'val_loss' was neither reported" in seen["ended"][0] for seen in seen_by_ranks(launched))


def test_a_trial_that_fails_on_one_rank_ends_the_job_and_is_due_again(tmp_path):
    run_job("one_fails", tmp_path, [{"RANK": str(rank)} for rank in range(2)], status=1)
    study = ft.Study(store=tmp_path / "runs.db")
    assert [trial.state for trial in study.trials] == ["complete", "interrupted"]
    assert study.ask().number == 1
    assert "MemoryError: on purpose" in (tmp_path / "output").read_text()


def test_steered_ranks_follow_rank_0_whatever_they_would_decide(launched):
    first, second = seen_by_ranks(launched)
    assert first["steered"] == second["steered"]
    erratic, first_fails, second_fails = (np.array(result["used"]) for result in first["steered"])
    factors = np.repeat([1, 1 / 6, 1 / 10], 4)
    assert erratic == pytest.approx(np.stack([linear(0.1) * factors, 0.1 * factors], 1))
    assert first_fails[:, 0] == pytest.approx(linear(0.1))
    assert second_fails.tolist() == erratic.tolist()
    assert first["diverged"] == second["diverged"] == [[4, "val_loss is nan at step 4"]]


def test_the_shipped_policy_steers_all_ranks_alike_and_resumes(launched):
    first, second = (seen["piloted"] for seen in seen_by_ranks(launched))
    (used, errors, decisions), resumed = first
    assert first == second
    assert (resumed, errors, len(used)) == ([used, errors, decisions], [], 70)
    assert decisions > 1


def test_ranks_that_disagree_are_told(launched):
    first, (own_trial, out_of_step) = (seen["refused"] for seen in seen_by_ranks(launched))
    assert first == [own_trial]
    assert "optimize_on_ranks" in own_trial
    assert "call run.report and run.load on every rank" in out_of_step


def test_a_trial_starts_its_own_ranks(tmp_path):
    run_job("spawning", tmp_path)
    check_trials(tmp_path, "spawning")


def test_lightning_starts_the_ranks(tmp_path):
    run_job("under_lightning", tmp_path)
    check_trials(tmp_path, "fork", "fork ")
    assert check_trials(tmp_path, "popen")[0].curve.series("alone")[0].tolist() == [4, 8, 12]


def test_workers_are_refused():
    with pytest.raises(ft.UsageError, match="drop workers="):
        ft.optimize_on_ranks(ft.Study({"x": ft.Float(0, 1)}), print, trials=1, workers=2)
