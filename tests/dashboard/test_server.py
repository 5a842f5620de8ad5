import csv
import http.client
import io
import json
import signal
import socket
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlencode, urlsplit

import psutil
import pytest

import foretune as ft
from benchmarks.services.browser import dashboard
from foretune.dashboard.following import Following
from foretune.views.sources import open_source


def fetch(url, path, headers=(), method="GET", **query):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, f"{path}?{urlencode(query)}", headers=dict(headers))
        response = connection.getresponse()
        return response.status, response.read().decode(), response.headers


def ask(url, path, **query):
    return json.loads(fetch(url, f"/api/{path}", **query)[1])


@pytest.fixture(scope="module")
def served(stopped_store):
    with dashboard(stopped_store) as started:
        yield started


@pytest.fixture
def url(served):
    return served[0]


def test_it_listens_on_loopback_and_answers_only_to_loopbacks_names(served, url):
    listening = [one for one in psutil.Process(served[1].pid).net_connections() if one.status == "LISTEN"]
    assert [one.laddr.ip for one in listening] == ["127.0.0.1"]
    hosts = {
        "localhost:9": 200,
        "127.0.0.1": 200,
        "[::1]:80": 200,
        "example.org": 400,
        "localhost.example": 400,
    }
    for path in ("/", "/api/state"):
        assert {host: fetch(url, path, {"Host": host})[0] for host in hosts} == hosts
    assert fetch(url, "/api/state", {"Sec-Fetch-Site": "cross-site"})[0] == 403
    assert fetch(url, "/api/state", method="POST")[0] == 405
    assert "default-src 'none'" in fetch(url, "/")[2]["Content-Security-Policy"]


def test_no_request_names_a_file_and_a_bad_one_gets_a_reason(url):
    for path in ("/../app.py", "/%2e%2e/app.py", "/runs.db", "/api/figure/..%2F..%2Fapp.py"):
        assert fetch(url, path)[0] == 404
    assert "has no study" in ask(url, "state", study="../runs.db")["error"]
    assert "no trial 12" in ask(url, "trial/12")["error"]
    assert "must be a number" in ask(url, "what-if/1", peak="nan")["error"]
    for form in (
        {"peak": -1},
        {"until": 50},
        {"start": 1},
        {"shape": "linear", "decay_from": 200},
        {"shape": "x"},
    ):
        assert {"refusal", "svg"} <= ask(url, "what-if/1", **form).keys()


@pytest.mark.parametrize(
    "form",
    [
        {"shape": "cosine", "peak": 0.02, "decay_from": 150, "until": 300, "floor": 10},
        {"peak": 0.001, "start": 60, "alone": 1, "metric": "train_loss"},
    ],
)
def test_a_what_if_gives_the_numbers_of_the_code_that_it_shows(url, stopped_store, form):
    answer, names = ask(url, "what-if/1", **form), {"ft": ft, "study": ft.Study(store=stopped_store)}
    exec(answer["code"], names)
    numbers = answer["changed"]["numbers"]
    assert names["future"].final.summary() == pytest.approx(
        {name: numbers[name] for name in ("median", "low", "high")}, rel=1e-4
    )
    assert names["plan"].controls["lr"][0] == pytest.approx(form["peak"], rel=0.06)


def test_a_linear_what_if_is_the_public_schedule_and_the_plan_is_the_plain_forecast(url, stopped_store):
    curve = ft.Study(store=stopped_store).trials[3].curve
    answer = ask(url, "what-if/3", shape="linear", peak=0.01, decay_from=160, alone=1)
    for name, schedule in (("planned", None), ("changed", ft.schedules.WSD(0.01, warmup=0, decay=40))):
        expected = ft.forecast(curve, schedule=schedule).final.median
        assert answer[name]["numbers"]["median"] == pytest.approx(expected, rel=1e-4)


def test_a_complete_run_is_forecast_from_half_way_unless_it_is_to_go_further(url):
    defaults = [ask(url, "what-if/2", **form)["defaults"] for form in ({}, {"until": 300})]
    assert [(one["start"], one["until"]) for one in defaults] == [("100", "200"), ("200", "300")]


def test_the_table_is_sorted_and_filtered_and_the_csv_follows_it(url, stopped_store):
    trials = ft.Study(store=stopped_store).trials
    stopped = sorted(trials[1::2], key=lambda trial: -trial.config["lr"])
    query = {"sort": "parameter:lr", "descending": 1, "state": "ended early", "text": "ODD"}
    expected = [[str(one.number), "stopped", "it is <i>odd</i>"] for one in stopped]
    assert [row[:3] for row in ask(url, "table", **query)["rows"]] == expected
    rows = csv.DictReader(io.StringIO(fetch(url, "/trials.csv", **query)[1]))
    assert [float(row["lr"]) for row in rows] == [one.config["lr"] for one in stopped]
    assert len(fetch(url, "/trials.csv", text="nothing like it")[1].splitlines()) == 1
    facts = {fact["label"]: fact["value"] for fact in ask(url, "state")["headlines"]}
    assert (facts["Compute used"], facts["Compute saved"]) == ("9.0", "3.0")


def test_a_forecaster_that_dies_is_replaced(served, url):
    (child,) = psutil.Process(served[1].pid).children()
    child.kill()
    assert "ask again" in ask(url, "what-if/5", until=222)["refusal"]
    assert "planned" in ask(url, "what-if/5", until=222)


def test_ctrl_c_ends_it_quietly_with_its_forecaster(stopped_store, capfd):
    with dashboard(stopped_store) as (url, process):
        children = psutil.Process(process.pid).children()
        assert ask(url, "state")["count"] == 12
        process.send_signal(signal.SIGINT)
        assert (process.wait(), capfd.readouterr().err) == (0, "")
    assert [child.is_running() for child in children] == [False]


def test_a_busy_port_and_a_missing_store_get_one_line(stopped_store, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        for store, given, words in (
            (stopped_store, port, f"port {port} is in use"),
            (tmp_path / "x.db", 0, "no store"),
        ):
            command = [sys.executable, "-m", "foretune", "dashboard", store, "--port", str(given)]
            done = subprocess.run(command, capture_output=True, text=True)
            assert (done.returncode, done.stderr.count("\n"), words in done.stderr) == (1, 1, True)
    assert list(tmp_path.iterdir()) == []


def test_a_servers_password_is_never_shown_and_nothing_is_written(postgresql_url):
    parts = urlsplit(postgresql_url)
    password = parts.password or "hunter2"
    store = postgresql_url + ("" if parts.password else f"&password={password}")
    with ft.Study({"x": ft.Float(0, 1)}, store=store) as study:
        study.add({"x": 0.5}, 1.0)
    read_only = store.replace("options=", "options=-cdefault_transaction_read_only%3Don%20")
    with dashboard(read_only) as (url, _):
        pages = [fetch(url, path) for path in ("/api/state", "/report.html", "/trials.csv")]
        assert [status for status, _, _ in pages] == [200] * 3
        assert password not in repr([(body, headers.items()) for _, body, headers in pages])
        assert password not in ask(url, "state", study="other")["error"]


def test_after_much_work_the_next_look_waits_unless_the_user_asks(tmp_path):
    spent = [0.0]
    following = Following(open_source(str(tmp_path)), None, lambda: spent[0])
    first = following.latest(None)
    (tmp_path / "log.csv").write_text("step,loss\n1,2\n2,1\n")
    spent[0] = 1000
    assert following.latest(None) is first
    assert len(following.latest(None, now=True).view.trials) == 1
