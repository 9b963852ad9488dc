"""Dense solvers, past the size of one block, by how well their results satisfy their equations."""

from pathlib import Path

import numpy as np
import pytest
import torch
from compare import same_as_cpu
from torch import linalg

EPSILON = torch.finfo(torch.float32).eps


def on_device(function, *arguments, **options):
    """The results, in float64 on the CPU."""
    results = function(*(x.to("treadle") for x in arguments), **options)
    return results.cpu().double() if torch.is_tensor(results) else [x.cpu().double() for x in results]


def assert_near(got, want, roundings, scale=None):
    assert got.shape == want.shape
    assert (got - want).abs().max() <= roundings * EPSILON * (want.abs().max() if scale is None else scale)


def assert_orthonormal(q, roundings=20):
    assert_near(q.mT @ q, torch.eye(q.size(-1)).expand(*q.shape[:-2], -1, -1), roundings)


@pytest.mark.parametrize(
    "shape", [(2, 37, 37), (50, 19), (3, 40), (300, 290), (2100, 19), (4200, 21), (200000, 5)], ids=str
)
def test_lu(shape):
    a = torch.randn(shape)
    factors, pivots = on_device(linalg.lu_factor, a)
    want = linalg.lu_factor(a.double())
    assert torch.equal(pivots.int(), want.pivots)
    assert_near(factors, want.LU, 10 * min(shape[-2:]))


@pytest.mark.parametrize(
    "shape", [(2, 37, 37), (50, 19), (3, 40), (300, 290), (1100, 11), (200000, 5)], ids=str
)
def test_qr(shape):
    a = torch.randn(shape)
    q, r = on_device(linalg.qr, a)
    assert_orthonormal(q)
    assert_near(r, linalg.qr(a.double()).R, 50)
    assert_near(q @ r, a, 10, r.abs().max())


def test_systems():
    a, b = torch.randn(2, 1, 35, 35) + 12 * torch.eye(35), torch.randn(3, 35, 2)
    assert_near(on_device(linalg.solve, a, b), linalg.solve(a.double(), b.double()), 10)
    assert_near(on_device(linalg.solve, a, b.mT, left=False), b.mT.double() @ a.double().inverse(), 10)
    assert_near(on_device(linalg.slogdet, a)[1], a.double().slogdet()[1], 4)


def test_a_large_inverse():
    a = torch.randn(520, 520) + 50 * torch.eye(520)
    assert_near(on_device(linalg.inv, a), a.double().inverse(), 20)


def test_the_values_of_a_matrix_with_long_rows():
    a = torch.randn(140, 140)
    assert_near(on_device(linalg.svdvals, a), linalg.svdvals(a.double()), 20)


@pytest.mark.parametrize("side", [1, 41, 530])
def test_cholesky_reads_one_triangle(side):
    x = torch.randn(2, side, 2 * side)
    a = x @ x.mT
    junk = torch.full_like(a, torch.nan).triu(1)
    assert_near(on_device(linalg.cholesky, a.tril() + junk), linalg.cholesky(a.double()), 10)


def spectrum(rows, values):
    """A matrix with these singular values."""
    left, right = (linalg.qr(torch.randn(n, len(values), dtype=torch.float64)).Q for n in (rows, len(values)))
    return (left * values @ right.T).float()


SPECTRA = {
    "even": torch.linspace(3, 1, 40),
    "graded": torch.logspace(0, -12, 40),
    "repeated": torch.tensor([2.0, 1.0]).repeat_interleave(20),
    "of low rank": torch.tensor([1.0] * 3 + [0.0] * 37),
    "zero": torch.zeros(40),
    "huge": torch.linspace(3e30, 1e30, 40),
    "tiny": torch.linspace(3e-30, 1e-30, 40),
}


@pytest.mark.parametrize("kind", SPECTRA)
def test_svd(kind):
    a = spectrum(45, SPECTRA[kind])
    u, s, vh = on_device(linalg.svd, a)
    assert_orthonormal(u)
    assert_orthonormal(vh)
    assert_near(s, linalg.svdvals(a.double()), 10)
    assert_near(u[:, :40] * s @ vh, a, 10, s[0])


@pytest.mark.parametrize("kind", SPECTRA)
def test_eigh(kind):
    q = linalg.qr(torch.randn(40, 40, dtype=torch.float64)).Q
    a = (q * SPECTRA[kind] * torch.tensor([1, -1]).repeat(20) @ q.T).float()
    a = a.tril() + a.tril(-1).T
    values, vectors = on_device(linalg.eigh, a)
    assert_orthonormal(vectors)
    assert_near(values, linalg.eigvalsh(a.double()), 10)
    assert_near(vectors * values @ vectors.T, a, 20, values.abs().max())


def companion(roots):
    polynomial = torch.from_numpy(np.poly(roots))
    return torch.cat([-polynomial[None, 1:], torch.eye(len(roots) - 1, len(roots))]).float()


GENERAL = {
    "one": lambda: torch.randn(3, 1, 1),
    "two": lambda: torch.randn(40, 2, 2),
    "small": lambda: torch.randn(2, 30, 5, 5),
    "zeros and ones": lambda: (torch.rand(2, 30, 5, 5) < 0.25).float(),
    "random": lambda: torch.randn(45, 45),
    "huge": lambda: torch.randn(7, 7) * 1e30,
    "tiny": lambda: torch.randn(7, 7) * 1e-30,
    "zero": lambda: torch.zeros(7, 7),
    "of rank one": lambda: torch.ones(7, 7),
    "a cycle": lambda: torch.eye(7).roll(1, 0),
    "equal rotations": lambda: torch.block_diag(
        *[torch.tensor([[0.6, -0.8], [0.8, 0.6]])] * 3 + [torch.eye(1)]
    ),
    "a Jordan block": lambda: torch.eye(7) + torch.ones(6).diag(1),
    "nilpotent": lambda: torch.ones(6).diag(-1),
}


@pytest.mark.parametrize("kind", GENERAL)
def test_eig(kind):
    a = GENERAL[kind]()
    values, vectors = (x.cpu().cdouble() for x in linalg.eig(a.to("treadle")))
    size = linalg.matrix_norm(a.double(), keepdim=True).clamp(min=1e-300)
    assert_near(a.cdouble() @ vectors / size, vectors * values.unsqueeze(-2) / size, 20, 1)
    assert_near(linalg.vector_norm(vectors, dim=-2), torch.ones(values.shape), 4)
    assert torch.equal(linalg.eigvals(a.to("treadle")).cpu(), values.cfloat())
    assert torch.equal(values.imag.sort().values, values.imag.neg().sort().values)
    assert not (vectors.imag * (values.imag == 0).unsqueeze(-2)).any()
    # LAPACK's vectors of these coincide too.
    if kind not in ("a Jordan block", "nilpotent", "zeros and ones", "of rank one"):
        assert linalg.cond(vectors).max() < 1000


def test_gradients_of_eig():
    def gradient(a):
        values, vectors = linalg.eig(a)
        # Neither the order of the values nor the phase of a vector matters to this.
        loss = (vectors.abs() ** 4 * values.abs().unsqueeze(-2)).sum() + values.real.square().sum()
        return torch.autograd.grad(loss, a)[0]

    a = (torch.randn(3, 9, 9).double() + torch.arange(9).diag() * 2).requires_grad_()
    assert_near(gradient(a.detach().float().to("treadle").requires_grad_()).cpu(), gradient(a), 100)


@pytest.mark.parametrize("side", [5, 70])
def test_complex_systems(side):
    a, b = (torch.randn(2, side, n, dtype=torch.cfloat) for n in (side, 3))
    a += torch.eye(side) * side**0.5 * 3j
    same_as_cpu(
        lambda a, b: (
            linalg.solve(a, b),
            linalg.solve(a, b[..., 0]),
            linalg.solve(a.mH, b.mT, left=False),
            linalg.inv(a),
        ),
        a,
        b,
    )
    with pytest.raises(linalg.LinAlgError, match="singular"):
        linalg.inv(torch.ones(side, side, dtype=torch.cfloat, device="treadle"))


def test_eigenvalues_of_a_badly_scaled_matrix():
    roots = [1.0, 10.0, 100.0, 1000.0, 10000.0]
    got = linalg.eigvals(companion(roots).to("treadle")).cpu()
    assert_near(got.real.sort().values / torch.tensor(roots), torch.ones(5), 100)


@pytest.mark.parametrize("shape", [(3, 1, 1), (20, 2, 2), (2, 37, 37), (270, 270)], ids=str)
def test_ldl(shape):
    a, b = torch.randn(shape), torch.randn(*shape[:-1], 3)
    got = linalg.ldl_factor((a.tril() + torch.full(shape, torch.nan).triu(1)).to("treadle"))
    want = linalg.ldl_factor(a.double())
    assert torch.equal(got.pivots.cpu(), want.pivots)
    assert_near(got.LD.cpu(), want.LD, 20 * shape[-1])
    x = on_device(linalg.ldl_solve, *got, b)
    assert_near((a.tril() + a.tril(-1).mT).double() @ x, b, 10 * shape[-1], x.abs().max())


def test_float64():
    a = torch.randn(6, 5, dtype=torch.float64)
    assert_near(on_device(linalg.pinv, a), linalg.pinv(a), 1e-7)


def test_a_batch_of_any_size():
    for count in (2, 3, 5, 70001):
        a = torch.randn(count, 2, 2)
        assert_near(on_device(linalg.det, a), a.double().det(), 4)


def test_failures_are_named():
    a = torch.eye(20).repeat(2, 1, 1)
    a[1, 17, 17] = 0
    a = a.to("treadle")
    assert linalg.cholesky_ex(a).info.tolist() == linalg.inv_ex(a).info.tolist() == [0, 18]
    assert linalg.ldl_factor_ex(a).info.tolist() == [0, 18]
    with pytest.raises(linalg.LinAlgError, match=r"Batch element 1.*order 18 is not positive-definite"):
        linalg.cholesky(a)
    with pytest.raises(linalg.LinAlgError, match="diagonal element 18 is zero"):
        linalg.inv_ex(a, check_errors=True)
    with pytest.raises(RuntimeError, match="must be square, not 2 by 3"):
        linalg.inv_ex(a[0, :2, :3])
    with pytest.raises(RuntimeError, match="must be float32 or float64"):
        linalg.qr(a.half())
    with pytest.raises(NotImplementedError, match="at most 4096 such values"):
        linalg.svdvals(a[0, :1, :1].expand(5000, 5000))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_a_matrix_that_is_not_finite_spoils_only_itself(bad):
    a = torch.eye(3).repeat(2, 1, 1)
    a[0, 1, 0] = bad
    for function in (linalg.svdvals, linalg.eigvalsh, lambda x: linalg.eigvals(x).real):
        values = on_device(function, a)
        assert values[0].isnan().all()
        assert values[1].tolist() == [1, 1, 1]


def test_compiled_with_its_gradient():
    def loss(x, y):
        return linalg.solve(x @ x.T + torch.eye(6), y).square().sum() + x.slogdet()[1]

    x, y = torch.randn(6, 6, requires_grad=True), torch.randn(6, 2)
    got, want = (torch.autograd.grad(f(x, y), x)[0] for f in (torch.compile(loss, backend="treadle"), loss))
    assert_near(got, want, 200)


def test_the_example_in_the_manual():
    page = (Path(__file__).parents[2] / "docs/libraries.md").read_text()
    exec(page.split("```python\n")[1].partition("```")[0], names := {})
    a, x = (names[name].cpu() for name in "ax")
    assert (a @ x - a[..., :1]).abs().max() < 1e-3
    assert_near(names["y"].cpu(), a[0].relu() @ a[1], 10)
