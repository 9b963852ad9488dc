"""Times the load of graphs of 1,000 and 10,000 nodes. Kernels compile later, at the first run."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import onnx.parser
import treadle

# The nodes that lead from `x{i}` to `x{j}`.
LAYERS: dict[str, Callable[[int, int], str]] = {
    "elementwise": lambda i, j: f"a{i} = Tanh(x{i}) x{j} = Add(a{i}, x0)",
    "residual": lambda i, j: (
        f"a{i} = MatMul(x{i}, w) b{i} = Softmax(a{i}) c{i} = Relu(b{i}) x{j} = Add(x{i}, c{i})"
    ),
    "shapes": lambda i, j: (
        f"s{i} = Shape(x{i}) t{i} = Transpose(x{i}) r{i} = Reshape(t{i}, s{i}) x{j} = Sigmoid(r{i})"
    ),
    "siblings": lambda i, j: f"a{i} = Add(w, x{i}) b{i} = MatMul(x0, a{i}) x{j} = Max(x{i}, b{i})",
}


def seconds(layer: Callable[[int, int], str], nodes: int, folder: Path) -> float:
    count = nodes // layer(0, 1).count("=")
    body = " ".join(layer(i, i + 1) for i in range(count))
    header = '<ir_version: 10, opset_import: ["": 20]> g (float[n, 64] x0, float[64, 64] w)'
    onnx.save(onnx.parser.parse_model(f"{header} => (x{count}) {{ {body} }}"), folder / "model.onnx")
    start = time.perf_counter()
    treadle.load(folder / "model.onnx")
    return time.perf_counter() - start


with tempfile.TemporaryDirectory() as scratch:
    for name, layer in LAYERS.items():
        _, few, many = (seconds(layer, nodes, Path(scratch)) for nodes in (10, 1000, 10000))
        print(f"{name:12} {few:6.2f} s {many:6.2f} s {many / few:5.1f} times", flush=True)
