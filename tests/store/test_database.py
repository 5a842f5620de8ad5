import contextlib
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import foretune as ft
from foretune.store.addresses import StoreError
from foretune.store.owners import is_dead, this_process
from foretune.store.reading import read_study

SPACE = {"x": ft.Float(0, 1)}


def filled(path, trials=3):
    with ft.Study(SPACE, store=path, sampler="random") as study:
        return study.optimize(lambda run: run.config["x"], trials).trials


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_a_copy_of_the_file_alone_is_whole_after_optimize(tmp_path):
    study = ft.Study(SPACE, store=tmp_path / "s.db").optimize(lambda run: 0, 3)
    shutil.copy(tmp_path / "s.db", tmp_path / "copy.db")
    assert read_study(tmp_path / "copy.db").trials == study.trials


@pytest.mark.parametrize(
    ("spoil", "named"),
    [
        (lambda path: path.write_text("step,loss\n" * 99), "not a foretune store"),
        (lambda path: path.write_text("x"), "not a foretune store"),
        (lambda path: execute(path, "create table trials (number)"), "not a foretune store"),
        (
            lambda path: (filled(path), execute(path, "update foretune_format set version = 99")),
            "format 99.*upgrade",
        ),
        (lambda path: (filled(path), path.write_bytes(path.read_bytes()[:-5000])), "damaged"),
        (lambda path: (filled(path), path.write_bytes(path.read_bytes().replace(b":0.", b":1."))), "damaged"),
        (lambda path: (filled(path), execute(path, "drop table foretune_journal")), "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_left_untouched(tmp_path, spoil, named):
    path = tmp_path / "s.db"
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=named):
        ft.Study(SPACE, store=path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_damage_anywhere_is_refused_or_harmless(tmp_path):
    trials, rng = filled(tmp_path / "s.db", 30), np.random.default_rng(0)
    whole = (tmp_path / "s.db").read_bytes()
    for index, offset in enumerate(rng.choice(np.flatnonzero(np.frombuffer(whole, np.uint8)), 150)):
        path = tmp_path / f"{index}.db"
        path.write_bytes(whole[:offset] + rng.bytes(4) + whole[offset + 4 :])
        with contextlib.suppress(StoreError):
            assert read_study(path).trials == trials


def test_a_result_that_cannot_be_written_can_be_told_again(tmp_path):
    study = ft.Study(SPACE, store=tmp_path / "s.db")
    run, pragma = study.ask(), study._book.journal.database._connection.exec_driver_sql
    pragma("PRAGMA max_page_count=1").close()  # SQLite now acts as on a full disk
    for _ in range(5000):
        run.report(value=0.123456789)
    with pytest.raises(StoreError, match="full"):
        study.tell(run)
    pragma("PRAGMA max_page_count=100000").close()
    assert study.tell(run) == read_study(tmp_path / "s.db").best


def test_bad_places_are_named(tmp_path):
    with pytest.raises(StoreError, match="folder"):
        ft.Study(SPACE, store=tmp_path)
    with pytest.raises(StoreError, match="no store"):
        ft.Study(store=tmp_path / "missing.db")
    assert list(tmp_path.iterdir()) == []


READER = """
import os, sys
import foretune as ft

ft.Study({"x": ft.Float(0, 1)}, store=sys.argv[1] + "/../warm.db").close()  # loads all while it still may
if os.getuid() == 0:
    os.setresuid(65534, 65534, 65534)
study = ft.Study(store=sys.argv[1] + "/a ?%41#.db")
print(len(study.trials))
for store in ("a ?%41#.db", "new.db", "deeper/new.db"):
    try:
        ft.Study(study.space, store=f"{sys.argv[1]}/{store}").annotate(note=1)
    except ft.UsageError as error:
        print(str(error).split()[1])
"""


def test_a_store_in_a_read_only_folder_is_read_and_refuses_writes():
    with tempfile.TemporaryDirectory() as outer:  # another user cannot reach tmp_path
        folder = Path(outer, "archive")
        filled(folder / "a ?%41#.db")
        folder.chmod(0o555)
        folder.parent.chmod(0o755)
        done = subprocess.run([sys.executable, "-c", READER, folder], capture_output=True, text=True)
    assert done.stdout.split() == ["3", "write", "write", "make"], done.stderr


def test_a_process_is_known_by_its_birth_here_and_by_its_silence_elsewhere():
    machine, pid, birth = this_process().rsplit(" ", 2)
    assert not is_dead(this_process(), last_heard=0)
    assert is_dead(f"{machine} {pid} {float(birth) - 60}", last_heard=time.time())
    assert not is_dead(f"elsewhere {pid} {birth}", last_heard=time.time() - 60)
    assert is_dead(f"elsewhere {pid} {birth}", last_heard=time.time() - 600)
