import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

import foretune as ft
from foretune.control import ppo
from foretune.control.actions import HOLD, Control
from foretune.control.frame import Frame
from foretune.control.rewards import Rewards
from foretune.control.training import Trainer, replay, simulate, with_network
from foretune.forecasting.series import SeriesData, before, new_encoder
from foretune.records.protocols import Setup
from foretune.records.trial import Objective

STEPS = 80
FRAME = Frame(
    controls=[Control("lr", 1e-3, 10), Control("momentum", 0, 0.99)],
    start={"lr": 0.1, "momentum": 0.9},
    metrics=["loss", "accuracy"],
    objective=Objective("loss"),
    steps=STEPS,
    ends=[20, 40, 60, 80],
    typical=[[4, 0.2], [3, 0.3], [2, 0.4], [1, 0.5]],
    rate_shares=[1, 1, 1, 1],
)


def random_runs(count=64):
    """The loss is the squared distance of the log rate from that of 0.4, whatever the momentum."""
    generator = np.random.default_rng(0)
    controls = np.stack(
        [0.2 * np.exp(generator.normal(size=(count, 4))), generator.uniform(0.5, 0.99, (count, 4))], -1
    )
    loss = 1 + np.log(controls[..., 0] / 0.4) ** 2
    return SeriesData(
        np.stack([loss, 1 / loss], -1), controls, None, None, FRAME.metrics, FRAME.names, FRAME.ends
    )


def untrained(frame=FRAME):
    return with_network(ft.Policy(frame), new_encoder(random_runs(), layers=1, width=16, heads=2))


@pytest.fixture(scope="module")
def policy():
    policy = untrained()
    torch.nn.init.normal_(
        policy.network.action_head.weight, std=0.1, generator=torch.Generator().manual_seed(0)
    )
    return policy


def drive(policy, every=20, steps=STEPS, seed=0, first=None, scale=1.0):
    """The rate of each update of a run that reports at its own rhythm, and the run."""
    run, rates = ft.Run(policy.start, live=list(policy.start), steps=steps, schedule=policy, seed=seed), []
    if first:
        run.report(first, step=0)
    for step in range(1, steps + 1):
        rates.append(run.plan([step - 1])["lr"].item())
        if step % every == 0:
            done = step / steps
            run.report(loss=scale * (5 - 4 * done), accuracy=0.1 + 0.4 * done, step=step)
    return np.array(rates), run


def test_the_plain_policy_is_warm_up_and_linear_decay():
    expected = ft.schedules.Linear().plan(ft.Curve(), Setup(FRAME.start, STEPS))(np.arange(STEPS))["lr"]
    assert drive(ft.Policy.plain(FRAME))[0] == pytest.approx(expected)


def test_decisions_follow_the_curve_and_the_seed(policy):
    rates = drive(policy)[0]
    assert np.array_equal(rates, drive(pickle.loads(pickle.dumps(replace(policy))))[0])
    assert not np.array_equal(rates, drive(policy, seed=1)[0])
    assert any(
        not np.array_equal(drive(policy, seed=s)[0], drive(policy, seed=s, scale=3)[0]) for s in range(4)
    )


@pytest.mark.parametrize("every", [1, 7, 50, 1000])
def test_a_typical_run_gets_the_same_rates_at_any_rhythm(policy, every):
    assert drive(policy, every)[0] == pytest.approx(drive(policy, first={"loss": 9, "accuracy": 0})[0])


@pytest.mark.parametrize("steps", [1, 3, 400])
def test_intervals_stretch_to_another_length(policy, steps):
    rates = drive(policy, max(steps // 4, 1), steps)[0]
    assert (rates > 0).all()
    if steps == 400:
        assert rates[50::100] == pytest.approx(drive(policy)[0][10::20], rel=0.01)


def test_the_whole_curve_gives_back_the_rates_that_were_applied(policy):
    rates, run = drive(policy, every=7, seed=3, scale=2)
    assert replace(policy).plan(run.curve, Setup(policy.start, STEPS, 3))(np.arange(STEPS))[
        "lr"
    ] == pytest.approx(rates)
    table = json.loads(json.dumps(policy.export(curve=run.curve, seed=3)))
    assert np.interp(np.arange(STEPS), table["steps"], table["lr"]) == pytest.approx(rates)
    assert set(ft.schedules.Table(**table).controls) == set(policy.start)


def test_a_diverged_run_still_gets_controls_within_bounds(policy):
    rates = drive(policy, scale=np.nan)[0]
    assert ((rates > 0) & (rates <= 10)).all()


@pytest.mark.parametrize("plain", [False, True])
def test_a_saved_policy_acts_the_same(policy, plain, tmp_path):
    policy = ft.Policy.plain(FRAME) if plain else policy
    policy.save(tmp_path / "policy")
    assert np.array_equal(drive(ft.Policy.load(tmp_path / "policy"))[0], drive(policy)[0])


def test_files_that_do_not_fit_are_refused(policy, tmp_path):
    policy.save(tmp_path)
    with pytest.raises(ft.UsageError, match=r"controls \['lr', 'momentum'\], not \['lr'\]"):
        ft.Policy.load(tmp_path, controls=["lr"])
    with pytest.raises(ft.UsageError, match="metrics"):
        ft.Policy.load(tmp_path, metrics=["bleu"])
    next(tmp_path.glob("*.safetensors")).write_bytes(b"torn")
    with pytest.raises(ft.UsageError, match="damaged"):
        ft.Policy.load(tmp_path)
    description = tmp_path / "model.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"format": 99}))
    with pytest.raises(ft.UsageError, match="newer format"):
        ft.Policy.load(tmp_path)


def test_runs_that_do_not_fit_are_refused(policy):
    with pytest.raises(ft.UsageError, match="controls"):
        policy.plan(ft.Curve(), Setup({"lr": 1, "dropout": 0}, STEPS))
    setup = Setup(policy.start, STEPS)
    with pytest.raises(ft.UsageError, match="bleu"):
        policy.plan(ft.Curve([1], {"bleu": [1]}), setup)
    policy.plan(ft.Curve([1, 2], {"loss": [2, 1]}), setup)  # accuracy may yet come
    with pytest.raises(ft.UsageError, match=r"report \['accuracy'\] too"):
        policy.plan(ft.Curve([1, 50], {"loss": [2, 1]}), setup)


@pytest.mark.parametrize("changes", [False, True])
def test_divergence_has_the_worst_return(changes):
    observed = random_runs().values
    observed[0, -1, 0], observed[1, 1:], observed[2, -1, 0] = 1e30, np.nan, -np.inf
    returns = Rewards.fit(FRAME, observed, changes)(observed).sum(1)
    assert returns[1] == pytest.approx(returns[2])
    assert returns[1] < returns[0] <= returns[3:].min() + 1e-9
    assert returns[3:].argmax() == observed[3:, -1, 0].argmin()


def test_replay_gives_the_actions_that_a_real_run_took(policy):
    study = ft.Study(
        {"lr": ft.Float(1e-3, 10, live=True), "momentum": ft.Float(0, 0.99, live=True)},
        minimize="loss",
        steps=STEPS,
        store=":memory:",
    )
    run = study.ask(policy.start, policy)
    for step in FRAME.ends:
        run.report(loss=run.controls["lr"], accuracy=0.5, step=step)
    trial = study.tell(run)
    played = replay(replace(policy), [trial])
    assert (played.actions != HOLD).any()
    assert FRAME.values(played.levels[0, 1:])[:, 1] == pytest.approx(trial.curve.control("momentum")[1])


def test_cached_and_uncached_logits_agree(policy):
    observed, levels = torch.tensor(random_runs(3).values), np.tile(FRAME.first_levels, (3, 4, 1))
    previous, held, static = policy.inputs(before(observed), levels, slice(None))
    memory = policy.network.encoder.new_memory(3)
    with torch.no_grad():
        stepwise = [policy.network(previous[:, [t]], held[:, [t]], static, memory)[0] for t in range(4)]
        assert torch.allclose(torch.cat(stepwise, 1), policy.network(previous, held, static)[0], atol=1e-5)


def test_practice_inside_a_forecaster_finds_the_known_best_rate():
    data = random_runs(256)
    forecaster = ft.SeriesForecaster.fit(data, layers=1, width=32, heads=2, updates=200, calibration=0)
    policy = with_network(ft.Policy(replace(FRAME, decays=False)), forecaster.encoder)
    trainer = Trainer(policy, ppo.Settings(rate=3e-3, clip=0.2, updates=3, entropy_weight=0.02))
    trainer.practise(forecaster, Rewards.fit(FRAME, data.values, changes=True), batches=30, runs=128, seed=0)
    rates = FRAME.values(simulate(trainer.policy(0.3), forecaster, 64, seed=1).levels)[:, -1, 0]
    assert np.median(rates) == pytest.approx(0.4, rel=0.3)
    assert not policy.network.action_head.weight.any()  # the trainer worked on its own copy
