"""Damaged logs are read or refused in one line, and random runs come back as they were written."""

import json
import os
import random
from io import BytesIO

import polars as pl
import pytest
from torch.utils.tensorboard import SummaryWriter

import foretune as ft

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", 120))
PIECES = [
    *(bytes([byte]) for byte in b'\n\r\t ,;"{}[]:-.e#\0\xff'),
    *(b"NaN", b"-Infinity", b"1e999", b"9" * 400, b"null", b"true", b"\\ud800", b'""', b"[[]]", b"{}"),
    *(b"step", b"epoch", b"lr", b"run", b"mode", b"val", b"key", b"value", b"horizon", b"^.*$", b"*", b" - "),
]


def seeds(folder):
    records = [
        {
            "mode": "val" if n % 3 == 2 else "train",
            "epoch": n // 3,
            "iter": n % 3,
            "lr": 0.1,
            "data_time": 0.5,
        }
        | {"loss": 1 / (n + 1), "max_epochs": 9}
        for n in range(9)
    ]
    table, long = (
        pl.DataFrame(records),
        pl.DataFrame({"run": "a", "key": "loss", "value": 1.5, "step": [1, 2, 1]}),
    )
    table.write_parquet(parquet := BytesIO())
    with SummaryWriter(folder) as writer:
        for step in range(4):
            writer.add_scalar("loss", 1, step, new_style=step > 1)
    return {
        "csv": table.write_csv().encode(),
        "european": table.write_csv(separator=";", decimal_comma=True).encode(),
        "long": long.write_csv().encode(),
        "wandb": b'"Step","a - loss","a - lr","b - loss"\n"0","1","0.1",""\n"1","2","0.1","3"',
        "lines": table.write_ndjson().encode(),
        "trainer": json.dumps({"log_history": records, "max_steps": 9}, indent=1).encode(),
        "history": json.dumps(table.to_dict(as_series=False)).encode(),
        "mlflow": b"1700000000000 2.0 0\n1700000000001 1.0 10\n",
        "parquet": parquet.getvalue(),
        "events": next(folder.iterdir()).read_bytes(),
    }


def damaged(data, dice):
    for _ in range(dice.randint(1, 4)):
        at, other = dice.randrange(len(data) + 1), dice.randrange(len(data) + 1)
        insert = dice.choice([b"", dice.choice(PIECES), dice.choice(PIECES), data[other : other + 30]])
        data = data[:at] + insert + data[at + dice.choice([0, 0, 1, 1, 3, 8, len(data)]) :]
    return data


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "form", ["csv", "european", "long", "wandb", "lines", "trainer", "history", "mlflow", "parquet", "events"]
)
def test_damage_never_crashes_a_reader(tmp_path, form):
    original, path, refusals = seeds(tmp_path / "events")[form], tmp_path / "log", []
    for number in range(ROUNDS):
        path.write_bytes(damaged(original, random.Random(f"{form} {number}")))
        try:
            assert all(sorted(curve.steps) == list(curve.steps) for curve in ft.read_logs(path))
        except ft.UsageError as error:
            refusals.append(str(error))
    assert not any("\n" in refusal for refusal in refusals)
    assert len(refusals) < ROUNDS or form == "parquet"


@pytest.mark.parametrize("form", ["csv", "ndjson"])
def test_runs_with_random_resumes_match_a_replay(tmp_path, form):
    for seed in range(ROUNDS // 4):
        dice, rows, expected, step = random.Random(seed), [], {}, 0
        for _ in range(60):
            step = dice.randint(1, step - 1) if step > 10 and dice.random() < 0.05 else step + 1
            rows.append({"step": step, "loss": dice.random()})
            expected = {at: value for at, value in expected.items() if at < step} | {step: rows[-1]["loss"]}
        getattr(pl.DataFrame(rows), f"write_{form}")(tmp_path / "log")
        assert dict(zip(*ft.read_log(tmp_path / "log").series("loss"), strict=True)) == expected
