"""Format 2 added decisions, paused runs and populations. Add fixtures beside this one, and change none."""

import contextlib
import re
import sqlite3
from pathlib import Path

import pytest

import foretune as ft
from foretune.records.trial import Decision

HERE = Path(__file__).parent


def execute(path, statement):
    with contextlib.closing(sqlite3.connect(path)) as connection:
        return connection.execute(statement).fetchall()


def restored(version, folder):
    with contextlib.closing(sqlite3.connect(folder / "s.db")) as connection:
        connection.executescript((HERE / f"format_{version}.sql").read_text(encoding="utf-8"))
    return folder / "s.db"


@pytest.fixture
def store(tmp_path):
    return restored(2, tmp_path)


def test_the_fixture_has_every_event_that_is_documented_as_new():
    page = (HERE.parents[1] / "docs/store.md").read_text(encoding="utf-8")
    table = page.partition("| New kind |")[2].partition("\n\n")[0]
    kinds = re.findall(r'{"kind":"([a-z]+)"', (HERE / "format_2.sql").read_text(encoding="utf-8"))
    assert set(kinds) >= set(re.findall(r"^\| `(\w+)`", table, re.M)) != set()


def test_its_decisions_and_paused_runs_are_read(store):
    study = ft.Study(store=store, name="frozen", stopper="none")
    assert [(t.state, t.forecast, t.forecast_spread, t.saves, t.trained) for t in study.trials] == [
        ("complete", 0.0625, 0.5, True, 4),
        ("stopped", 0.125, 0.5, True, 2),
        ("stopped", 0.09375, 0.5, True, 2),
    ]
    assert list(study.trials[1].decisions) == [Decision("pause", "unsure", 0.125, 0.5, 2)]
    assert [one.action for one in study.trials[0].decisions] == ["pause", "thaw"]
    assert study.used == 2
    study.ask()
    assert [trial.state for trial in study.trials] == ["complete", "paused", "paused", "running"]


def test_its_population_is_read(store):
    study = ft.Study(store=store, name="population")
    assert [(t.parent, t.branched_at, t.snapshots, t.saved_at, t.trained) for t in study.trials] == [
        (None, None, (), None, 4),
        (None, None, (2,), None, 4),
        (1, 3, (), 3, 1),
    ]
    assert study.best.curve.series("loss")[1].tolist() == [0.25, 0.125, 0.25 / 3, 0.03125]


def test_format_1_becomes_format_2_at_its_first_write_and_not_before(tmp_path):
    store = restored(1, tmp_path)
    with ft.Study(store=store, name="other") as study:
        assert execute(store, "select version from foretune_format") == [(1,)]
        rows = execute(store, "select * from foretune_journal")
        study.annotate(moved=True)
    assert execute(store, "select version from foretune_format") == [(2,)]
    assert set(rows) < set(execute(store, "select * from foretune_journal"))
    assert [t.trained for t in ft.Study(store=store, name="default").trials[:3]] == [3, 1, 1]  # one redone
