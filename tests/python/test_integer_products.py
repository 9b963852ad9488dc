"""Products of bytes run on the tiles of float32, and stay exact where one float32 sum would not."""

import numpy as np
import pytest
from harness import Graph, kernel_names, load

RANDOM = np.random.default_rng(0)


def large_bytes(*shape):
    return RANDOM.integers(250, 256, shape, np.uint8)


def assert_exact(g, output, want, driver):
    model = load(g.model(output), driver)
    (got,) = model.run(g.feeds).values()
    np.testing.assert_array_equal(got, want)
    assert all(not name.startswith("reduce") for name in kernel_names(model, g.feeds))


@pytest.mark.in_turns
@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("depth", [258, 259, 601])
def test_matmul(depth, constant, driver):
    a, b, g = large_bytes(2, 9, depth), large_bytes(depth, 21), Graph()
    output = g.MatMulInteger(g.input(a), b if constant else g.input(b), g.input(np.uint8(1)))
    assert_exact(g, output, (a.astype(np.int64) - 1) @ b, driver)


@pytest.mark.in_turns
def test_convolution(driver):
    x, w, g = large_bytes(1, 70, 5, 6), large_bytes(12, 70, 3, 3), Graph()
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(x - 2, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), (2, 3)
    )
    want = np.einsum("nchwij,kcij->nkhw", windows.astype(np.int64), w)
    assert_exact(g, g.ConvInteger(g.input(x), w, np.uint8(2), pads=[1] * 4), want, driver)


def test_wider_integers_keep_every_bit(driver):
    a, b, g = (
        RANDOM.integers(1 << 12, 1 << 13, (9, 16), np.int32),
        large_bytes(16, 21).astype(np.int32) * 33,
        Graph(),
    )
    (got,) = load(g.model(g.MatMul(g.input(a), b)), driver).run(g.feeds).values()
    np.testing.assert_array_equal(got, a @ b)
