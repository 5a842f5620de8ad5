import socket
import traceback
from pathlib import Path

import pytest

import foretune as ft
from foretune.store.addresses import locate, masked

SPACE = {"x": ft.Float(0, 1)}
WORD = "hunter2"


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://me:{word}@{place}/a",
        "postgresql://me@{place}/a?password={word}",
        "postgresql://me@{place}/a?sslpassword={word}",
        "postgresql://me@{place}/a?password=top&{word}=1",
        "postgresql://{place}/a?password=top@{word}",
        "postgresql://{place}/a?user=me@work&password={word}",
        "postgresql://me@{place}/a&password={word}",
        "postgresql://me@{place}/a?sslmode=require?password={word}",
        "postgresql://me:{word}@127.0.0.1:port/a",
        "postgresql://me:{word}/a",
        "postgresql://me:top@/{word}@{place}/a",
        "postgresql://me:top/#?{word}@{place}/a",
        "postgresql:///me:{word}@{place}/a",
        "postgresql:/me:{word}@{place}/a",
        "postgresql//me:{word}@{place}/a",
        "me:{word}@{place}/a",
        "me:{word}@{place}/a?next=http://b",
        " postgresql://me:{word}@{place}/a\n",
        "jdbc:postgresql://{place}/a?password={word}",
        "mysql://me:{word}@{place}/a",
        "host=127.0.0.1 user=me password={word}",
    ],
)
@pytest.mark.parametrize("given_as", [str, Path, str.encode])
def test_no_way_of_writing_a_url_shows_its_password_or_makes_a_file(form, given_as, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        store = given_as(form.format(word=WORD, place=f"127.0.0.1:{closed.getsockname()[1]}"))
        with pytest.raises(ft.UsageError, match=r"(?i)postgresql") as caught:
            ft.Study(SPACE, store=store)
    assert WORD not in "".join(traceback.format_exception(caught.value))
    assert list(tmp_path.iterdir()) == []


def test_a_folder_that_exists_may_look_like_a_login(tmp_path):
    (folder := tmp_path / "sftp:me@work").mkdir()
    assert locate(folder / "runs.db") == str(folder / "runs.db")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("in 'postgres://me:a b/c@db/x' now", "in 'postgres://me:***@db/x' now"),
        ("postgresql+psycopg://me:a@b@db/x failed", "postgresql+psycopg://me:***@db/x failed"),
        ("postgresql://db/x?password=a&b failed", "postgresql://db/x?password=*** failed"),
        ("host=db password = 'a b' user=me", "host=db password = *** user=me"),
        ("http://db:80/x and me@work", "http://db:80/x and me@work"),
    ],
)
def test_text_keeps_all_but_its_passwords(text, shown):
    assert masked(text) == shown
