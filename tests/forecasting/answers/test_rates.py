import numpy as np
import pytest
import torch
from torch.optim import lr_scheduler as schedulers

import foretune as ft
from foretune.forecasting.answers.rates import continue_rates
from foretune.records.protocols import Setup

STEPS = np.arange(1000)


def of_torch(make):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=2e-3)
    scheduler, rates = make(optimizer), []
    optimizer.step()
    for _ in STEPS:
        rates.append(scheduler.get_last_lr()[0])
        scheduler.step()
    return np.array(rates)


def of_foretune(schedule):
    return schedule.plan(ft.Curve(), Setup({"lr": 2e-3}, 1000))(STEPS)["lr"]


KNOWN = {
    "constant": (of_foretune(ft.schedules.Constant(warmup=50)), "constant", None),
    "linear": (of_foretune(ft.schedules.Linear()), "linear", 1000),
    "cosine": (of_foretune(ft.schedules.Cosine()), "cosine", 1000),
    "floor": (of_torch(lambda o: schedulers.CosineAnnealingLR(o, 1000, eta_min=2e-4)), "cosine", 1000),
    "one cycle": (
        of_torch(lambda o: schedulers.OneCycleLR(o, 2e-3, 1000, cycle_momentum=False)),
        "cosine",
        1000,
    ),
    "inverse square root": (of_foretune(ft.schedules.InverseSqrt()), "inverse square root", None),
    "exponential": (of_torch(lambda o: schedulers.ExponentialLR(o, 0.997)), "exponential", None),
    "polynomial": (of_torch(lambda o: schedulers.PolynomialLR(o, 1000, 2)), "polynomial", 1000),
    "steps": (of_torch(lambda o: schedulers.StepLR(o, 200, 0.5)), "cuts to 0.5", None),
    "wsd": (of_foretune(ft.schedules.WSD(decay=0.6)), "linear", 1000),
    "wsd with a root": (2e-3 * (1 - np.sqrt(np.clip((STEPS - 404) / 596, 0, 1))), "square root", 1000),
}


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize("every", [1, 10])
def test_a_schedule_is_continued_and_its_end_inferred(name, every):
    rates, words, end = KNOWN[name]
    found = continue_rates(STEPS[:550:every], rates[:550:every].astype(np.float32).astype(np.float64))
    assert words in found.description
    np.testing.assert_allclose(found.rate(STEPS[550:]), rates[550:], atol=2e-5)
    assert found.end == (end and pytest.approx(end, rel=0.01))


@pytest.mark.parametrize("name", sorted(set(KNOWN) - {"steps"}))
@pytest.mark.parametrize("coarse", [lambda rates: rates.round(5), lambda rates: rates[STEPS // 20 * 20]])
def test_rounded_rates_and_those_set_once_an_epoch(name, coarse):
    rates = coarse(KNOWN[name][0])
    found = continue_rates(STEPS[:650:2], rates[:650:2], horizon=1000)
    assert np.abs(found.rate(STEPS[650:]) - rates[650:]).mean() < 0.02 * rates.max()


@pytest.mark.parametrize(
    ("rates", "why"),
    [
        (np.linspace(0.1, 1, 1000), "warming up"),
        ((STEPS // 300 + 1) / 5, "warming up"),  # set once an epoch, logged at each step
        (np.linspace(1e-5, 2e-4, 1000).round(5), "warming up"),
        (of_torch(lambda o: schedulers.CosineAnnealingWarmRestarts(o, 300)), "risen again"),
        (of_torch(lambda o: schedulers.MultiStepLR(o, [500])), "cut once"),
        (of_torch(lambda o: schedulers.MultiStepLR(o, [500, 600])), "uneven"),
        (np.append(np.ones(998), [0.99, 0.98]), "just begun"),
        (np.full(1000, np.nan), "too few"),
    ],
)
def test_what_cannot_be_continued_says_why(rates, why):
    found = continue_rates(STEPS, rates)
    assert found.rate is None
    assert why in found.description


def test_a_rate_that_was_raised_and_then_held_is_constant():
    rates = np.minimum(STEPS + 1, 50) * np.where(STEPS < 900, 1, 2) / 1000
    assert continue_rates(STEPS, rates).description == "constant at 0.1"


@pytest.mark.filterwarnings("error")
def test_any_falling_rates_give_a_sound_plan_or_none():
    dice = np.random.default_rng(0)
    for _ in range(150):
        count = dice.integers(2, 40)
        steps = np.cumsum(dice.integers(0, 4, count)) + dice.choice([-5, 0, 10**6])
        rates = np.sort(dice.random(count) ** dice.choice([0.1, 1, 9]))[::-1].round(dice.integers(1, 9))
        found = continue_rates(steps, rates, dice.choice([None, steps[-1] + 5]))
        if found.rate is not None:
            ahead = found.rate(steps[-1] + np.arange(100.0))
            assert ((ahead >= 0) & (ahead <= rates[0])).all()
