"""Runs other tests again under Vulkan's validation layers, which also check synchronisation."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LAYERS = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_VALIDATE_SYNC": "1",
    "VK_LAYER_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "1",
    "VK_LAYER_REPORT_FLAGS": "error,warn,info",
}


def assert_valid(*command):
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, env=os.environ | LAYERS)
    log = result.stdout + result.stderr
    assert result.returncode == 0, log[-3000:]
    assert "Validation Information" in log, "the layer did not load"
    for kind in ("Validation Error", "Validation Warning"):
        assert kind not in log, log[log.index(kind) :][:3000]


def pytest_on_vulkan(selection, *names):
    files = [f"tests/python/test_{name}.py" for name in names]
    return (
        sys.executable,
        "-m",
        "pytest",
        "-qs",
        "-p",
        "no:cacheprovider",
        "-k",
        f"vulkan and ({selection})",
        *files,
    )


def test_driver_suite():
    assert_valid(ROOT / "build/dev/treadle_tests", "--gtest_filter=*/vulkan")


def test_each_schedule():
    chosen = "MatMul or Conv or Softmax or Scatter or Cos or masked or ArgMax or empty_tensors or growing"
    assert_valid(*pytest_on_vulkan(f"not no- and ({chosen})", "ops", "reductions", "hard_inputs"))


@pytest.mark.conformance
@pytest.mark.parametrize("name", ["ops", "reductions", "hard_inputs", "random_graphs"])
def test_everything(name):
    assert_valid(*pytest_on_vulkan("test", name))
