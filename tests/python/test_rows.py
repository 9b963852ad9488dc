"""Sorts, scans and transforms, at the lengths where their schedules change."""

import numpy as np
import pytest
from harness import CHROMIUM, Graph, f16, f32, i32, i64, integers, load, normal
from op_table import Case, In, floats, ints, vector
from test_ops import check_case


def top(x, k, axis=-1, largest=1):
    def oracle(model, feeds):
        (given,) = feeds.values()
        order = np.take(np.argsort(-given if largest else given, axis, stable=True), range(k), axis)
        return np.take_along_axis(given, order, axis), order

    return Case("TopK", x, vector(k), axis=axis, largest=largest, outputs=2, oracle=oracle)


def transform(*shape, axis=1, inverse=0):
    def oracle(model, feeds):
        (x,) = feeds.values()
        z = (np.fft.ifft if inverse else np.fft.fft)(x @ [1, 1j], axis=axis)
        return [np.stack([z.real, z.imag], -1)]

    return Case("DFT", floats(*shape, 2), i64(shape[axis]), i64(axis), inverse=inverse, oracle=oracle)


def ties(*shape, dtype=i32):
    return In(integers(-5, 5, *shape, dtype=dtype))


ROW_CASES = [
    top(ties(300, 3), 3),
    top(floats(3, 129, 5, dtype=f16), 129, axis=1, largest=0),
    top(ints(2, 2048), 2048),
    top(floats(3, 9001), 9001, largest=0),
    top(ties(2049, 2), 2049, axis=0),
    top(ties(2, 70_001), 40),
    top(In(np.full((1, 5003), np.iinfo(i32).max, i32)), 7, largest=0),
    top(ints(3000, 2), 2, axis=0),
    Case("CumSum", ties(70_001), i64(0)),
    Case("CumSum", ints(3, 20_000), i64(1), reverse=1),
    Case("CumSum", ties(20_000, 9, dtype=f32), i64(0), exclusive=1),
    *(transform(3, length) for length in (2, 13, 77, 1024, 2 * 37, 3000)),
    transform(70, 96, 5, inverse=1),
    transform(4096, 3, axis=0, inverse=1),
]
each_case = pytest.mark.parametrize("case", ROW_CASES, ids=str)


@pytest.mark.in_turns
@each_case
def test_rows(case, target):
    check_case(case, target, dynamic=False)


@pytest.mark.in_turns(every=3)
@each_case
def test_rows_of_dynamic_length(case, driver):
    check_case(case, driver, dynamic=True)


@pytest.mark.parametrize("number", [1, 3, 8, -1])
def test_rows_in_a_browser(number):
    check_case(ROW_CASES[number], CHROMIUM, dynamic=False)


def test_one_plan_sorts_any_length(driver):
    g = Graph()
    x = g.input(normal(1), ["n"])
    model = load(g.model(*g.TopK(x, g.Shape(x), outputs=2)), driver)
    for length in (1, 2, 128, 129, 2048, 2049, 3329, 30_000):
        values, _ = model.run({x: normal(length)}).values()
        np.testing.assert_array_equal(values, np.sort(normal(length))[::-1])
    assert model.statistics().plans == 1


@pytest.mark.conformance
def test_very_long_rows(target):
    for case in (top(floats(9_000_001), 9_000_001), top(floats(9_000_001), 100), transform(2, 1 << 20)):
        check_case(case, target, dynamic=False)
