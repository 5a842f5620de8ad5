import numpy as np
import pytest

import foretune as ft
from foretune.guided.plans import plan_of
from foretune.records.protocols import Setup
from foretune.records.trial import Objective, Search

SEARCH = Search(ft.Space({"lr": ft.Float(0, 1, live=True)}), (Objective("loss"),), 0, [], [], steps=1000)
LATER = np.array([300.0, 600.0, 900.0])


def rates(schedule, updates):
    return schedule.plan(ft.Curve(), Setup({"lr": 0.5}, 1000))(updates)["lr"]


def curve(schedule):
    means = rates(schedule, np.arange(1000)).reshape(50, -1).mean(axis=1)
    return ft.Curve(np.arange(20, 1001, 20), {"loss": np.ones(50)}, {"lr": means})


def plan(past, *siblings):
    return plan_of(ft.Trial(0, ft.State.RUNNING, {"lr": 0.5}, past, 0), past, siblings, SEARCH)


def test_a_run_that_has_followed_the_studys_schedule_is_forecast_under_it():
    linear = ft.schedules.Linear()
    assert plan(curve(linear).until(200))(LATER)["lr"] == pytest.approx(rates(linear, LATER))


def test_a_users_own_schedule_is_taken_from_a_finished_sibling_and_scaled():
    own = ft.schedules.Step()
    borrowed = plan(curve(own).until(200), curve(ft.schedules.Step(0.01)))
    assert borrowed(LATER)["lr"] == pytest.approx(rates(own, LATER))


def test_with_no_recorded_rate_the_future_is_unknown():
    assert plan(ft.Curve([100, 200], {"loss": [2, 1]}), curve(ft.schedules.Linear())) is None
