import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foretune.logs.printed import plain_lines, read_line

BAR = " 40%|████      | 4/10 [00:01<00:02,  3.10it/s, val_loss=9.9]"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"step": 3, "val_loss": 0.5, "note": "x=1", "ok": true}', {"step": 3, "val_loss": 0.5}),
        ('12:00:01 INFO {"val": {"loss": 1e-3}} epoch=2', {"val/loss": 0.001, "epoch": 2}),
        ("{'eval_loss': '0.25', 'epoch': '1.5'}", {"eval_loss": 0.25, "epoch": 1.5}),
        ("{'a': np.float64(0.5), 'b': tensor(2., grad_fn=<X>), 'c': None}", {"a": 0.5, "b": 2}),
        ("step=1,000 val_loss=-1.5E-2, acc = 91.5%", {"step": 1000, "val_loss": -0.015, "acc": 91.5}),
        ("a=1,b=2;val/loss=.5 val_loss=inf", {"a": 1, "b": 2, "val/loss": 0.5, "val_loss": math.inf}),
        ("Epoch [3/10], Step [100/600], Loss: 0.25", {"Epoch": 3, "Step": 100, "Loss": 0.25}),
        ("step 250: train loss 2.5, val loss 2.75", {"step": 250, "train loss": 2.5, "val_loss": 2.75}),
        ("Epoch 2 | Val Loss: 0.5.", {"Epoch": 2, "val_loss": 0.5}),
        ("9/9 ━━━━ 1s 5ms/step - loss: 0.5 - val_loss: 0.75", {"loss": 0.5, "val_loss": 0.75}),
        ("INFO:root:val_loss=0.5 lr=[0.1]", {"val_loss": 0.5, "lr": 0.1}),
        ("Test set: Average loss: 0.5", {"Average loss": 0.5}),
        ("....val_loss=0.5", {"val_loss": 0.5}),
        ("best val_loss=0.5 my_val_loss=1", {"best val_loss": 0.5, "my_val_loss": 1}),
        ("val_loss=0.4 (prev val_loss=0.5)", {"val_loss": 0.4, "prev val_loss": 0.5}),
        ("metrics/mAP50(B)=0.5 old/metrics/mAP50(B)=0.1", {"metrics/mAP50(B)": 0.5}),
        ("best val loss: 0.5", {"best val_loss": 0.5}),
        ("v=1.2.3 t=12:30 d=2024-01-02 mode=info took=3s val_loss=0,53 id=1e5x", {}),
        ("computing val_loss 100 times", {}),
        (BAR, {}),
        (BAR + "val_loss=0.5", {"val_loss": 0.5}),
    ],
)
def test_a_line_states(line, expected):
    assert read_line(line, ["val_loss", "Average loss", "metrics/mAP50(B)"])[0] == expected


def test_a_bar_and_a_record_only_hint():
    assert read_line(BAR)[1] == {"val_loss": 9.9}
    assert read_line("val_loss=0.5: 100%|█| 2/2 [00:01<00:00, 2.00it/s]") == ({}, {"val_loss": 0.5})
    assert read_line('  "val_loss": 0.5,') == ({}, {"val_loss": 0.5})
    assert read_line("Best val_loss: 0.5")[1] == {"val_loss": 0.5}


def test_colours_and_redrawn_lines():
    output = b"\x1b]0;title\x07old\r\x1b[2K\x1b[1;32mval_loss\x1b(B\x1b[m=\x1b[36m0.5\x1b[0m\r\n\xff"
    assert plain_lines(output) == ["old", "val_loss=0.5", "\ufffd"]


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.floats())
def test_any_float_comes_back_exactly(value):
    record = {"val_loss": value}
    for line in (json.dumps(record), str(record), f"val_loss={value}", f"val_loss: {value:.17e} |"):
        assert repr(read_line(line)[0]["val_loss"]) == repr(value)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.text("{}[]'\":=, .-e019lossbtva\x1b\r", max_size=40))
def test_no_output_raises(text):
    for line in plain_lines(text.encode()):
        assert all(type(value) is float for value in read_line(line, ["val loss"])[0].values())
