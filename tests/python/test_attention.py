"""Attention as models and training spell it: regrouped, with factors, and with the weights transposed."""

from dataclasses import replace

import pytest
from harness import DRIVERS, Graph, bf16, check, f16, i64, kernel_names, normal
from test_ptx import ARCHITECTURES, assemble


def gradients(dtype, queries, keys, width, dynamic=False):
    g = Graph()

    def matrices(lines, name, seed):
        array = (normal(2, lines, width, seed=seed) * width**-0.25).astype(dtype)
        return g.input(array, (2, name if dynamic else lines, width))

    def transposed(x):
        return g.Transpose(x, perm=[0, 2, 1])

    q, above = (matrices(queries, "queries", seed) for seed in (0, 1))
    k, v = (matrices(keys, "keys", seed) for seed in (2, 3))
    weights = g.Softmax(g.MatMul(q, transposed(k)))
    of_logits = g.Mul(weights, g.MatMul(above, transposed(v)))
    return g, (
        g.MatMul(of_logits, k),
        g.MatMul(transposed(of_logits), q),
        g.MatMul(transposed(weights), above),
    )


@pytest.mark.in_turns(always=DRIVERS[:1], every=4)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("sizes", [(128, 192, 32), (77, 45, 24), (40, 70, 136)], ids=str)
def test_gradients(sizes, dynamic, target):
    g, outputs = gradients(f16, *sizes, dynamic)
    compiled = check(g, outputs, target, steps=4)
    if "matrices" in compiled.device.features and not target.disable:
        assert [name[:9] for name in kernel_names(compiled, g.feeds)] == ["attention"] * 4


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_gradients_assemble(architecture, tmp_path):
    for dtype, sizes in ((f16, (77, 45, 24)), (bf16, (512, 512, 64)), (f16, (300, 300, 128))):
        g, outputs = gradients(dtype, *sizes)
        assemble(g.model(*outputs), architecture, tmp_path)


@pytest.mark.in_turns
@pytest.mark.parametrize("width", [40, 128, 256])
def test_a_saved_graph_stores_no_scores(width, target):
    g = Graph(opset=23)
    inputs = [g.input(normal(1, 2, 70, width, seed=seed, dtype=f16)) for seed in range(3)]
    compiled = check(g, g.Attention(*inputs, is_causal=1), replace(target, saved=True), steps=2)
    assert [name[:9] for name in kernel_names(compiled, g.feeds)] == ["attention"]


@pytest.mark.parametrize("back_early", [False, True])
def test_a_mask_for_each_window(back_early, driver):
    g = Graph()
    q, k, v = (g.input(normal(6, 2, 20, 16, seed=seed) / 2) for seed in range(3))
    scores = g.Reshape(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), i64([2, 3, 2, 20, 20]))
    logits, back = g.Add(scores, normal(3, 1, 20, 20)), i64([6, 2, 20, 20])
    weights = g.Softmax(g.Reshape(logits, back)) if back_early else g.Reshape(g.Softmax(logits), back)
    assert len(kernel_names(check(g, g.MatMul(weights, v), driver, steps=4), g.feeds)) == 1


def test_projections_that_are_rotated_share_a_product(driver):
    g = Graph()
    x = g.input(normal(10, 32) / 6)

    def rotated(width):
        heads = g.Transpose(g.Reshape(g.MatMul(x, normal(32, width)), i64([10, -1, 8])), perm=[1, 0, 2])
        low, high = g.Split(heads, axis=2, num_outputs=2, outputs=2)
        return g.Add(g.Mul(heads, normal(10, 8)), g.Concat(g.Neg(high), low, axis=2))

    names = kernel_names(check(g, [rotated(32), rotated(16)], driver, steps=4), g.feeds)
    assert sum(name.startswith("product") for name in names) == 1
