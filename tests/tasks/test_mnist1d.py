import math
import pickle
import random

import numpy as np
import pytest
import torch

import foretune as ft
from foretune.records.protocols import Setup
from foretune.tasks import load_task
from foretune.tasks.cache import cached_arrays
from foretune.tasks.mnist1d import _generate
from foretune.tasks.plateau import Plateau

CONFIG = {"lr": 0.05, "weight_decay": 0.01, "momentum": 0.8}


@pytest.fixture(scope="module")
def task():
    return load_task("mnist1d", steps=80, intervals=4)


def run_of(task, seed=0, schedule=None, **changes):
    return ft.Run(CONFIG | changes, live=list(task.space), steps=task.steps, schedule=schedule, seed=seed)


@pytest.mark.parametrize("seed", range(3))
def test_the_population_agrees_with_the_plain_loop(task, seed):
    random_values = np.random.default_rng(seed).uniform(size=(3, 5))
    tops = dict(zip(CONFIG, random_values * [[0.2], [0.05], [0.9]], strict=True))
    schedule = ft.schedules.Table(np.linspace(0, 80, 5), **tops)
    plain, member = run_of(task, seed, schedule), run_of(task, seed, schedule)
    assert task.test_population([run_of(task, 9), member])[1] == pytest.approx(task.test(plain), abs=0.003)
    assert member.curve.steps.tolist() == plain.curve.steps.tolist() == [0, 20, 40, 60, 80]
    assert member.curve.metric_names == list(task.metrics)
    for name in (*task.metrics, *CONFIG):
        tolerance = 0.003 if "accuracy" in name else 1e-4
        assert member.curve.series(name)[1] == pytest.approx(plain.curve.series(name)[1], abs=tolerance)


def test_a_member_depends_on_its_own_seed_alone_and_survives_its_neighbours(task):
    alone = run_of(task, 5)
    score = task.test_population([alone])[0]
    crowd = [run_of(task, seed) for seed in range(35)]
    crowd[4] = run_of(task, 4, lr=1e6)
    crowd[2].stop_reason = "the test says so"
    scores = task.test_population(crowd)
    assert crowd[5].curve == alone.curve != crowd[6].curve
    assert scores[5] == score
    assert len(crowd[2].curve) == 1
    assert [member for member, value in enumerate(scores) if math.isnan(value)] == [4]


@pytest.mark.parametrize("together", [False, True])
def test_a_diverged_run_is_data_and_never_a_score(task, together):
    study = ft.Study(
        {name: ft.Float(0, 1e6, live=True) for name in CONFIG},
        maximize="val_accuracy",
        steps=80,
        store=":memory:",
    )
    run = study.ask(config=CONFIG | {"lr": 1e6})
    assert math.isnan(task.test_population([run])[0] if together else task.test(run))
    trial = study.tell(run)
    assert (trial.state, study.best) == ("diverged", None)
    assert all(math.isnan(trial.curve.last(name)) for name in task.metrics)


def test_a_collapsed_model_does_not_score(task):
    zeroed = run_of(task, 0, ft.schedules.Constant(), lr=1e-20, weight_decay=1e20, momentum=0)
    task.train_population([zeroed])
    assert zeroed.curve.last("val_accuracy") <= 0.11


def test_the_human_schedule_learns_the_task():
    task = pickle.loads(pickle.dumps(load_task("mnist1d")))
    runs = [run_of(task, seed, task.human_schedule, **task.human_config) for seed in range(4)]
    assert np.mean(task.test_population(runs)) > 0.6


def test_plateaus_cut_the_rate():
    curve = ft.Curve(range(7), {"val_accuracy": [0.1, 0.5, 0.4, 0.5, 0.6, 0.6, 0.55]})
    plan = Plateau(patience=2).plan(curve, Setup({"lr": 0.9, "momentum": 0.5}, 100))(np.array([0.0, 50.0]))
    assert plan["lr"] == pytest.approx([0.4 / 5, 0.4])
    assert plan["momentum"].tolist() == [0.5, 0.5]


def test_global_random_numbers_are_left_alone_and_splits_are_apart(task):
    before = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
    arrays = _generate()
    task.train(run_of(task))
    assert (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()) == before
    rows = np.concatenate([arrays[f"{split}_inputs"] for split in ("all", "val", "test")])
    assert len(np.unique(rows, axis=0)) == 6000
    examples = load_task("mnist1d", holdout=0.05).train.__self__.examples()
    assert [len(examples[split][1]) for split in ("all", "val", "test")] == [3800, 200, 1000]


def test_the_cache_is_used_mended_and_optional(tmp_path, monkeypatch):
    monkeypatch.setenv("FORETUNE_CACHE", str(tmp_path))

    def fetch(value):
        return cached_arrays("numbers", lambda: {"x": np.array([value])})["x"].item()

    assert (fetch(1), fetch(2)) == (1, 1)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:50])
    assert (fetch(3), fetch(4)) == (3, 3)
    monkeypatch.setenv("FORETUNE_CACHE", str(file / "below a file"))
    assert fetch(5) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "mnist"}, "choose from mnist1d"),
        ({"size": "big"}, "'small' or 'paper'"),
        ({"device": "tpu"}, "no device"),
        ({"holdout": 5}, "holdout"),
        ({"steps": 50}, "equal intervals"),
        ({"intervals": 0}, "whole numbers"),
        ({"data": "no such folder"}, "must be a folder"),
        ({"data": "."}, "generated"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ft.UsageError, match=message):
        load_task(**{"name": "mnist1d"} | arguments)
