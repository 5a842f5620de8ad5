import scipy.linalg  # noqa: F401
from threadpoolctl import threadpool_info, threadpool_limits

from foretune.samplers.blas import one_blas_thread


def threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_every_blas_has_one_thread_inside_and_its_own_again_after():
    with threadpool_limits(2, user_api="blas"):
        with one_blas_thread():
            assert threads() == {1}
        assert threads() == {2}
