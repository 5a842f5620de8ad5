import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import foretune as ft
from foretune.cli.app import app

SCRIPT = """
import os, signal
import foretune as ft

space = {"lr": ft.Float(1e-3, 1, log=True, live=True)}
steps = 4

def train(run):
    print("noise on standard output")
    loss = 1
    for step in range(1, 5):
        loss *= 1 - run.controls["lr"] / 2
        run.report({"<b>$loss_{$": loss}, step=step)
        if run.number == 9 and step == 2:
            os.kill(os.getpid(), signal.SIGKILL)
    with open("finished", "a") as file:
        file.write("x")
"""


def test_the_same_command_goes_on_after_a_kill(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    command = [
        sys.executable,
        "-m",
        "foretune",
        "learn",
        "job.py:train",
        "--minimize",
        "<b>$loss_{$",
        "--runs",
        "16",
        "--json",
    ]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == -9
    assert (tmp_path / "finished").read_text() == 9 * "x"

    summary = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)
    assert len((tmp_path / "finished").read_text()) == summary["runs"] == 16
    assert summary["fresh_runs"]
    assert all(score["interval"] for score in summary["scores"].values())
    files = {name: tmp_path / path for name, path in summary["files"].items()}
    assert ft.Policy.load(files["policy"]).start == summary["config"]
    assert ft.SeriesForecaster.load(files["forecaster"]).control_names == ("lr",)
    assert files["picture"].read_bytes().startswith(b"\x89PNG")
    page = files["report"].read_text()
    assert "&lt;b&gt;$loss" in page
    assert "<b>" not in page


def test_the_demo_ends_with_a_picture_and_scores_on_test_data(tmp_path):
    result = CliRunner().invoke(app, ["demo", "--runs", "24", "--out", str(tmp_path)], catch_exceptions=False)
    for expected in ("█", "test_accuracy", "human", "after 24 real runs", "report.html"):
        assert expected in result.stdout


def test_the_papers_recipe_on_a_task(tmp_path):
    arguments = [
        "learn",
        "mnist1d",
        "--paper",
        "--runs",
        "9",
        "--steps",
        "40",
        "--json",
        "--out",
        str(tmp_path),
    ]
    summary = json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)
    assert summary["runs_by_stage"] == {"pilot": 1, "PPO batch 1": 4, "round 2": 4}
    assert summary["config"]["lr"] == 0.1
    assert summary["rounds"][-1]["simulated"] > 0


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("mnist", "choose from mnist1d"),
        ("mnist1d --runs 10 --check 2", "lower --check"),
        ("mnist1d --minimize loss", "does not apply"),
        ("absent.py:train", "no Python file"),
        ("spaceless.py:fit", "no function 'fit'"),
        ("spaceless.py:train", "defines no `space`"),
        ("json.py:train", "rename it"),
        ("broken.py", "SyntaxError"),
    ],
)
def test_mistakes_are_named_and_leave_no_folder(tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delitem(sys.modules, "spaceless", raising=False)
    for name, text in {"spaceless": "def train(run): ...", "json": "", "broken": "def"}.items():
        (tmp_path / f"{name}.py").write_text(text)
    with pytest.raises(ft.UsageError, match=complaint):
        CliRunner().invoke(app, ["learn", *arguments.split()], catch_exceptions=False)
    assert not list(tmp_path.glob("foretune-*"))


def test_another_file_never_gets_this_ones_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in ("first_job", "second_job"):
        (tmp_path / f"{name}.py").write_text(SCRIPT.replace("run.number == 9", "False"))

    def learn(file, *options):
        common = ["--minimize", "<b>$loss_{$", "--runs", "8", "--method", "ppo"]
        return CliRunner().invoke(app, ["learn", file, *common, *options])

    assert learn("first_job.py").exit_code == 0
    (store,) = tmp_path.glob("foretune-*/runs.db")
    assert "first_job.py" in str(learn("second_job.py", "--store", str(store)).exception)
    with (tmp_path / "first_job.py").open("a") as file:
        file.write("# edited\n")
    assert learn("first_job.py").exit_code == 0
    assert len((tmp_path / "finished").read_text()) == 16
