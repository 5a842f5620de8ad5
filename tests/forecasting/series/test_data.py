import numpy as np
import pytest

from foretune.errors import UsageError
from foretune.forecasting.series import SeriesData
from foretune.records.curve import Curve

NAN = np.nan


def test_ragged_runs_are_padded_and_divergence_is_absorbing():
    given = np.array([[1.0, 1], [2, np.inf], [3, 3]])
    data = SeriesData([given, [[4, 4]]], controls=[[0.1, 0.2, 0.3], [0.5]])
    np.testing.assert_array_equal(data.values[..., 0], [[1, NAN, NAN], [4, NAN, NAN]])
    assert data.lengths.tolist() == [3, 1]
    assert data.controls[1, :, 0].tolist() == [0.5] * 3
    assert given[2, 0] == 3


def test_runs_can_be_picked_and_joined():
    joined = SeriesData([[1, 2], [3, 4]], static=[[0], [1]])[1] + SeriesData([[5, 6, 7]], static=[[2]])
    np.testing.assert_array_equal(joined.values[..., 0], [[3, 4, NAN], [5, 6, 7]])
    assert (joined.lengths.tolist(), joined.static.tolist()) == ([2, 3], [[1], [2]])
    with pytest.raises(UsageError, match="same columns"):
        joined + SeriesData([[1, 2]])


def test_curves_meet_on_the_grid_of_the_sparsest_metric_with_mean_controls():
    fine = Curve(
        [10, 20, 25, 40],
        {"train": [4, 3, 2, 1], "val": [None, 5, None, 3]},
        {"lr": [1, 3, 8, 4], "own": [1] * 4},
    )
    offset = Curve([15, 25], {"train": [2, 4], "val": [6, 8]}, {"lr": [2, 6]})
    data = SeriesData.from_curves([offset, fine])
    assert (data.steps.tolist(), data.control_names, data.lengths.tolist()) == ([20, 40], ("lr",), [1, 2])
    np.testing.assert_allclose(data.values, [[[3, 7], [NAN, NAN]], [[3, 5], [1, 3]]])
    np.testing.assert_allclose(data.controls[..., 0], [[3, 3], [2, 5]])


def test_a_curve_that_diverges_between_two_points_is_not_taken_as_merely_short():
    curves = [Curve([10, 20, 30], {"loss": [3, 2, 1]}), Curve([10, 13], {"loss": [3, NAN]})]
    data = SeriesData.from_curves(curves)
    assert data.lengths.tolist() == [3, 2]
    assert np.isnan(data.values[1, 1, 0])


def test_a_long_curve_is_thinned_and_keeps_its_ends():
    data = SeriesData.from_curves([Curve(np.arange(5000), {"loss": np.arange(5000)})])
    assert (len(data.steps), data.steps[0], data.values[0, -1, 0]) == (101, 0, 4999)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"values": []}, "at least one run"),
        ({"values": [1, 2, 3]}, r"must be \(runs, points\)"),
        ({"values": [["a"]]}, "array of numbers"),
        ({"values": np.zeros((1, 2000))}, "over the limit"),
        ({"values": np.zeros((1, 2, 40))}, "1 to 32 metrics"),
        ({"controls": [[1, 2, 3]]}, "controls have shape"),
        ({"controls": [[1, NAN]]}, "run 0 is not finite at point 1"),
        ({"static": [1, 2]}, "static has shape"),
        ({"lengths": [3]}, "lengths must"),
        ({"steps": [2, 1]}, "rising"),
        ({"metric_names": ["a", "b"]}, "give 1 different names"),
    ],
)
def test_data_that_cannot_work_is_refused(arguments, reason):
    with pytest.raises(UsageError, match=reason):
        SeriesData(**{"values": [[1, 2]]} | arguments)
