from datetime import timedelta

import pytest
from torch.distributed import HashStore

from foretune.errors import UsageError
from foretune.links.ranks import Ranks


@pytest.fixture
def store():
    return HashStore()


def three(store):
    return [Ranks(store, rank, 3, "run") for rank in range(3)]


def test_all_get_rank_0s_value_or_error_and_nothing_stays_in_the_store(store):
    ranks = three(store)
    assert [each.decide("report", 4, lambda each=each: [each.rank, 0.1]) for each in ranks] == [[0, 0.1]] * 3
    for each, kind in zip(ranks, (ZeroDivisionError, RuntimeError, RuntimeError), strict=True):
        with pytest.raises(kind, match="division by zero"):
            each.decide("report", 8, lambda: 1 / 0)
    assert store.num_keys() == 0


def test_a_rank_that_has_missed_a_report_is_told(store):
    first, second, _ = three(store)
    first.decide("report", 4, dict)
    with pytest.raises(UsageError, match="on every rank"):
        second.decide("update", 32, dict)


def test_ranks_that_wait_for_rank_0_learn_that_it_has_failed(store):
    first, second, _ = three(store)
    first.abandon(MemoryError("no room"))
    with pytest.raises(RuntimeError, match="on rank 0: no room"):
        second.decide("report", 4, dict)


def test_rank_0_waits_once_for_a_rank_that_never_reports(store, monkeypatch):
    naps, first = [], three(store)[0]
    monkeypatch.setattr("foretune.links.ranks._READING_SECONDS", 0.05)
    first.decide("report", 1, dict, wait=True)
    monkeypatch.setattr("time.sleep", naps.append)
    first.decide("report", 2, dict, wait=True)
    assert naps == []


def test_a_rank_that_steers_alone_says_what_it_waits_for(store, monkeypatch, caplog):
    monkeypatch.setattr("foretune.links.ranks._STARTING_SECONDS", 0)
    store.set_timeout(timedelta(milliseconds=10))
    with pytest.raises(RuntimeError):
        three(store)[1].decide("start", 0, dict)
    assert "distributed=False" in caplog.text


def test_a_meeting_needs_every_rank_and_is_off_once_one_has_given_up(store):
    first, second, third = three(store)
    first.arrive()
    second.arrive()
    assert third.meet(0)
    assert [each.meet(0.01) for each in (first, second, third)] == [False] * 3
