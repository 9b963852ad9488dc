"""Assembles the PTX of every row of the op harness, and of large products, with no GPU."""

import functools
import importlib.util
import re
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest
import treadle
from harness import Graph, bf16, f16, f32, normal
from language_ops import LANGUAGE_CASES
from op_table import CASES
from test_ops import build_case
from test_rows import ROW_CASES

ARCHITECTURES = ["sm_75", "sm_80", "sm_90"]


@functools.cache
def ptxas():
    folder = Path(importlib.util.find_spec("nvidia.cu13").submodule_search_locations[0]) / "bin"
    return shutil.which("ptxas", path=folder) or "ptxas"


def never_written(text):
    """The registers of values that are read and are no instruction's result. The assembler allows them."""
    code = re.sub(r"\.reg [^;]*;", "", text)
    results = re.findall(r"(?:^|;)[\s{]*(?:@!?%\w+ )?[a-z][\w.:]* +(\{[^}]*\}|%\w+)", code, re.MULTILINE)
    return set(re.findall(r"%v\w+", code)) - set(re.findall(r"%v\w+", " ".join(results)))


def assemble_text(text, folder):
    (folder / "kernel.ptx").write_text(text)
    target = re.search(r"\.target (\w+)", text)[1]
    result = subprocess.run(
        [ptxas(), f"-arch={target}", "kernel.ptx"], cwd=folder, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert not never_written(text)


def assemble(model, architecture, folder):
    onnx.save(model, folder / "model.onnx")
    kernels = treadle.inspect(folder / "model.onnx", architecture).kernels
    for kernel in kernels:
        assemble_text(kernel.text, folder)
    return "".join(kernel.text for kernel in kernels)


@pytest.mark.parametrize(("architecture", "dynamic"), [("sm_75", False), ("sm_80", True), ("sm_90", False)])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_op(case, architecture, dynamic, tmp_path):
    g, outputs = build_case(case, dynamic)
    assemble(g.model(*([outputs] if isinstance(outputs, str) else outputs)), architecture, tmp_path)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
@pytest.mark.parametrize("case", LANGUAGE_CASES, ids=str)
def test_language_op(case, architecture, tmp_path):
    test_op(case, architecture, False, tmp_path)


@pytest.mark.parametrize("dtype", [f16, bf16, f32])
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_products_use_the_architecture(architecture, dtype, tmp_path):
    g = Graph(opset=23)
    image, matrix, heads = (
        normal(1, 64, 56, 56, dtype=dtype),
        normal(1, 1024, dtype=dtype),
        normal(1, 8, 1, 64, dtype=dtype),
    )
    x, y = g.input(matrix, ("rows", 1024)), g.input(heads, ("batch", 8, "length", 64))
    outputs = g.Conv(g.input(image, ("n", 64, 56, 56)), normal(128, 64, 3, 3, dtype=dtype), pads=[1] * 4)
    code = assemble(
        g.model(outputs, g.MatMul(x, normal(1024, 1024, dtype=dtype)), g.Attention(y, y, y, is_causal=1)),
        architecture,
        tmp_path,
    )
    has_cores = dtype == f16 or (dtype == bf16 and architecture != "sm_75")
    assert ("mma" in code) == has_cores
    assert ("cp.async.cg" in code) == (architecture != "sm_75")
    for instruction in ("wgmma.mma_async", "cp.async.bulk.tensor"):
        assert (instruction in code) == (has_cores and architecture == "sm_90")


@pytest.mark.parametrize(("width", "dtype"), [(50257, f16), (65536, f32)])
def test_long_rows_wait_in_shared_memory(width, dtype, tmp_path):
    g = Graph()
    onnx.save(
        g.model(g.Softmax(g.input(normal(1, width, dtype=dtype), (300, width)))), tmp_path / "model.onnx"
    )
    (kernel,) = treadle.inspect(tmp_path / "model.onnx", "sm_90").kernels
    assemble_text(kernel.text, tmp_path)
    assert kernel.text.count("st.shared") > 2


@pytest.mark.parametrize("case", ROW_CASES, ids=str)
def test_rows(case, tmp_path):
    test_op(case, "sm_90", False, tmp_path)
