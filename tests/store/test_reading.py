import contextlib
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import foretune as ft
from foretune.store.reading import Watch, read_study, study_names

SPACE = {"x": ft.Float(0, 1)}


def contents(folder):
    files = (file for file in folder.rglob("*") if not file.name.endswith("-shm"))
    return {file: file.is_file() and (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


@pytest.mark.parametrize("kind", ["file", "server"])
def test_a_watch_follows_a_study_and_its_snapshots_hold_still(kind, tmp_path, request):
    store = tmp_path / "s.db" if kind == "file" else request.getfixturevalue("postgresql_url")
    with ft.Study(SPACE, minimize="loss", store=store, stopper="none") as study:
        watch, run = Watch(store), study.ask()
        run.report(loss=3.0)
        run.report(loss=float("nan"), other=1.0)
        study.annotate(odd="\udc80", huge=2**70)  # this also writes the reports
        early = watch.look("default")
        assert watch.look("default") is early
        run.report(loss=1.0)
        study.tell(run)
        late = watch.look("default")
        assert (early.trials[0].state, len(early.trials[0].curve)) == ("running", 2)
        assert late.trials == study.trials
        assert late.metadata == {"odd": "\udc80", "huge": 2**70}
        study.resume(0)
        study.optimize(lambda run: run.report(loss=5.0), more=0)
        assert watch.look("default").trials == study.trials
        assert late.trials[0].curve.last("loss") == 1


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("mode", ["WAL", "DELETE"])
def test_a_watch_leaves_a_closed_store_and_its_folder_as_they_were(version, mode, tmp_path):
    with contextlib.closing(sqlite3.connect(store := tmp_path / "s.db")) as connection:
        connection.executescript(Path(__file__).with_name(f"format_{version}.sql").read_text("utf-8"))
        connection.execute(f"PRAGMA journal_mode={mode}")
    expected = {name: read_study(store, name).trials for name in study_names(store)}
    tmp_path.chmod(0o555 if version == 1 else 0o755)
    before = contents(tmp_path), tmp_path.stat().st_mtime_ns
    watch = Watch(store)
    assert repr({name: watch.look(name).trials for name in watch.names}) == repr(expected)
    assert (contents(tmp_path), tmp_path.stat().st_mtime_ns) == before
    tmp_path.chmod(0o755)


def test_a_watch_reads_what_a_killed_process_left_and_folds_nothing_in(tmp_path):
    program = (
        "import os, foretune as ft; s = ft.Study({'x': ft.Float(0, 1)}, store='s.db'); s.ask(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    before = contents(tmp_path)
    assert [trial.state for trial in Watch(tmp_path / "s.db").look("default").trials] == ["interrupted"]
    assert contents(tmp_path) == before


def test_a_watch_neither_waits_for_a_writer_nor_joins_another_host(tmp_path, monkeypatch):
    with ft.Study(SPACE, store=tmp_path / "s.db") as study:
        study.add({"x": 0.5}, 1.0)
        with contextlib.closing(sqlite3.connect(tmp_path / "s.db")) as writer:
            writer.execute("BEGIN IMMEDIATE")
            assert Watch(tmp_path / "s.db").look("default").trials == study.ledger.trials
        monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")
        with pytest.raises(ft.UsageError, match="in use on the machine"):
            Watch(tmp_path / "s.db")


def test_a_watch_starts_again_on_a_store_that_was_made_anew(tmp_path):
    store, watch = tmp_path / "s.db", None
    for count in (3, 1, 4):
        store.unlink(missing_ok=True)
        with ft.Study(SPACE, store=store) as study:
            trials = study.optimize(lambda run: run.config["x"], count).trials
        watch = watch or Watch(store)
        assert watch.look("default").trials == trials
