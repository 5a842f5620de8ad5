import os
import socket
import time

import pytest

import foretune as ft
from foretune.store import hosts
from foretune.store.reading import read_study

SPACE = {"x": ft.Float(0, 1)}


@pytest.fixture
def go_to(monkeypatch):
    return lambda host: monkeypatch.setattr(socket, "gethostname", lambda: host)


def test_a_second_host_is_refused_while_the_store_is_in_use_and_only_then(tmp_path, go_to):
    path = tmp_path / "s.db"
    (tmp_path / "link.db").symlink_to(path)
    go_to("node/1,a")
    first, neighbour = ft.Study(SPACE, store=path), ft.Study(store=path)
    neighbour.close()
    go_to("node2")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    for join in (lambda: ft.Study(SPACE, store=tmp_path / "link.db"), lambda: read_study(path)):
        with pytest.raises(ft.UsageError, match=r"in use on the machine node/1,a.*PostgreSQL"):
            join()
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before
    first.close()
    assert {file.name for file in tmp_path.iterdir()} == {"s.db", "link.db"}
    assert read_study(path).trials == []


def test_a_mark_lapses_unless_its_process_keeps_it_fresh(tmp_path, go_to, monkeypatch):
    monkeypatch.setattr(hosts, "_TOUCH_SECONDS", 0.01)
    with ft.Study(SPACE, store=tmp_path / "s.db"):
        (mark,) = (tmp_path / "s.db-hosts").iterdir()
        os.utime(mark, (0, 0))
        deadline = time.monotonic() + 30
        while not mark.stat().st_mtime and time.monotonic() < deadline:
            time.sleep(0.01)
        assert mark.stat().st_mtime
    killed = tmp_path / "s.db-hosts" / "node2,0"
    killed.parent.mkdir(exist_ok=True)
    killed.touch()
    with pytest.raises(ft.UsageError, match="node2"):
        read_study(tmp_path / "s.db")
    os.utime(killed, (time.time() - 70,) * 2)
    assert read_study(tmp_path / "s.db").trials == []
    assert not killed.exists()
