"""Builds small ONNX models, runs them on a target, and compares with an independent reference."""

import contextlib
import functools
import shutil
import subprocess
import tempfile
import warnings
from dataclasses import dataclass, replace
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import treadle
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

bf16, f16, f32, i32, i64 = ml_dtypes.bfloat16, np.float16, np.float32, np.int32, np.int64
EVERY_FEATURE = ("f16", "int64", "subgroups", "atomics", "limits")


@dataclass(frozen=True)
class Target:
    driver: str
    disable: tuple = ()
    saved: bool = False
    """The model goes through a .treadle file."""

    def __str__(self):
        return "-no-".join((self.driver, *self.disable)) + ("-saved" if self.saved else "")


CHROMIUM = Target("chromium", saved=True)
DRIVERS = [Target("vulkan"), Target("webgpu")]
TARGETS = [
    *DRIVERS,
    Target("vulkan", ("f16", "int64", "atomics")),
    Target("vulkan", ("subgroups", "limits")),
    Target("webgpu", EVERY_FEATURE),
]
# CUDA has no software device, so it runs only on a GPU. Everywhere, test_ptx.py assembles its code.
if any(device.driver == "cuda" for device in treadle.devices()):
    DRIVERS.append(Target("cuda"))
    TARGETS += [
        Target("cuda"),
        Target("cuda", ("warpgroups",)),
        Target("cuda", ("async", "subgroups", "int64")),
    ]


class Graph:
    """`g.Add(x, y)` adds a node. An array among its inputs becomes an initializer."""

    def __init__(self, opset=20):
        self.opset = opset
        self.nodes, self.initializers, self.inputs, self.feeds = [], [], [], {}

    def input(self, array, shape=None):
        name = f"x{len(self.inputs)}"
        array = np.asarray(array)
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(
            helper.make_tensor_value_info(name, element, array.shape if shape is None else shape)
        )
        self.feeds[name] = array
        return name

    def __getattr__(self, op):
        def add(*inputs, outputs=1, **attributes):
            names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
            results = [f"{op.lower()}{len(self.nodes)}_{i}" for i in range(outputs)]
            self.nodes.append(helper.make_node(op, names, results, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def _constant(self, value):
        self.initializers.append(numpy_helper.from_array(np.asarray(value), f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def model(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, results, self.initializers)
        others = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", self.opset), *(helper.make_opsetid(x, 1) for x in others)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


@functools.cache
def validate_spirv(code):
    result = subprocess.run(["spirv-val", "--target-env", "vulkan1.2", "-"], input=code, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def load(model, target):
    """Compiles a model or a file. Each SPIR-V module goes through spirv-val, which ./dev installs."""
    if isinstance(model, onnx.ModelProto):
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, Path(folder) / "model.onnx")
            return load(Path(folder) / "model.onnx", target)
    if target.saved:
        with tempfile.TemporaryDirectory() as folder:
            treadle.compile(model, path := Path(folder) / "model.treadle")
            return load(path, replace(target, saved=False))
    if target.driver == "chromium":
        import browser

        return browser.Model(model, target.disable)
    compiled = treadle.load(model, target.driver, disable=target.disable)
    if target.driver == "vulkan" and (compiled.device.software or shutil.which("spirv-val")):
        # A plan that depends on data does not exist yet.
        with contextlib.suppress(treadle.UnsupportedError):
            for kernel in compiled.inspect().kernels:
                validate_spirv(kernel.code)
    return compiled


def run(model, feeds, target):
    return list(load(model, target).run(feeds).values())


def kernel_names(compiled, feeds):
    return [launch.kernel for launch in compiled.profile(feeds).launches]


def is_float(array):
    return array.dtype.kind == "f" or array.dtype == bf16


def widen(array, to):
    return array.astype(to) if is_float(array) else array


def widened(model, to):
    """The same model with its float inputs and initializers in a wider type."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in model.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(widen(numpy_helper.to_array(tensor), to), tensor.name))
    for info in model.graph.input:
        if info.type.tensor_type.elem_type in (
            onnx.TensorProto.FLOAT,
            onnx.TensorProto.FLOAT16,
            onnx.TensorProto.BFLOAT16,
        ):
            info.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(to))
    return model


def reference(model, feeds):
    """ONNX's own evaluator, in float64."""
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        wide = {name: widen(array, np.float64) for name, array in feeds.items()}
        return ReferenceEvaluator(widened(model, np.float64)).run(None, wide)


def onnxruntime_cpu(model, feeds):
    """ONNX Runtime's CPU provider, in float32."""
    source = widened(model, f32).SerializeToString() if isinstance(model, onnx.ModelProto) else model
    session = onnxruntime.InferenceSession(source, providers=["CPUExecutionProvider"])
    return session.run(None, {name: widen(array, f32) for name, array in feeds.items()})


@functools.cache
def provider_devices():
    onnxruntime.register_execution_provider_library("treadle", treadle.onnxruntime.library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == "treadle"]


def provider_session(source, target):
    """ONNX Runtime with Treadle's provider, and nothing on the CPU."""
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(provider_devices(), {"driver": target.driver})
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    return onnxruntime.InferenceSession(source, options, enable_fallback=False)


def assert_close(got, want, steps=1, scale=None):
    """Integers are exact. Floats may be a few roundings off in each of `steps`, at the scale of the data."""
    want = np.asarray(want)
    assert got.shape == want.shape
    if not is_float(got):
        assert got.dtype == want.dtype
        np.testing.assert_array_equal(got, want)
        return
    assert is_float(want)
    want = want.astype(np.float64)
    tolerance = steps * (1e-3 if got.dtype == f16 else 8e-3 if got.dtype == bf16 else 4e-6)
    with np.errstate(over="ignore"):
        rounded = want.astype(got.dtype).astype(np.float64)
    want = np.where(np.isinf(rounded), rounded, want)
    finite = np.abs(want[np.isfinite(want)])
    scale = scale or (np.mean(finite, dtype=np.float64) if finite.size else 0)
    np.testing.assert_allclose(got.astype(np.float64), want, rtol=tolerance, atol=tolerance * scale)


def check(graph, outputs, target, oracle=reference, steps=1):
    """Compares the outputs of a Graph with the oracle's, and gives the compiled model."""
    model = graph.model(*([outputs] if isinstance(outputs, str) else outputs))
    compiled = load(model, target)
    for got, want in zip(compiled.run(graph.feeds).values(), oracle(model, graph.feeds), strict=True):
        assert_close(got, want, steps)
    return compiled


def normal(*shape, dtype=f32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=i64, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)
