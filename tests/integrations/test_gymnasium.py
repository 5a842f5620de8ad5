import gc
import math
import threading

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env

import foretune as ft
from foretune.integrations.gymnasium import SimulatedEnv, TrainingEnv

SPACE = {"lr": ft.Float(1e-3, 1e3, log=True, live=True), "size": ft.Int(2, 8)}
HALVE, HOLD, DOUBLE = [0], [3], [6]


def fit(optimizer, weight, report):
    for _ in range(5):
        report(weight.square().sum().item())
        for _ in range(4):
            optimizer.zero_grad()
            (weight - 0.1 * torch.randn_like(weight)).square().sum().backward()
            optimizer.step()
    report(weight.square().sum().item())


def train(run):
    weight = torch.randn(run.config["size"], requires_grad=True)
    optimizer = torch.optim.SGD([weight], run.config["lr"])
    run.bind(optimizer)
    fit(optimizer, weight, lambda loss: run.report(loss=loss))


def real(function=train, rate=0.01, **options):
    return TrainingEnv(function, SPACE, **{"steps": 20, "minimize": "loss", "config": {"lr": rate}} | options)


def play(env, actions, seed=0, between=lambda: None):
    steps = [env.reset(seed=seed)]
    for action in actions:
        between()
        steps.append(env.step(action))
        if steps[-1][2]:
            break
    return steps


def total(steps):
    return sum(step[1] for step in steps[1:])


@pytest.fixture(scope="module")
def series():
    rates = np.exp(np.random.default_rng(0).uniform(-5, -2, (96, 5, 1)))
    data = ft.SeriesData.from_curves(
        [ft.Curve([4, 8, 12, 16, 20], {"loss": 2 - 3 * row.cumsum()}, {"lr": row[:, 0]}) for row in rates],
        ["loss"],
        ["lr"],
    )
    return ft.SeriesForecaster.fit(data, updates=80, calibration=0, layers=1, width=32, heads=2)


def pretrained(**options):
    steps = np.arange(1, 21) * 10
    curve = ft.Curve(steps, {"loss": 1 + 10 / steps**0.5}, {"lr": [0.1] * 20})
    forecaster = ft.PretrainedForecaster.shipped()
    return SimulatedEnv(
        forecaster, SPACE, minimize="loss", curve=curve, **{"steps": 600, "intervals": 4} | options
    )


@pytest.mark.filterwarnings("error", "ignore:.*not having a spec")
@pytest.mark.parametrize("kind", ["function", "task", "series", "pretrained"])
def test_gymnasiums_own_checker(kind, series):
    makers = {
        "function": real,
        "task": lambda: TrainingEnv(ft.load_task("mnist1d", steps=4, intervals=2)),
        "series": lambda: SimulatedEnv(series, SPACE, minimize="loss", config={"lr": 0.02}),
        "pretrained": pretrained,
    }
    env = gymnasium.make(gymnasium.envs.registration.EnvSpec("Training-v0", lambda: makers[kind]())).unwrapped
    check_env(env)
    steps = play(env, [[3] * len(env.controls)] * 9)
    assert steps[-1][2]
    assert steps[-1][0][0] == 1


def test_an_episode_is_the_training_that_its_actions_describe():
    env = real()
    steps = play(env, [DOUBLE, DOUBLE, HOLD, HALVE, HOLD], between=lambda: torch.rand(3))
    torch.manual_seed(env.run.seed)
    weight, losses = torch.randn(5, requires_grad=True), []
    optimizer, rates = torch.optim.SGD([weight]), iter([0.02, 0.04, 0.04, 0.02, 0.02, 0])

    def report(loss):
        losses.append(loss)
        optimizer.param_groups[0]["lr"] = next(rates)

    fit(optimizer, weight, report)
    assert [step[-1]["metrics"]["loss"] for step in steps] == pytest.approx(losses, rel=1e-6)
    assert total(steps) == pytest.approx(losses[0] - losses[-1], rel=1e-6)
    assert [step[2] for step in steps[1:]] == [False] * 4 + [True]


def test_the_agents_random_numbers_are_its_own():
    drawn = []
    torch.manual_seed(1)
    play(real(), [HOLD] * 5, between=lambda: drawn.append(torch.rand(1).item()))
    torch.manual_seed(1)
    assert drawn == [torch.rand(1).item() for _ in range(5)]


def test_divergence_ends_the_episode_below_any_run_that_survives():
    wild, ruined = play(real(rate=1.5), [HOLD] * 5), play(real(rate=500), [DOUBLE] * 5)
    assert not wild[-1][-1]["diverged"]
    assert ruined[-1][-1]["diverged"]
    assert len(ruined) < 6
    assert ruined[-1][0] in real().observation_space
    assert total(ruined) < total(wild) < 0


def test_a_simulation_answers_to_the_actions(series):
    env = SimulatedEnv(series, SPACE, minimize="loss", config={"lr": 0.02})
    fast, slow = (
        np.mean([total(play(env, [a, a, HOLD, HOLD], s)) for s in range(6)]) for a in (DOUBLE, HALVE)
    )
    assert fast > slow + 0.2
    finals = [play(pretrained(), [action] * 4)[-1][-1]["metrics"]["loss"] for action in (HALVE, HOLD)]
    assert finals[0] != finals[1]


def test_threads_end_and_the_function_is_unwound():
    ends, before = [], set(threading.enumerate())

    def guarded(run):
        try:
            train(run)
            ends.append("returned")
        except Exception:
            ends.append("caught")
        finally:
            ends.append("unwound")

    env = real(guarded)
    play(env, [HOLD] * 5), play(env, [HOLD]), play(env, [HOLD])
    del env
    gc.collect()
    assert ends == ["returned", "unwound", "unwound", "unwound"]
    assert set(threading.enumerate()) <= before


def test_the_functions_error_reaches_the_agent():
    def failing(run):
        run.report(loss=run.controls["lr"], step=0)
        raise MemoryError

    env = real(failing)
    with pytest.raises(MemoryError):
        play(env, [HOLD])
    with pytest.raises(ft.UsageError, match="call reset"):
        env.step(HOLD)


@pytest.mark.parametrize(
    ("attempt", "complaint"),
    [
        (lambda: real(minimize="val_loss").reset(), r"no report of 'val_loss'; it reported \['loss'\]"),
        (lambda: play(real(lambda run: [run.report(loss=1) for _ in range(9)]), [HOLD]), r"ignores \['lr'\]"),
        (lambda: real(lambda run: run.report(loss=math.nan)).reset(), "not finite at the first"),
        (lambda: play(real(metrics=["los"]), [HOLD] * 5), "never reported"),
        (lambda: play(real(), [[7]]), "from 0 to 6"),
        (lambda: real(minimize=None), "one of minimize="),
        (lambda: TrainingEnv(train, {"lr": ft.Float(0, 1)}, steps=9, minimize="loss"), "nothing to set"),
        (lambda: pretrained(steps=100), "larger steps"),
    ],
)
def test_mistakes_are_named(attempt, complaint):
    with pytest.raises(ft.UsageError, match=complaint):
        attempt()
