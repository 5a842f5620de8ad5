import pytest


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Data that the tasks make goes to a scratch folder, never to the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FORETUNE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
