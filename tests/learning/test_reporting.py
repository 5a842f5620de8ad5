import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import foretune as ft
from foretune.learning.corpus import series_of
from foretune.learning.picture import picture_of
from foretune.learning.recipes import LEARNED, PLAIN
from foretune.learning.report import Comparison, score_table, summarise, write_report
from foretune.learning.rounds import median_final
from foretune.plots import learning as panels
from foretune.records.trial import Objective, State

SPACE = {"lr": ft.Float(1e-3, 0.3, log=True, live=True)}
STEPS = 24


def learn(train, **options):
    defaults = {"minimize": "loss", "steps": STEPS, "runs": 8, "method": "ppo", "store": ":memory:"}
    return ft.learn(train, SPACE, **defaults | options)


def draw(*arguments):
    return panels.draw(picture_of(*arguments))


def unbound(run):
    loss = 1.0
    for step in range(1, STEPS + 1):
        loss *= 1 - run.controls["lr"]
        if step % 4 == 0:
            run.report(loss=loss, step=step)


def descend(attach, scheduled, steps=STEPS):
    """The rate of each update down a parabola."""
    weight = torch.ones(1, requires_grad=True)
    optimizer, rates = torch.optim.SGD([weight], lr=0.1), []
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, steps // 2, 0.1) if scheduled else None
    run = attach(optimizer, scheduler=scheduler)
    optimizer.register_step_pre_hook(lambda *_: rates.append(optimizer.param_groups[0]["lr"]))
    for step in range(1, steps + 1):
        weight.grad = weight.detach().clone()
        optimizer.step()
        if scheduler:
            scheduler.step()
        if step % (steps // 6) == 0:
            run.report(loss=weight.item() ** 2)
    return np.array(rates), run


@pytest.fixture(scope="module")
def learned():
    return learn(unbound, method="simple")


@pytest.mark.parametrize("paper", [False, True])
def test_a_policy_keeps_the_shape_of_the_users_scheduler(paper, tmp_path, caplog):
    result = learn(lambda run: descend(run.bind, True), paper=paper)
    folder = result.candidates[LEARNED].save(tmp_path / "policy")
    for steps in (STEPS, 2 * STEPS):

        def steer(optimizer, scheduler, steps=steps):
            return ft.steer(optimizer, steps=steps, policy=folder, scheduler=scheduler)

        caplog.clear()
        rates, run = descend(steer, True, steps)
        assert not caplog.text
        assert descend(steer, False, steps)[0] == pytest.approx(rates)
        assert "scheduler=" in caplog.text
        table = ft.Policy.load(folder).export(steps, run.curve)
        assert np.interp(np.arange(steps), table["steps"], table["lr"]) == pytest.approx(rates)
    table = ft.Policy.plain(result.policy.frame).export()
    shares = np.interp(np.arange(STEPS), table["steps"], table["lr"]) / result.config["lr"]
    assert shares == pytest.approx([1] * 12 + [0.1] * 12)


def test_the_default_shape_is_not_taken_for_the_users(learned):
    for result in (learned, learn(lambda run: descend(run.bind, False))):
        assert result.candidates[PLAIN].base == ft.schedules.Linear()
        assert result.candidates[LEARNED].frame.own_shape is None


@pytest.mark.parametrize(("steps", "sound"), [([4, 8, 12], 2), ([4, 8, 10], 2), ([1, 2, 3], 0)])
def test_a_run_that_blew_up_while_finite_teaches_divergence(learned, steps, sound):
    curve = ft.Curve(steps, {"loss": [1e5, 1e10, 1e16]}, {"lr": [0.3] * 3})
    trial = replace(learned.final[PLAIN][0], state=State.DIVERGED, curve=curve)
    data = series_of(learned.study.space, learned.policy.frame, [trial])
    assert np.isfinite(data.values[0, :, 0]).tolist() == [True] * sound + [False]
    assert data.lengths.tolist() == [sound + 1]
    assert len(curve) == 3


def test_bad_runs_rank_last_in_a_median():
    assert median_final([1, 2, math.nan], Objective("loss")) == 2
    assert median_final([1, 2, math.nan], Objective("accuracy", True)) == 1
    assert median_final([1, math.nan, -math.inf], Objective("loss")) == math.inf


def test_a_lucky_run_is_not_the_score_of_a_schedule_that_diverges(learned, tmp_path):
    good = learned.final[PLAIN][0]
    bad = replace(good, state=State.DIVERGED)
    comparison = Comparison({PLAIN: [good] * 7 + [bad], LEARNED: [good] + [bad] * 7}, "loss", fresh=True)
    rounds = [replace(learned.rounds[-1], real=[0.1, math.nan, math.nan])]
    learned = replace(learned, picked=PLAIN, rounds=rounds)
    summary = summarise(learned, comparison)
    plain, risky = score_table(summary).rows
    assert "of the 7 sound runs" in plain[1]
    assert risky[1:] == ("-", "-", "8 (7 diverged or failed)")
    scores = draw(learned, comparison.trials, summary).axes[0]
    assert "7 diverged" in scores.get_xticklabels()[1].get_text()
    assert [bar.lines[0].get_fillstyle() for bar in scores.containers] == ["none"]
    write_report(tmp_path, "title", learned, comparison)
    assert ">diverged<" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("picked", [PLAIN, LEARNED])
def test_the_picture_says_what_it_shows(learned, picked):
    learned = replace(learned, picked=picked)
    figure = draw(learned, learned.final, summarise(learned, Comparison(learned.final, "loss", fresh=False)))
    titles = [axes.get_title() for axes in figure.axes]
    assert "uncalibrated" in titles[1]
    assert ["not picked" in title for title in titles[3:5]] == [picked == PLAIN] * 2


def test_every_run_is_in_the_spending_panel_and_its_axis_keeps_to_the_data():
    def train(run):
        rate = run.controls["lr"]
        run.report(accuracy=math.nan if 0.01 < run.config["lr"] < 0.04 else 0.1 + 2 * rate, step=1)

    result = learn(train, minimize=None, maximize="accuracy", steps=1, runs=32)
    axes = draw(result, {}, summarise(result, Comparison({}, "accuracy", fresh=False))).axes[5]
    assert sorted(number for line in axes.lines for number in line.get_xdata()) == list(range(1, 33))
    crosses = sum(len(line.get_xdata()) for line in axes.lines if line.get_marker() == "x")
    assert crosses == sum(trial.state == "diverged" for trial in result.study.trials) > 0
    assert 0 < axes.get_ylim()[0] < axes.get_ylim()[1] < 1


@pytest.mark.parametrize("method", ["ppo", "simple"])
def test_learning_neither_heeds_nor_changes_global_torch_settings(learned, method):
    expected = learned if method == "simple" else learn(unbound)
    random_state = torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad(), torch.device("meta"):
            result = learn(unbound, method=method)
            table = result.candidates[LEARNED].export()
            assert torch.empty(1).dtype == torch.float64
            assert torch.empty(1).is_meta
            assert not torch.is_grad_enabled()
    finally:
        torch.set_default_dtype(torch.float32)
    assert torch.equal(random_state, torch.get_rng_state())
    assert (table, result.rounds) == (expected.candidates[LEARNED].export(), expected.rounds)
