import math
from dataclasses import replace

import numpy as np
import pytest
import torch

import foretune as ft
from foretune.learning.budget import divide
from foretune.learning.runs import RealRuns, Request

SPACE = {"lr": ft.Float(1e-3, 3, log=True, live=True)}


def bowl(run, epochs=4):
    """The expected loss of noisy gradient descent on a parabola. It blows up at rates above 2."""
    loss = 1.0
    for epoch in range(epochs):
        for rate in run.plan(np.arange(10 * epoch, 10 * epoch + 10))["lr"]:
            loss = (1 - rate) ** 2 * loss + 0.01 * rate**2
        run.report(val_loss=loss if loss < 50 else math.nan, step=10 * epoch + 10)


def learn(train=bowl, space=SPACE, **options):
    return ft.learn(
        train, space, **{"minimize": "val_loss", "steps": 40, "runs": 8, "method": "ppo"} | options
    )


def outcomes(learned):
    return [(t.tags, t.config, t.seed, t.curve) for t in learned.study.trials if t.state != "interrupted"]


@pytest.mark.parametrize("method", ["simple", "ppo"])
@pytest.mark.parametrize("paper", [False, True])
def test_every_budget_is_spent_exactly(method, paper):
    for runs in [*range(8, 300), 512, 11_520]:
        for spent in [1] if paper else [0, 8, runs - 3, runs - 1, runs]:
            budget = divide(runs, method, paper, spent)
            assert sum([budget.search, *budget.ppo, *budget.rounds, 2 * budget.final]) == runs - spent
            assert min([*budget.ppo, *budget.rounds[1:], 1]) >= 1


def test_the_example_of_a_users_own_function(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    space = {
        "lr": ft.Float(1e-3, 1, log=True, live=True),
        "weight_decay": ft.Float(0, 0.1, live=True),
        "width": ft.Int(2, 16, log=True),
        "optimizer": ft.Choice(["sgd", "adamw"]),
        "momentum": ft.Float(0.5, 0.9, when={"optimizer": "sgd"}),
    }
    inputs, calls = torch.linspace(-1, 1, 16)[:, None], []

    def fit(config, attach):
        model = torch.nn.Sequential(
            torch.nn.Linear(1, config["width"]), torch.nn.Tanh(), torch.nn.Linear(config["width"], 1)
        )
        kind = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[config["optimizer"]]
        optimizer = kind(
            model.parameters(), **{k: config[k] for k in ("lr", "weight_decay", "momentum") if k in config}
        )
        run = attach(optimizer)
        for _ in range(3):
            for _ in range(5):
                optimizer.zero_grad()
                (loss := (model(inputs) - inputs**2).square().mean()).backward()
                optimizer.step()
            run.report(val_loss=loss)
        return run

    def train(run):
        calls.append(torch.manual_seed(run.seed))
        fit(run.config, run.bind)

    learned = ft.learn(train, space, minimize="val_loss", steps=15, runs=8, seed=0)
    assert len(calls) == sum(learned.spent.values()) == 8
    assert learned.store in caplog.text
    assert ft.Space(space).check(learned.config) == learned.config
    assert learned.forecaster.control_names == ("lr", "weight_decay")

    learned.policy.save("policy")
    decider = learned.final[learned.picked][0]
    torch.manual_seed(decider.seed)
    steered = fit(
        learned.config, lambda optimizer: ft.steer(optimizer, steps=15, policy="policy", seed=decider.seed)
    )
    assert steered.curve.last("val_loss") == pytest.approx(decider.value)


def test_the_answer_is_good_and_bad_runs_are_only_data(tmp_path):
    def train(run):
        if run.config["lr"] < 0.1:
            raise MemoryError
        bowl(run)

    learned = learn(
        train,
        {"lr": ft.Float(1e-3, 1000, log=True, live=True)},
        runs=40,
        method="simple",
        store=tmp_path / "a.db",
    )
    assert {trial.state for trial in learned.study.trials} == {"complete", "diverged", "failed"}
    assert learned.final[learned.picked][0].value < 0.001
    assert len({tuple(trial.seed for trial in trials) for trials in learned.final.values()}) == 1


def test_ppo_on_real_runs_finds_a_known_optimum():
    def train(run):
        for step in (1, 2):
            run.report(score=-abs(math.log(run.controls["lr"] / 0.4)), step=step)

    learned = learn(
        train,
        minimize=None,
        maximize="score",
        steps=2,
        runs=256,
        paper=True,
        start={"lr": 0.1},
        store=":memory:",
    )
    assert learned.policy.export()["lr"] == pytest.approx([0.2, 0.4])
    assert learned.policy.base is None


@pytest.mark.parametrize(("method", "paper", "stop"), [("simple", False, 6), ("ppo", True, 7)])
def test_ctrl_c_loses_nothing_and_changes_nothing(tmp_path, method, paper, stop):
    calls = []

    def train(run):
        calls.append(run)
        if len(calls) == stop + 1:
            raise KeyboardInterrupt
        bowl(run)

    options = {"runs": 10, "method": method, "paper": paper}
    with pytest.raises(KeyboardInterrupt):
        learn(train, store=tmp_path / "a.db", **options)
    resumed = learn(train, store=tmp_path / "a.db", **options)
    assert len(calls) == 11
    assert outcomes(resumed) == outcomes(learn(store=tmp_path / "b.db", **options))
    runs = 12 if paper else 9
    with pytest.raises(ft.UsageError, match=f"runs=10, not {runs}"):
        learn(store=tmp_path / "a.db", **options | {"runs": runs})


@pytest.mark.parametrize(
    ("train", "complaint"),
    [
        (lambda run: run.report(val_loss=1, step=40), r"never applied \['lr'\]"),
        (lambda run: run.controls["lr"], "did not report 'val_loss'"),
        (lambda run: run.report(loss=1, step=40), "'loss'"),
        (lambda run: bowl(run, epochs=2), "steps=40"),
        (lambda run: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_function_is_named_early_and_can_be_mended(tmp_path, train, complaint):
    with pytest.raises(ft.UsageError, match=complaint):
        learn(train, store=tmp_path / "a.db")
    assert math.isfinite(learn(store=tmp_path / "a.db").final["learned policy"][0].value)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"runs": 7}, "8 or more"),
        ({"maximize": "accuracy"}, "one reported metric"),
        ({"minimize": None}, "one reported metric"),
        ({"method": "dqn"}, "simple, ppo"),
        ({"space": {"lr": ft.Float(0, 1)}}, "live=True"),
        ({"start": {"lr": 0.1}}, "paper=True"),
        ({"paper": True, "start": {"rate": 0.1}}, "rate"),
        ({"earlier": 3}, "studies, stores, logs or curves"),
        ({"earlier": ft.Curve([1], {"loss": [1]})}, "has a result for 'val_loss'"),
        ({"earlier": "absent.db"}, "absent.db"),
        ({"earlier": [], "paper": True}, "default recipe"),
        ({"train": None}, "training function"),
    ],
)
def test_bad_arguments_are_refused_before_a_file_is_made(tmp_path, options, complaint):
    with pytest.raises(ft.UsageError, match=complaint):
        learn(store=tmp_path / "a.db", **options)
    assert not list(tmp_path.iterdir())


def test_a_rate_on_a_grid_stays_on_it():
    def train(run):
        run.report(val_loss=abs(run.controls["lr"] - 2), step=1)

    learned = learn(train, {"lr": ft.Int(1, 3, live=True)}, steps=1, store=":memory:")
    assert learned.config == {"lr": 2}


def test_workers_run_each_policy_as_this_process_does():
    def train(run):
        run.report(val_loss=run.controls["lr"], step=20)
        run.report(val_loss=run.controls["lr"], step=40)

    study = ft.Study(SPACE, minimize="val_loss", steps=40, store=":memory:")
    policy = learn(train, store=":memory:").candidates["learned policy"]
    requests = [Request(policy.start, replace(policy, temperature=3), seed) for seed in range(3)]
    here, there = (RealRuns(study, train, workers=count).get(f"on {count}", requests) for count in (1, 2))
    assert [trial.curve for trial in here] == [trial.curve for trial in there]
    assert len({trial.value for trial in there}) > 1


def test_a_whole_batch_of_failures_does_not_end_the_search():
    def train(run):
        if getattr(run.schedule, "temperature", 0):  # every run of the learned policy
            raise FloatingPointError
        bowl(run)

    learned = learn(train, runs=36, store=":memory:")
    assert learned.spent["PPO batch 1"] + learned.spent["PPO batch 2"] > 5
    assert learned.picked == "best plain schedule"


@pytest.mark.parametrize("breaks_at", [8, 32])
def test_a_function_that_breaks_midway_keeps_its_budget(tmp_path, breaks_at):
    calls = []

    def breaking(run):
        calls.append(run.number)
        if len(calls) > breaks_at:
            raise OSError("the disk is full")
        bowl(run)

    # With 32 calls made, only the final race is left.
    with pytest.raises(ft.UsageError, match="the disk is full"):
        learn(breaking, runs=32 if breaks_at == 8 else 34, store=tmp_path / "a.db")
    assert len(calls) <= breaks_at + 9
    learned = learn(runs=32 if breaks_at == 8 else 34, store=tmp_path / "a.db")
    assert all(trial.state == "complete" for trial in learned.final["best plain schedule"])


def test_a_search_in_which_all_diverged_begins_again(tmp_path):
    with pytest.raises(ft.UsageError, match="diverged or failed"):
        learn(
            lambda run: run.report(val_loss=run.controls["lr"] * math.nan, step=10), store=tmp_path / "a.db"
        )
    assert sum(learn(store=tmp_path / "a.db").spent.values()) == 8


def test_the_last_report_counts_and_not_the_returned_number():
    assert learn(lambda run: bowl(run) or 3.0, store=":memory:").config == learn(store=":memory:").config
