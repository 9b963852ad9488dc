"""Attention and its gradients, whose scores stay out of memory where that is faster or saves much."""

import pytest
import torch
from compare import DEVICE, moved, relative_error
from torch.nn.functional import scaled_dot_product_attention
from turns import each_once

HAS_MATRICES = "matrices" in torch.treadle.get_device_properties().features
TOLERANCES = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def inputs(queries, keys, width=64, value_width=64, heads=(4, 4)):
    shapes = [(heads[0], queries, width), (heads[1], keys, width), (heads[1], keys, value_width)]
    return [torch.randn(2, *shape) for shape in (*shapes, (heads[0], queries, value_width))]


def results(tensors, device, dtype, attend=scaled_dot_product_attention, **options):
    *leaves, gradient = (x.to(device, dtype).requires_grad_() for x in moved(tensors, "cpu"))
    torch.manual_seed(1)
    result = attend(*leaves, **moved(options, device))
    return result, *torch.autograd.grad(result, leaves, gradient)


def assert_agree(got, want, dtype):
    for name, a, b in zip(("result", "queries", "keys", "values"), got, want, strict=True):
        assert relative_error(a, b.cpu()) < TOLERANCES[dtype], name


def padding(queries, keys):
    mask = torch.rand(2, 1, queries, keys) < 0.7
    mask[0, :, :5] = False
    return mask


CASES = {
    "plain": ((128, 128), {}),
    "causal": ((192, 192), {"is_causal": True}),
    "causal with more keys": ((37, 203), {"is_causal": True}),
    "causal with more queries": ((203, 37), {"is_causal": True}),
    "odd widths": ((70, 91, 40, 24), {}),
    "wide": ((65, 130, 128, 128), {"is_causal": True}),
    "shared heads": ((50, 50, 32, 32, (6, 2)), {"enable_gqa": True, "is_causal": True}),
    "hidden rows": ((45, 77), {"attn_mask": padding(45, 77)}),
}


@pytest.mark.parametrize(("name", "dtype"), each_once(CASES, TOLERANCES), ids=str)
def test_gradients(name, dtype):
    sizes, options = CASES[name]
    tensors = [x.to(dtype) for x in inputs(*sizes)]
    want = results(tensors, "cpu", torch.float64, **options)
    assert_agree(results(tensors, DEVICE, dtype, **options), want, dtype)


@pytest.mark.parametrize(("dtype", "compiled"), each_once(TOLERANCES, [True, False]), ids=str)
def test_gradients_drop_the_weights_that_the_result_dropped(dtype, compiled):
    length, options = 48, {"dropout_p": 0.25, "is_causal": True}
    attend = torch.compile(scaled_dot_product_attention) if compiled else scaled_dot_product_attention
    tensors = [x.to(dtype) for x in inputs(length, length, 32, length)]
    zeros, identity = torch.zeros_like(tensors[0]), torch.eye(length).expand_as(tensors[2]).contiguous()
    kept = results([zeros, zeros, identity, identity], DEVICE, dtype, attend, **options)[0].cpu() > 0
    seen = torch.ones(length, length, dtype=torch.bool).tril()
    assert kept[..., seen].float().mean() == pytest.approx(0.75, abs=0.02)

    def spelled_out(queries, keys, values):
        logits = (queries @ keys.mT / 32**0.5).masked_fill(~seen, -torch.inf)
        return logits.softmax(-1) * kept / 0.75 @ values

    want = results(tensors, "cpu", torch.float64, spelled_out)
    assert_agree(results(tensors, DEVICE, dtype, attend, **options), want, dtype)


def test_a_row_masked_by_the_lowest_number_has_even_weights():
    tensors = [x.half() for x in inputs(20, 30)]
    mask = torch.zeros(20, 30).index_fill(0, torch.tensor(3), torch.finfo(torch.float32).min)

    def spelled_out(queries, keys, values):
        return (queries @ keys.mT / 8 + mask).softmax(-1) @ values

    want = results(tensors, "cpu", torch.float32, spelled_out)
    assert_agree(results(tensors, DEVICE, torch.float16, attn_mask=mask), want, torch.float16)


def peak_bytes(tensors, dtype, **options):
    torch.treadle.reset_peak_memory_stats()
    before = torch.treadle.memory_allocated()
    got = results(tensors, DEVICE, dtype, **options)
    return got, torch.treadle.max_memory_allocated() - before


@pytest.mark.skipif(not HAS_MATRICES, reason="small scores are stored")
def test_training_stores_no_scores():
    _, peak = peak_bytes(inputs(1024, 1024, 16, 16, (1, 1)), torch.float16, is_causal=True, dropout_p=0.1)
    assert peak < 2 * 1024 * 1024


@pytest.mark.conformance
def test_long_sequences_store_no_scores():
    tensors = inputs(8200, 8200, 8, 8, (1, 1))
    got, peak = peak_bytes(tensors, torch.float32, is_causal=True)
    assert peak < 8200 * 8200
    assert_agree(got, results(tensors, "cpu", torch.float64, is_causal=True), torch.float32)
