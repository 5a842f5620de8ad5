import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foretune as ft

cells = st.dictionaries(st.sampled_from("abc"), st.floats())
rows = st.lists(
    st.tuples(st.integers(0, 5), cells, st.dictionaries(st.just("lr"), st.floats(0, 1))), max_size=12
)


@given(rows)
@settings(derandomize=True, deadline=None, database=None)
def test_appending_agrees_with_a_list_of_rows(rows):
    steps = np.cumsum([gap for gap, _, _ in rows]).tolist()
    curve = ft.Curve()
    for step, (_, metrics, controls) in zip(steps, rows, strict=True):
        curve.append(step, metrics, controls)
    for name in curve.metric_names:
        expected = [(step, row[1][name]) for step, row in zip(steps, rows, strict=True) if name in row[1]]
        np.testing.assert_array_equal(np.transpose(curve.series(name)), expected)
    assert [point.controls for point in curve] == [controls for _, _, controls in rows]
    assert ft.Curve(curve.steps, curve.metrics, curve.controls) == curve == pickle.loads(pickle.dumps(curve))


def test_an_empty_cell_is_left_out_and_nan_is_kept():
    curve = ft.Curve([1, 2, 3], {"loss": [0.5, None, math.nan]})
    steps, values = curve.series("loss")
    assert steps.tolist() == [1, 3]
    np.testing.assert_array_equal(values, [0.5, math.nan])


def test_a_curve_shares_nothing_with_its_input_or_its_copies():
    values = np.array([3.0, 2.0, 1.0])
    curve = ft.Curve([1, 2, 3], {"loss": values})
    values[0] = 9
    prefix = curve.until(2)
    prefix.append(7, {"loss": 0})
    assert curve.series("loss")[1].tolist() == [3, 2, 1]
    assert prefix.series("loss")[1].tolist() == [3, 2, 0]
    assert (prefix.last_step, prefix.last("loss"), prefix.last("other")) == (7, 0, None)


@pytest.mark.parametrize(
    ("steps", "metrics", "message"),
    [
        ([1, 2], {"loss": [1]}, "1 values for 2 steps"),
        ([2, 1], {}, "1 follows 2"),
        ([1, math.nan], {}, "finite"),
        ([1], {"loss": ["low"]}, "'loss' must be a flat sequence of numbers"),
    ],
)
def test_bad_columns_are_named(steps, metrics, message):
    with pytest.raises(ft.UsageError, match=message):
        ft.Curve(steps, metrics)


def test_an_unknown_metric_lists_those_found():
    with pytest.raises(KeyError, match="found: loss, lr"):
        ft.Curve([1], {"loss": [1]}, {"lr": [0.1]}).series("los")


def test_extending_by_columns_is_appending_each_point():
    steps, loss, rate = [1, 2, 2, 5], [3, None, float("nan"), 1.5], [None, 0.1, None, None]
    for skip in range(5):
        whole, each = ft.Curve([0], {"loss": [9]}), ft.Curve([0], {"loss": [9]})
        whole.extend(steps, {"loss": loss}, {"lr": rate}, skip)
        for step, *cells in list(zip(steps, loss, rate, strict=True))[skip:]:
            named = zip(("loss", "lr"), cells, strict=True)
            each.append(step, *({} if cell is None else {name: cell} for name, cell in named))
        assert whole == each


@pytest.mark.parametrize(
    ("steps", "loss", "message"),
    [([1, 2], [1], "1 values for 2 steps"), ([1], [1, 2], "2 values for 1"), ([2, 1], [1, 1], "1 follows 2")],
)
def test_extending_refuses_bad_columns_and_changes_nothing(steps, loss, message):
    curve = ft.Curve([0], {"loss": [9]})
    with pytest.raises(ft.UsageError, match=message):
        curve.extend(steps, {"new": steps, "loss": loss}, {})
    assert curve == ft.Curve([0], {"loss": [9]})
