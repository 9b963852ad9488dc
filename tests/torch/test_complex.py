"""Complex tensors and Fourier transforms."""

import opinfo
import pytest
import torch
import treadle
from torch.testing import assert_close


def assert_transforms(function, x):
    want = function(x.to(torch.promote_types(x.dtype, torch.float64)))
    assert (function(x.to("treadle")).cpu() - want).abs().max() < 1e-6 * want.abs().max()


@pytest.mark.parametrize("length", [1, 31, 360, 2 * 257, pytest.param(65537, marks=pytest.mark.conformance)])
def test_any_length(length):
    assert_transforms(torch.fft.fft, torch.randn(2, length, dtype=torch.complex64))
    assert_transforms(lambda x: torch.fft.irfft(torch.fft.rfft(x) * 1j, length) + x, torch.randn(length))


@pytest.mark.parametrize(("length", "passes"), [(360, 1), (4096, 2)])
def test_a_transform_copies_nothing(length, passes):
    x = torch.randn(3, length, dtype=torch.complex64).to("treadle")
    assert len(torch.treadle.profile(lambda: torch.fft.ifft(x)).launches) == passes


def test_a_spectrogram_and_back():
    x = torch.randn(2, 2000)

    def both(signal):
        window = torch.hann_window(400, device=signal.device, dtype=signal.dtype)
        spectrum = torch.stft(signal, 400, 160, window=window, return_complex=True)
        return torch.istft(spectrum * spectrum.abs(), 400, 160, window=window)

    assert_transforms(both, x)


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "mul",
        "div.no_rounding_mode",
        "abs",
        "exp",
        "log",
        "sqrt",
        "pow",
        "matmul",
        "sum",
        "cat",
        "where",
        "var_mean",
        "logspace",
        "nonzero",
    ],
)
def test_entry(name):
    assert opinfo.check(name, torch.complex64, most=3) == ("pass", "")


FUNCTIONS = "acos acosh asin asinh atan atanh cos cosh exp2 expm1 log10 log1p log2 sigmoid sin sinh tan tanh"


@pytest.mark.parametrize("name", FUNCTIONS.split())
def test_a_function_keeps_its_digits_and_its_branch_cuts(name):
    sizes = torch.tensor([0, 1e-6, 0.3, 0.999, 1.001, 2.5, 30])
    parts = torch.cat([sizes, -sizes])
    z = torch.complex(*torch.meshgrid(parts, parts, indexing="ij"))
    z = z[z != 0]
    function = getattr(torch, name)
    assert_close(function(z.to("treadle")).cpu().cdouble(), function(z.cdouble()), rtol=1e-5, atol=0)


def test_bounded_functions_do_not_overflow():
    z = torch.tensor([200 + 1j, -200 - 2j])
    assert_close(z.to("treadle").tanh().cpu(), torch.tensor([1 + 0j, -1]))
    assert_close(z.to("treadle").sigmoid().cpu(), torch.tensor([1 + 0j, 0]))


@pytest.mark.parametrize("length", [0, 1, 11])
def test_products_of_whole_numbers_are_exact(length):
    z = torch.complex(*torch.randint(1, 3, (2, 3, length)).float())
    assert z.to("treadle").prod(1).cpu().equal(z.prod(1))
    assert z.to("treadle").cumprod(1).cpu().equal(z.cumprod(1))


def test_gradients():
    def gradient(z):
        z = z.clone().requires_grad_()
        padded = torch.nn.functional.pad(z.tanh() * z.sigmoid(), (1, 2), "replicate")
        return torch.autograd.grad(padded.std() + z.logsumexp(1).prod().abs(), z)[0]

    z = torch.rand(2, 5, dtype=torch.complex64)
    assert_close(gradient(z.to("treadle")).cpu(), gradient(z))


def test_writes_read_both_parts_first():
    def change(z, w):
        z *= w
        z[1:].mul_(1j)
        z.conj().add_(w * (2 - 1j))
        z.imag.mul_(2)
        return torch.mm(z.mH, w)

    z, w = torch.randn(2, 5, 3, dtype=torch.complex64)
    assert_close(change(z.to("treadle"), w.to("treadle")).cpu(), change(z, w))


def test_a_product_has_the_layout_of_its_larger_operand():
    column, matrix = torch.randn(4, 1, dtype=torch.cfloat), torch.randn(5, 4, dtype=torch.cfloat).T
    assert (column.to("treadle") * matrix.to("treadle")).stride() == (column * matrix).stride()


def test_conversions():
    z = torch.tensor([0, 1j, 2.5 - 1j])
    there = z.to("treadle")
    assert there.bool().tolist() == [False, True, True]
    assert_close(there.cdouble().cpu(), z.cdouble())
    assert_close((torch.arange(3, device="treadle") * 1j).cpu(), torch.arange(3) * 1j)
    assert torch.randn(20000, dtype=z.dtype, device="treadle").abs().square().mean().item() == pytest.approx(
        1, 0.05
    )
    with pytest.raises(RuntimeError, match="complex result cannot be written to a real tensor"):
        torch.ones(3, device="treadle").mul_(there)
    with pytest.raises(NotImplementedError, match="complex tensors are not supported"):
        torch.linalg.qr(there[None])


def test_an_exported_model_may_be_complex_inside(tmp_path):
    class Filter(torch.nn.Module):
        def forward(self, x, weights):
            return torch.fft.irfft(torch.fft.rfft(x) * torch.view_as_complex(weights) * (0.5 - 2j))

    inputs = torch.randn(3, 48), torch.randn(25, 2)
    treadle.export(Filter(), inputs, tmp_path / "filter.treadle")
    (got,) = treadle.load(tmp_path / "filter.treadle").run({"x": inputs[0], "weights": inputs[1]}).values()
    assert_close(torch.as_tensor(got), Filter()(*inputs))
