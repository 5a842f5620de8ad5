import numpy as np
import pytest

from foretune.records.intervals import interval_means, midpoints


def test_midpoints_give_the_mean_of_a_line_over_each_interval():
    assert midpoints(2, 6, 2).tolist() == [3, 5]
    assert (3 * midpoints([0, 10], [10, 11], 7)).mean(-1) == pytest.approx([15, 31.5])


def test_interval_means_are_those_of_each_updates_value():
    steps, values, grid = np.array([3, 4, 9]), np.array([1.0, 5.0, 2.0]), np.array([2, 6, 7, 12])
    updates = np.repeat([1, 5, 2], [3, 1, 8])  # the last value holds
    expected = [part.mean() for part in np.split(updates, grid[:-1])]
    assert interval_means(steps, values, grid) == pytest.approx(expected)
