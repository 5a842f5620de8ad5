import numpy as np
import pytest

import foretune as ft
from foretune.control.actions import FACTORS, HOLD, MOVES, Control, choose, limits_of, move

PARAMETERS = {
    "lr": ft.Float(1e-4, 1, log=True),
    "weight_decay": ft.Float(0, 0.1),
    "momentum": ft.Float(0, 0.99),
    "dropout": ft.Float(0, 1),
    "shift": ft.Float(-2, 3),
    "batch": ft.Int(1, 9),
    "smoothing": ft.Float(0, 0.3, step=0.1),
}


def walk(control, value, actions):
    level = control.level([value])
    for action in actions:
        level = move(level, np.array([action]), limits_of([control]))
        yield control.value(level).item()


def test_opposite_actions_cancel():
    assert pytest.approx(0) == MOVES + MOVES[::-1]
    assert MOVES[HOLD] == 0


@pytest.mark.parametrize("action", range(7))
def test_a_factor_scales_the_rate_and_the_complement_of_momentum(action):
    rate, momentum = (Control.of(name, PARAMETERS[name]) for name in ("lr", "momentum"))
    assert next(walk(rate, 0.1, [action])) == pytest.approx(0.1 * FACTORS[action])
    assert 1 - next(walk(momentum, 0.9, [action])) == pytest.approx(0.1 * FACTORS[action])


@pytest.mark.parametrize("name", PARAMETERS)
def test_every_value_is_one_of_the_parameter_and_no_bound_is_a_trap(name):
    parameter = PARAMETERS[name]
    control = Control.of(name, parameter)
    for value in walk(control, parameter.low, np.random.default_rng(0).integers(7, size=300)):
        parameter.check(value)
    there_and_back = list(walk(control, parameter.low, [0] * 200 + [4] * 200 + [2] * 200))
    assert {there_and_back[399], there_and_back[599]} == {parameter.low, parameter.high}


def test_choices_follow_the_tempered_distribution():
    shares = np.array([0.1, 0.0001, 0.5, 0.3999])
    uniform = (np.arange(10_000) + 0.5) / 10_000
    for temperature in (1, 0.3):
        expected = shares ** (1 / temperature)
        drawn = choose(np.tile(np.log(shares), (10_000, 1)), uniform, temperature)
        assert np.bincount(drawn) / 10_000 == pytest.approx(expected / expected.sum(), abs=1e-3)
