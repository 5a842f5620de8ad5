import csv
import io
import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

import foretune as ft
from foretune.cli.app import app
from foretune.views.sources import open_source


def write(path, steps, last="1"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        "step,val_loss\n" + "".join(f"{step},{9 / step}\n" for step in range(1, steps)) + f"{steps},{last}\n"
    )


def runs(view):
    return [(view.name_of(trial), len(trial.curve), trial.state) for trial in view.trials]


def test_a_folder_is_followed_and_only_what_changed_is_read_again(tmp_path):
    source = open_source(str(tmp_path))
    assert source.look("").trials == []
    write(tmp_path / "b/log.csv", 6)
    write(tmp_path / "c.csv", 8, "nan")
    os.utime(tmp_path / "b/log.csv", (0, 0))
    first = source.look("")
    assert source.look("") is first
    assert runs(first) == [("c.csv", 8, "diverged"), ("b/log.csv", 6, "complete")]
    write(tmp_path / "a.csv", 3, "0.5")
    write(tmp_path / "b/log.csv", 7)
    second = source.look("")
    assert runs(second)[1:] == [("b/log.csv", 7, "running"), ("a.csv", 3, "running")]
    assert second.trials[0].curve is first.trials[0].curve
    assert [trial.value for trial in second.ranked] == [0.5, 1]


def test_a_log_that_is_half_written_or_unreadable_costs_no_other(tmp_path):
    state = json.dumps({"log_history": [{"step": step, "loss": 1 / step} for step in (1, 2, 3)]})
    (tmp_path / "hf").mkdir()
    (tmp_path / "hf/trainer_state.json").write_text(state)
    (tmp_path / "junk.csv").write_bytes(b"\0\1\2" * 50)
    (source := open_source(str(tmp_path))).look("")
    (tmp_path / "hf/trainer_state.json").write_text(state[:9])
    view = source.look("")
    assert runs(view) == [("hf", 3, "running")]
    assert ["junk.csv" in view.notes[0], "shown as last read" in view.notes[1]] == [True, True]


def test_a_log_that_was_seen_before_it_had_a_curve_renumbers_no_run(tmp_path):
    (tmp_path / "a.csv").write_text("step,val_loss\n")
    write(tmp_path / "b.csv", 4)
    (source := open_source(str(tmp_path))).look("")
    write(tmp_path / "a.csv", 4)
    assert [name for name, _, _ in runs(source.look(""))] == ["b.csv", "a.csv"]


def test_a_folder_with_a_store_and_no_log_shows_the_store(stopped_store, tmp_path):
    shutil.copy(stopped_store, tmp_path)
    assert len(open_source(str(tmp_path)).look("default").trials) == 12


def test_a_database_is_known_by_its_tables_and_gets_no_file_beside_it(stopped_store, tmp_path):
    with closing(sqlite3.connect(tmp_path / "tracking.db")) as database:
        database.executescript(
            "CREATE TABLE latest_metrics (key); CREATE TABLE runs (run_uuid, name, lifecycle_stage);"
            "CREATE TABLE metrics (key, step, value, is_nan, timestamp, run_uuid);"
            "INSERT INTO runs VALUES ('1', 'owl', 'active');"
            "INSERT INTO metrics VALUES ('loss', 1, 2.0, 0, 0, '1'), ('loss', 2, 1.0, 0, 1, '1');"
        )
    assert runs(open_source(str(tmp_path / "tracking.db")).look("")) == [("owl", 2, "running")]
    with pytest.raises(ft.UsageError, match="foretune show"):
        ft.read_log(shutil.copy(stopped_store, tmp_path))
    assert sorted(os.listdir(tmp_path)) == ["runs.db", "tracking.db"]


def test_printed_output_is_a_log_where_the_folder_has_no_other(tmp_path):
    (tmp_path / "a.out").write_text("".join(f"step {step} loss {1 / step:.3f}\n" for step in range(1, 9)))
    assert runs(open_source(str(tmp_path)).look("")) == [("a.out", 8, "running")]


def test_no_link_leads_out_of_the_folder(tmp_path):
    inside, outside = tmp_path / "logs", tmp_path / "logs-private"
    write(outside / "secret.csv", 5)
    write(inside / "own.csv", 4)
    write(inside / "yolo/results.csv", 4)
    (outside / "trainer_state.json").write_text(
        '{"log_history": [{"step": 1, "loss": 2}, {"step": 2, "loss": 1}]}'
    )
    (outside / "args.yaml").write_text("epochs: 77\n")
    (inside / "hf").mkdir()
    links = {"file.csv": outside / "secret.csv", "folder": outside, "hf/checkpoint-2": outside}
    for name, target in (links | {"yolo/args.yaml": outside / "args.yaml", "twin.csv": "own.csv"}).items():
        (inside / name).symlink_to(target)
    view = open_source(str(inside)).look("")
    assert [name for name, _, _ in runs(view)] == ["own.csv", "twin.csv"]
    assert sum("outside the folder" in note for note in view.notes) == 3


def test_what_is_neither_a_store_nor_a_log_is_refused(tmp_path):
    for name in ("a.db", "a.csv"):
        (tmp_path / name).write_text("words, and no numbers")
    for name, words in (
        ("none.db", "there is no store"),
        ("a.db", "not a foretune store"),
        ("a.csv", "a.csv"),
    ):
        with pytest.raises(ft.UsageError, match=words):
            open_source(str(tmp_path / name))
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.csv", "a.db"]


def test_a_folder_is_exported_as_a_table_and_as_a_report(tmp_path):
    write(log := tmp_path / "logs/=<b>.csv", 6)
    os.utime(log, (0, 0))
    (log.parent / "junk.csv").write_bytes(b"\0\1\2" * 50)
    (row,) = csv.DictReader(io.StringIO(CliRunner().invoke(app, ["export", str(log.parent)]).stdout))
    assert (row["run"], row["val_loss"]) == ("'=<b>.csv", "1.0")
    CliRunner().invoke(
        app, ["export", str(log.parent), "--out", str(tmp_path / "r.html")], catch_exceptions=False
    )
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "<td>=&lt;b&gt;.csv</td>" in page
    assert ["junk.csv: it is binary" in page, tmp_path.name in page] == [True, False]


def test_a_kept_name_is_no_formula_in_a_pool(tmp_path):
    ft.write_pool([ft.Curve([1, 2], {"loss": [2, 1], "=1+1": [0, 0]})], tmp_path / "p.csv", keep=["=1+1"])
    assert ",'=1+1," in (tmp_path / "p.csv").read_text()
