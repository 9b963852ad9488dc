"""Each reduction under each strategy, which the shape chooses."""

import numpy as np
import pytest
from harness import Graph, check, f16, f32, kernel_names, normal

REDUCE = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
OPS = [*(f"Reduce{name}" for name in REDUCE), "ArgMin", "ArgMax"]

STRATEGIES = {
    "thread": ((7, 40), 0, "reduce_by_thread"),
    "subgroup": ((21, 24), 1, "reduce_by_subgroup"),
    "workgroup": ((3, 1001), 1, "reduce_by_workgroup"),
    "workgroup_across_rows": ((2, 300, 12), 1, "reduce_by_workgroup"),
    "parts": ((1, 300000), 1, "reduce_in_parts"),
    "parts_across_rows": ((30001, 8), 0, "reduce_in_parts"),
}


def data(op, shape, dtype=f32):
    x = normal(*shape)
    if op == "ReduceProd":
        # Powers of two multiply exactly, in any order.
        x = np.sign(x) * np.where(np.abs(x) > np.quantile(np.abs(x), max(1 - 20 / x.size, 0)), 2, 1)
    if op in ("ReduceLogSum", "ReduceMean", "ReduceSum"):
        x = np.abs(x)
    if op.startswith("Arg"):
        x = np.clip(np.round(x * 2), -4, 4)  # With ties.
    return x.astype(dtype)


def reduce(g, op, x, axis, **attributes):
    if op.startswith("Arg"):
        return getattr(g, op)(x, axis=axis, **attributes)
    return getattr(g, op)(x, np.array([axis]), **attributes)


@pytest.mark.in_turns
@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("op", OPS)
def test_strategy(op, strategy, target):
    shape, axis, kernel = STRATEGIES[strategy]
    g = Graph()
    x, y = g.input(data(op, shape)), g.input(data(op, shape))
    last = {"select_last_index": 1} if op.startswith("Arg") else {}
    outputs = [reduce(g, op, x, axis, keepdims=1), reduce(g, op, y, axis, keepdims=0, **last)]
    compiled = check(g, outputs, target)
    if strategy == "subgroup" and "subgroups" in target.disable:
        kernel = "reduce_by_workgroup"
    assert kernel in kernel_names(compiled, g.feeds)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("op", OPS[:10])
@pytest.mark.in_turns
def test_empty_axes(op, strategy, driver):
    g = Graph()
    x = g.input(data(op, STRATEGIES[strategy][0]))
    add, none = getattr(g, op), np.array([], np.int64)
    check(g, [add(x), add(x, none, keepdims=0)], driver)


@pytest.mark.parametrize("op", OPS[:10])
def test_empty_axes_as_no_op(op, driver):
    g = Graph()
    x = data(op, (3, 5))
    output = getattr(g, op)(g.input(x), np.array([], np.int64), noop_with_empty_axes=1)
    # Nothing is reduced, but the steps around the reduction still apply.
    steps = {"ReduceL1": np.abs, "ReduceL2": np.abs, "ReduceLogSum": np.log, "ReduceSumSquare": np.square}
    check(g, output, driver, lambda model, feeds: [steps.get(op, np.copy)(x.astype(np.float64))])


@pytest.mark.parametrize("axes", [(0, 2), (1, 3), (0, 1, 3), (-1, 1)])
@pytest.mark.parametrize("dtype", [f32, f16])
def test_several_axes(axes, dtype, target):
    g = Graph()
    x = g.input(normal(6, 5, 16, 8, dtype=dtype))
    check(g, [g.ReduceSum(x, np.array(axes), keepdims=0), g.ReduceMax(x, np.array(axes))], target)


def test_axes_as_an_attribute(driver):
    g = Graph(opset=11)
    x = g.input(normal(4, 9, 3))
    check(g, [g.ReduceMean(x, axes=[1]), g.ReduceSum(x, axes=[0, -1], keepdims=0)], driver)


@pytest.mark.conformance  # Only CUDA has the shared memory for it.
@pytest.mark.parametrize(("width", "dtype"), [(50257, f32), (50257, f16), (65536, f32), (131072, f16)])
def test_rows_that_outgrow_the_registers(width, dtype, driver):
    g = Graph()
    x = g.input(normal(36, width, dtype=dtype))
    check(g, [g.LogSoftmax(x), g.LayerNormalization(x, normal(width, dtype=dtype))], driver)
