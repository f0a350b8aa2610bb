import pytest

from tests.service.site import Site


@pytest.fixture
def site(project, provider):
    made = Site(project, provider)
    made.suite("qa")
    return made


@pytest.fixture(autouse=True)
def no_logs_to_prefect():
    """Those still unsent when the server stops would be tried again for a minute."""
    from prefect.settings import temporary_settings

    with temporary_settings({"PREFECT_LOGGING_TO_API_ENABLED": False}):
        yield
