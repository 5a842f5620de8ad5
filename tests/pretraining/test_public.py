import json

import numpy as np
import polars as pl
import pytest
import torch

from pretraining import algoperf_rates, public


@pytest.mark.parametrize(
    "task",
    [
        "llama/slimpajama_chunk1-llama_norm-24x768",
        "multipowerlaw/25M",
        "taskset/imdb_patch32_GRU64_avg_bs128",
        "taskset/imdb_patch32_IRNN64_relu_last_bs128",
        "deepobs/cifar100_allcnnc",
        "deepobs/fmnist_2c2d",
        "deepobs/tolstoi_char_rnn",
        "algoperf/wmt_glu_tanh",
        "algoperf/ogbg_gelu",
    ],
)
def test_the_test_only_tasks_are_never_trainable(task):
    assert public.split_of(task) == "test"


def test_thinning_keeps_single_measurements_the_summed_rate_and_the_parent(tmp_path):
    rng, steps = np.random.default_rng(0), np.arange(0, 50_001, 50)
    losses = rng.uniform(3, 4, len(steps))
    rows = pl.DataFrame(
        {"step": steps, "lr": rng.random(len(steps)), "train_loss": losses, "val_loss": losses}
    )
    (folder := tmp_path / "llama_schedules").mkdir()
    pl.concat([rows.with_columns(run=run) for run in (4, 5, 6)]).write_parquet(folder / "curves.parquet")
    runs = {"run": [4, 5, 6], "dataset": ["slimpajama", "web", "web"], "parent_run": [None, 6, None]}
    pl.DataFrame(runs).with_columns(
        model=0, n_layer=1, n_embd=8, weight_decay=0.1, own_first_step=500
    ).write_csv(folder / "runs.csv")

    branch, trunk = public.load(tmp_path, "train", "llama")
    assert (branch.parent, branch.branch_step, trunk.parent) == (1, 500, None)
    kept, values = branch.curve.series("val_loss")
    assert len(kept) <= 258
    assert kept[-1] == 50_000
    assert np.array_equal(values, losses[kept // 50])
    whole = public.load(tmp_path, "train", "llama", thin=False)[0].curve
    thinned_sum, whole_sum = (
        curve.control("lr")[1][1:] @ np.diff(curve.steps) for curve in (branch.curve, whole)
    )
    assert thinned_sum == pytest.approx(whole_sum)


def test_multipowerlaw_gets_its_unlogged_warm_up(tmp_path):
    (folder := tmp_path / "multipowerlaw/csv_25").mkdir(parents=True)
    (folder / "constant.csv").write_text("step,lr,loss\n2160,0.0003,4\n2288,0.0003,3.9\n")
    assert public.load(tmp_path, "train", "multipowerlaw") == []
    curve = public.load(tmp_path, "test", "multipowerlaw")[0].curve
    assert curve.series("val_loss")[0].tolist() == [2160, 2288]
    assert curve.control("lr")[1][1:] @ np.diff(curve.steps) == pytest.approx(3e-4 * (1080 + 128))


def test_rebuilt_rates_are_those_of_pytorchs_schedulers():
    settings = {
        "learning_rate": 0.5,
        "weight_decay": 0.1,
        "warmup_factor": 0.1,
        "step_hint_factor": 1000 / 10_666,
    }
    run = {
        "submission": "shampoo_submission",
        "ruleset": "external_tuning",
        "hparams_json": json.dumps(settings),
    }
    optimizer, schedulers = torch.optim.SGD([torch.zeros(1)], lr=0.5), torch.optim.lr_scheduler
    parts = [
        schedulers.LinearLR(optimizer, 1e-10, total_iters=100),
        schedulers.CosineAnnealingLR(optimizer, 900),
    ]
    scheduler, rates = schedulers.SequentialLR(optimizer, parts, [100]), []
    for _ in range(1400):
        optimizer.step()
        scheduler.step()
        rates.append(scheduler.get_last_lr()[0])

    steps = np.arange(50, 1401, 50)
    rebuilt = algoperf_rates.controls(run | {"workload": "criteo1tb_jax"}, steps)["lr"]
    np.testing.assert_allclose(rebuilt, np.reshape(rates, (-1, 50)).mean(1), atol=1e-6)
    assert algoperf_rates.controls(run | {"workload": "wmt_jax"}, steps) == {}
