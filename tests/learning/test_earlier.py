"""`learn` starts from the shipped models and from runs that are already stored."""

import contextlib
import math
import re
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import torch

import foretune as ft
from foretune.learning.earlier import read_earlier
from foretune.records.trial import Objective

RATE = {"lr": ft.Float(1e-3, 3, log=True, live=True)}
SPACE = RATE | {"x": ft.Float(0, 1), "y": ft.Float(0, 1)}
GOOD = {"lr": 0.004, "x": 0.95, "y": 0.05}  # far from the middle, where a search with no data starts
AIM = {"minimize": "val_loss", "steps": 40}


def distance(config):
    return math.log(config["lr"] / 0.004) ** 2 / 20 + (config["x"] - 0.95) ** 2 + (config["y"] - 0.05) ** 2


def valley(run):
    for step in range(5, 45, 5):
        run.controls["lr"]
        run.report(val_loss=(1 + distance(run.config)) * (1 + 2 / step), step=step)
        if run.should_stop:
            break


def learn(train=valley, space=SPACE, **options):
    return ft.learn(train, space, **AIM | {"runs": 8, "method": "ppo", "store": ":memory:"} | options)


def counted(calls):
    return lambda run: calls.append(run.config) or valley(run)


@pytest.mark.parametrize("how", ["same store", "twice", "path", "study"])
def test_an_earlier_search_is_the_start(tmp_path, how):
    path, calls = tmp_path / "runs.db", []
    study = ft.Study(SPACE, **AIM, store=path, seed=0, stopper="none").optimize(valley, trials=20)
    options = {
        "same store": {"store": path},
        "twice": {"store": path, "earlier": path},
        "path": {"earlier": path},
        "study": {"earlier": [study]},
    }[how]
    best = study.best.config
    learned = learn(counted(calls), **options)
    assert calls[0] == best
    assert len(calls) == 8
    assert learned.reasons[1:] == ["20 earlier runs counted as evidence."]
    assert not learned.spent.keys() & {"steered", "survey"}
    assert distance(learned.config) < 0.03 < distance(learn().config)


def test_runs_of_another_job_do_not_outvote_real_ones(caplog):
    other = ft.Study(SPACE, minimize="val_loss", seed=0)
    for x in np.linspace(0, 1, 40):
        other.add({"lr": 0.004, "x": x, "y": 0.05}, 0.1 + x / 100)
    learned = learn(earlier=other, runs=32)
    assert "40 earlier runs only suggest" in caplog.text
    assert learned.config["x"] > 0.7


def test_logs_give_their_rates_and_a_short_one_its_forecast(tmp_path):
    steps = np.arange(1, 41)
    for name, peak, last in [("low", 0.001, 40), ("good", 0.004, 40), ("high", 0.5, 40), ("cut", 0.1, 20)]:
        rates = peak * np.minimum(steps / 2, (41 - steps) / 38).clip(0, 1)
        losses = (1 + distance(GOOD | {"lr": peak})) * (1 + 2 / steps)
        rows = [f"{k},{rates[k - 1]},{losses[k - 1]}" for k in range(1, last + 1)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["step,lr,val_loss", *rows]))
    objective = Objective("val_loss")
    (source,) = read_earlier(tmp_path, objective)
    outcomes = source.outcomes(ft.Space(RATE), objective, "logs")
    assert [one.design.config["lr"] for one in outcomes] == pytest.approx([0.004, 0.001, 0.1, 0.5], rel=0.1)
    assert outcomes[2].loss == pytest.approx(1.05 * (1 + distance(GOOD | {"lr": 0.1})), rel=0.1)
    assert learn(earlier=tmp_path).study.trials[0].config["lr"] == pytest.approx(0.004, rel=0.1)


def test_mlflows_database_is_a_log_and_no_store(tmp_path):
    with contextlib.closing(sqlite3.connect(path := tmp_path / "mlflow.db")) as database:
        database.executescript("""
            CREATE TABLE latest_metrics (key);
            CREATE TABLE runs (run_uuid, name, lifecycle_stage);
            CREATE TABLE metrics (key, value FLOAT, timestamp, run_uuid, step, is_nan);
            INSERT INTO runs VALUES ('1', 'a', 'active');
            INSERT INTO metrics VALUES ('val_loss', 2, 1, '1', 20, 0), ('val_loss', 1, 2, '1', 40, 0);
        """)
    (source,) = read_earlier(path, Objective("val_loss"))
    assert [record.loss for record in source.records] == [1]


def test_progress_counts_only_the_searchs_own_runs(tmp_path, caplog):
    ft.Study(SPACE, **AIM, store=tmp_path / "a.db", seed=0, stopper="none").optimize(valley, trials=9)
    with caplog.at_level("INFO", "foretune"):
        learn(store=tmp_path / "a.db")
    assert re.findall(r"(\d+) of 8 runs are done", caplog.text) == list("12345678")


@pytest.mark.parametrize(("method", "budgets"), [("ppo", (8, 9, 20)), ("simple", (8, 20))])
def test_more_runs_extend_a_search(tmp_path, method, budgets):
    calls, answers = [], []
    for runs in budgets:
        answers.append(learn(counted(calls), runs=runs, method=method, store=tmp_path / "a.db"))
        assert len(calls) == sum(answers[-1].spent.values()) == runs
    assert distance(answers[-1].config) < distance(answers[0].config) / 2
    assert (
        learn(runs=20, method=method, store=tmp_path / "a.db").policy.export() == answers[-1].policy.export()
    )
    assert answers[-1].spent["steered"] == 1


def test_the_first_releases_searches_go_on(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript(Path(__file__).with_name("first_recipe.sql").read_text(encoding="utf-8"))
    calls = []

    def train(run):
        calls.append(run.controls)
        for step in (10, 20, 30, 40):
            run.report(val_loss=0.001 * run.config["lr"], step=step)

    finished = learn(train, RATE, runs=12, store=tmp_path / "a.db", name="finished")
    assert (finished.picked, finished.config, calls) == (
        "best plain schedule",
        {"lr": 0.28115176320556057},
        [],
    )
    assert finished.candidates["learned policy"].export()["lr"][-1] == pytest.approx(0.006851964418543929)
    assert sum(learn(train, RATE, runs=12, store=tmp_path / "a.db", name="half").spent.values()) == 12
    assert len(calls) == 6
    learn(train, RATE, runs=16, store=tmp_path / "a.db", name="finished")
    assert len(calls) == 10


@pytest.mark.parametrize(("low", "high"), [(1e-5, 1), (1e-3, 1e-2)])
def test_the_shipped_policy_finds_the_rate_in_the_first_run_and_keeps_to_its_range(low, high):
    inputs = torch.randn(512, 8, generator=torch.Generator().manual_seed(0))
    targets = (inputs[:, 0] * inputs[:, 1] > 0).long()

    def train(run):
        if run.number > 2:
            raise KeyboardInterrupt
        torch.manual_seed(run.seed)
        model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.ReLU(), torch.nn.Linear(32, 2))
        optimizer = torch.optim.SGD(model.parameters(), run.config["lr"], momentum=0.9)
        run.bind(optimizer)
        rates.append(run.config["lr"])
        for step, rows in enumerate(torch.randint(384, (200, 32)), 1):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs[rows]), targets[rows]).backward()
            optimizer.step()
            applied.append(optimizer.param_groups[0]["lr"])
            if step % 10 == 0:
                run.report(
                    val_loss=torch.nn.functional.cross_entropy(model(inputs[384:]), targets[384:]).item()
                )

    rates, applied = [], []
    with pytest.raises(KeyboardInterrupt):
        learn(train, {"lr": ft.Float(low, high, log=True, live=True)}, steps=200, runs=32)
    assert min(rates[1:]) > 2 * rates[0]  # the middle of this range is some thirty times too low
    assert max(applied) <= high * (1 + 1e-9)


def test_a_narrow_range_does_not_widen_the_pilots_bounds_for_a_large_model():
    def train(run):
        run.bind(torch.optim.SGD([torch.empty(2001, 1000, requires_grad=True)], run.config["lr"]))
        ceilings.append(10**run.schedule._navigator.heading.ceiling)
        raise KeyboardInterrupt

    ceilings = []
    with pytest.raises(KeyboardInterrupt):
        learn(train, {"lr": ft.Float(1e-4, 1e-2, log=True, live=True)}, steps=200)
    assert ceilings == [pytest.approx(3)]
