"""Functions, branches, loops, and shapes that depend on data."""

import numpy as np
import pytest
import treadle
from harness import DRIVERS, Graph, assert_close, check, f32, integers, load, normal, onnxruntime_cpu
from onnx import parser


def parsed(text):
    return parser.parse_model(f'<ir_version: 10, opset_import: ["": 20, "local": 1]> {text}')


def test_only_the_branch_that_is_taken_runs(driver):
    text = """g (float[n] x, int64 i) => (float[m] y) {
        zero = Constant<value_int = 0>()
        all = Less(i, zero)
        y = If(all) <
            then_branch = a () => (float[m] r) { r = Neg(x) },
            else_branch = b () => (float[m] r) { one = Gather(x, i)
                                                 axes = Constant<value_ints = [0]>()
                                                 r = Unsqueeze(one, axes) }>
    }"""
    model, x = load(parsed(text), driver), normal(5)
    assert model.outputs[0].shape == ("m",)
    for i, want in ((-9, -x), (2, x[2:3]), (-1, -x), (4, x[4:])):
        np.testing.assert_array_equal(model.run({"x": x, "i": i})["y"], want)
    assert model.statistics().plans == 3
    with pytest.raises(treadle.IndexError, match="Gather"):
        model.run({"x": x, "i": 5})


def test_loop_that_ends_on_its_data(driver):
    text = """g (float x, bool go) => (float last, float[n] all) {
        last, all = Loop("", go, x) <body = b (int64 i, bool c, float v) => (bool more, float w, float seen) {
            w = Add(v, v)
            seen = Identity(v)
            limit = Constant<value_float = 20.0>()
            more = Less(w, limit)
        }>
    }"""
    model = load(parsed(text), driver)
    for start, seen in ((3, [3, 6, 12]), (11, [11]), (4, [4, 8, 16]), (2, [2, 4, 8, 16])):
        outputs = model.run({"x": f32(start), "go": True})
        assert (outputs["last"], outputs["all"].tolist()) == (2 * seen[-1], seen)


def test_non_zero_with_changing_counts(driver):
    g = Graph()
    model = load(g.model(g.NonZero(g.input(normal(3, 4), ("n", 4)))), driver)
    for x in (np.zeros((3, 4), f32), np.eye(3, 4, dtype=f32), np.eye(3, 4, 1, f32), np.ones((1, 4), f32)):
        np.testing.assert_array_equal(*model.run({"x0": x}).values(), np.nonzero(x))


def test_functions_pass_on_attributes_and_may_not_recurse():
    function = '<domain: "local", opset_import: ["": 20, "local": 1]>'
    text = f"""g (float[2] x) => (float[2] y, float[2] z) {{ y = local.Outer<k = 0.5>(x)
                                                           z = local.Outer(x) }}
        {function} Outer <k: float = 3.0> (a) => (b) {{ b = local.Inner<slope: float = @k>(a) }}
        {function} Inner <slope> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}"""
    outputs = load(parsed(text), DRIVERS[0]).run({"x": [-2.0, 1.0]})
    assert [x.tolist() for x in outputs.values()] == [[-1, 1], [-6, 1]]
    with pytest.raises(treadle.UnsupportedError, match="nest more than 32 deep"):
        load(parsed(text.replace("LeakyRelu", "local.Outer")), DRIVERS[0])


def test_bidirectional_lstm_with_lengths_at_changing_sizes(driver):
    g = Graph()
    weights = (0.3 * normal(2, 32, 5), 0.3 * normal(2, 32, 8), normal(2, 64))
    x, lengths = g.input(normal(4, 3, 5), ("t", 3, 5)), g.input(np.array([4, 1, 2], np.int32))
    outputs = g.LSTM(x, *weights, lengths, hidden_size=8, direction="bidirectional", outputs=3)
    model = check(g, outputs, driver, onnxruntime_cpu, steps=8)
    feeds = {**g.feeds, x: normal(6, 3, 5)}
    for got, want in zip(model.run(feeds).values(), onnxruntime_cpu(g.model(*outputs), feeds), strict=True):
        assert_close(got, want, steps=8)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 5, 40), (2, 3, 7, 40)]),
        ("...ij,jk,kl", [(2, 3, 4), (4, 5), (5, 6)]),
        ("iij,kjl->li", [(3, 3, 4), (2, 4, 5)]),
    ],
)
def test_einsum(equation, shapes):
    g = Graph()
    check(g, g.Einsum(*(g.input(normal(*x)) for x in shapes), equation=equation), DRIVERS[0], steps=4)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint16, np.uint32])
def test_short_integers_at_the_edges(dtype, driver):
    g = Graph()
    x = g.input(integers(np.iinfo(dtype).min, np.iinfo(dtype).max, 3, 7, dtype=dtype))
    check(g, g.Max(x, g.Add(x, dtype(100))), driver)
