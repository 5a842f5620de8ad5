import json

import numpy as np
import pytest

import foretune as ft
from foretune.logs import open_log


def lines(path, records, tail=""):
    path.write_text("".join(json.dumps(record) + "\n" for record in records) + tail)
    return path


def series(curve, name):
    return tuple(part.tolist() for part in curve.series(name))


def test_lines_with_nan_lists_and_a_half_written_end(tmp_path):
    records = [
        {"train_lr": 0.1, "test_loss": loss, "coco": [0.1, 0.2], "epoch": n}
        for n, loss in enumerate([2, np.nan])
    ]
    log = open_log(lines(tmp_path / "log.txt", records, '{"train_lr": 0.'))
    np.testing.assert_equal(log.curve.series("test_loss"), ([0, 1], [2, np.nan]))
    assert (log.curve.last("coco/1"), log.curve.last("lr")) == (0.2, 0.1)
    assert "line 3" in log.notes[0]


def test_mmcv_validation_rows_take_the_step_of_training_and_give_no_rate(tmp_path):
    records = [{"env_info": "", "config": "runner = dict(type='EpochBasedRunner', max_epochs=12)"}]
    for epoch in (1, 2):
        train = {"mode": "train", "epoch": epoch, "lr": 0.1, "data_time": 0, "loss": 1 / epoch}
        records += [train | {"iter": 50}, train | {"iter": 100}]
        records.append({"mode": "val", "epoch": epoch, "iter": 250, "lr": 0.0, "mIoU": epoch / 4, "loss": 7})
    curve = ft.read_log(lines(tmp_path / "a.log.json", records))
    assert series(curve, "mIoU") == ([100, 200], [0.25, 0.5])
    assert series(curve, "lr") == ([50, 100, 150, 200], [0.1] * 4)
    assert (curve.last("loss"), curve.last("val/loss"), curve.horizon) == (0.5, 7, 1200)


def test_mmengine_validation_rows_count_epochs(tmp_path):
    records = []
    for epoch in (1, 2):
        step = 20 * epoch
        records.append(
            {"base_lr": 1, "lr": 0.1, "data_time": 0, "loss": 1, "epoch": epoch, "iter": step, "step": step}
        )
        records.append({"accuracy/top1": 40 * epoch, "data_time": 0, "step": epoch})
    (tmp_path / "config.py").write_text("train_cfg = dict(by_epoch=True, max_epochs=5)")
    curve = ft.read_log(lines(tmp_path / "scalars.json", records))
    assert series(curve, "accuracy/top1") == ([20, 40], [40, 80])
    assert (curve.last("lr"), curve.horizon) == (0.1, 100)


def test_openmmlab_logs_need_no_timer(tmp_path):
    mmcv, mmengine = [], []
    for epoch in (1, 2):
        mmcv += [{"mode": "train", "epoch": epoch, "iter": n, "lr": 0.1, "loss": 1} for n in (50, 100)]
        mmcv.append({"mode": "val", "epoch": epoch, "iter": 20, "lr": 0.1, "acc": epoch})
        mmengine.append({"lr": 0.1, "loss": 1, "iter": 100 * epoch, "step": 100 * epoch})
        mmengine.append({"acc": epoch, "step": epoch})
    for records in (mmcv, mmengine):
        assert series(ft.read_log(lines(tmp_path / "a.json", records)), "acc") == ([100, 200], [1, 2])


def test_a_configured_rate_of_ray_is_not_taken_for_the_applied_one(tmp_path):
    records = [
        {"loss": 1 / n, "training_iteration": n, "trial_id": "5e1", "config": {"lr": 0.1}} for n in (1, 2)
    ]
    curve = ft.read_log(lines(tmp_path / "result.json", records))
    assert (series(curve, "loss"), curve.control_names, curve.name) == (([1, 2], [1, 0.5]), [], "5e1")


def test_the_trainers_folder_gives_its_latest_checkpoint(tmp_path):
    history = [{"step": n, "epoch": n / 30, "loss": 1 / n, "learning_rate": 1e-3} for n in (10, 20)]
    history.append({"step": 20, "eval_loss": 0.5})
    for step, count in ((9, 1), (20, 3)):
        (folder := tmp_path / f"checkpoint-{step}").mkdir()
        state = {"log_history": history[:count], "max_steps": 90}
        (folder / "trainer_state.json").write_text(json.dumps(state, indent=2))
    curve = ft.read_log(tmp_path)
    assert (series(curve, "eval_loss"), curve.horizon, curve.last("lr")) == (([20], [0.5]), 90, 1e-3)


@pytest.mark.parametrize("last", [0.5, np.nan])
def test_a_large_trainer_state(tmp_path, last):
    history = [{"step": n, "loss": n / 7, "learning_rate": 1} for n in range(25_000)]
    history.append({"step": 25_000, "eval_loss": last})
    (path := tmp_path / "state.json").write_text(json.dumps({"log_history": history, "max_steps": 10**5}))
    curve = ft.read_log(path)
    np.testing.assert_allclose(curve.series("loss")[1], np.arange(25_000) / 7)
    np.testing.assert_equal((curve.series("eval_loss"), curve.horizon), (([25_000], [last]), 10**5))


def test_a_list_for_each_metric_counts_rows(tmp_path):
    (path := tmp_path / "history.json").write_text(json.dumps({"loss": [3, 2], "val_loss": [4, 3]}))
    assert series(ft.read_log(path), "val_loss") == ([1, 2], [4, 3])
