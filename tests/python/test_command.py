"""The `treadle` command, the settings that it reads, and the C++ example."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import Graph, assert_close, f16, i64, normal

ROOT = Path(__file__).parents[2]
X, WEIGHTS = normal(5, 8), normal(8, 16)
WANT = np.maximum(X.astype(np.float64) @ WEIGHTS, 0)
NO_DEVICE = {"VK_DRIVER_FILES": "/nonexistent.json", "VK_ADD_DRIVER_FILES": "", "CUDA_VISIBLE_DEVICES": ""}


def treadle(*arguments, status=0, **settings):
    result = subprocess.run(
        ["treadle", *arguments], capture_output=True, text=True, env=os.environ | settings
    )
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g = Graph()
    onnx.save(g.model(g.Relu(g.MatMul(g.input(X, ("rows", 8)), WEIGHTS))), "one.onnx")
    g = Graph()
    halves, numbers = g.input(X.astype(f16)), g.input(i64(3))
    g.nodes.append(onnx.helper.make_node("Neg", [numbers], ["/scope/negated"]))
    onnx.save(g.model(g.IsNaN(halves), g.Abs(halves), "/scope/negated"), "two.onnx")
    np.save("x.npy", X)


def test_devices():
    assert {"vulkan:0", "webgpu:0"} <= {line.split()[0] for line in treadle("devices").splitlines()}


@pytest.mark.parametrize(
    "arguments", [["devices"], ["run", "one.onnx", "x.npy"], ["inspect", "one.onnx", "-d", "webgpu"]]
)
def test_no_device(arguments):
    message = treadle(*arguments, status=1, **NO_DEVICE)
    assert "no device was found" in message and "mesa-vulkan-drivers" in message


def write_version_2(path, x):
    with Path(path).open("wb") as file:
        np.lib.format.write_array(file, x, (2, 0))


@pytest.mark.parametrize(
    ("argument", "save"),
    [
        ("in.npy", np.save),
        ("a=b.npy", np.save),
        ("in.npy", lambda path, x: np.save(path, np.asfortranarray(x))),
        ("in.npy", lambda path, x: np.save(path, x.astype(">f4"))),
        ("in.npy", write_version_2),
        ("un café.npy", np.save),
        ("in.npz", np.savez),
        ("in.npz", lambda path, x: np.savez_compressed(path, x0=x)),
    ],
)
def test_run_reads_arrays_as_numpy_saves_them(argument, save):
    save(argument, X)
    assert "float32[5, 16]" in treadle("run", "one.onnx", argument, "-o", "y.npy")
    assert_close(np.load("y.npy"), WANT)


def test_run_with_several_inputs_and_outputs(driver):
    np.savez("in.npz", x0=X.astype(f16))
    np.save("n.npy", np.uint32(2**31))
    treadle("run", "two.onnx", "in.npz", "x1=n.npy", "-o", "out.npz", TREADLE_DRIVER=driver.driver)
    want = {
        "isnan1_0": np.zeros(X.shape, bool),
        "abs2_0": np.abs(X.astype(f16)),
        "scope/negated": i64(-(2**31)),
    }
    np.testing.assert_equal(dict(np.load("out.npz")), want)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run absent.onnx x.npy", "cannot read 'absent.onnx'"),
        ("run x.npy x.npy", "'x.npy' is not an ONNX model"),
        ("run one.onnx absent.npy", "cannot read 'absent.npy'"),
        ("run one.onnx one.onnx", "is not a NumPy"),
        ("run one.onnx short.npy", "'short.npy' is truncated"),
        ("run one.onnx short.npz", "'short.npz' is truncated"),
        ("run one.onnx objects.npy", "has dtype 'O'"),
        ("run one.onnx doubles.npy", "input 'x0' must be float32, not float64"),
        ("run one.onnx wide.npy", "must have shape [rows, 8], not [8, 5]"),
        ("run one.onnx y=x.npy", "no input 'y'"),
        ("run one.onnx", "input 'x0' is missing"),
        ("run one.onnx x.npy x0=x.npy", "given twice"),
        ("run two.onnx x.npy", "write NAME=x.npy"),
        ("run two.onnx -o kept.npy", "write them to an .npz file"),
        ("run one.onnx wide.npy -o kept.npy", "must have shape"),
        ("run one.onnx x.npy -o y.txt", "must end in .npy or .npz"),
        ("run one.onnx x.npy -o absent/y.npz", "cannot write 'absent/y.npz'"),
        ("bench one.onnx", "give --size rows=SIZE"),
        ("bench one.onnx --size columns=3", "no such dynamic dimension"),
        ("bench one.onnx --size rows=many", "whole number"),
    ],
)
def test_errors(arguments, message):
    np.savez("whole.npz", X)
    Path("short.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("short.npz").write_bytes(Path("whole.npz").read_bytes()[:-30])
    Path("kept.npy").write_text("kept")
    for name, array in {"objects": X.astype(object), "doubles": X.astype(float), "wide": X.T}.items():
        np.save(name, array)
    assert message in treadle(*arguments.split(), status=1)
    assert Path("kept.npy").read_text() == "kept"


def test_bench(driver):
    report = treadle(
        "bench", "one.onnx", "--size", "rows=9", "--runs", "3", "--profile", "--driver", driver.driver
    )
    assert all(part in report for part in ("over 3 runs", f"{driver.driver}:0", "MatMul", "Relu"))


@pytest.mark.parametrize(
    ("driver", "source", "suffix"), [("webgpu", "fn main", "wgsl"), ("vulkan", "OpEntryPoint", "spv")]
)
def test_inspect(driver, source, suffix):
    report = treadle("inspect", "one.onnx", "--driver", driver)
    assert all(
        part in report
        for part in ("x0: float32[rows, 8]", "contract(", "group 0: MatMul 'matmul0_0', Relu", source)
    )
    assert source not in treadle("inspect", "one.onnx", "--driver", driver, "--groups", "--save", "kernels")
    assert list(Path("kernels").glob(f"*product*.{suffix}"))


def test_kernel_cache(tmp_path):
    def run(cache):
        log = treadle(
            "run",
            "one.onnx",
            "x.npy",
            "-o",
            "y.npy",
            "-d",
            "vulkan",
            TREADLE_CACHE=str(cache),
            TREADLE_DEBUG="2",
        )
        assert_close(np.load("y.npy"), WANT)
        return "loaded from the cache" in log

    assert [run("cache"), run("cache")] == [False, True]
    for entry in (tmp_path / "cache/kernels").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    assert [run("cache"), run("cache")] == [False, True]
    assert [run("x.npy"), run("x.npy")] == [False, False]  # Not a folder.


def test_cpp_example():
    output = subprocess.run(
        [ROOT / "build/dev/run_model", "one.onnx"], capture_output=True, text=True, check=True
    ).stdout
    assert float(output.split()[1]) == pytest.approx(np.maximum(WEIGHTS.sum(axis=0), 0).sum(), rel=1e-5)
