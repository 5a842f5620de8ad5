from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from foretune.forecasting.defaults import one_thread, threads_for


@pytest.fixture(autouse=True)
def _three_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    yield
    torch.set_num_threads(before)


def test_one_thread_reaches_neither_other_threads_nor_what_follows():
    with ThreadPoolExecutor(1) as pool, one_thread():
        assert (torch.get_num_threads(), pool.submit(torch.get_num_threads).result()) == (1, 3)
    assert torch.get_num_threads() == 3


def test_an_error_gives_the_threads_back():
    with pytest.raises(KeyError), one_thread():
        raise KeyError
    assert torch.get_num_threads() == 3


@pytest.mark.parametrize(("width", "threads"), [(48, 1), (256, 3)])
def test_only_a_wide_network_keeps_its_threads(width, threads):
    with threads_for(width):
        assert torch.get_num_threads() == threads
