import os
import tempfile

import pytest
from harness import DRIVERS, TARGETS


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TREADLE_CACHE"] = folder
        yield


@pytest.fixture(params=DRIVERS, ids=str)
def driver(request):
    """Each driver, with all that its device has."""
    return request.param


@pytest.fixture(params=TARGETS, ids=str)
def target(request):
    """Each driver, and each again with capabilities masked off."""
    return request.param
