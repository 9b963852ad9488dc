"""PyTorch takes one device in a process, so these tests run once for each value of TREADLE_DRIVER."""

import os
import subprocess
import sys
import tempfile
import textwrap

import pytest
import torch
import treadle.torch  # noqa: F401


def pytest_addoption(parser):
    parser.addoption("--share", default="0/1", help="I/N keeps every Nth test, from the Ith")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    first, step = map(int, config.getoption("share").split("/"))
    # The shift keeps cases that come in a cycle, such as dtypes, from staying with one driver.
    items[:] = [item for n, item in enumerate(items) if (n + n // step) % step == first]


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TREADLE_CACHE"] = folder
        yield


@pytest.fixture(autouse=True)
def fresh_state():
    torch.manual_seed(0)
    yield
    if "torch._dynamo" in sys.modules:
        torch._dynamo.reset()


@pytest.fixture
def program(tmp_path):
    """Runs a script in a process of its own."""

    def run(source, **environment):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        command = [sys.executable, tmp_path / "script.py"]
        return subprocess.run(
            command, capture_output=True, text=True, env=os.environ | environment, timeout=900
        )

    return run
