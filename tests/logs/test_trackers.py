import sqlite3
from contextlib import closing

import numpy as np
import pytest
from torch.utils.tensorboard import SummaryWriter

import foretune as ft


def write_events(folder, values, suffix="", **options):
    with SummaryWriter(folder, filename_suffix=suffix) as writer:
        writer.add_text("notes", "not a scalar")
        for tag, step, value in values:
            writer.add_scalar(tag, value, step, **options)


def test_event_files_of_a_resumed_run_whose_tags_count_differently(tmp_path):
    write_events(
        tmp_path, [("loss", 100, 5), ("acc", 1, 0.5), ("loss", 200, 4), ("acc", 2, 0.25), ("acc", 3, 0)]
    )
    write_events(tmp_path, [("acc", 2, 0.75), ("lr", 300, 0.5), ("loss", 300, 3)], ".b", new_style=True)
    curve = ft.read_log(tmp_path)
    np.testing.assert_equal(curve.series("loss"), ([100, 200, 300], [5, 4, 3]))
    np.testing.assert_equal(curve.series("acc"), ([1, 2], [0.5, 0.75]))
    assert curve.control_names == ["lr"]


def test_an_event_file_that_ends_in_half_a_record(tmp_path):
    write_events(tmp_path, [("loss", step, 1) for step in range(5)])
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-7])
    assert ft.read_log(path).steps.tolist() == [0, 1, 2, 3]


def test_a_folder_holds_runs_of_any_format_among_other_files(tmp_path):
    for split in ("train", "validation"):
        write_events(tmp_path / "keras" / split, [("epoch_loss", 0, 2), ("epoch_loss", 1, 1)])
    (tmp_path / "a.csv").write_text("epoch,loss\n0,2\n1,1\n")
    (tmp_path / "config.json").write_text('{"lr": 0.1, "steps": 100}')
    (tmp_path / "data.csv").write_text("x,y\n1,2\n3,4\n")
    found = {curve.name: curve.metric_names for curve in ft.read_logs(tmp_path)}
    assert found == {"a.csv": ["loss"], "keras": ["train/epoch_loss", "validation/epoch_loss"]}
    with pytest.raises(ft.UsageError, match=r"a\.csv, keras"):
        ft.read_log(tmp_path, run="other")


def test_mlflows_files(tmp_path):
    (tmp_path / "metrics/val").mkdir(parents=True)
    (tmp_path / "meta.yaml").write_text("run_name: a\n")
    (tmp_path / "metrics/val/loss").write_text("1700000000000 2.0 0\n1700000000001 nan 10 data 1a2b\n17000")
    (tmp_path / "metrics/lr").write_text("1700000000000 0.1 0\n")
    for path in (tmp_path, tmp_path / "metrics", tmp_path / "metrics/val/loss"):
        np.testing.assert_equal(ft.read_log(path).series("val/loss"), ([0, 10], [2, np.nan]))
    assert ft.read_log(tmp_path).last("lr") == 0.1


def test_mlflows_database(tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "mlflow.db")) as database:
        database.executescript("""
            CREATE TABLE latest_metrics (key);
            CREATE TABLE runs (run_uuid, name, lifecycle_stage);
            CREATE TABLE metrics (key, value FLOAT, timestamp, run_uuid, step, is_nan);
            INSERT INTO runs VALUES ('1', 'kept', 'active'), ('2', 'gone', 'deleted');
            INSERT INTO metrics VALUES ('loss', 2, 1, '1', 0, 0), ('loss', 0, 2, '1', 1, 1),
                ('loss', 1.7976931348623157e308, 3, '1', 2, 0), ('loss', 5, 1, '2', 0, 0);
        """)
    curve = ft.read_log(path)
    np.testing.assert_equal(curve.series("loss"), ([0, 1, 2], [2, np.nan, np.inf]))
    assert curve.name == "kept"
