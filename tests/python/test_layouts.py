"""Ops between convolutions keep their channels-last layout, and take no launches that they need not."""

import numpy as np
import pytest
from harness import Graph, assert_close, check, f16, f32, kernel_names, load, normal, onnxruntime_cpu


def conv(g, x, inputs, results, size=1, dtype=f32):
    weights = normal(results, inputs, size, size) / (size * inputs**0.5)
    return g.Conv(x, weights.astype(dtype), normal(results, dtype=dtype))


def exported_group_norm(g, x, channels, groups, dtype):
    """As PyTorch's exporters write it."""
    rows = g.Reshape(x, np.array([0, groups, -1]))
    normed = g.InstanceNormalization(rows, np.ones(groups, dtype), np.zeros(groups, dtype))
    scale, bias = (normal(channels, 1, 1, dtype=dtype, seed=seed) for seed in (1, 2))
    return g.Add(g.Mul(g.Reshape(normed, g.Shape(x)), scale), bias)


@pytest.mark.in_turns(every=3)
@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("channels", "groups", "side", "dtype"),
    [(32, 4, 9, f16), (60, 6, 7, f32), (24, 1, 5, f32), (16, 4, 70, f16), (20, 2, 67, f32), (8, 8, 150, f32)],
)
def test_group_norm_is_one_group(channels, groups, side, dtype, dynamic, driver):
    g = Graph()
    x = g.input(normal(2, 8, side, side + 1, dtype=dtype), ["n", 8, "h", "w"] if dynamic else None)
    y = g.Relu(exported_group_norm(g, conv(g, x, 8, channels, dtype=dtype), channels, groups, dtype))
    compiled = check(g, conv(g, y, channels, 8, dtype=dtype), driver, onnxruntime_cpu, steps=8)
    assert sum("Conv" not in group.ops[-1] for group in compiled.inspect().groups) == 1


@pytest.mark.parametrize("axes", [(2,), (1,), (0, 2), (1, 2)])
@pytest.mark.parametrize("shape", [(2, 3, 8 * 35), (2, 5, 168), (4, 6, 70), (2, 840, 1)])
def test_any_rows_of_a_convolution(shape, axes, driver):
    g = Graph()
    rows = g.Reshape(conv(g, g.input(normal(2, 4, 5, 7)), 4, 24), np.array(shape))
    largest = g.ReduceMax(rows, np.array(axes))
    check(g, [largest, g.Sub(rows, largest), g.ArgMax(rows, axis=axes[-1])], driver, steps=4)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resizing_is_one_group(mode, driver):
    g = Graph()
    small = conv(g, g.input(normal(2, 8, 6, 7)), 8, 16)
    large = g.Resize(small, "", "", np.array([2, 16, 11, 17]), mode=mode)
    compiled = check(g, conv(g, large, 16, 8), driver, onnxruntime_cpu, steps=4)
    assert len(compiled.inspect().groups) == 4


@pytest.mark.parametrize("batch", [1, 3])
def test_a_convolution_of_one_position_is_a_matrix_vector_product(batch, driver):
    g = Graph()
    compiled = check(g, conv(g, g.input(normal(batch, 16, 3, 3)), 16, 40, size=3), driver, steps=2)
    assert kernel_names(compiled, g.feeds)[-1].startswith("matvec")


@pytest.mark.parametrize("mapping", ["half_pixel", "pytorch_half_pixel", "align_corners"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resizing_takes_any_size_with_one_plan(mode, mapping, driver):
    g = Graph()
    x, like = g.input(normal(1, 4, 6, 7), [1, 4, "h", "w"]), g.input(normal(1, 4, 9, 5), [1, 4, "y", "x"])
    how = {"mode": mode, "coordinate_transformation_mode": mapping}
    model = g.model(g.Resize(x, "", "", g.Shape(like), **how), g.Resize(x, "", f32([1, 1, 2, 3]), **how))
    compiled = load(model, driver)
    for h, w, y, x, plans in ((6, 7, 9, 5, 1), (13, 2, 4, 31, 1), (5, 5, 5, 2, 1), (4, 3, 1, 8, 2)):
        feeds = {"x0": normal(1, 4, h, w), "x1": normal(1, 4, y, x)}
        for got, want in zip(compiled.run(feeds).values(), onnxruntime_cpu(model, feeds), strict=True):
            assert_close(got, want, steps=2)
        assert compiled.statistics().plans == plans
