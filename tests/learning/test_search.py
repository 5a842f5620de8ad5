import math

import numpy as np
import pytest

import foretune as ft
from foretune.control.frame import Frame
from foretune.learning.cube import Cube
from foretune.learning.designs import Design, design_of
from foretune.learning.planning import planned
from foretune.learning.surface import Outcome, Surface, final_loss
from foretune.records.trial import Objective

SPACE = ft.Space(
    {
        "lr": ft.Float(1e-4, 1, log=True, live=True),
        "weight_decay": ft.Float(1e-5, 0.1, log=True, live=True),
        "momentum": ft.Float(0.5, 0.99, live=True),
    }
)
CONFIG = {"lr": 0.01, "weight_decay": 0.001, "momentum": 0.9}
ENDS = list(range(50, 1001, 50))
FRAME = Frame([], {}, ["val_loss"], Objective("val_loss"), 1000, ENDS, [[1.0]] * 20, [1.0] * 20)


def curve_under(design):
    run = ft.Run(design.config, live=SPACE.live, steps=1000, schedule=design.policy(SPACE, FRAME))
    progress = 0
    for end in ENDS:
        progress += run.plan(np.arange(end - 50, end))["lr"].sum()
        run.report(val_loss=1 + (1 + progress) ** -0.5, step=end)
    return run.curve


@pytest.mark.parametrize(
    "design",
    [
        Design(CONFIG),
        Design(CONFIG, 0.2, 0.6, {"weight_decay": 0.5}),
        Design(CONFIG, 0.1, -0.5, {"momentum": -0.4}),
    ],
)
def test_a_design_is_read_back_from_its_run(design):
    found = design_of(SPACE, {}, curve_under(design), 1000)
    assert (found.warmup, found.bend) == (design.warmup, design.bend)
    assert found.config == pytest.approx(design.config, rel=0.1)
    assert found.ramps == pytest.approx(design.ramps, abs=0.05)
    cube = Cube(SPACE, Design({}))
    assert cube.point(cube.design(cube.point(design))) == pytest.approx(cube.point(design))


def test_a_run_outside_the_space_is_no_design():
    assert design_of(SPACE, CONFIG | {"lr": 30}, ft.Curve(), 1000) is None
    assert design_of(SPACE, {"other": 1}, ft.Curve(), 1000) is None


def test_the_forecaster_moves_a_design_and_keeps_its_mean_rate():
    design = Design(CONFIG)
    moved = planned(SPACE, FRAME, design, curve_under(design), [])
    assert moved not in (None, design)
    means = [curve_under(one).control("lr")[1].mean() for one in (design, moved)]
    assert means[1] == pytest.approx(means[0], rel=0.05)


def test_the_answer_is_the_bottom_of_a_noisy_ridge_and_not_a_lucky_run_or_seed():
    def loss(config):  # as in SGD, what counts is the rate over 1 - momentum
        rate = math.log(config["lr"] / (1 - config["momentum"]) / 0.1)
        return 1 + 0.1 * rate**2 + 0.1 * math.log((1 - config["momentum"]) / 0.1) ** 2

    generator = np.random.default_rng(0)
    configs = [SPACE.decode(point) for point in generator.uniform([0.25, 0, 0.2], [0.75, 1, 1], (60, 3))]
    outcomes = [
        Outcome(Design(config), loss(config) + generator.normal(0.2 * (n % 2), 0.04), n % 2)
        for n, config in enumerate(configs)
    ]
    lucky = Outcome(Design(CONFIG | {"lr": 0.025}), min(one.loss for one in outcomes) - 0.01, 0)
    surface = Surface(Cube(SPACE, Design({})).variants(Design({})), [*outcomes, lucky], generator)
    best = surface.best(np.arange(7) < 3, Design(CONFIG), generator)
    assert loss(best.config) < 1.025 < loss(lucky.design.config)


def test_dense_reports_steady_a_noisy_final():
    steps, generator = np.arange(1, 1001), np.random.default_rng(0)
    curves = [ft.Curve(steps, {"loss": 2 - steps / 1000 + generator.normal(0, 0.1, 1000)}) for _ in range(30)]
    finals = np.array([final_loss(curve, Objective("loss")) for curve in curves])
    assert np.sqrt(np.mean((finals - 1) ** 2)) < 0.035


def error(run):
    return math.log(run.config["lr"] / 0.05) ** 2 / 20


BAD = {
    "noisy": lambda run, step: 1 + error(run) + np.random.default_rng([run.number, step]).normal(0, 0.1),
    "flat": lambda run, step: 1.0,
    "negative": lambda run, step: error(run) - 5 + 1 / step,
    "rising": lambda run, step: error(run) + 1 + step / 100,
    "huge": lambda run, step: 1e30 * (error(run) + 1),
    "NaN at high rates": lambda run, step: math.nan if run.config["lr"] > 0.2 else error(run) + 1 / step,
    "one NaN early": lambda run, step: math.nan if step == 4 and run.number % 2 else error(run) + 1 / step,
}


@pytest.mark.parametrize(
    ("metric", "reports"),
    [
        *((name, range(4, 44, 4)) for name in BAD),
        ("negative", [40]),
        ("rising", [20, 40]),
        ("rising", range(5, 50, 5)),
    ],
)
def test_odd_curves_end_in_a_sane_policy(metric, reports):
    def train(run):
        for step in reports:
            run.controls["lr"]
            run.report(val_loss=BAD[metric](run, step), step=step)

    learned = ft.learn(train, SPACE, minimize="val_loss", steps=40, runs=24, method="ppo", store=":memory:")
    assert np.isfinite(list(learned.policy.export().values())).all()
    reasons = " ".join(learned.study.metadata["reasons"])
    assert ("ended the same" in reasons, "made no plan" in reasons) == (metric == "flat", len(reports) < 3)
    assert metric != "rising" or "got worse" in reasons
    assert metric == "flat" or 0.01 < learned.config["lr"] < 0.2


def test_choices_conditions_and_constraints_hold_in_every_run():
    space = ft.Space(
        {
            "lr": ft.Float(1e-4, 1, log=True, live=True),
            "optimizer": ft.Choice(["adam", "sgd", "lion"]),
            "momentum": ft.Float(0.5, 0.99, live=True, when={"optimizer": "sgd"}),
            "depth": ft.Int(1, 8),
        },
        lambda config: config["depth"] * config["lr"] > 0.06,
    )

    def train(run):
        for step in (10, 20, 30, 40):
            run.controls["lr"]
            run.report(accuracy=0.5 - error(run) + (run.config["optimizer"] == "sgd") / 5, step=step)

    learned = ft.learn(train, space, maximize="accuracy", steps=40, runs=24, store=":memory:")
    assert {trial.state for trial in learned.study.trials} == {"complete"}
    assert space.check(learned.config)["optimizer"] == "sgd"
    assert list(learned.policy.start) == ["lr", "momentum"]
