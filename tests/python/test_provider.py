"""Treadle as an execution provider of ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import DRIVERS, Graph, assert_close, f32, normal, onnxruntime_cpu, provider_session
from onnx import helper, parser
from test_control import parsed


def assert_as_on_the_cpu(model, *all_feeds, driver=DRIVERS[0]):
    session = provider_session(model.SerializeToString(), driver)
    for feeds in all_feeds:
        for got, want in zip(session.run(None, feeds), onnxruntime_cpu(model, feeds), strict=True):
            assert_close(got, want, steps=4)


def test_a_network_at_changing_sizes(driver):
    g = Graph()
    x = g.input(normal(1, 3, 8, 8), ("n", 3, 8, 8))
    image = g.LeakyRelu(g.Conv(x, normal(4, 3, 3, 3), auto_pad="SAME_UPPER", strides=[2, 1]), alpha=0.2)
    ones = g.ConstantOfShape(g.Shape(x), value=onnx.numpy_helper.from_array(f32([1])))
    model = g.model(g.Softmax(g.Flatten(g.Clip(image, "", f32(1)))), ones, x)
    model.graph.output[2].CopyFrom(model.graph.input[0])
    assert_as_on_the_cpu(model, g.feeds, {x: normal(5, 3, 8, 8)}, {x: normal(0, 3, 8, 8)}, driver=driver)


def test_branches_and_functions():
    text = """g (float[n] x, bool c) => (float[n] y) <float[1] w = {3.0}> {
        y = If(c) <then_branch = a () => (float[n] r) { r = Mul(x, w) },
                   else_branch = b () => (float[n] r) <float[1] v = {5.0}> { s = Add(x, v)
                                                                             r = Mish(s) }>
    }"""
    feeds = [{"x": normal(4), "c": np.array(c)} for c in (True, False)]
    assert_as_on_the_cpu(parsed(text), *feeds)
    text = """g (float[n] x, bool c) => (float[n] y) { a = Neg(x)
                                                     b = local.Twice(a)
                                                     y = Mul(a, b) }
        <domain: "local", opset_import: ["": 20]> Twice (a) => (b) { b = Add(a, a) }"""
    assert_as_on_the_cpu(parsed(text), feeds[0])


def test_inputs_that_only_onnxruntime_would_allow():
    g = Graph()
    model = g.model(g.Concat(g.input(normal(2), ["n"]), g.input(normal(2), ["n"]), axis=0))
    assert_as_on_the_cpu(model, g.feeds, {"x0": normal(2), "x1": normal(3)})
    for info in model.graph.input:
        info.type.tensor_type.ClearField("shape")
    assert_as_on_the_cpu(model, g.feeds, {"x0": normal(2, 3), "x1": normal(1, 3)})


def test_an_initializer_that_the_caller_replaces():
    g = Graph()
    model = g.model(g.Add(g.input(normal(3)), normal(3, seed=1)))
    model.graph.input.append(helper.make_tensor_value_info("c0", onnx.TensorProto.FLOAT, [3]))
    assert_as_on_the_cpu(model, g.feeds, {**g.feeds, "c0": normal(3, seed=2)})


def test_errors_name_their_cause():
    errors = onnxruntime.capi.onnxruntime_pybind11_state
    text = """<ir_version: 10, opset_import: ["ai.onnx.ml": 3]>
        g (float[2] x) => (float[2] y) { y = ai.onnx.ml.Binarizer(x) }"""
    with pytest.raises(errors.NotImplemented, match=r"not supported: ai\.onnx\.ml\.Binarizer"):
        provider_session(parser.parse_model(text).SerializeToString(), DRIVERS[0])
    g = Graph()
    session = provider_session(g.model(g.Gather(normal(3), g.input([7]))).SerializeToString(), DRIVERS[0])
    with pytest.raises(errors.InvalidArgument, match="an index is out of range"):
        session.run(None, g.feeds)
    assert session.run(None, {"x0": [1]})[0] == normal(3)[1]
