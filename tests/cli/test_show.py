import csv
import io
import json
import math

import polars as pl
import pytest
from typer.testing import CliRunner

import foretune as ft
from foretune.cli.app import app
from foretune.records.trial import Decision

FORMULAS = ["=1+1", "@SUM(A1)", "-2+3", "\t+1"]


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_decisions_forecasts_and_compute_are_shown(tmp_path):
    class Forecasts:
        reason_to_stop = None

        def decide(self, trial, search):
            return Decision("stop", "=behind", 7.5, 0.25) if trial.number else None

    def train(run):
        while run.step < 4 and not run.should_stop:
            run.report(loss=1.0)

    path = tmp_path / "s.db"
    study = ft.Study({"trained": ft.Int(1, 9)}, minimize="loss", steps=4, store=path, stopper=Forecasts())
    last = study.optimize(train, 3).to_frame().row(2, named=True)
    assert (last["forecast"], last["forecast_spread"], last["trial.trained"]) == (7.5, 0.25, 1)
    assert last["decisions"] == "stop at 1: =behind"
    assert json.loads(command("show", path, "--json"))["compute"] == {"used": 1.5, "saved": 1.5}
    assert all(
        text in command("show", path) for text in ("used 1.50 full runs, and saved 1.50", "7.5 +- 0.25")
    )
    assert command("show", path, "--trial", 1).split()[-5:] == ["1", "stop", "7.5", "0.25", "=behind"]
    assert json.loads(command("export", path, "--json"))[1]["decisions"] == [
        {"action": "stop", "reason": "=behind", "forecast": 7.5, "spread": 0.25, "step": 1}
    ]


@pytest.fixture
def store(tmp_path):
    def train(run):
        if run.number == 0:
            raise ValueError("\x1b[2Jbroken")
        run.report(loss=math.nan if run.number == 1 else run.config["n"], step=5)

    space = {"n": ft.Int(-9, -1), "=name": ft.Choice(FORMULAS)}
    with ft.Study(space, minimize="loss", store=tmp_path / "s.db", sampler="random") as study:
        study.optimize(train, 36)
    return tmp_path / "s.db"


def test_show_gives_the_best_and_changes_nothing(store):
    before = store.read_bytes()
    summary = json.loads(command("show", store, "--json", "--importance"), parse_constant=pytest.fail)
    assert summary["states"] == {"failed": 1, "diverged": 1, "complete": 34}
    assert repr(summary["best"]["config"]["n"]) == "-9"
    assert next(iter(summary["importance"])) == "n"
    text = command("show", store, "--top", 99)
    assert f"Best: trial {summary['best']['number']}, loss=-9.0" in text
    assert "broken" in text
    assert "\x1b" not in text
    assert "raise ValueError" in command("show", store, "--trial", 0)
    assert store.read_bytes() == before


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(store):
    rows = list(csv.DictReader(io.StringIO(command("export", store))))
    assert {row["'=name"] for row in rows} == {"'" + formula for formula in FORMULAS}
    assert {row["n"] for row in rows} == {str(n) for n in range(-9, 0)}


def test_json_and_parquet_hold_the_values_exactly(store, tmp_path):
    study = ft.Study(store=store)
    command("export", store, "--out", tmp_path / "t.parquet")
    assert pl.read_parquet(tmp_path / "t.parquet").equals(study.to_frame())
    command("export", store, "--out", tmp_path / "t.json", "--curves")
    trials = json.loads((tmp_path / "t.json").read_text(), parse_constant=pytest.fail)
    assert [trial["config"] for trial in trials] == [trial.config for trial in study.trials]
    assert trials[2]["curve"] == {"steps": [5], "metrics": {"loss": [study.trials[2].value]}, "controls": {}}


def test_export_overwrites_no_file_unasked_and_never_the_store(store, tmp_path):
    (tmp_path / "t.csv").write_text("mine")
    with pytest.raises(ft.UsageError, match="--force"):
        command("export", store, "--out", tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text() == "mine"
    with pytest.raises(ft.UsageError, match="store itself"):
        command("export", store, "--out", store, "--format", "csv", "--force")
    with pytest.raises(ft.UsageError, match="no store"):
        command("show", tmp_path / "missing.db")
