import numpy as np
import pytest
from scipy import stats

from benchmarks.estimates import Estimate, bootstrap, bootstrap_of_means, student

OURS, THEIRS = np.random.default_rng(0).normal(5, 1, (2, 30))


def test_students_interval_is_that_of_the_t_test():
    assert student(OURS)[1:] == pytest.approx(stats.ttest_1samp(OURS, 0).confidence_interval(0.9))


def test_the_bootstraps_agree_with_scipy():
    def scipys(columns, statistic):
        options = {"confidence_level": 0.9, "method": "percentile", "paired": True, "rng": 0}
        return pytest.approx(stats.bootstrap(columns, statistic, **options).confidence_interval, rel=0.01)

    assert bootstrap(OURS)[1:] == scipys([OURS], np.mean)
    ratio = bootstrap_of_means(np.divide, OURS, THEIRS)
    assert ratio[1:] == scipys([OURS, THEIRS], lambda ours, theirs, axis: ours.mean(axis) / theirs.mean(axis))


def test_a_format_applies_to_all_three_numbers():
    assert f"{Estimate(0, -1, 1).through(np.expm1):+.0%}" == "+0% (-63% to +172%)"
