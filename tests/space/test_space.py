import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import foretune as ft
from foretune.space import pack, unpack

SPACE = ft.Space(
    {
        "nesterov": ft.Choice([True, False], when={"kind": "heavy"}),
        "lr": ft.Float(1e-5, 1, log=True, live=True),
        "drop": ft.Float(0, 0.55, step=0.1),
        "width": ft.Int(1, 512, log=True),
        "batch": ft.Int(16, 128, step=16, log=True),
        "shift": ft.Normal(1, 2),
        "gain": ft.LogNormal(0, 1),
        "fixed": ft.Float(2, 2),
        "optimizer": ft.Choice(["sgd", 1, True, 1.0, None, (1, 2), [3], {"a": (4,)}]),
        "kind": ft.Choice(["plain", "heavy"], when={"optimizer": ["sgd", (1, 2)]}),
        "late": ft.Float(0, 1, when={"batch": range(16, 49, 16), "optimizer": True}),
    }
)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.floats(0, 1), min_size=len(SPACE), max_size=len(SPACE)))
def test_every_point_is_a_valid_config_that_survives_json_and_encoding(point):
    config = SPACE.decode(point)
    assert repr(SPACE.check(config)) == repr(config)
    assert repr(unpack(json.loads(json.dumps(pack(config), allow_nan=False)))) == repr(config)
    np.testing.assert_allclose(SPACE.snap(np.array([point]))[0], SPACE.encode(config), atol=1e-9)


def test_nested_conditions_tell_true_from_one():
    for seed in range(300):
        config = SPACE.complete({}, seed)
        assert ("kind" in config) == (config["optimizer"] in ("sgd", (1, 2)))
        assert ("nesterov" in config) == (config.get("kind") == "heavy")
        assert ("late" in config) == (config["optimizer"] is True and config["batch"] <= 48)


def test_ends_are_reachable_and_steps_are_exact():
    low, high = SPACE.decode([0.0] * len(SPACE)), SPACE.decode([1.0] * len(SPACE))
    assert [(low[name], high[name]) for name in ("lr", "width", "batch")] == [(1e-5, 1), (1, 512), (16, 128)]
    drops = {SPACE.parameters["drop"].decode(unit) for unit in np.linspace(0, 1, 50).tolist()}
    assert drops == {0, 0.1, 0.2, 0.3, 0.4, 0.5}


@pytest.mark.parametrize(
    ("parameter", "law"),
    [
        (ft.Float(1e-3, 10, log=True), stats.loguniform(1e-3, 10)),
        (ft.Normal(1, 2), stats.norm(1, 2)),
        (ft.LogNormal(1, 0.5), stats.lognorm(0.5, scale=math.e)),
        (ft.Int(-2, 4), stats.randint(-2, 5)),
    ],
)
def test_a_uniform_unit_follows_the_prior(parameter, law):
    units = np.linspace(0.011, 0.993, 40)
    np.testing.assert_allclose([parameter.decode(unit) for unit in units], law.ppf(units))


def test_a_space_survives_json():
    again = ft.Space.from_json(json.loads(json.dumps(SPACE.to_json(), allow_nan=False)))
    assert again == SPACE
    assert again.live == ("lr",)
    assert all(repr(again.complete({}, seed)) == repr(SPACE.complete({}, seed)) for seed in range(30))
    assert ft.Space({"a": ft.Choice([1])}) != ft.Space({"a": ft.Choice([True])})
    with pytest.raises(ft.UsageError, match="upgrade"):
        ft.Space.from_json({"format": 99, "parameters": []})


@pytest.mark.parametrize(
    ("parameter", "cause"),
    [
        (lambda: ft.Float(0, 1, log=True), "log range"),
        (lambda: ft.Float(2, 1), "above high"),
        (lambda: ft.Float(0, math.inf), "finite"),
        (lambda: ft.Float("0", 1), "finite"),
        (lambda: ft.Float(0, 1, step=0), "step"),
        (lambda: ft.Int(0.5, 3), "whole"),
        (lambda: ft.Normal(0, 0), "std"),
        (lambda: ft.LogNormal(1000, 1), "logarithm"),
        (lambda: ft.Choice([]), "no options"),
        (lambda: ft.Choice("abc"), "list"),
        (lambda: ft.Choice([1, 1]), "twice"),
        (lambda: ft.Choice([len]), "cannot be stored"),
        (lambda: (0, 1), "is not a Float"),
        (lambda: ft.Float(0, 1, when={"optimiser": "sgd"}), "did you mean 'optimizer'"),
        (lambda: ft.Float(0, 1, when={"optimizer": "adam"}), "not one of"),
        (lambda: ft.Float(0, 1, when={"lr": 0.1}), "continuous"),
        (lambda: ft.Choice([1], when={"bad": 1}), "circle"),
    ],
)
def test_a_space_that_cannot_work_names_the_parameter(parameter, cause):
    with pytest.raises(ft.UsageError, match=f"'bad'.*{cause}"):
        ft.Space(SPACE.parameters | {"bad": parameter()})


SMALL = ft.Space(
    {"n": ft.Int(1, 8), "kind": ft.Choice(["a", (1, 2)]), "x": ft.Float(0, 1, when={"kind": "a"})},
    [lambda config: config["x"] * config["n"] < 4],
)


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"n": 1, "knd": "a"}, "'knd'.*did you mean 'kind'"),
        ({"n": 1, "kind": "a"}, "lacks 'x'"),
        ({"n": 1, "kind": (1, 2), "x": 0.5}, "'x' applies only"),
        ({"n": 9, "kind": (1, 2)}, "'n'.*outside"),
        ({"n": 1.5, "kind": (1, 2)}, "'n'.*steps"),
        ({"n": True, "kind": (1, 2)}, "'n'.*not a finite number"),
        ({"n": 8, "kind": "a", "x": 0.5}, "constraint"),
    ],
)
def test_check_names_what_is_wrong(config, cause):
    with pytest.raises(ft.UsageError, match=cause):
        SMALL.check(config)


def test_check_restores_types_and_complete_fills_in_parents():
    assert repr(SMALL.check({"kind": [1, 2], "n": np.float64(8)})) == "{'n': 8, 'kind': (1, 2)}"
    for seed in range(10):
        config = SMALL.complete({"x": 1}, seed)
        assert (config["x"], config["kind"]) == (1.0, "a")
        assert config["n"] < 4


def test_a_mistaken_constraint_is_not_ignored():
    with pytest.raises(ft.UsageError, match="'m' is not in the space"):
        ft.Space({"n": ft.Int(1, 2)}, lambda config: config["m"] > 1).allows({"n": 1})
    with pytest.raises(ft.UsageError, match="return True"):
        ft.Space({"n": ft.Int(1, 2)}, lambda config: config["n"] - 2).allows({"n": 1})


@pytest.mark.filterwarnings("error")
def test_check_keeps_single_precision_and_huge_whole_numbers_exact():
    space = ft.Space({"x": ft.Float(0, 1), "n": ft.Int(0, 2**63)})
    assert repr(space.check({"x": np.float32(0.5), "n": 2**62 + 1})) == repr({"x": 0.5, "n": 2**62 + 1})


@pytest.mark.parametrize("parts", range(1, 40))
def test_a_computed_step_reaches_the_upper_end(parts):
    parameter = ft.Float(0, 1, step=1 / parts)
    assert parameter.size == parts + 1
    assert 1 - 1e-12 < parameter.check(parameter.decode(1.0)) <= 1


def test_a_single_precision_end_stays_inside_the_range():
    assert ft.Float(0, 0.1).check(np.float32(0.1)) == 0.1


def test_a_failed_lookup_inside_a_constraint_does_not_switch_it_off():
    caps = {"widht": 5}
    space = ft.Space({"width": ft.Int(1, 9)}, lambda config: config["width"] <= caps["width"])
    with pytest.raises(KeyError, match="width"):
        space.allows({"width": 9})


def test_a_partial_config_meets_the_constraints_once_it_is_complete():
    space = ft.Space({name: ft.Int(0, 9) for name in "abc"}, lambda config: sum(config.values()) >= 12)
    config = space.complete({"a": 1})
    assert config["a"] == 1
    assert sum(config.values()) >= 12
    with pytest.raises(ft.UsageError, match="constraints"):
        ft.Space(space, lambda config: config["a"] > 1).complete({"a": 1})
