import numpy as np
import pytest
from scipy import stats

from benchmarks.estimates import Estimate, bootstrap, ratio_of_means, student

OURS = np.random.default_rng(0).normal(5, 1, 30)


def test_students_interval_is_that_of_the_t_test():
    assert student(OURS)[1:] == pytest.approx(stats.ttest_1samp(OURS, 0).confidence_interval(0.9))


def test_the_bootstrap_agrees_with_scipy():
    theirs = stats.bootstrap([OURS], np.mean, confidence_level=0.9, method="percentile", rng=0)
    assert bootstrap(OURS)[1:] == pytest.approx(theirs.confidence_interval, rel=0.01)


def test_the_interval_of_a_ratio_of_four_pairs_covers_the_truth():
    above, below, shared = np.random.default_rng(0).normal(0, 0.3, (3, 600, 4))
    ratios = map(ratio_of_means, 4 + above + shared, 5 + below + shared)
    assert np.mean([ratio.low < 0.8 < ratio.high for ratio in ratios]) == pytest.approx(0.9, abs=0.03)


def test_a_format_applies_to_all_three_numbers():
    assert f"{Estimate(0, -1, 1).through(np.expm1):+.0%}" == "+0% (-63% to +172%)"
