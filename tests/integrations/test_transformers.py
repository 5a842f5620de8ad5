import numpy as np
import pytest
import torch
import transformers

import foretune as ft
from foretune.records.protocols import Setup
from foretune.records.trial import Decision

pytestmark = pytest.mark.filterwarnings("ignore")
STEPS = 12
TEXT = [{"input_ids": row, "labels": row} for row in torch.arange(96).reshape(16, 6) % 11]


class Reactive:
    """A policy whose rate depends on every report so far."""

    base, start, metrics = ft.schedules.Linear(), {"lr": 0.05}, ("val_loss",)

    def plan(self, curve, setup):
        assert not len(curve) or "val_loss" in curve.metric_names
        reports = sum(sum(point.metrics.values()) for point in curve)
        return self.base.plan(curve, Setup({"lr": 0.05 / (1 + reports / 10)}, setup.steps))


def train(callback, folder, resume=None, **options):
    """The rate that the optimiser held in each update, and the trainer."""
    transformers.set_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=11, **sizes))
    options = {"max_steps": STEPS, "eval_strategy": "steps", "eval_steps": 4, "logging_steps": 2} | options
    options = {"learning_rate": 0.01, "save_strategy": "no", "per_device_train_batch_size": 2} | options
    arguments = transformers.TrainingArguments(
        folder, use_cpu=True, report_to=[], disable_tqdm=True, **options
    )
    trainer = transformers.Trainer(
        model, arguments, train_dataset=TEXT, eval_dataset=TEXT[:4], callbacks=[callback]
    )
    trainer.create_optimizer()
    used = []
    trainer.optimizer.register_step_post_hook(lambda each, *_: used.append(each.param_groups[0]["lr"]))
    trainer.train(resume_from_checkpoint=resume)
    return used, trainer


def test_alone_it_steers_and_the_trainers_log_holds_the_applied_rates(tmp_path):
    callback = ft.TransformersCallback()
    used, trainer = train(callback, tmp_path, gradient_accumulation_steps=2)
    trainer.evaluate()
    curve, log = callback.run.curve, trainer.state.log_history
    assert (callback.run.step, callback.run.errors, curve.steps.tolist()) == (STEPS, [], [2, 4, 6, 8, 10, 12])
    assert sorted(curve.metric_names) == ["eval_loss", "train_loss", "val_loss"]
    assert curve.series("train_loss")[1].tolist() == [row["loss"] for row in log if "loss" in row]
    assert curve.series("val_loss")[1].tolist() == [row["eval_loss"] for row in log if "eval_loss" in row][:3]
    assert curve.control("lr")[1] == pytest.approx(np.reshape(used, (6, 2)).mean(1))
    assert [row["learning_rate"] for row in log if "loss" in row] == used[1::2]
    assert [group["weight_decay"] for group in trainer.optimizer.param_groups] == [0, 0]


def test_a_trial_sets_every_control_and_spares_the_norms(tmp_path):
    config = {"lr": 0.037, "weight_decay": 0.2, "dropout": 0.3, "beta1": 0.8}
    study = ft.Study({name: ft.Float(0, 0.9, live=True) for name in config}, minimize="eval_loss")
    run = study.ask(config)
    used, trainer = train(ft.TransformersCallback(run), tmp_path)
    assert used == pytest.approx(0.037 * (1 - np.arange(STEPS) / STEPS))
    assert [group["weight_decay"] for group in trainer.optimizer.param_groups] == [0.2, 0]
    assert trainer.model.model.layers[0].self_attn.attention_dropout == 0.3
    assert run.curve.last("beta1") == 0.8
    assert study.tell(run).value == trainer.state.log_history[-2]["eval_loss"]


@pytest.mark.parametrize("policy", [None, Reactive()])
def test_the_trainers_own_checkpoint_resumes_with_the_same_rates(policy, tmp_path):
    options = {"save_strategy": "steps", "save_steps": 4, "lr_scheduler_type": "cosine", "warmup_steps": 2}
    options |= {} if policy else {"max_steps": 100, "save_steps": 80, "eval_steps": 20, "logging_steps": 10}
    callback, step = ft.TransformersCallback(policy=policy), options["save_steps"]
    expected, _ = train(callback, tmp_path, **options)
    assert callback.run.errors == []
    assert policy or len(callback.run.decisions) > 1
    resumed, _ = train(
        ft.TransformersCallback(policy=policy), tmp_path, str(tmp_path / f"checkpoint-{step}"), **options
    )
    assert resumed == expected[step:]


class PausesOnce:
    def reason_to_stop(self, trial, search):
        return None

    def decide(self, trial, search):
        return Decision("pause", "it can wait") if trial.curve.last_step == 6 else None

    def thaw(self, search):
        return next(((trial.number, "its turn") for trial in search.trials if trial.state == "paused"), None)


def test_a_paused_trial_goes_on_where_it_was(tmp_path):
    def search(stopper):
        calls = []

        def function(run):
            callback = ft.TransformersCallback(run)
            calls.append(train(callback, tmp_path / "out", callback.checkpoint())[0])

        options = {
            "store": tmp_path / "runs.db",
            "name": type(stopper).__name__,
            "seed": 0,
            "stopper": stopper,
        }
        study = ft.Study({"lr": ft.Float(0.01, 0.1, live=True)}, minimize="eval_loss", steps=STEPS, **options)
        study.optimize(function, trials=1)
        assert [path.name for path in (study.folder / "0").iterdir()] == ["checkpoint.safetensors"]
        return calls, study.trials[0]

    (whole,), straight = search("none")
    parts, paused = search(PausesOnce())
    assert parts == [whole[:6], whole[6:]]
    assert (paused.state, paused.value) == ("complete", straight.value)
    assert list((tmp_path / "out").iterdir()) == []


def trial_of(objective, lr=0.01):
    study = ft.Study({"lr": ft.Float(0, 1e30, live=True)}, minimize=objective)
    return study, study.ask({"lr": lr})


def test_a_ruined_run_does_not_pass_for_one_with_no_loss(tmp_path):
    study, run = trial_of("train_loss", 1e30)
    _, trainer = train(ft.TransformersCallback(run), tmp_path, eval_strategy="no")
    assert np.isfinite([row.get("loss", 0) for row in trainer.state.log_history]).all()
    assert study.tell(run).state == "diverged"


def test_under_the_trainers_defaults_a_trial_has_its_last_loss_and_the_evaluation_that_follows(tmp_path):
    study, run = trial_of("eval_loss")
    _, trainer = train(ft.TransformersCallback(run), tmp_path, eval_strategy="no", logging_steps=500)
    expected = trainer.evaluate()["eval_loss"]
    trainer.evaluate(TEXT[4:])
    assert run.curve.series("train_loss")[0].tolist() == [STEPS]
    assert study.tell(run).value == expected


@pytest.mark.parametrize(
    "options",
    [
        {"eval_on_start": True, "eval_steps": 6, "save_strategy": "steps", "save_steps": 4},
        {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True},
        {"save_strategy": "steps", "save_steps": 8, "load_best_model_at_end": True, "warmup_steps": 3},
    ],
)
def test_a_trial_keeps_the_users_checkpoints_and_best_model(options, tmp_path):
    _, plain = train(transformers.TrainerCallback(), tmp_path / "plain", **options)
    callback = ft.TransformersCallback(ft.Run({"lr": 0.01}, live=["lr"], folder=tmp_path / "run"))
    _, trainer = train(callback, tmp_path / "trial", callback.checkpoint(), **options)
    kept = [{path.name for path in (tmp_path / name).iterdir()} for name in ("plain", "trial")]
    assert kept[0] <= kept[1]
    assert trainer.evaluate()["eval_loss"] == plain.evaluate()["eval_loss"]


def test_a_trainer_that_trains_twice_is_steered_twice(tmp_path):
    callback = ft.TransformersCallback(adapt=False)
    used, trainer = train(callback, tmp_path, warmup_steps=2)
    trainer.train()
    assert used[STEPS:] == pytest.approx(used[:STEPS])
    assert callback.run.step == STEPS


def test_mistakes_are_refused_before_training(tmp_path):
    with pytest.raises(ft.UsageError, match="only a trial"):
        ft.TransformersCallback().checkpoint()
    with pytest.raises(ft.UsageError, match="the trial's run"):
        ft.TransformersCallback("eval_loss")
    run = ft.Run({"temperature": 1.0}, live=["temperature"])
    with pytest.raises(ft.UsageError, match=r"temperature.*bound to nothing"):
        train(ft.TransformersCallback(run), tmp_path)
    assert run.step == 0
