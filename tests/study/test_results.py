import dataclasses
import math

import numpy as np
import polars as pl
import pytest

import foretune as ft


@pytest.mark.parametrize("names", [["a"], ["a", "b"], ["a", "b", "c"]])
def test_the_front_is_what_no_other_trial_dominates(names):
    rng = np.random.default_rng(0)
    study = ft.Study({"x": ft.Float(0, 1)}, minimize=names, maximize="gain", sampler="random")
    assert study.front == []
    study.optimize(lambda run: rng.integers(0, 12, len(names) + 1), 150)
    losses = np.array([trial.values for trial in study.trials]) * [*[1] * len(names), -1]
    expected = [
        n for n, row in enumerate(losses) if not ((losses <= row).all(1) & (losses < row).any(1)).any()
    ]
    assert sorted(trial.number for trial in study.front) == expected


def test_trials_from_elsewhere_keep_their_states_and_come_all_or_none():
    space = {"x": ft.Float(0, 1), "y": ft.Float(0, 1)}
    source = ft.Study(space).optimize(lambda run: run.report(value=1 / run.number), 3).trials
    study = ft.Study(space).optimize(lambda run: 9.0, 1)
    with pytest.raises(ft.UsageError, match="finite"):
        study.add_all([source[1], dataclasses.replace(source[2], values=())])
    added = study.add_all([dataclasses.replace(source[0], config={"x": 0.5}), *source[1:]])
    assert [(t.number, t.origin) for t in added] == [(number, "imported") for number in (1, 2, 3)]
    assert [(t.state, t.values, t.curve, t.reason) for t in added] == [
        (t.state, t.values, t.curve, t.reason) for t in source
    ]
    assert (study.best.value, added[0].config) == (0.5, {"x": 0.5})


def test_reruns_on_fresh_seeds_unmask_a_lucky_winner():
    def train(run):
        return -9.0 if run.number == 2 else run.config["n"] + np.random.default_rng(run.seed).normal(0, 0.1)

    study = ft.Study({"n": ft.Int(0, 4)}, seed=0)
    for n in range(5):
        study.enqueue({"n": n})
    results = study.optimize(train, 5).rerun(train, top=3, seeds=4)
    assert study.best.config == {"n": 2}
    assert [result.config["n"] for result in results] == [0, 1, 2]
    values = [trial.value for trial in study.trials[5:] if trial.config["n"] == 0]
    assert (results[0].mean, results[0].std) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
    assert len({trial.seed for trial in study.trials}) == 5 + 4
    study.rerun(train, top=3, seeds=5)
    assert len(study.optimize(train, 5).trials) == 5 + 15


def test_importance_matches_the_total_indices_of_the_ishigami_function():
    def ishigami(run):
        a, b, c = (run.config[name] for name in "abc")
        return math.sin(a) + 7 * math.sin(b) ** 2 + 0.1 * c**4 * math.sin(a)

    space = {name: ft.Float(-math.pi, math.pi) for name in "abcd"}
    shares = ft.Study(space, sampler="random", seed=0).optimize(ishigami, 1000).importance()
    exact = np.array([0.5576, 0.4424, 0.2437, 0])
    assert list(shares) == list("abcd")
    assert list(shares.values()) == pytest.approx(exact / exact.sum(), abs=0.06)


def test_importance_sees_choices_conditions_and_divergence():
    space = {
        "kind": ft.Choice(["a", "b", "c"]),
        "depth": ft.Int(1, 9, when={"kind": "b"}),
        "rate": ft.Float(0, 1),
        "idle": ft.Float(0, 1),
    }
    study = ft.Study(space, sampler="random", seed=0)
    with pytest.raises(ft.UsageError, match="run more"):
        study.importance()
    study.optimize(lambda run: math.nan if run.config["rate"] > 0.8 else run.config.get("depth", 0), 200)
    shares = study.importance()
    assert shares["idle"] < 0.01 < 0.04 < shares["depth"] < min(shares["kind"], shares["rate"])


def test_the_frame_keeps_types_and_every_name():
    space = {
        "n": ft.Int(1, 3),
        "state": ft.Choice(["a"]),
        "shape": ft.Choice([(1, 2), None]),
        "on": ft.Choice([True]),
    }
    study = ft.Study(space, minimize="loss", sampler="random")
    assert study.to_frame().height == study.to_frame(curves=True).height == 0

    def train(run):
        run.report(loss=2, step=1)
        run.report(loss=1, n=math.nan, step=2, controls={"loss": 0.5})

    frame = study.optimize(train, 6).to_frame()
    assert frame.columns[:9] == [
        "number",
        "state",
        "value",
        "n",
        "config.state",
        "shape",
        "on",
        "loss",
        "metric.n",
    ]
    assert (frame["n"].dtype, frame["on"].dtype) == (pl.Int64, pl.Boolean)
    assert set(frame["shape"]) == {"[1, 2]", None}
    points = study.to_frame(curves=True)
    assert points.columns == ["number", "step", "loss", "n", "control.loss"]
    assert repr(points.rows()[-2:]) == "[(5, 1, 2.0, None, None), (5, 2, 1.0, nan, 0.5)]"
