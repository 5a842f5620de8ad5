import argparse
import shlex
from pathlib import Path

import pytest

import foretune as ft
from foretune.tuning.request import make_request

PARAMS = {
    "lr": "uniform(-1,1)",
    "opt": "choice(sgd,'a b; $(c)')",
    "momentum": "uniform(0,1) if opt=sgd",
    "amp": "flag",
    "layers": "choice([8,4],[2])",
}
CONFIG = {"lr": -1e-5, "opt": "a b; $(c)", "amp": True, "layers": [8, 4]}


def request(command, params=PARAMS, **options):
    return make_request({"command": shlex.split(command), "params": params, "minimize": "loss", **options})


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("--lr {lr} --opt={opt} amp={amp}", "--lr -0.00001 '--opt=a b; $(c)' amp=true"),
        ("{--amp} {--lr} {--layers} {layers}", "--amp --lr -0.00001 --layers 8 4 [8,4]"),
        ("--momentum {momentum} --momentum={momentum} {--momentum} -v m={momentum} x", "-v x"),
        ("--set m={momentum} --set lr={lr}", "--set lr=-0.00001"),
        ("--out {folder}/{trial}-{seed}{momentum} {config}", "--out F/3-7 F/parameters.json"),
        ("{opt} {options}", "'a b; $(c)' --lr -0.00001 --amp --layers 8 4"),
        ("{opt} {layers} {pairs}", "'a b; $(c)' [8,4] lr=-0.00001 amp=true"),
        ("""{{lr}} ${lr} '{"a":{"lr":{lr}}}'""", """{lr} ${lr} '{"a":{"lr":-0.00001}}'"""),
    ],
)
def test_placeholders(command, expected):
    call = request(f"echo {command}").template().for_trial(CONFIG, 3, 7, Path("F"))
    assert call.arguments == ["echo", *shlex.split(expected)]


def test_values_come_back_through_argparse_with_their_types():
    asked = request("echo {options}", PARAMS | {"n": "logint(1,1000)", "tiny": "log(1e-30,1)"})
    parser = argparse.ArgumentParser(argument_default=argparse.SUPPRESS)
    for name, kind in {"lr": float, "opt": str, "momentum": float, "n": int, "tiny": float}.items():
        parser.add_argument(f"--{name}", type=kind)
    parser.add_argument("--amp", action="store_true", default=False)
    parser.add_argument("--layers", type=int, nargs="+")
    for seed in range(50):
        config = asked.space().complete({}, seed)
        arguments = asked.template().for_trial(config, 0, 0, Path("F")).arguments
        assert vars(parser.parse_args(arguments[1:])) == config


def test_pythons_words_stay_as_they_were_typed():
    template = request("echo {a} {b}", {"a": "choice(True,None)", "b": "choice(true,null)"}).template()
    assert template.for_trial({"a": None, "b": None}, 0, 0, Path("F")).arguments == ["echo", "None", "null"]


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("echo {options} --lr={lrr}", "did you mean 'lr'"),
        ("echo {lr}", "never uses the parameter 'opt'"),
        ("echo x{options}", "word of its own"),
        ("sh -c 'echo {opt}' {options}", "as code"),
        ("no-such-program {options}", "no program 'no-such-program'"),
        ("perl absent.pl {options}", "no script absent.pl"),
        ("./train.py {options}", "name its interpreter"),
    ],
)
def test_a_command_that_cannot_work_is_refused(command, named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.py").touch()
    asked = request(command)
    with pytest.raises(ft.UsageError, match=named):
        asked.template().check(asked.space(), Path("F"))
