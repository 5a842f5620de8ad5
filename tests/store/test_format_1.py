"""What the first release wrote, every later one must read. Add fixtures beside these, and change none."""

import contextlib
import re
import shutil
import sqlite3
from pathlib import Path

import pytest

import foretune as ft
from foretune.store.reading import study_names

DUMP = Path(__file__).with_name("format_1.sql").read_text(encoding="utf-8")
NAN, INF = float("nan"), float("inf")


@pytest.fixture
def study(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "s.db")) as connection:
        connection.executescript(DUMP)
    with ft.Study(store=tmp_path / "s.db", name="default", sampler="random") as opened:
        yield opened


def test_the_fixture_has_every_documented_event():
    page = (Path(__file__).parents[2] / "docs/store.md").read_text(encoding="utf-8")
    table = page.partition("| Kind |")[2].partition("\n\n")[0]
    assert (
        set(re.findall(r'{"kind":"([a-z]+)"', DUMP)) >= set(re.findall(r"^\| `(\w+)`", table, re.M)) != set()
    )


def test_its_settings_are_read(study):
    assert study_names(study.store) == ["default", "other"]
    assert [(one.name, one.maximize) for one in study.objectives] == [("loss", False), ("acc", True)]
    assert (study.steps, study.seed, study.metadata) == (2, 7, {"note": "kept", "shape": {1: (2, 3)}})
    assert study.space == ft.Space(
        {
            "lr": ft.Float(1e-3, 0.5, log=True, live=True),
            "kind": ft.Choice([None, True, (1, 2), "é"]),
            "depth": ft.Int(1, 4, when={"kind": "é"}),
        }
    )


def test_its_trials_are_read(study):
    trials = study.trials
    first = {"lr": 0.5, "kind": "é", "depth": 2}
    # As text, so that NaN equals NaN and True is not 1.
    assert repr(
        [(one.state.value, one.origin, one.config, one.values, one.reason) for one in trials]
    ) == repr(
        [
            ("complete", "queued", first, (0.25, 0.5), None),
            ("stopped", "queued", {"lr": 0.25, "kind": None}, (3.0, 0.125), "behind"),
            ("diverged", "queued", {"lr": 0.125, "kind": True}, (NAN, -INF), "loss is nan at step 1"),
            ("failed", "given", {"lr": 0.01, "kind": (1, 2)}, (), "ValueError: too wide"),
            ("complete", "imported", {"lr": 0.02, "kind": None}, (0.125, 0.75), None),
            ("complete", "rerun", first, (0.375, 0.5), None),
            ("interrupted", "given", {"lr": 0.04, "kind": None}, (), "its process died"),
        ]
    )
    assert [trial.curve for trial in trials] == [
        ft.Curve(
            [1, 2, 2],
            {"loss": [1, 0.25, None], "acc": [None, 0.5, None], "size": [None, None, 5]},
            {"lr": [0.5, 0.25, None]},
        ),
        ft.Curve([1], {"loss": [3], "acc": [0.125]}),
        ft.Curve([1], {"loss": [NAN], "acc": [-INF]}),
        ft.Curve(),
        ft.Curve(
            [1, 2, 2], {"loss": [0.5, 0.125, None], "acc": [None, 0.75, None], "size": [None, None, 20]}
        ),
        ft.Curve([2], {"loss": [0.375], "acc": [0.5], "size": [5]}),
        ft.Curve([1], {"loss": [2]}),
    ]
    assert (trials[3].seed, trials[3].tags) == (3, {"by": "hand"})
    assert trials[3].traceback == "ValueError: too wide\n"
    assert (trials[4].violation, study.best.number) == (1, 0)


def test_it_goes_on_with_what_was_due_and_queued(study):
    ran = []
    study.optimize(lambda run: run.report(loss=1, acc=0, size=1, step=2), 5, callback=ran.append)
    assert [(trial.number, trial.config["lr"], trial.state) for trial in ran] == [
        (1, 0.25, "complete"),
        (7, 0.03, "complete"),
    ]


def test_its_checkpoint_is_read(study):
    (study.folder / "0").mkdir()
    shutil.copy(Path(__file__).with_name("format_1.safetensors"), study.folder / "0/checkpoint.safetensors")
    state = study.checkpoint(0)
    assert (state["weights"].tolist(), state["seen"], state["epoch"]) == ([1, 2], {3}, 1)
