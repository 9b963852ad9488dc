"""Attention as training spells it: with factors after the softmax, and with the weights transposed."""

import pytest
from harness import Graph, bf16, check, f16, kernel_names, normal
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


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("sizes", [(128, 192, 32), (77, 45, 24)], ids=str)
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
