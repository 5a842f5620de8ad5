import pytest

import foretune as ft
from foretune.records.trial import Objective, State, Trial
from foretune.tuning import capture
from foretune.tuning.length import common_length
from foretune.tuning.metrics import Aim, Metrics


def follow(*outputs, config=None, counter=None):
    run = ft.Run(config)
    metrics = Metrics(run, Aim([Objective("val_loss")], counter=counter), None, again=False)
    for output in outputs:
        metrics.read(output.encode())
    metrics.finish()
    return run.curve, metrics


@pytest.mark.parametrize(
    ("lines", "steps"),
    [
        ("val_loss=3; val_loss=2", [1, 2]),
        ("steps=1000 batch=32; val_loss=3; val_loss=2", [1, 2]),
        ("step=9 loss=1; epoch=0 val_loss=3; step=19 loss=1; epoch=1 val_loss=2", [0, 1]),
        ("Epoch 1/9; val_loss: 3; Epoch 2/9; val_loss: 2", [1, 2]),
        ("iter 50 loss=1; val_loss=3; iter 100 loss=1; val_loss=2", [50, 100]),
        ("epoch=1 step=50 val_loss=3; epoch=2 step=50 val_loss=2", [50, 100]),
        ("epoch=1 step=50 val_loss=3; epoch=2 step=100 val_loss=2", [50, 100]),
        ("step=1 val_loss=3; step=2 val_loss=2; step=1 val_loss=2; step=2 val_loss=1", [1, 2, 3, 4]),
        ("step=1 val_loss=3; step=2 val_loss=2; step=3 val_loss=3; step=2 val_loss=2", [1, 2, 3, 3]),
        ("epochs=7 val_loss=3; epochs=7 val_loss=2", [1, 2]),
        ("step=nan val_loss=3; step=-1 val_loss=2", [1, 2]),
    ],
)
def test_steps(lines, steps):
    curve, _ = follow(lines.replace("; ", "\n"), config={"epochs": 7})
    assert curve.series("val_loss")[0].tolist() == steps


def test_other_names_join_the_point_that_they_belong_to():
    epoch = "loss=9 lr=0.25\nloss={0} lr=0.75\nval_loss={0}\nval_acc={0}\n"
    curve, _ = follow("seed=1 lr=5\n", *map(epoch.format, (1, 2, 3)), "test_acc=4")
    assert curve.metric_names == ["loss", "val_loss", "val_acc", "test_acc"]
    for name in ("loss", "val_loss", "val_acc"):
        assert [part.tolist() for part in curve.series(name)] == [[1, 2, 3], [1, 2, 3]]
    assert curve.control("lr")[1].tolist() == [0.5] * 3


def test_a_named_counter_wins():
    curve, _ = follow("step=5 tick=2 val_loss=1", counter="tick")
    assert curve.last_step == 2


def test_metrics_are_found_in_a_flood():
    flood = "debug x=1 some words\n" * 20_000
    curve, _ = follow("".join(f"{flood}Epoch {n}\n{flood}val_loss={n}\nacc={n}\n" for n in (4, 8)) + flood)
    assert [part.tolist() for part in curve.series("val_loss")] == [[4, 8], [4, 8]]
    assert curve.last("acc") == 8


def test_a_flood_of_values_is_thinned_and_keeps_its_count_and_its_last():
    bursts = ("".join(f"val_loss={k * 10_500 + n + 1}\n" for n in range(10_500)) for k in range(20))
    curve, _ = follow(*bursts)
    steps, values = curve.series("val_loss")
    assert (steps[-1], len(steps) < 5000) == (210_000, True)
    assert steps.tolist() == values.tolist()


def test_a_flood_of_values_hides_no_final_one(tmp_path):
    metrics = Metrics(ft.Run(), Aim([Objective("loss")], ["size"]), None, again=False)
    metrics.read(b"loss=9\n" * 10_500)
    metrics.read(b"loss=8\n" * 1000 + b"size=3\n" + b"loss=7\n" * 1000 + b"loss=1\nval_loss=2\n")
    assert metrics.result(tmp_path) == {"loss": 1, "size": 3}


def test_endless_names_make_no_endless_points():
    curve, _ = follow("val_loss=1\n", *(f"loss=2 item_{n}=1\n" for n in range(500)))
    assert len(curve) <= 101


def test_a_password_that_is_part_of_a_metric_spoils_nothing(tmp_path):
    stream, lines = capture.Capture(tmp_path / "stdout", ["1234"]), b""
    for data in (b"epoch=1\nval_loss=0.12345", b"\n"):
        stream.waiting += data
        lines += stream.take()
    stream.close()
    assert lines == b"epoch=1\nval_loss=0.12345\n"
    assert b"1234" not in stream.path.read_bytes()


def test_a_name_that_could_mean_either_split_is_refused(tmp_path):
    metrics = Metrics(ft.Run(), Aim([Objective("loss")]), None, again=False)
    metrics.read(b"val loss=0.7 train loss=0.5\n")
    with pytest.raises(ft.UsageError, match="val loss, train loss"):
        metrics.result(tmp_path)


def test_a_progress_bar_is_the_last_resort(tmp_path):
    bar = "50%|#| 1/2 [00:01<00:01, 1.00it/s, val_loss=9]\r"
    assert follow(bar)[1].result(tmp_path) == {"val_loss": 9}
    assert follow("val_loss=1\n", bar)[1].result(tmp_path) == {"val_loss": 1}


@pytest.mark.parametrize(("reports", "steps"), [(True, [10, 20, 30, 40]), (False, [1, 2, 3, 4])])
def test_a_script_that_steers_has_one_source_of_points(reports, steps):
    metrics = Metrics(run := ft.Run(), Aim([Objective("val_loss")]), None, again=False)
    metrics.expect_reports()
    for epoch in range(1, 5):
        metrics.read(b"val_loss=1\n")
        metrics.report(10 * epoch, {"val_loss" if reports else "train_loss": 1}, {})
    assert run.curve.steps.tolist() == steps


def test_a_stream_keeps_its_two_ends_and_no_secret(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(capture, "HEAD_BYTES", 2**20)
    stream, lines = capture.Capture(tmp_path / "stdout", ["hunter2"]), []
    for data in (b"first hunt", b"er2\n", *[b"x" * 2**19] * 20, b" hunter2 val_loss=1"):
        stream.waiting += data
        lines.append(stream.take())
        assert len(stream.waiting) <= 2**21
    lines.append(stream.take(ended=True))
    stream.close()
    kept = (tmp_path / "stdout").read_bytes()
    assert (kept[:15], kept[-20:]) == (b"first *******\nx", b"x ******* val_loss=1")
    assert len(kept) < 2**21 + 100
    assert lines[-1].endswith(b"val_loss=1")
    assert "prints a great deal" in caplog.text


@pytest.mark.parametrize(
    ("ends", "sizes", "length"),
    [
        ([9, 9, 9], [1, 2, 2], 9),
        ([9, 9], [1, 2], None),
        ([9, 9, 30], [1, 1, 2], None),
        ([9] * 3, [1] * 3, None),
    ],
)
def test_the_length_is_known_once_the_complete_runs_show_it(ends, sizes, length):
    trials = [
        Trial(0, State.COMPLETE, {"batch_size": size}, ft.Curve([1, end], {"loss": [2, 1]}), 0)
        for end, size in zip(ends, sizes, strict=True)
    ]
    assert common_length(trials) == length
