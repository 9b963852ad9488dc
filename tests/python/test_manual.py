"""Runs the examples of the manual. The tutorial and docs/libraries.md have their tests in tests/torch."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import Graph, integers, normal
from onnx.parser import parse_model

ROOT = Path(__file__).parents[2]
ARRAYS = """
from pathlib import Path
import numpy as np, treadle
array = state = weights = np.ones((2, 8), np.float32)
inputs = {"x": array}
"""
MODULE = """
import torch
model, x = torch.nn.Linear(8, 3), torch.ones(2, 8)
example, shapes = (x,), None
"""
LOOP = ARRAYS + "model = treadle.load('loop.onnx')"
DECODER = "import treadle; treadle.compile_decoder('distilbert/distilgpt2', 'distilgpt2.treadle', context=64)"


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.fixture(autouse=True)
def models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {
        "model": "(float[batch, 8] x) => (float[batch, 8] y) { y = Relu(x) }",
        "loop": "(float[n, 8] state, float[n, 8] weights) => (float[] next) { next = Add(state, weights) }",
    }.items():
        onnx.save(parse_model(f'<ir_version: 10, opset_import: ["" : 20]> g {text}'), f"{name}.onnx")


@pytest.mark.parametrize(
    ("page", "numbers", "given", "then"),
    [
        ("README.md", [0], ARRAYS + MODULE, "assert outputs['y'].sum() == 16 and y.shape == (2, 3)"),
        ("docs/usage.md", [0, 1], ARRAYS, "assert 'Relu' in Path('trace.json').read_text()"),
        ("docs/onnx.md", [0], ARRAYS, "assert outputs[0].sum() == 16"),
        ("docs/onnx.md", [1], LOOP, "assert (result == 101).all()"),
        ("docs/pytorch.md", [0], MODULE, "assert model.bias.grad.tolist() == [2] * 3"),
        ("docs/pytorch.md", [1], MODULE, "assert fast.to('webgpu')(x.new_ones(8)).shape == (3,)"),
        ("docs/executorch.md", [0], MODULE, "torch.testing.assert_close(outputs[0], model(x))"),
        pytest.param("docs/language.md", [0], "", "assert piece", marks=pytest.mark.conformance),
        pytest.param("docs/shipping.md", [0], DECODER, "assert tokens[0] > 0", marks=pytest.mark.conformance),
    ],
    ids=lambda value: value if str(value).endswith(".md") else "",
)
def test_python(page, numbers, given, then):
    source = "\n".join([given, *(blocks(page, "python")[i] for i in numbers), then])
    subprocess.run([sys.executable, "-c", source], check=True, env=os.environ | {"TREADLE_DRIVER": "vulkan"})


def test_commands():
    g = Graph()
    ids = g.input(integers(0, 9, 2, 5), ("batch", "sequence"))
    model = g.model(total := g.Add(g.Gather(normal(9), ids), g.input(normal(1))))
    model.graph.input[0].name = model.graph.node[0].input[1] = "input_ids"
    onnx.save(model, "model.onnx")
    np.save("ids.npy", g.feeds[ids])
    np.savez("rest.npz", x1=normal(1))
    for line in (
        blocks("docs/usage.md", "sh")[0].splitlines() + blocks("docs/shipping.md", "sh")[0].splitlines()[:1]
    ):
        subprocess.run(shlex.split(line, comments=True), check=True)
    np.testing.assert_allclose(np.load("outputs.npz")[total], normal(9)[g.feeds[ids]] + normal(1))
    assert Path("model.treadle").exists()


def test_links():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#: ]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles], (
                    page.name
                )
