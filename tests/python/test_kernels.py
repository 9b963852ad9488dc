"""Launches of custom kernels, the builder's example, and kernels on their way out."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import treadle
from harness import DRIVERS, Graph, Target, assert_close, f16, f32, load, normal
from kernel_table import CASES, FOLDER, run_on_pocl
from test_kernel_import import check_case

FILES = Path(__file__).parents[1] / "files"
BY_NAME = {case.name: case for case in CASES}


@pytest.fixture(scope="module")
def saxpy():
    return treadle.Kernel.from_file(FOLDER / "numeric.cl", "saxpy")


def translate(*arguments, status=0):
    result = subprocess.run(["treadle", "translate", *arguments], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def test_a_stored_kernel_of_each_version():
    check_case(treadle.Kernel.from_file(FILES / "version_1_kernel.treadle"), BY_NAME["histogram"])
    with pytest.raises(treadle.InputError, match="holds a kernel, not a model"):
        treadle.load(FILES / "version_1_kernel.treadle")
    with pytest.raises(treadle.InputError, match="holds a model, not a kernel"):
        treadle.Kernel.from_file(FILES / "version_1.treadle")


def test_ordinary_arrays(saxpy, driver):
    whole = np.asfortranarray(normal(4, 6))
    want = whole.copy()
    want[:, ::2] += 2 * np.arange(12).reshape(4, 3)
    saxpy(2, np.arange(12, dtype=">f4"), whole[:, ::2], np.int64(12), grid=12, driver=driver.driver)
    assert_close(whole, want)
    x = f32([1, 2, 3])
    saxpy(0.5, x, x, 3, grid=3, driver=driver.driver)
    saxpy(0, [9, 9, 9], x, 0, grid=3, driver=driver.driver)
    saxpy(1, x[:0], x[:0], 0, grid=0, driver=driver.driver)
    assert x.tolist() == [1.5, 3, 4.5]


def test_arrays_on_the_device_and_a_long_grid(saxpy, driver):
    count = 65536 * 256 + 77
    g = Graph()
    model = load(g.model(g.Neg(g.input(np.ones(count, f32), ("n",)))), driver)
    (y,) = model.run(g.feeds, on_device=True).values()
    (timed,) = saxpy.profile(3.0, y, y, 10, grid=10).launches
    assert timed.kernel == "saxpy"
    saxpy(3.0, y, y, count - 1, grid=count)
    np.testing.assert_array_equal(y.numpy(), [-4] * (count - 1) + [-1])


def test_a_grid_with_a_long_second_axis(driver):
    kernel = treadle.Kernel.from_file(FOLDER / "numeric.cl", "naive_matmul")
    for rows in (5, 70_001):
        a, b, c = normal(rows, 2), normal(2, 3), np.zeros((rows, 3), f32)
        kernel(a, b, c, 2, grid=(3, rows), local=(2, 1), driver=driver.driver)
        assert_close(c, a.astype(np.float64) @ b)


def test_an_access_out_of_range(saxpy, driver):
    y = np.zeros(8, f32)
    for x, count in ((np.ones(7, f32), 8), (np.ones(10**6, f32), 10**6)):
        with pytest.raises(treadle.IndexError, match="kernel 'saxpy': an index is out of range"):
            saxpy(1, x, y, count, grid=count, driver=driver.driver)
    assert not y.any()
    saxpy(1, np.ones(8, f32), y, 8, grid=8, driver=driver.driver)
    assert y.all()


@pytest.mark.parametrize("index", ["me + 1", "me * 2 - 1", "(me << 1) / 2 + 1", "me % 65 + (me >> 6) + 1"])
def test_workgroup_memory_is_checked_unless_the_index_must_fit(index, driver, tmp_path):
    (tmp_path / "a.cl").write_text(f"""__kernel void pass(__global float* y) {{
        __local float own[64];
        int me = get_local_id(0);
        own[me] = me;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (me > 0) own[{index}] += y[me];
        barrier(CLK_LOCAL_MEM_FENCE);
        y[me] = own[me];
    }}""")
    kernel = treadle.Kernel.from_file(tmp_path / "a.cl", "pass")
    y = np.zeros(64, f32)
    kernel(y, grid=32, local=32, driver=driver.driver)
    assert y[:32].tolist() == list(range(32))
    with pytest.raises(treadle.IndexError, match="out of range"):
        kernel(y, grid=64, local=64, driver=driver.driver)


@pytest.mark.parametrize(
    ("name", "change", "text"),
    [
        ("saxpy", {"drop": 1}, r"takes \(a, x, y, n\), and got 3"),
        ("saxpy", {1: normal(1000).astype(np.float64)}, "'x' must hold float32, not float64"),
        ("saxpy", {1: 2.0}, "'x' must be an array"),
        ("saxpy", {2: [0.0] * 1000}, "'y', which must be a writable array"),
        ("saxpy", {3: 2.5}, "'n' is int32, which cannot hold 2.5"),
        ("saxpy", {3: 2**32}, "cannot hold 4294967296"),
        ("saxpy", {"grid": None}, "1 to 3 axes, not 0"),
        ("saxpy", {"grid": -1}, r"a grid of \[-1"),
        ("tree_sum", {"local": None}, "give the size of a workgroup"),
        ("tree_sum", {"grid": 100}, "100 is not whole workgroups of 64"),
        ("tree_sum", {2: 1 << 24}, "bytes of workgroup memory, and the device allows"),
        ("tiled_matmul", {"local": (8, 8)}, r"needs workgroups of \[16, 16, 1\]"),
        ("route", {1: (same := np.zeros(60, np.int32)), 2: same}, "two arrays that it writes share memory"),
    ],
)
def test_bad_launches(name, change, text):
    case = BY_NAME[name]
    arguments = [change.get(i, x) for i, x in enumerate(case.fresh())][change.get("drop", 0) :]
    options = {key: change.get(key, getattr(case, key)) for key in ("grid", "local")}
    with pytest.raises(treadle.Error, match=text):
        treadle.Kernel.from_file(case.path, name)(*arguments, **options)


def test_the_builders_example(builder_example, tmp_path):
    saved = tmp_path / "sums.treadle"
    assert subprocess.check_output([builder_example, saved]).split() == [
        b"4950",
        b"14950",
        b"24950",
    ]
    translate(saved, "-o", tmp_path / "sums.bc")
    table = normal(5, 333)
    for path, target in zip((saved, tmp_path / "sums.bc"), DRIVERS, strict=False):
        treadle.Kernel.from_file(path)(
            table, sums := np.empty(5, f32), 333, grid=5 * 64, driver=target.driver
        )
        assert_close(sums, table.sum(1, np.float64), 4)


@pytest.mark.parametrize("name", ["tiled_matmul", "histogram", "bitonic_sort", "checksums"])
def test_saved_in_a_model_and_run_in_a_browser(name, tmp_path):
    import torch

    case = BY_NAME[name]
    kernel = treadle.Kernel.from_file(case.path, name)
    arrays = {f"arrays_{i}": x for i, x in enumerate(x for x in case.arguments if isinstance(x, np.ndarray))}

    class Launch(torch.nn.Module):
        def forward(self, *arrays):
            copies = [x.clone() for x in arrays]
            rest = iter(copies)
            given = [next(rest) if isinstance(x, np.ndarray) else int(x) for x in case.arguments]
            kernel(*given, grid=case.grid, local=case.local)
            return copies

    treadle.export(
        Launch(), tuple(map(torch.from_numpy, arrays.values())), path := tmp_path / "model.treadle"
    )
    wanted = [x for x in run_on_pocl(case) if isinstance(x, np.ndarray)]
    for got, want in zip(load(path, Target("chromium")).run(arrays).values(), wanted, strict=True):
        assert_close(got, want, 4)


def test_without_llvm(tmp_path):
    shutil.copytree(
        treadle.cmake_prefix_path,
        tmp_path / "treadle",
        ignore=shutil.ignore_patterns("treadle-llvm", "_pytorch"),
    )
    command = [tmp_path / "treadle/bin/treadle", "translate", "--local", "64", "-o", tmp_path / "a.wgsl"]
    subprocess.run([*command, FILES / "version_1_kernel.treadle"], check=True)
    refused = subprocess.run([*command, FOLDER / "numeric.cl"], capture_output=True, text=True)
    assert "built without LLVM" in refused.stderr


def generated(kind):
    g = Graph()
    if kind == "elementwise":
        return g, g.Tanh(g.Add(g.input(normal(37, 24, dtype=f16)), g.input(normal(24, dtype=f16))))
    if kind == "reduction":
        return g, g.Softmax(g.input(normal(9, 700)))
    return g, g.Relu(g.MatMul(g.input(normal(70, 96)), g.input(normal(96, 52))))


RUN_ALONE = """
import sys, numpy as np, treadle
given = np.load("arrays.npz")
for path in ("a.ll", "b.spv", "c.bc"):
    for driver in sys.argv[1:]:
        *inputs, want = given.values()
        treadle.Kernel.from_file(path)(*inputs, got := np.zeros_like(want), driver=driver)
        np.testing.assert_allclose(got, want, rtol=1e-3 if got.dtype == "f2" else 1e-5, atol=1e-5)
"""


@pytest.mark.parametrize("kind", ["elementwise", "reduction", "matmul"])
def test_a_generated_kernel_survives_the_round_trip(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    g, output = generated(kind)
    onnx.save(model := g.model(output), "model.onnx")
    np.savez("arrays.npz", *g.feeds.values(), *load(model, DRIVERS[0]).run(g.feeds).values())
    translate("model.onnx", "-o", "a.ll")
    translate("a.ll", "-o", "b.spv", "--to", "opencl-spirv")
    translate("b.spv", "-o", "c.bc")
    for command in (
        "opt-15 -passes=verify -o /dev/null a.ll",
        "spirv-val b.spv",
        "opt-15 -passes=verify -o /dev/null c.bc",
    ):
        subprocess.run(command.split(), check=True)
    Path("model.onnx").unlink()
    subprocess.run([sys.executable, "-c", RUN_ALONE, *(x.driver for x in DRIVERS)], check=True)


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(x, marks=() if i % 4 == 3 else pytest.mark.conformance)
        for i, x in enumerate(CASES)
        if x.name != "particles"
    ],
    ids=str,
)
def test_a_custom_kernel_survives_the_round_trip(case, tmp_path):
    translate(case.path, "-k", case.name, "-o", path := tmp_path / "a.spv", "--to", "opencl-spirv")
    subprocess.run(["spirv-val", path], check=True)
    check_case(treadle.Kernel.from_file(path), case, DRIVERS[:1])


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("my kernel.cl").write_bytes(
        b"\xef\xbb\xbfkernel void k(global int* x, int n) {\r\n x[get_global_id(0)] = n * SCALE; }"
    )
    said = translate("my kernel.cl", "-o", "k.wgsl", "--clang=-DSCALE=12345")
    assert "bindings: x\n  parameters: " in said
    assert "12345" in Path("k.wgsl").read_text()
    assert "does not tell the form" in translate("my kernel.cl", "-o", "k.spv", status=1)
    assert "would replace the input" in translate("k.wgsl", "-o", "k.wgsl", status=1)
    g = Graph()
    x = g.input(normal(70, 96))
    onnx.save(g.model(g.Softmax(g.MatMul(x, g.Transpose(x)))), "two.onnx")
    names = translate("two.onnx", "-o", "k.ptx", status=1).partition("--kernel: ")[2].strip().split(", ")
    assert names[1] in translate("two.onnx", "-o", "k.ptx", "-k", names[1])
    assert ".entry main" in Path("k.ptx").read_text()
