import subprocess
import sys

import numpy as np
import pytest

import foretune as ft
from foretune.logs.names import by_interest, companion_of, control_of, is_validation, kind_of


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        ("loss", ["val/box_loss", "ValLoss", "dice_loss", "mean_squared_error", "acc-run - train/nll"]),
        ("accuracy", ["test_acc1", "eval_top5", "metrics/mAP50-95(B)", "mIoU", "eval_rougeL", "val_f1"]),
        ("error", ["top1_err", "validation/wer"]),
        ("perplexity", ["valid_ppl"]),
        (None, ["loss_scale", "grad_norm", "eval_runtime", "a - loss__MIN", "config/loss", "reward"]),
    ],
)
def test_kinds(kind, names):
    assert [kind_of(name) for name in names] == [kind] * len(names)


def test_splits_controls_and_companions():
    assert [is_validation(name) for name in ("eval_loss", "train/loss", "loss")] == [True, False, None]
    controls = ["lr-SGD/pg1", "train/learning_rate", "lr-Adam-weight_decay", "lr_scale", "clr"]
    assert list(map(control_of, controls)) == ["lr", "lr", "weight_decay", None, None]
    names = ["acc", "loss", "test_loss", "val_acc", "val_aux_loss", "val_loss"]
    assert by_interest(names)[0] == "val_loss"
    assert [companion_of(name, names) for name in ("val_loss", "loss", "val_acc")] == [
        "loss",
        "val_loss",
        "acc",
    ]
    assert companion_of("loss", ["loss", "acc"]) is None


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_pool_keeps_the_numbers_and_no_name(tmp_path, suffix):
    metrics = {"eval_acme_loss": [2, None, np.nan], "acme_pid": [7, 7, 7]}
    secret = ft.Curve([0, 5, 9], metrics, {"lr": [1, 2, 3], "acme": [1, 1, 1]}, horizon=20, name="/home/acme")
    other = ft.Curve([1, 2], {"train_accuracy": [0.5, 0.75]})
    path = tmp_path / f"pool{suffix}"
    assert ft.write_pool([secret, ft.Curve(), other], path) == 2
    assert b"acme" not in path.read_bytes()
    first, second = ft.read_logs(path)
    assert first == ft.Curve([0, 5, 9], {"val_loss": [2, None, np.nan]}, {"lr": [1, 2, 3]})
    assert (first.horizon, second.horizon, second) == (20, None, other)


def test_reading_never_loads_torch(tmp_path):
    (path := tmp_path / "log.csv").write_text("step,loss\n1,2\n")
    code = "import sys, foretune; foretune.read_log(sys.argv[1]); assert 'torch' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 0


def test_a_pool_refuses_to_keep_a_metric_that_no_run_has(tmp_path):
    with pytest.raises(ft.UsageError, match="'rewrd' to keep; found: loss, reward"):
        ft.write_pool([ft.Curve([1], {"loss": [1], "reward": [1]})], tmp_path / "pool.csv", keep=["rewrd"])
