"""Inputs that are known to break GPU back ends, one test for each kind."""

import numpy as np
import pytest
import treadle
from harness import (
    Graph,
    Target,
    assert_close,
    check,
    f16,
    f32,
    i64,
    integers,
    kernel_names,
    load,
    normal,
    run,
)
from onnx import TensorProto

NAN, INF = np.nan, np.inf
DEFAULT_LIMITS = [Target("vulkan", ("limits",)), Target("webgpu", ("limits",))]


def expect(g, outputs, target, *wanted):
    return check(g, outputs, target, lambda model, feeds: [np.array(want) for want in wanted])


@pytest.mark.parametrize("dtype", [f32, f16])
def test_saturating_functions(dtype, target):
    g = Graph()
    x = g.input(np.array([1000, -1000, -13.24, 1e4, -1e4, 200, -200], dtype))
    cubic = g.Add(x, g.Mul(g.Pow(x, dtype(3)), dtype(0.044715)))
    spelled_out = g.Mul(g.Mul(x, dtype(0.5)), g.Add(g.Tanh(g.Mul(cubic, dtype(0.7978845608))), dtype(1)))
    tanh, gelu, long_gelu, sigmoid = run(
        g.model(g.Tanh(x), g.Gelu(x, approximate="tanh"), spelled_out, g.Sigmoid(x)), g.feeds, target
    )
    assert tanh.tolist() == [1, -1, -1, 1, -1, 1, -1]
    for got in (gelu, long_gelu):
        np.testing.assert_allclose(got, [1000, 0, 0, 1e4, 0, 200, 0], atol=1e-30)
    assert np.delete(sigmoid, 2).tolist() == [1, 0, 1, 0, 1, 0]


def test_float64_is_never_narrowed(target):
    g = Graph()
    x = g.input(np.array([1 + 2.0**-40, 3.0]))
    model = g.model(g.Sub(g.Mul(x, np.float64(2)), np.float64(2)))
    if "int64" in target.disable:
        with pytest.raises(treadle.UnsupportedError, match="no float64"):
            run(model, g.feeds, target)
    else:
        assert run(model, g.feeds, target)[0].tolist() == [2.0**-39, 4]


def test_f16_layer_norm_far_from_the_mean(target):
    g = Graph()
    x = g.input((np.sign(normal(3, 256)) * 800 + normal(3, 256, seed=1) * 9).astype(f16))
    check(g, g.LayerNormalization(x, np.ones(256, f16)), target)


def test_sums_are_wide_and_stable(target):
    g = Graph()
    tenths = np.full(100000, 0.1, f16)
    outputs = (
        g.ReduceSum(g.input(tenths), keepdims=0),
        g.ReduceLogSumExp(g.input(f32([1000, 1000])), keepdims=0),
    )
    total, log_sum = run(g.model(*outputs), g.feeds, target)
    assert total == f16(tenths.sum(dtype=np.float64)) == 10000
    assert log_sum == f32(1000 + np.log(2))


@pytest.mark.parametrize("dtype", [f32, f16])
def test_nan_and_infinity(dtype, target):
    g = Graph()
    data = np.array([[1, NAN, INF, NAN], [-INF, 2, INF, -1], [-INF, -INF, -INF, -INF]], dtype)
    x, last = g.input(data), np.array([1])
    outputs = [g.IsNaN(x), g.Max(x, dtype(0)), g.Min(dtype(0), x), g.Relu(x), g.ReduceMax(x, last)]
    outputs += [
        g.ReduceMin(x, last),
        g.ArgMax(x, axis=1),
        g.ArgMin(x, axis=1),
        g.Equal(x, x),
        g.Less(x, dtype(2)),
    ]
    outputs += [g.GreaterOrEqual(x, dtype(2)), g.Clip(x, dtype(0), dtype(6)), g.Sub(x, x), g.Mul(x, dtype(0))]
    outputs += [
        g.Not(g.Less(x, dtype(2))),
        g.Div(x, x),
        g.Sign(x),
        g.Softmax(x),
        g.Sigmoid(x),
        g.Erf(x),
        g.LeakyRelu(x),
    ]
    check(g, outputs, target)


@pytest.mark.parametrize("dtype", [f32, f16])
@pytest.mark.parametrize(("masked", "zeroed"), [(-INF, False), (-INF, True), ("lowest", False)])
@pytest.mark.in_turns
def test_fully_masked_attention_row(masked, zeroed, dtype, target):
    g = Graph()
    q, k, v = (g.input(normal(2, 20, 16, dtype=dtype, seed=seed)) for seed in range(3))
    mask = np.zeros((20, 20), dtype)
    mask[3] = mask[5, :17] = np.finfo(dtype).min if masked == "lowest" else masked
    weights = g.Softmax(g.Add(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), g.input(mask)))
    if zeroed:
        weights = g.Where(g.IsNaN(weights), dtype(0), weights)
    output = g.MatMul(weights, v)
    compiled = (
        check(g, output, target, steps=4)
        if (masked, dtype) != ("lowest", f16)
        else load(g.model(output), target)
    )
    assert [name[:9] for name in kernel_names(compiled, g.feeds)] == ["attention"]
    assert np.isnan(compiled.run(g.feeds)[output][:, 3]).all() == (masked == -INF and not zeroed)


@pytest.mark.parametrize("shape", [(0, 3), ("rows", 3)], ids=["static", "dynamic"])
def test_empty_tensors(shape, driver):
    g = Graph()
    x, first = g.input(np.zeros((0, 3), f32), shape), np.array([0])
    reductions = [
        getattr(g, op)(x, first, keepdims=0) for op in ("ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax")
    ]
    empty = [g.Exp(x), g.Softmax(x), g.MatMul(x, normal(3, 3)), g.Gather(x, np.array([2, 1, 0]), axis=1)]
    others = [g.MatMul(g.Transpose(x), x), g.Concat(x, g.input(np.ones((1, 3), f32)), axis=0)]
    wanted = [
        [0.0] * 3,
        [NAN] * 3,
        [1.0] * 3,
        [-INF] * 3,
        *[np.zeros((0, 3))] * 4,
        np.zeros((3, 3)),
        np.ones((1, 3)),
    ]
    expect(g, [*reductions, *empty, *others], driver, *wanted)


@pytest.mark.parametrize("target", DEFAULT_LIMITS, ids=str)
@pytest.mark.parametrize("side", [440, 441])
def test_large_grid(side, target):
    g = Graph()
    a, b = normal(1, 64, side, side), normal(1, 64 - side % 2, side, side, seed=1)
    (got,) = run(g.model(g.Concat(g.input(a), g.input(b), axis=1)), g.feeds, target)
    assert np.array_equal(got, np.concatenate([a, b], axis=1))


@pytest.mark.parametrize("target", DEFAULT_LIMITS, ids=str)
@pytest.mark.parametrize("rows", [49500, "rows"], ids=["static", "dynamic"])
def test_tensor_past_the_binding_limit(rows, target):
    g = Graph()
    table, picked, x = normal(49500, 768), np.array([0, 43690, 43691, 49499, -1]), normal(4, 768)
    name = g.input(table, (rows, 768))
    outputs = g.Gather(name, g.input(picked)), g.Gemm(g.input(x), name, transB=1), g.Neg(name)
    gathered, product, negated = run(g.model(*outputs), g.feeds, target)
    assert np.array_equal(gathered, table[picked])
    assert_close(product, x.astype(np.float64) @ table.T)
    assert np.array_equal(negated, -table)


def test_many_inputs(target):
    g = Graph()
    parts = [g.input(normal(3, 1 + i % 5, seed=i)) for i in range(32)]
    terms = [g.input(normal(3, 8, seed=i)) for i in range(70)]
    check(g, [g.Concat(*parts, axis=1), g.Softmax(g.Sum(*terms))], target, steps=4)


@pytest.mark.parametrize("first", ["Identity", "Softmax"])
@pytest.mark.parametrize("between", ["Identity", "Neg"])
@pytest.mark.parametrize("widths", [(2, 3, 5, 7, 11), (6, 35, 22, 15, 77, 10)])
def test_long_chains_of_views(first, between, widths, driver):
    g = Graph()
    x = getattr(g, first)(g.input(normal(2310)))
    for step in range(60):
        x = getattr(g, between)(g.Transpose(g.Reshape(x, i64([widths[step % len(widths)], -1, 1]))))
    check(g, x, driver)


def test_a_deep_model(driver):
    g = Graph()
    x = g.input(normal(3, 8))
    for _ in range(3000):
        x = g.Neg(g.Max(x, f32(-9)))
    check(g, x, driver)


def test_one_tensor_used_twice(target):
    g = Graph()
    x = g.input(normal(8, 8))
    halves = g.Split(x, outputs=2, num_outputs=2)
    outputs = [
        g.ReduceSum(g.Mul(x, x), np.array([1])),
        g.Add(x, x),
        g.MatMul(x, x),
        g.Concat(*halves[::-1], axis=0),
    ]
    check(g, [*outputs, g.Identity(x), g.Identity(outputs[1])], target)


def test_int64_is_exact(target):
    g = Graph()
    big = g.input(i64([2**40 - 1, -(2**63), 2**63 - 1, 2**53 + 1]))
    seven, two = g.input(i64([-7, 7, -7, 7])), g.input(i64([2, 2, -2, -2]))
    outputs = [
        g.Add(big, i64(0)),
        g.Div(big, two),
        g.Div(seven, two),
        g.Mod(seven, two),
        g.Mod(seven, two, fmod=1),
    ]
    halved = [2**39 - 1, -(2**62), -(2**62) + 1, -(2**52)]
    expect(g, outputs, target, g.feeds[big], halved, [-3, 3, 3, -3], [1, 1, -1, -1], [-1, 1, -1, 1])


def test_int64_rounds_to_float_once(target):
    g = Graph()
    values = i64(
        [2**53 + 2**29 + 1, 2**62 + 2**38, 2**62 + 2**38 + 1, -(2**40) - 2**16 - 1, -(2**63), 2**32 - 1]
    )
    (got,) = run(g.model(g.Cast(g.input(values), to=TensorProto.FLOAT)), g.feeds, target)
    assert got.tolist() == values.astype(f32).tolist()


@pytest.mark.parametrize("dtype", [bool, f16])
def test_narrow_strided_writes_keep_their_neighbours(dtype, target):
    g = Graph()
    data, updates = integers(0, 2, 1001, dtype=dtype), integers(0, 2, 500, dtype=dtype, seed=1)
    (got,) = run(
        g.model(g.ScatterElements(g.input(data), np.arange(1, 1001, 2), g.input(updates))), g.feeds, target
    )
    data[1::2] = updates
    assert np.array_equal(got, data)


def test_growing_key_value_cache(driver):
    g = Graph()
    past = g.input(np.zeros((2, 0, 16), f32), (2, "past", 16))
    token = g.input(normal(2, 1, 16))
    present = g.Concat(past, token, axis=1)
    attended = g.MatMul(g.Softmax(g.MatMul(token, g.Transpose(present, perm=[0, 2, 1]))), present)
    compiled = load(g.model(present, attended), driver)
    tokens, cache = normal(2, 40, 16) / 2, g.feeds[past]
    for step in range(40):
        cache, got = compiled.run({past: cache, token: tokens[:, step : step + 1]}).values()
        seen = tokens[:, : step + 1].astype(np.float64)
        weights = np.exp(seen[:, -1:] @ seen.transpose(0, 2, 1))
        assert_close(got, weights / weights.sum(-1, keepdims=True) @ seen)
    assert np.array_equal(cache, tokens)
    assert compiled.statistics().plans == 2  # One is for the empty cache.


def test_out_of_memory_leaves_the_device_working(driver):
    g = Graph()
    x = g.input(normal(2, 2), ("n", "n"))
    repeats = g.Mul(g.Shape(x), g.Mul(g.Shape(x), g.Shape(x)))
    compiled = check(g, g.Tile(x, repeats), driver)
    with pytest.raises(treadle.OutOfMemoryError, match="Tile"):
        compiled.run({x: normal(40, 40)})
    assert np.array_equal(*compiled.run(g.feeds).values(), np.tile(g.feeds[x], (8, 8)))
    with pytest.raises(treadle.OutOfMemoryError):
        load(g.model(g.Tile(g.input(normal(2, 2)), np.array([2**20, 2**20]))), driver)


@pytest.mark.parametrize("bad", [10, -11, 2**32, 2**32 + 1, -(2**63)])
@pytest.mark.parametrize("op", ["Gather", "ScatterElements"])
def test_index_out_of_range(op, bad, target):
    g = Graph()
    table, index = g.input(normal(10)), g.input(i64([9, -10]))
    compiled = load(g.model(getattr(g, op)(table, index, *([] if op == "Gather" else [f32([1, 2])]))), target)
    before = compiled.run(g.feeds)
    with pytest.raises(treadle.IndexError, match=f"{op} .*out of range"):
        compiled.run({**g.feeds, index: i64([0, bad])})
    np.testing.assert_equal(compiled.run(g.feeds), before)


def test_integer_division_by_zero(driver):
    g = Graph()
    model = g.model(g.Div(g.input(i64([1, 2])), g.input(i64([1, 0]))))
    with pytest.raises(treadle.InputError, match=r"Div .*division by zero"):
        run(model, g.feeds, driver)


def test_results_repeat_bit_for_bit(driver):
    g = Graph()
    x = g.input(normal(16, 40000))
    compiled = load(g.model(g.ReduceSum(x), g.MatMul(x, g.Transpose(x))), driver)
    np.testing.assert_equal(compiled.run(g.feeds), compiled.run(g.feeds))
