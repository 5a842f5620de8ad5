import gzip
import json

import numpy as np
import polars as pl
import pytest

import foretune as ft
from foretune.logs.content import MAX_BYTES

PLAIN = "step,lr,val_loss\n" + "".join(f"{1000 * n},0.00{9 - n},{2.625 - n / 4}\n" for n in range(8))


def read(tmp_path, content, name="log.csv"):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return ft.read_log(path)


def pairs(curve, name):
    return list(zip(*(part.tolist() for part in curve.series(name)), strict=True))


def test_a_plain_table_gives_metrics_and_the_rate(tmp_path):
    curve = read(tmp_path, PLAIN)
    assert pairs(curve, "val_loss") == [(1000 * n, 2.625 - n / 4) for n in range(8)]
    assert curve.control("lr")[1][[0, -1]].tolist() == [0.009, 0.002]
    assert (curve.horizon, curve.name) == (None, "log.csv")


RESPELT = {
    "semicolons and decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "points between thousands": PLAIN.replace(",", ";").replace(".", ",").replace("000;", ".000;"),
    "quoted decimal commas": "".join(
        ",".join(f'"{cell.replace(".", ",")}"' for cell in line.split(",")) + "\n" for line in PLAIN.split()
    ),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", " "),
    "padding": PLAIN.replace(",", "  ,   "),
    "byte-order mark": "\ufeff" + PLAIN,
    "windows": PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "title": 'Run 7, a 3" model, of today, by us\n\n' + PLAIN,
    "padded title": "My run,,\n" + PLAIN,
    "title with numbers": "My run,,\nseed,7,\n" + PLAIN,
    "columns in another order after a resume": PLAIN.split("6000")[0]
    + "val_loss,step,lr\n1.125,6000,0.003\n0.875,7000,0.002\n",
    "units row": PLAIN.replace("val_loss\n", "val_loss\n-,per step,nats\n"),
    "blank rows": "\n" + PLAIN.replace("\n", "\n\n,,\n"),
    "comments": "# settings: a, 1\n" + PLAIN.replace("3000", "# resumed\n3000"),
    "repeated header": PLAIN.replace("3000", "step,lr,val_loss\n3000"),
    "totals": PLAIN + "Mean,0.005,1.75\n",
    "no last line break": PLAIN.rstrip(),
    "cut between cells": PLAIN + "8000,0.0",
    "cut after a comma": PLAIN + "8000,0.001,",
    "cut inside the last cell": PLAIN + "8000,0.001,0.6",
    "newest first": "\n".join([PLAIN.split()[0], *PLAIN.split()[:0:-1], ""]),
    "tensors": PLAIN.replace(",2.625", ",\"tensor(2.625, device='cuda:0')\"").replace("0.009", "[0.009]"),
}


@pytest.mark.parametrize("spelling", RESPELT)
def test_other_spellings_give_the_same_curve(tmp_path, spelling):
    assert read(tmp_path, RESPELT[spelling]) == read(tmp_path, PLAIN)


def test_any_letter_case_and_values_that_are_not_finite(tmp_path):
    curve = read(tmp_path, "EPOCH,Learning Rate,Loss\n1,1,NaN\n2,1,INF\n3,1,-Infinity\n4,1,NA\n5,1,nan\n")
    steps, values = curve.series("Loss")
    assert steps.tolist() == [1, 2, 3, 5]
    np.testing.assert_equal(values, [np.nan, np.inf, -np.inf, np.nan])
    assert pairs(curve, "Learning Rate") == pairs(curve, "lr")


def test_a_cell_of_words_is_left_out_and_reported(tmp_path, caplog):
    assert len(read(tmp_path, PLAIN.replace("2.375", "oops")).series("val_loss")[0]) == 7
    assert "'oops'" in caplog.text


def test_lightning_rows_merge_and_momentum_is_not_the_rate(tmp_path):
    curve = read(
        tmp_path,
        "epoch,lr-Adam-momentum,lr-Adam,step,test_loss,train_loss,val_loss\n"
        ",0.9,0.01,0,,,\n0,,,9,,,2\n0,,,9,,3,\n1,,,19,,,1\n1,,,19,,2,\n0,,,0,5,,\n",
    )
    assert curve.steps.tolist() == [0, 9, 19]
    assert pairs(curve, "val_loss") == [(9, 2), (19, 1)]  # the test at step 0 is no restart
    assert (curve.last("lr"), curve.last("momentum"), curve.last("lr-Adam")) == (0.01, 0.9, 0.01)


def test_a_resume_supersedes_every_metric_past_its_checkpoint(tmp_path):
    curve = read(tmp_path, "step,loss,val_loss\n1,9,\n2,8,8\n3,7,\n4,6,6\n5,5,\n3,70,\n")
    assert pairs(curve, "loss") == [(1, 9), (2, 8), (3, 70)]
    assert pairs(curve, "val_loss") == [(2, 8)]


def test_the_column_of_steps_answers_to_its_name(tmp_path):
    curve = read(tmp_path, "Step,epoch,loss\n10,0,3\n20,1,2\n")
    assert (pairs(curve, "Step"), pairs(curve, "epoch")) == ([(10, 10), (20, 20)], [(10, 0), (20, 1)])


@pytest.mark.parametrize("later", [1, 20])
def test_a_resumed_run_may_log_more_columns(tmp_path, later):
    added = "".join(f"{n},0.5,{n}\n" for n in range(3, 3 + later))
    curve = read(tmp_path, f"step,loss\n1,1\n2,2\nstep,acc,loss\n{added}30,0.")
    assert pairs(curve, "loss") == [(n, n) for n in range(1, 3 + later)]
    assert pairs(curve, "acc") == [(n, 0.5) for n in range(3, 3 + later)]


@pytest.mark.parametrize("cut", ["1.", "1.2345", "1.2345e-0"])
def test_a_number_cut_before_its_exponent_is_no_measurement(tmp_path, cut):
    assert read(tmp_path, f"step,loss,lr\n1,3,0.001\n2,2,2.5e-05\n3,1,{cut}").last_step == 2


def test_epochs_that_start_over_add_up_only_if_the_loss_goes_on(tmp_path, caplog):
    first = "epoch,loss\n0,3\n1,2\n2,1.5\n3,1.3\n"
    assert pairs(read(tmp_path, first + "0,2.9\n1,2.1\n"), "loss") == [(0, 2.9), (1, 2.1)]
    assert pairs(read(tmp_path, first + "0,1.2\n1,1.1\n"), "loss")[3:] == [(3, 1.3), (4, 1.2), (5, 1.1)]
    assert "added up" in caplog.text


def test_a_counter_that_starts_again_each_epoch_adds_up(tmp_path):
    rows = "".join(f"{epoch},{step},{10 * epoch + step}\n" for epoch in range(3) for step in range(10))
    assert pairs(read(tmp_path, "epoch,step,loss\n" + rows), "loss") == [(n, n) for n in range(30)]


def test_ultralytics_gives_the_rate_of_the_weights_and_its_horizon(tmp_path):
    (tmp_path / "args.yaml").write_text("task: detect\nepochs: 50\nwarmup_epochs: 3\n")
    rows = (
        "  epoch, val/box_loss, lr/pg0, lr/pg1\n 1, 2, 0.07, 0.003\n 2, 1.5, 0.04, 0.006\n 3, 1, 0.01, 0.01\n"
    )
    curve = read(tmp_path, rows, "results.csv")
    assert pairs(curve, "lr") == pairs(curve, "lr/pg1") == [(1, 0.003), (2, 0.006), (3, 0.01)]
    assert curve.horizon == 50


def test_runs_side_by_side_keep_their_names_and_can_be_picked(tmp_path):
    rows = '"Step","a - b - loss","a - b - loss__MIN","c - loss","c - lr"\n0,3,3,"",0.1\n"1",2,2,5,"0.1"\n'
    whole = read(tmp_path, rows)
    assert pairs(whole, "a - b - loss") == [(0, 3), (1, 2)]
    assert not whole.control_names
    first, second = ft.read_logs(tmp_path / "log.csv")
    assert (first.name, first.metric_names, second.last("lr")) == ("a - b", ["loss"], 0.1)
    assert ft.read_log(tmp_path / "log.csv", run="c") == second


def test_runs_in_a_column_must_be_picked(tmp_path):
    with pytest.raises(ft.UsageError, match=r"2 runs.*a, b"):
        read(tmp_path, "run_id,key,value,step\na,loss,3,0\nb,loss,4,0\na,loss,2,1\na,lr,0.1,1\n")
    curve = ft.read_log(tmp_path / "log.csv", run="a")
    assert (pairs(curve, "loss"), curve.control_names) == ([(0, 3), (1, 2)], ["lr"])


def test_parquet_with_an_index_that_pandas_keeps_in_the_metadata(tmp_path):
    index = {"index_columns": [{"kind": "range", "name": "step", "start": 100, "stop": 400, "step": 100}]}
    pl.DataFrame({"loss": [3, None, 1]}).write_parquet(
        tmp_path / "[a]", metadata={"pandas": json.dumps(index)}
    )
    assert pairs(ft.read_log(tmp_path / "[a]"), "loss") == [(100, 3), (300, 1)]


@pytest.mark.parametrize("form", ["csv", "ndjson", "parquet"])
@pytest.mark.parametrize("ending", [b"", b"cut"])
def test_large_files_agree_with_polars(tmp_path, form, ending):
    count = 150_000
    table = pl.DataFrame({"step": np.arange(count), "loss": np.random.default_rng(0).random(count)})
    table = table.with_columns(
        val_loss=pl.when(pl.col("step") == count // 2).then(pl.col("loss")), a=pl.col("loss")
    )
    getattr(table, f"write_{form}")(path := tmp_path / "[big]*")
    data = path.read_bytes().replace(b'"val_loss":null,', b"")  # a key that no sample of lines would show
    cut = bool(ending) and form != "parquet"
    path.write_bytes(data[:-25] if cut else data)
    curve = ft.read_log(path)
    np.testing.assert_array_equal(curve.series("loss")[1], table["loss"][: count - cut])
    assert curve.series("val_loss")[0].tolist() == [count // 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \n\n", "empty"),
        (bytes(range(256)) * 9, "binary"),
        (gzip.compress(PLAIN.encode(), mtime=0), "binary"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
        (b"step,loss\n", "no rows of numbers"),
        (b"Dear reader,\nthis is a letter.\n", "no rows of numbers"),
        (b"1,2\n3,4\n", "column names"),
        (b"PAR1 and no more", "damaged"),
        (b'{\n "log_history": [{"step": 1', "still being written"),
    ],
)
def test_what_is_no_log_gets_one_line(tmp_path, content, cause):
    with pytest.raises(ft.UsageError, match=cause) as refusal:
        read(tmp_path, content)
    assert "\n" not in str(refusal.value)
    assert "log.csv" in str(refusal.value)


def test_limits_are_checked_before_reading(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(ft.UsageError, match="limit of 512 MB"):
        ft.read_log(tmp_path / "huge.csv")
    with pytest.raises(ft.UsageError, match="limit"):
        read(tmp_path, "".join(f'{{"step": {n}, "key{n}": 1}}\n' for n in range(20_000)))
