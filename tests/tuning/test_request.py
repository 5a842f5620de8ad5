import pytest

import foretune as ft
from foretune.tuning.request import make_request

FILE = """command = "echo 'a b' {options}"
minimize = "val_loss"
trials = 40
trial-time = "1.5m"
store = "runs.db"
limits = ["latency <= 20", "latency > 1"]
constraints = ["model.width % 2 == 0"]

[params]
lr = "log(1e-5, 1)"
optimizer = ["sgd", "adamw"]
momentum = { uniform = [0.5, 0.99], when = { optimizer = "sgd" } }
model.width = { int = [32, 512], log = true }
model.bias = { flag = true }
"""


@pytest.mark.parametrize("saved", [FILE, "\ufeff" + FILE.replace("\n", "\r\n")])
def test_a_file_reads_as_python_and_options_win(tmp_path, saved):
    (tmp_path / "t.toml").write_bytes(saved.encode())
    request = make_request({"trials": 5, "params": {"lr": "log(1e-3,1)"}}, tmp_path / "t.toml")
    assert request.space() == ft.Space(
        {
            "lr": ft.Float(1e-3, 1, log=True),
            "optimizer": ft.Choice(["sgd", "adamw"]),
            "momentum": ft.Float(0.5, 0.99, when={"optimizer": "sgd"}),
            "model.width": ft.Int(32, 512, log=True),
            "model.bias": ft.Choice([False, True]),
        }
    )
    assert not request.space().allows({"model.width": 33})
    assert (request.command, request.trials, request.trial_time) == (["echo", "a b", "{options}"], 5, 90)
    assert (request.store, request.home) == (str(tmp_path / "runs.db"), tmp_path)
    assert request.limit_ranges() == {"latency": (1, 20)}


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("trials", "trails", "no key 'trails'; did you mean 'trials'"),
        ("40", '"40"', "trials takes a whole number"),
        ("40", "true", "trials takes a whole number"),
        ("40", "-1", "0 or more"),
        ("40", "", "line 3"),
        ("1.5m", "soon", "takes a time"),
        ("{options}", "{options} | tee x", "no shell"),
        ("[params]", "[params]\nworkers = 4", "move it above"),
        ("log = true", "lgo = true", "'model.width'.*did you mean 'log'"),
        ("uniform =", "unifrom =", "'momentum'.*unifrom"),
        ('"sgd" }', '"adam" }', "'momentum'.*'adam'"),
    ],
)
def test_a_mistake_in_a_file_is_named(tmp_path, old, new, named):
    (tmp_path / "t.toml").write_text(FILE.replace(old, new))
    with pytest.raises(ft.UsageError, match=named):
        make_request({}, tmp_path / "t.toml").space()
