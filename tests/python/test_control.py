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


@pytest.mark.in_turns
@pytest.mark.parametrize("dtype", [f32, np.int64])
def test_unique_at_changing_lengths(dtype, driver):
    g = Graph()
    model = load(g.model(*g.Unique(g.input(np.ones(3, dtype), ["n"]), outputs=4)), driver)
    special = [np.nan, 2, -0.0, np.inf, 0, np.nan] if dtype == f32 else [2**40, -1, 2**40 + 2**32, 2**40]
    for values in (special, normal(50) * 2 // 1, normal(3000) * 400 // 1, [7] * 9, [7], []):
        x = np.array(values, dtype)
        for got, want in zip(model.run({"x0": x}).values(), np.unique(x, True, True, True), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)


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


@pytest.mark.in_turns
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


def test_one_plan_serves_every_count_and_repeats_no_work(driver):
    g = Graph()
    y = g.MatMul(g.input(normal(9, 24), ("n", 24)), normal(24, 8))
    rows = g.Compress(y, g.Greater(g.ReduceSum(y, [1], keepdims=0), f32(0)), axis=0)
    shape = g.Concat(g.Shape(rows, end=1), [2, 4], axis=0)
    graph = g.model(g.Softmax(g.Reshape(rows, shape)))
    model = load(graph, driver)
    for n in (9, 14, 30, 21):
        feeds = {"x0": normal(n, 24)}
        assert_close(*model.run(feeds).values(), *onnxruntime_cpu(graph, feeds), steps=4)
    assert model.statistics().plans == 2
    assert sum("MatMul" in str(launch.ops) for launch in model.profile(feeds).launches) == 1
    assert model.run({"x0": np.zeros((3, 24), f32)}).popitem()[1].shape == (0, 2, 4)


def test_a_shape_that_is_partly_data(driver):
    g = Graph()
    x = g.input(normal(1, 3))
    model = load(
        g.model(g.Add(g.Expand(x, g.Concat(g.input([4]), [1], axis=0)), g.input(normal(4, 1)))), driver
    )
    for count in (4, 1):  # The second broadcasts.
        assert_close(*model.run({**g.feeds, "x1": [count]}).values(), normal(1, 3) + normal(4, 1))
    with pytest.raises(treadle.InputError, match=r"Add.*do not broadcast"):
        model.run({**g.feeds, "x1": [3]})


def test_only_the_sizes_that_an_op_needs_are_fixed():
    g = Graph()
    x = g.input(normal(1, 2, 4, 5), ("n", 2, "h", "w"))
    doubled = g.Resize(
        x, "", f32([1, 1, 2, 1]), coordinate_transformation_mode="asymmetric", nearest_mode="floor"
    )
    graph = g.model(g.Resize(doubled, "", f32([1, 1, 1, 1.5]), mode="linear"))
    model = load(graph, DRIVERS[0])
    for shape, plans in (((1, 2, 4, 6), 1), ((3, 2, 7, 6), 1), ((3, 2, 7, 8), 2)):
        feeds = {x: normal(*shape)}
        assert_close(*model.run(feeds).values(), *onnxruntime_cpu(graph, feeds), steps=2)
        assert model.statistics().plans == plans


def test_top_k_of_a_changing_length(driver):
    g = Graph()
    graph = g.model(*g.TopK(g.input(normal(2, 9), (2, "n")), g.input([3]), outputs=2))
    model = load(graph, driver)
    for length, k in ((9, 3), (64, 64), (33, 2), (65, 7), (100, 0)):
        feeds = {"x0": normal(2, length), "x1": np.array([k])}
        for got, want in zip(model.run(feeds).values(), onnxruntime_cpu(graph, feeds), strict=True):
            np.testing.assert_array_equal(got, want)
        assert model.statistics().plans == 2 or length > 64
    with pytest.raises(treadle.InputError, match="out of range"):
        model.run({"x0": normal(2, 5), "x1": [6]})


def test_suppression_of_crowded_boxes(driver):
    g = Graph()
    corners = np.abs(normal(2, 200, 2))
    boxes = np.concatenate([corners, corners + 0.5 + np.abs(normal(2, 200, 2, seed=1))], -1)
    scores = g.input(normal(2, 3, 200))
    graph = g.model(g.NonMaxSuppression(g.input(boxes), scores, [25], f32([0.4]), g.input(f32([0]))))
    model = load(graph, driver)
    for least in (0, -1, 1, 2):
        feeds = {**g.feeds, "x2": f32([least])}
        np.testing.assert_array_equal(*model.run(feeds).values(), *onnxruntime_cpu(graph, feeds))
    assert model.statistics().plans == 5  # However many rounds each took.
    assert model.run({**g.feeds, "x2": f32([9])}).popitem()[1].shape == (0, 3)


@pytest.mark.parametrize("count", [1, 2, 30])
@pytest.mark.parametrize("constant", [False, True])
def test_suppression_along_a_chain(count, constant):
    g = Graph()
    given = np.asarray if constant else g.input
    boxes = f32([[[0, i, 1, i + 1.9] for i in range(count)]])
    chosen = g.NonMaxSuppression(given(boxes), given(-boxes[None, ..., 1]), [99], f32([0.2]))
    check(g, chosen, DRIVERS[0], lambda model, feeds: [[[0, 0, i] for i in range(0, count, 2)]])


SEQUENCES = """g (float[3, 2] x, int64 i) => (float[n, 2] y, bool has) {
    rows = SplitToSequence<keepdims = 0>(x)
    none = SequenceEmpty()
    count = SequenceLength(rows)
    reversed = Loop(count, "", none) <
      body = b (int64 k, bool c, seq(float[2]) s) => (bool c, seq(float[2]) t) {
        row = SequenceAt(rows, k)
        first = Constant<value_int = 0>()
        t = SequenceInsert(s, row, first)
    }>
    fewer = SequenceErase(reversed, i)
    one = SequenceAt(rows, i)
    pair = SequenceConstruct(one, one)
    sums = SequenceMap(fewer, pair) <body = m (float[2] a, float[2] b) => (float[2] r) { r = Add(a, b) }>
    maybe = Optional(sums)
    has = OptionalHasElement(maybe)
    certain = OptionalGetElement(maybe)
    y = ConcatFromSequence<axis = 0, new_axis = 1>(certain)
}"""


def test_sequences(driver):
    model, x = load(parsed(SEQUENCES), driver), normal(3, 2)
    for i in (0, -2):
        outputs = model.run({"x": x, "i": i})
        assert_close(outputs["y"], np.delete(x[::-1], i, 0) + x[i])
        assert outputs["has"]
    with pytest.raises(treadle.IndexError, match="position 3 is out of range for a sequence of 3"):
        model.run({"x": x, "i": 3})
    with pytest.raises(treadle.InputError, match=r"Neg.*must be tensors"):
        load(parsed(SEQUENCES.replace("SequenceLength", "Neg")), driver)


def test_a_quotient_of_sizes_is_a_size(driver):
    """As where a speech model works out how many frames its convolutions leave."""
    g = Graph()
    length = g.Squeeze(g.Shape(g.input(normal(50), ["t"])))
    frames = g.Div(g.Sub(length, np.int64(9)), np.int64(2))
    model = load(g.model(g.Range(np.int64(-3), frames, np.int64(1))), driver)
    assert len(model.inspect().groups) == 1
    for count, end in ((50, 20), (9, 0), (6, -1)):  # A negative quotient rounds towards zero.
        assert_close(*model.run({"x0": normal(count)}).values(), np.arange(-3, end))
