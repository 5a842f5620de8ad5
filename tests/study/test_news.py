import logging
import os
import sys

import pytest

import foretune as ft

SPACE = {"x": ft.Float(0, 1)}


def train(run):
    for _ in range(3):
        run.report(loss=run.config["x"])


def search(function=train, **options):
    study = ft.Study(SPACE, minimize="loss", steps=3, store=":memory:", stopper="none", seed=0)
    return study.optimize(function, 3, **options)


@pytest.fixture
def on_terminal(monkeypatch):
    """Calls a function with a real terminal as standard error, and returns the lines that it shows."""

    def call(function):
        screen, device = os.openpty()
        with open(device, "w") as terminal, open(screen) as shown, monkeypatch.context() as patch:
            patch.setattr(sys, "stderr", terminal)
            function()
            print("end", file=terminal, flush=True)
            return list(iter(shown.readline, "end\n"))

    return call


def test_a_terminal_gets_a_line_for_each_trial(on_terminal):
    lines = on_terminal(search)
    assert [line.split(":")[0] for line in lines] == [f"trial {number} complete" for number in range(3)]
    assert [line for line in lines if "the best so far" in line][-1].startswith(
        f"trial {search().best.number}"
    )


def test_a_callback_or_a_quiet_logger_takes_the_lines_away(on_terminal, caplog):
    assert on_terminal(lambda: search(callback=id)) == []
    caplog.set_level(logging.WARNING, "foretune")
    assert on_terminal(search) == []


def test_a_black_box_is_silent(on_terminal):
    assert on_terminal(lambda: ft.Study(SPACE, sampler="random").optimize(lambda run: 1.0, 3)) == []


def test_logging_gets_the_lines_when_it_asks(caplog):
    caplog.set_level(logging.INFO, "foretune")
    search()
    assert sum(" complete: loss=" in message for message in caplog.messages) == 3


def test_a_failure_names_the_line_of_the_users_code(caplog):
    program = {}
    exec(compile("def train(run):\n    return run.config.x\n", "my script.py", "exec"), program)
    search(program["train"])
    assert caplog.messages[-1].endswith("has no attribute 'x' (my script.py, line 2)")


def test_learn_counts_its_runs(on_terminal):
    def descend(run):
        loss = 1.0
        for step in range(1, 11):
            loss *= 1 - run.controls["lr"]
            run.report(loss=loss, step=step)

    space = {"lr": ft.Float(0.01, 0.5, log=True, live=True)}
    options = {"minimize": "loss", "steps": 10, "runs": 8, "store": ":memory:"}
    lines = on_terminal(lambda: ft.learn(descend, space, **options))
    assert [line[:6] for line in lines if "runs are done" in line] == [f"{n} of 8" for n in range(1, 9)]
