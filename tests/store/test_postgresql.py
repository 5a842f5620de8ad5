"""Runs where FORETUNE_TEST_POSTGRESQL holds the URL of a scratch database."""

import os
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sql

import foretune as ft

URL = os.environ.get("FORETUNE_TEST_POSTGRESQL", "")
pytestmark = pytest.mark.skipif(not URL, reason="FORETUNE_TEST_POSTGRESQL names no database")


@pytest.fixture
def name():
    return uuid.uuid4().hex


def opened(name):
    url = f"{URL}?application_name={name}"
    return ft.Study({"x": ft.Float(0, 1)}, store=url, name=f"{name}é", sampler="random")


def of_its_sessions(name, column):
    import psycopg

    with psycopg.connect(URL, client_encoding="utf8") as connection:
        query = f"SELECT {column} FROM pg_stat_activity WHERE application_name = %s"
        return [row[0] for row in connection.execute(query, [name])]


def test_writers_share_one_budget_and_a_reader_holds_no_transaction(name):
    def work(_):
        with opened(name) as study:
            study.optimize(lambda run: run.config["x"], 40)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    with opened(name) as study:
        assert len({trial.value for trial in study.trials}) == len(study.trials) == 40
        assert set(of_its_sessions(name, "state")) == {"idle"}
        assert f":{sql.make_url(URL).password}@" not in f"{study.store} {study}"


def test_a_dropped_connection_loses_nothing(name):
    def train(run):
        run.report(value=2)
        assert of_its_sessions(name, "pg_terminate_backend(pid, 5000)") == [True]
        run.report(value=1)

    with opened(name) as study:
        study.optimize(train, 2)
        of_its_sessions(name, "pg_terminate_backend(pid, 5000)")
        assert [(trial.value, len(trial.curve)) for trial in study.trials] == [(1, 2)] * 2
        assert opened(name).trials == study.trials
