import numpy as np
import pytest
from scipy.spatial import Delaunay

import foretune as ft
from benchmarks.lecture import grids, shapes
from benchmarks.lecture.clock import Method, simulate, with_first_trial
from benchmarks.lecture.problem import Outcome, Problem
from benchmarks.lecture.report import Comparison, verdict


class Counting:
    """Proposes 1, 2, 3 and so on, and notes the durations that it is shown."""

    def propose(self, search):
        self.shown = [trial.seconds for trial in search.trials]
        return {"x": len(search.trials) + 1}


def test_workers_share_a_clock_and_the_sampler_sees_only_ended_durations():
    problem = Problem({"x": ft.Int(1, 99)}, lambda config: Outcome(config["x"], 0, config["x"]))
    sampler = Counting()
    results = simulate(problem, Method(sampler, workers=2), seed=0, trials=3, seconds=8)["results"]
    assert [clock for clock, *_ in results] == [1, 2, 1 + 3, 2 + 4, 1 + 3 + 5]
    assert sampler.shown == [1, 2, 3, 4, None]


def test_per_second_saves_time_where_cost_buys_nothing():
    def evaluate(config):
        loss = (config["x"] - 0.3) ** 2 + (config["y"] - 0.7) ** 2
        return Outcome(loss, loss, 100 ** config["size"])

    def taken(per_second):
        problem = Problem({name: ft.Float(0, 1) for name in ("x", "y", "size")}, evaluate)
        method = Method(ft.samplers.GP(per_second=per_second))
        return sum(simulate(problem, method, seed, 20)["results"][-1][0] for seed in range(3))

    assert taken(True) < 0.75 * taken(False)


def test_a_borrowed_first_trial_takes_its_place_and_its_time():
    joined = with_first_trial({"results": [[1, 7, 8], [3, 5, 6]]}, {"results": [[2, 3, 4], [9, 0, 0]]})
    assert joined["results"] == [[2, 3, 4], [3, 7, 8], [5, 5, 6]]


def test_validation_picks_and_test_is_reported():
    results = [[1, 0.5, 0.4], [2, 0.6, 0.1], [4, 0.3, 0.45]]
    comparison = Comparison("", "", 0.9, 3, 4, {"one": [{"results": results}]})
    assert comparison.picked("one", [1, 2, 3])[0] == pytest.approx([40, 40, 45])
    assert comparison.picked("one", [0.5, 1, 3.9, 4], "time")[0] == pytest.approx([90, 40, 40, 45])


def test_a_claim_holds_only_where_its_interval_excludes_zero():
    noise = np.tile([-1.0, 1.0], 10)
    assert [verdict(noise + shift) for shift in (-1, -0.1, 1)] == ["held", "not shown", "reversed"]


def test_a_grid_is_trained_once_and_each_cell_is_its_own_run(tmp_path):
    trained = []

    def train(first, second):
        trained.append((first, second))
        for length in range(3):
            yield lambda wrong=first + second + length: np.arange(64) < wrong

    grid = grids.Grid({"first": [0, 20], "second": [0, 4, 8]}, (1, 2), train)
    for _ in range(2):
        problem = grids.looked_up(*grids.tabulate(grid, tmp_path / "runs.jsonl"), seed=0)
    outcome = problem.evaluate({"axis0": 1, "axis1": 2, "axis2": 0})
    assert len(trained) == 6
    assert 32 * (outcome.validation + outcome.test) == 20 + 8 + 1


def test_shapes_are_labelled_as_their_hulls_say_and_area_is_no_clue():
    images, is_convex = shapes.convex_shapes(100)
    pixels = np.argwhere(np.ones((shapes.SIDE, shapes.SIDE)))
    for image, label in zip(images.astype(bool), is_convex, strict=True):
        assert (Delaunay(pixels[image]).find_simplex(pixels[~image]) < 0).all() == label
    assert sorted(images[is_convex].sum(axis=1)) == sorted(images[~is_convex].sum(axis=1))
