import pytest

from tests.service.site import Site


@pytest.fixture
def site(project, provider):
    made = Site(project, provider)
    made.suite("qa")
    return made
