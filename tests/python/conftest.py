import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import treadle
from harness import DRIVERS, TARGETS


@pytest.fixture(scope="session", autouse=True)
def private_cache():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TREADLE_CACHE"] = folder
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Leaves to conformance the cases, drivers and targets whose turn it is not."""
    tests = {}
    for item in items:
        if (mark := item.get_closest_marker("in_turns")) is None:
            continue
        others = dict(item.callspec.params)
        own, kinds = (
            (others.pop("driver"), DRIVERS) if "driver" in others else (others.pop("target"), TARGETS)
        )
        turns = [x for x in kinds if x not in mark.kwargs.get("always", ())]
        first, cases = tests.setdefault(item.function, (len(tests), {}))
        seen = cases.setdefault(tuple(map(id, others.values())), len(cases))
        number, skipped = divmod(seen, mark.kwargs.get("every", 1))
        # The shift keeps cases that come in a cycle, such as dtypes, from staying with one.
        turn = turns[(first + number + number // len(turns)) % len(turns)]
        if skipped or (own in turns and own != turn):
            item.add_marker("conformance")


def build_example(name, tmp_path_factory):
    """A project of examples/, outside the checkout and against the installed package."""
    folder = tmp_path_factory.mktemp("example")
    shutil.copytree(Path(__file__).parents[2] / "examples" / name, folder, dirs_exist_ok=True)
    for step in ([".", f"-DCMAKE_PREFIX_PATH={treadle.cmake_prefix_path}"], ["--build", "."]):
        subprocess.run(["cmake", *step], cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def c_example(tmp_path_factory):
    return build_example("c", tmp_path_factory) / "run_file"


@pytest.fixture(scope="session")
def builder_example(tmp_path_factory):
    return build_example("builder", tmp_path_factory) / "row_sums"


@pytest.fixture(params=DRIVERS, ids=str)
def driver(request):
    """Each driver, with all that its device has."""
    return request.param


@pytest.fixture(params=TARGETS, ids=str)
def target(request):
    """Each driver, and each again with capabilities masked off."""
    return request.param
