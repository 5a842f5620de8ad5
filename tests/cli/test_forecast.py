"""The commands on logs, with the shipped forecaster."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import foretune as ft
from foretune.cli.app import app
from foretune.cli.forecast_answers import answer
from foretune.cli.forecast_report import as_parts
from foretune.errors import UsageError

EXAMPLE = Path(__file__).parents[2] / "examples/half_a_run.csv"


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_inspect_lists_what_was_read():
    (run,) = json.loads(command("inspect", EXAMPLE, "--json"))["runs"]
    assert (run["horizon"], run["controls"], run["metrics"]["val_loss"]["points"]) == (800, {"lr": "lr"}, 26)
    assert "val_accuracy" in command("inspect", EXAMPLE)


def test_the_shipped_example_is_the_one_in_the_docs():
    assert command("forecast", "--example", "--json") == command("forecast", EXAMPLE, "--json")


@pytest.mark.parametrize("arguments", [[], [EXAMPLE, "--example"]])
def test_a_forecast_needs_a_log_or_the_example(arguments):
    with pytest.raises(UsageError, match="either the path of a log, or --example"):
        command("forecast", *arguments)


def test_the_version_is_printed():
    assert command("--version") == f"foretune {ft.__version__}\n"


def test_the_command_agrees_with_the_library(tmp_path):
    (plan := tmp_path / "plan.csv").write_text("step,lr\n400,0.01\n600,0.01\n600,0.001\n")
    printed = command("forecast", EXAMPLE, "--schedule", plan, "--target", 1.9, "--json")
    (answers,) = json.loads(printed)["forecasts"]
    schedule = ft.schedules.Table([400, 600, 600], lr=[0.01, 0.01, 0.001])
    future = ft.forecast(ft.read_log(EXAMPLE), schedule=schedule)
    assert answers["final"] == future.final.summary()
    assert answers["target"]["chance"] == future.reach(1.9).chance
    names = [row["name"] for row in answers["comparison"]["schedules"]]
    assert names == ["keep", "decay now", "decay later", "halve", str(plan)]


def test_the_text_and_the_page_hold_every_answer(tmp_path):
    page = tmp_path / "page.html"
    printed = command("forecast", EXAMPLE, "--metric", "val_loss", "--metric", "val_accuracy", "--plot", page)
    for words in (
        "val_accuracy at step 800",
        "diverging",
        "decay later",
        "Best moment",
        "Back-test",
        "constant",
    ):
        assert words in printed
        assert words in page.read_text()
    assert "\N{BULLET}" in printed


def test_a_diverged_log_gives_strict_json_and_a_plot(tmp_path):
    (log := tmp_path / "log.csv").write_text("step,loss\n1,nan\n2,nan\n")
    (answers,) = json.loads(command("forecast", log, "--json", "--plot", tmp_path / "a.png"))["forecasts"]
    assert (answers["final"]["median"], answers["chance_of_diverging"]) == (None, 1)
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert command("forecast", log).startswith("loss\n\nThe run has already diverged")


def test_on_a_terminal_no_line_is_wider_than_the_screen(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    app(["forecast", str(EXAMPLE), "--schedule", "halve"], standalone_mode=False)
    assert max(map(len, capsys.readouterr().out.splitlines())) <= 80


def test_a_best_decay_that_gains_nothing_says_so():
    future = ft.forecast(ft.read_log(EXAMPLE), samples=50)
    answers = answer(future, 0.9, None, {}, ())
    for chance, said in ((0.6, True), (0.9, False)):
        for decay in answers["comparison"]["decays"]:
            decay["chance_better"] = chance
        assert ("No such decay is clearly better than keep." in list(as_parts(answers))) == said


def test_a_mistake_gets_one_line():
    arguments = [sys.executable, "-m", "foretune", "forecast", EXAMPLE, "--metric", "f1"]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "val_loss" in result.stderr


def test_the_default_path_loads_neither_scipy_nor_matplotlib():
    arguments = [sys.executable, "-X", "importtime", "-m", "foretune", "forecast", EXAMPLE]
    result = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert not {"scipy", "matplotlib", "sqlalchemy"} & set(result.stderr.split())


@pytest.mark.filterwarnings("error")
def test_follow_waits_forecasts_and_ends_at_the_horizon(tmp_path):
    lines = EXAMPLE.read_text().splitlines(keepends=True)
    (log := tmp_path / "log.csv").write_text(lines[0])
    options = ["--follow", "--json", "--every", "0.02", "--until", "400", "--no-compare"]
    arguments = [sys.executable, "-m", "foretune", "forecast", log, *options]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "waiting" in process.stderr.readline()
            for start, stop in ((1, 10), (10, 20)):
                with log.open("a") as file:
                    file.write("".join(lines[start:stop]))
                latest = json.loads(process.stdout.readline())["forecasts"][0]["latest"]
                assert latest["step"] == 16 * (stop - 2)
            log.write_text("".join(lines))
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_a_study_is_pooled_fine_tuned_on_and_used_as_context(tmp_path):
    def train(run):
        for step in np.arange(1, 21) * 40:
            run.report(val_loss=run.config["secret"] + 9 / step**0.5, step=int(step))

    store, pool, tuned = tmp_path / "runs.db", tmp_path / "pool.csv", tmp_path / "tuned"
    study = ft.Study({"secret": ft.Float(1, 2)}, minimize="val_loss", steps=800, store=store, stopper="none")
    study.optimize(train, trials=3)
    command("pool", store, "--out", pool)
    assert "secret" not in pool.read_text()
    assert [curve.last("val_loss") for curve in ft.read_logs(pool)] == [trial.value for trial in study.trials]
    with pytest.raises(ft.UsageError, match="--force"):
        command("pool", store, "--out", pool)

    command("fine-tune", pool, "--out", tuned, "--updates", 2)
    plain, *others = (
        json.loads(command("forecast", EXAMPLE, "--json", "--no-compare", *options))["forecasts"][0]["final"]
        for options in ([], ["--forecaster", tuned], ["--context", store])
    )
    assert plain not in others


def test_a_study_in_postgresql_is_pooled(tmp_path, postgresql_url):
    with ft.Study({"x": ft.Float(1, 2)}, minimize="val_loss", store=postgresql_url) as study:
        study.add({"x": 1}, 2, curve=ft.Curve([1, 2], {"val_loss": [3, 2]}))
    command("pool", postgresql_url, "--out", tmp_path / "pool.csv")
    assert ft.read_log(tmp_path / "pool.csv").last("val_loss") == 2
