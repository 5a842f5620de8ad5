from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foretune.control.pilot.forecaster import Outlook, RateForecaster
from foretune.control.pilot.planner import Heading, Planner, confirmed

WIDTHS = np.array([[0.2, 0.4, 0.65, 1.2]])


def outlook(move, spent=0.0):
    return Outlook(move - WIDTHS, move + WIDTHS, 0.15 + 0 * WIDTHS, 0.15 + 0 * WIDTHS, spent, 0)


def levels(best, heading, spent_at=None):
    """Of a run whose forecasts all say that the best level is `best`."""
    found = []
    for tick, time in enumerate(np.geomspace(0.005, 0.9, 30)):
        forecast = outlook(best - heading.level, spent=float(tick == spent_at))
        heading, _ = Planner().choose(forecast, heading, time, own_shape=True)
        found.append(heading.level)
    return np.array(found)


@pytest.mark.parametrize(("best", "expected"), [(-1, -1), (-0.25, 0), (0.3, 0), (1, 1)])
def test_it_heads_for_the_best_peak_unless_the_users_is_near_it(best, expected):
    assert levels(best, Heading.first(-2, 2))[16:] == pytest.approx(expected, abs=0.05 * abs(expected))


def test_a_run_that_was_wound_down_stays_down():
    assert levels(0, Heading.first(-2, 2), spent_at=20)[20:] == pytest.approx(-0.7)


@pytest.mark.parametrize(
    ("reports", "since", "spent"),
    [([3], 0, 0), ([3, 2, 1], 0, 0), ([3, 1, 2], 0.14, 1), ([3, 1, 2], 0.16, 0)],
)
def test_winding_down_takes_a_new_report_that_is_no_best(reports, since, spent):
    held_out = np.r_[reports, np.full(20 - len(reports), np.nan)]
    assert confirmed(outlook(0, spent=1), held_out, since).spent == spent


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.floats(-6, 6), st.floats(-3, 0), st.floats(0, 3), st.integers(0, 40))
def test_no_forecast_takes_it_out_of_bounds(best, floor, ceiling, spent_at):
    found = levels(best, Heading.first(floor, ceiling), spent_at)
    assert floor <= found.min() <= found.max() <= ceiling


def test_a_forecaster_in_format_1_opens_whole(tmp_path):
    stored = RateForecaster.load(Path(__file__).with_name("format-1"))
    for forecaster in (stored, RateForecaster.load(stored.save(tmp_path / "copy"))):
        inputs = np.linspace(-1, 1, len(forecaster.tensors["centre"]))
        _, answer = forecaster.step(forecaster.blank_memory(), inputs)
        assert [*answer.low[0], answer.spent] == pytest.approx(
            [-0.7261, -0.8988, -1.1647, -1.5712, 0.2645], abs=1e-4
        )
