import importlib.util
import math
import os
import signal
import uuid
from contextlib import ExitStack

import pytest

import foretune as ft
from benchmarks.services import postgresql


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Data that the tasks make goes to a scratch folder, never to the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FORETUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c_interrupts():
    """A shell starts a background job with Ctrl-C ignored, and some tests send it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def require():
    """Takes what a machine lacks for a test, or None. It skips the test, except in CI, where that fails."""

    def check(obstacle):
        if obstacle:
            (pytest.fail if os.environ.get("FORETUNE_TEST_SERVICES") == "required" else pytest.skip)(obstacle)

    return check


@pytest.fixture(scope="session")
def postgresql_server(require):
    """The URL of CI's server, or else of one that is started for these tests."""
    require(None if importlib.util.find_spec("psycopg") else "psycopg is not installed")
    with ExitStack() as stack:
        if not (url := os.environ.get(postgresql.VARIABLE)):
            require(None if postgresql.programs() else "PostgreSQL's server is not installed")
            url = stack.enter_context(postgresql.serving()).url
        yield url


@pytest.fixture
def postgresql_url(postgresql_server):
    """The URL of a store with no tables yet: a schema of its own."""
    import psycopg

    schema = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(postgresql_server, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    return f"{postgresql_server}?options=-csearch_path%3D{schema}&application_name={schema}"


@pytest.fixture(scope="session")
def stopped_store(tmp_path_factory):
    """A study of 12 runs, of which those with odd numbers were stopped half-way. Tests only read it."""

    class Odd:
        def reason_to_stop(self, trial, search):
            return "it is <i>odd</i>" if trial.number % 2 and trial.curve.last_step >= 100 else None

    def train(run):
        while run.step < 200 and not run.should_stop:
            floor = (math.log10(run.config["lr"]) + 2) ** 2 / 4 + 0.01 * run.controls["lr"]
            loss = floor + (1 + run.step / 10) ** -0.5
            run.report(step=run.step + 10, val_loss=loss, train_loss=loss - 0.1)

    space = {
        "lr": ft.Float(1e-4, 1, log=True, live=True),
        "kind": ft.Choice(["a", "b"]),
        "depth": ft.Int(1, 9, when={"kind": "a"}),
    }
    store = tmp_path_factory.mktemp("stopped") / "runs.db"
    with ft.Study(space, minimize="val_loss", steps=200, store=store, stopper=Odd(), seed=0) as study:
        study.optimize(train, 12)
    return store
