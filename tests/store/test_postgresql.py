"""What holds for a store on a server: through lost connections and restarts, and with no shared disk."""

import contextlib
import logging
import select
import shutil
import socket
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sqlalchemy as sql

import foretune as ft
from benchmarks.services import postgresql
from foretune.store import database
from foretune.store.reading import read_study

SPACE = {"x": ft.Float(0, 1)}
pytestmark = pytest.mark.usefixtures("in_scratch")


@pytest.fixture(scope="module")
def own_server(require, postgresql_server):
    require(None if postgresql.programs() else "PostgreSQL's server is not installed")
    with postgresql.serving() as server:
        yield server


def query(url, statement, *values):
    import psycopg

    with psycopg.connect(f"{url}&application_name=test") as connection:
        return [row[0] for row in connection.execute(statement, values)]


def of_its_sessions(url, column):
    name = sql.make_url(url).query["application_name"]
    return query(url, f"SELECT {column} FROM pg_stat_activity WHERE application_name = %s", name)


def test_a_dropped_connection_loses_nothing_and_a_reader_holds_no_transaction(postgresql_url):
    def train(run):
        run.report(value=2)
        of_its_sessions(postgresql_url, "pg_terminate_backend(pid, 5000)")
        run.report(value=1)

    with ft.Study(SPACE, store=postgresql_url) as study:
        study.optimize(train, 2)
        assert of_its_sessions(postgresql_url, "pg_terminate_backend(pid, 5000)") == [True]
        assert [(trial.value, len(trial.curve)) for trial in study.trials] == [(1, 2)] * 2
        assert of_its_sessions(postgresql_url, "state") == ["idle"]
        assert read_study(postgresql_url).trials == study.trials


class Cable:
    """A relay to the server, which can break once at a COMMIT: before the server gets it, or after."""

    def __init__(self, url):
        self.server = sql.make_url(url)
        self.listener = socket.create_server(("127.0.0.1", 0))
        here = self.server.set(host="127.0.0.1", port=self.listener.getsockname()[1])
        self.url = here.update_query_dict({"sslmode": "disable"}).render_as_string(hide_password=False)
        self.breaks = None  # the kind of event whose write breaks, whether it commits, what happens meanwhile
        threading.Thread(target=self.serve, daemon=True).start()

    def serve(self):
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                with client, socket.create_connection((self.server.host, self.server.port)) as server:
                    meanwhile = self.relay(client, server)
                if meanwhile:
                    meanwhile()

    def relay(self, client, server):
        doomed = False
        while data := (source := select.select([client, server], [], [])[0][0]).recv(1 << 16):
            if source is client and self.breaks:
                kind, commits, meanwhile = self.breaks
                doomed = doomed or f'"kind":"{kind}"'.encode() in data
                if doomed and b"COMMIT" in data:
                    if commits:
                        server.sendall(data)
                        server.recv(1 << 16)
                    self.breaks = None
                    return meanwhile
            (server if source is client else client).sendall(data)
        return None


@pytest.mark.parametrize("kind", ["start", "end"])
@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize("overtaken", [False, True])
def test_a_write_whose_answer_is_lost_is_made_exactly_once(postgresql_url, kind, commits, overtaken):
    cable, calls = Cable(postgresql_url), []
    with cable.listener, ft.Study(SPACE, store=cable.url) as study, ft.Study(store=postgresql_url) as other:
        cable.breaks = kind, commits, overtaken and (lambda: other.tell(other.ask(), 2))
        study.optimize(lambda run: calls.append(run.number) or 1, 3)
        assert cable.breaks is None
        assert study.trials == other.trials
        assert sorted(trial.value for trial in study.trials) == [1, 1, 1 + overtaken]
        assert len(calls) == 3 - overtaken


def test_workers_ride_out_crashes_of_the_server(own_server):
    acknowledged, progress = [], threading.Semaphore(0)

    def work(study):
        def train(run):
            run.report(value=2)
            run.save(run.number)
            return run.config["x"]

        with study:
            study.optimize(train, 90, callback=lambda trial: (acknowledged.append(trial), progress.release()))

    studies = [ft.Study(SPACE, store=own_server.url, sampler="random") for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(work, studies)
        for mode in ("immediate", "fast"):
            assert all(progress.acquire(timeout=120) for _ in range(10))
            own_server.stop(mode)
            own_server.start()
        list(results)
    assert sorted(acknowledged, key=lambda trial: trial.number) == read_study(own_server.url).trials
    assert [trial.state for trial in acknowledged] == ["complete"] * 90


def test_a_server_that_stays_down_gives_an_error_and_the_result_is_kept(own_server, monkeypatch, caplog):
    monkeypatch.setattr(database, "_SERVER_WAIT_SECONDS", 0.2)
    calls = []

    def train(run):
        calls.append(run.number)
        if run.number == 1:
            own_server.stop()
        return run.number

    with ft.Study(SPACE, store=own_server.url, name="down") as study:
        with pytest.raises(ft.UsageError, match=r"cannot use postgresql://tester:.*retry") as caught:
            study.optimize(train, 3)
        own_server.start()
        study.optimize(train, 3)
    assert calls == [trial.value for trial in read_study(own_server.url, "down").trials] == [0, 1, 2]
    assert "lost the connection" in caplog.text
    assert own_server.password not in caplog.text + "".join(traceback.format_exception(caught.value))


def test_a_password_reaches_no_message_and_no_record(own_server, caplog, capfd, tmp_path):
    caplog.set_level(logging.DEBUG)
    password, place = own_server.password, f"127.0.0.1:{own_server.port}"
    said = []
    for url in (own_server.url, f"postgresql://tester@{place}/postgres?password={password}"):

        def train(run, url=url):
            raise RuntimeError(f"no data in {url}")

        with ft.Study(SPACE, store=url, name="secret") as study:
            said += [study.optimize(train, more=1), study.store, study.folder, study.trials]
        for wrong in (url.replace("tester", "stranger"), url.replace("/postgres", "/other"), url + "&a=b"):
            with pytest.raises(ft.UsageError) as caught:
                ft.Study(store=wrong)
            said += traceback.format_exception(caught.value)
    said += query(f"{own_server.url}?sslmode=prefer", "SELECT events FROM foretune_journal")
    assert "no data in postgresql://tester:***@" in str(said)
    assert password not in f"{said} {caplog.text} {capfd.readouterr()} {list(tmp_path.rglob('*'))}"


@pytest.fixture
def on_machine(postgresql_url, tmp_path, monkeypatch):
    """Opens the study in a working folder of its own, which stands for a machine's own disk."""

    def open_study(machine, space=SPACE, **options):
        (tmp_path / machine).mkdir(exist_ok=True)
        monkeypatch.chdir(tmp_path / machine)
        return stack.enter_context(ft.Study(space, store=postgresql_url, **options))

    with contextlib.ExitStack() as stack:
        yield open_study


def test_a_trial_goes_on_from_its_latest_checkpoint_on_any_machine(on_machine, tmp_path):
    def train(run):
        state = run.load() or {"weights": np.arange(1_200_000.0), "runs": 0}  # more than one part
        run.report(value=state["weights"][-1] + state["runs"])
        run.save(state | {"runs": state["runs"] + 1})

    first, second = on_machine("first"), on_machine("second")
    first.optimize(train, 1)
    for study in (second, first):
        study.resume(0)
        study.optimize(train, 1)
    assert first.trials[0].curve.series("value")[1].tolist() == [1_199_999, 1_200_000, 1_200_001]
    shutil.rmtree(tmp_path / "second")
    assert second.trials[0].state == "complete"
    assert second.checkpoint(0)["runs"] == 3


def test_a_population_crosses_machines_as_if_they_were_one(on_machine, postgresql_url, tmp_path):
    def train(run):
        total = run.load() or 0.0
        for step in range(int(run.step) + 1, 11):
            total += run.config["x"]
            run.report(value=-total, step=step)
            run.save(total)
            if run.should_stop:
                break

    def take_turns(studies):
        for turn in range(30):
            study = studies[turn % len(studies)]
            study.execute(train, study.ask())
        return [(trial.parent, trial.config, trial.curve) for trial in study.trials]

    options = {"space": {"x": ft.Float(0.1, 1, live=True)}, "steps": 10, "sampler": "pbt", "seed": 0}
    together = take_turns([ft.Study(store=tmp_path / "one.db", **options)])
    assert take_turns([on_machine("first", **options), on_machine("second", **options)]) == together
    assert any(parent is not None for parent, _, _ in together)
    (files,) = tmp_path.glob("one.db-files/*")
    kept = {path.relative_to(files).as_posix() for path in files.glob("*/*")}
    assert set(query(postgresql_url, "SELECT name FROM foretune_files")) == kept
