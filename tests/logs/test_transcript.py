import pytest

import foretune as ft
from foretune.errors import UsageError
from foretune.logs.transcript import MAX_BYTES

EPOCHS = (1, 2, 3, 4)
LOSSES = [0.875, 0.625, 0.375, 0.125]
OPENING = "Using device cpu, 4 workers\nNamespace(lr=0.01, epochs=20, batch=32, steps=640, loss_scale=2.0)\n"
PLAIN = "".join(
    f"Epoch {epoch}/20 | Train Loss: 1.5 | Val Loss: {loss} | LR: 1e-0{epoch}\n"
    for epoch, loss in zip(EPOCHS, LOSSES, strict=True)
)


def read(tmp_path, text):
    (path := tmp_path / "train.log").write_bytes(text.encode())
    return ft.read_log(path)


def pairs(curve, name):
    return list(zip(*(part.tolist() for part in curve.series(name)), strict=True))


@pytest.mark.parametrize(
    ("form", "name", "unit", "horizon"),
    [
        ("Epoch {0}/20 | Train Loss: 1.5 | Val Loss: {1} | Val Acc: 46.8%\n", "Val Loss", 1, 20),
        ("2027-01-02 14:22:57,284 INFO iter {0}00: valid rmse = {1}\n", "valid rmse", 100, None),
        ("step {0}000/9,000: train loss 1.5, val loss {1}\n", "val loss", 1000, 9000),
        ("Epoch {0}/20\n30/30 [====] - 1s 4ms/step - loss: 1.5 - val_loss: {1}\n", "val_loss", 1, 20),
        ("Epoch {0}/20\n" + "\b" * 70 + "\r30/30 - loss: 1.5 - val_loss: {1}\n", "val_loss", 1, 20),
        ("\r 10%|# | 3/30 [00:01<00:09, 3.0it/s, loss=7]\repoch={0} loss={1}\n", "loss", 1, None),
        ("[train] epoch {0} loss: 1.5\n[valid] epoch {0} loss: {1}\n", "valid loss", 1, None),
        ("{{'loss': '1.5', 'epoch': '{0}'}}\n{{'eval_loss': '{1}', 'epoch': '{0}'}}\n", "eval_loss", 1, None),
        (
            "Epoch [{0}/20], Step [5/10], Loss: 2\nEpoch [{0}/20], Step [10/10], Loss: 1\nval_loss={1}\n",
            "val_loss",
            10,
            200,
        ),
        ("val_loss={1}\n", "val_loss", 1, None),
    ],
)
@pytest.mark.parametrize("opening", ["", OPENING, '{"seed": 0, "epochs": 20}\n'])
def test_usual_ways_of_printing_give_the_curve(tmp_path, form, name, unit, horizon, opening):
    curve = read(tmp_path, opening + "".join(map(form.format, EPOCHS, LOSSES)) + "Saved to out/\n")
    assert pairs(curve, name) == [(epoch * unit, loss) for epoch, loss in zip(EPOCHS, LOSSES, strict=True)]
    assert curve.horizon == horizon


@pytest.mark.parametrize(
    ("form", "training", "held_out"),
    [
        ("epoch {0} | train: loss=1.5 acc=0.5 | val: loss={1} acc=0.6\n", "train loss", "val loss"),
        ("epoch {0} loss 1.5 (train), loss {1} (val)\n", "train loss", "val loss"),
        ("epoch={0} loss=1.5 phase=train\nepoch={0} loss={1} phase=val\n", "train loss", "val loss"),
        ("[{0}]\ttraining's rmse: 1.5\tvalid_1's rmse: {1}\n", "training rmse", "valid rmse"),
        ("Epoch {0}\nloss: 1.5 [64/600]\nTest Error:\n Accuracy: 6.5%, Avg loss: {1}\n", "loss", "Test loss"),
        ("epoch {0} loss 1.5\nEvaluating... loss {1}\n", "loss", "eval loss"),
        ("Validating\nepoch {0} loss 1.5 val_loss {1}\n", "loss", "val_loss"),
        ("loss: 1.5\nval_loss: {1}\nEpoch {0} done\n", "loss", "val_loss"),
        ("Epoch {0} loss: 1.5 val_loss: {1}\nBest so far (val_loss: 0.01)\n", "loss", "val_loss"),
    ],
)
@pytest.mark.parametrize("ending", ["", "Final val_loss: 0.02\n"])
def test_training_and_held_out_values_never_mix(tmp_path, caplog, form, training, held_out, ending):
    curve = read(tmp_path, "".join(map(form.format, EPOCHS, LOSSES)) + ending)
    assert pairs(curve, training) == [(epoch, 1.5) for epoch in EPOCHS]
    assert pairs(curve, held_out) == list(zip(EPOCHS, LOSSES, strict=True))
    assert not caplog.text


def test_the_code_in_a_traceback_is_no_point(tmp_path):
    lines = "".join(map("step {} loss {}\n".format, EPOCHS, LOSSES))
    curve = read(
        tmp_path, lines + 'Traceback (most recent call last):\n  File "t.py", line 3\n    loss = 0.0\n'
    )
    assert curve.series("loss")[1].tolist() == LOSSES


def test_what_cannot_be_told_apart_is_said(tmp_path, caplog):
    read(
        tmp_path,
        "".join(map("epoch {0} loss 1.5\nepoch {0} auf neuen Daten: loss {1}\n".format, EPOCHS, LOSSES)),
    )
    assert "two kinds of line give 'loss'" in caplog.text
    with pytest.raises(UsageError, match="'loss: 0,925' has a decimal comma"):
        read(tmp_path, "Epoch 1 loss: 1,925\nEpoch 2 loss: 1,125\nEpoch 3 loss: 0,925\n")


def test_the_printed_rate_is_the_control(tmp_path):
    assert read(tmp_path, OPENING + PLAIN).control("lr")[1].tolist() == [0.1, 0.01, 0.001, 0.0001]


@pytest.mark.parametrize(
    "text", ["\ufeff" + PLAIN, PLAIN.replace("\n", "\r\n"), PLAIN.rstrip(), PLAIN.replace(" ", "\xa0")]
)
def test_the_way_of_saving_makes_no_difference(tmp_path, text):
    assert read(tmp_path, text) == read(tmp_path, PLAIN)


def test_a_half_written_line_is_left_out(tmp_path, caplog):
    assert read(tmp_path, PLAIN + "Epoch 5/20 | Train Loss: 1.5 | Val Loss: 0.") == read(tmp_path, PLAIN)
    assert read(tmp_path, "val_loss=0.375\nval_loss=0.125\nval_loss=0.1").last("val_loss") == 0.125
    assert "half-written" in caplog.text


def test_a_table_that_names_metrics_in_its_cells_stays_a_table(tmp_path):
    curve = read(tmp_path, "step,score,file\n1,5,val_loss=0.5\n2,6,val_loss=0.4\n")
    assert list(curve.metric_names) == ["score"]


def test_output_beside_a_log_is_no_second_run(tmp_path):
    read(tmp_path, PLAIN)
    (tmp_path / "metrics.csv").write_text("step,loss\n1,0.5\n2,0.4\n")
    assert ft.read_log(tmp_path).name == "metrics.csv"


def test_a_folder_with_no_other_log_gives_its_outputs(tmp_path):
    for name in ("slurm-7.out", "stdout", "train.log"):
        (tmp_path / name).write_text(PLAIN)
    (tmp_path / "config.json").write_text('{"lr": 0.1, "epochs": 20}')
    assert [curve.name for curve in ft.read_logs(tmp_path)] == ["slurm-7.out", "stdout", "train.log"]


def test_output_past_the_limit_is_refused(tmp_path):
    (path := tmp_path / "train.log").write_text(PLAIN * 100)
    with path.open("ab") as file:
        file.truncate(MAX_BYTES + 1)
    with pytest.raises(UsageError, match="up to 64 MB"):
        ft.read_log(path)


@pytest.mark.parametrize(
    ("validation", "steps"),
    [
        ("val step 10 loss 9.5\nval step 20 loss {loss}\n", [100, 200, 300, 400]),
        ("val step 20 loss {loss}\n", [100, 200, 300, 400]),
        ("val step {late} loss {loss}\nval step {late} acc 0.5\n", [70, 170, 270, 370]),
    ],
)
def test_a_count_of_validation_batches_is_not_the_training_step(tmp_path, validation, steps):
    text = "".join(
        f"train step {epoch}00 loss 1.5\n" + validation.format(loss=loss, late=100 * epoch - 30)
        for epoch, loss in zip(EPOCHS, LOSSES, strict=True)
    )
    assert pairs(read(tmp_path, text), "val loss") == list(zip(steps, LOSSES, strict=True))
