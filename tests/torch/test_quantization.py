"""Training that is aware of quantisation, and products of narrow numbers."""

import math

import pytest
import torch
from compare import DEVICE, assert_close, moved, same_as_cpu
from torch.ao import quantization

SPECIAL = torch.tensor([0.125, 0.375, -0.125, -0.625, math.inf, -math.inf, math.nan, 0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("kind", ["numbers", "tensors", "channels", "float zero points"])
def test_fake_quantize(kind, dtype):
    def with_gradient(x, scales, zeros):
        y = {
            "numbers": lambda: torch.fake_quantize_per_tensor_affine(x, 0.1, 3, -8, 7),
            "tensors": lambda: torch.fake_quantize_per_tensor_affine(x, scales[0], zeros[0], -8, 7),
            "channels": lambda: torch.fake_quantize_per_channel_affine(x, scales, zeros, 1, -8, 7),
            "float zero points": lambda: torch.fake_quantize_per_channel_affine(
                x, scales, zeros + 0.5, 1, -8, 7
            ),
        }[kind]()
        return y, torch.autograd.grad(y, x, torch.ones_like(y))

    x = torch.randn(4, 3, 50) * 2
    x[0, 0, :8] = SPECIAL if kind in ("numbers", "tensors") else SPECIAL.nan_to_num(0, 0, 0)
    scales, zeros = torch.tensor([0.25, 0.03, 0.7]), torch.tensor([1, -2, 0], dtype=torch.int32)
    same_as_cpu(with_gradient, x.to(dtype).requires_grad_(), scales, zeros, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:Please use quant_min")
@pytest.mark.parametrize("role", ["activation", "weight"])
def test_observers_follow_the_cpu(role):
    here = getattr(quantization.get_default_qat_qconfig("fbgemm"), role)()
    there = moved(here)
    for step in range(6):
        x = torch.randn(5, 30) * torch.tensor([1, 1e-6, 0, 40, 3])[:, None] * (step + 1)
        x[4].abs_()
        for module in (here, there):
            module.enable_fake_quant(step != 2)
            module.enable_observer(step != 4)
        assert_close(there(x.to(DEVICE)), here(x))
        assert_close(there.state_dict(), here.state_dict())


@pytest.mark.parametrize("compiled", [False, True])
def test_products_that_give_float32(compiled):
    if compiled and torch.__version__ < "2.12":
        pytest.skip("PyTorch 2.11 cannot trace addmm with out_dtype")

    def products(a, b, c):
        wide = {"out_dtype": torch.float32}
        return torch.mm(a[0], b[0], **wide), torch.bmm(a, b, **wide), torch.addmm(c, a[0], b[0], **wide)

    a, b, c = (torch.randn(2, 5, 33) * 300).half(), (torch.randn(2, 33, 7) * 300).half(), torch.randn(5, 7)
    want = a.double() @ b.double()
    got = (torch.compile(products) if compiled else products)(*moved((a, b, c)))
    assert_close(got, [x.float() for x in (want[0], want, want[0] + c)], rtol=1e-6, atol=0.2)
    with pytest.raises(RuntimeError, match="float32 cannot give float16"):
        torch.mm(*moved((c, c.T)), out_dtype=torch.float16)


def test_a_product_with_int8_weights():
    weights = torch.randint(-128, 128, (12, 64), dtype=torch.int8)
    same_as_cpu(torch._weight_int8pack_mm, torch.randn(3, 64), weights, torch.rand(12) / 100)
