"""Samples against their distribution functions, by Kolmogorov and Smirnov's test."""

import pytest
import torch
from torch.special import gammainc, gammaincc

COUNT = 20000
BOUND = 2.2 / COUNT**0.5  # A right sampler goes past it once in 8,000 seeds.


def each(value):
    return torch.full((COUNT,), float(value), device="treadle")


def assert_follows(samples, below):
    values, counts = samples.cpu().double().unique(return_counts=True)
    assert (counts.cumsum(0) / COUNT - below(values)).abs().max() < BOUND


@pytest.mark.parametrize("shape", [0.1, 0.9, 1, 4.5, 1e5])
def test_gamma(shape):
    assert_follows(torch._standard_gamma(each(shape)), lambda x: gammainc(x.new_tensor(shape), x))


@pytest.mark.parametrize("rate", [0, 0.3, 9.9, 10, 250, 3e6])
def test_poisson(rate):
    assert_follows(torch.poisson(each(rate)), lambda k: gammaincc(k + 1, k.new_tensor(rate)))


@pytest.mark.parametrize(
    ("count", "chance"), [(0, 0.5), (7, 1), (5, 0.3), (21, 0.5), (400, 0.9), (1e6, 4e-6)]
)
def test_binomial(count, chance):
    exact = torch.distributions.Binomial(count, torch.tensor(chance, dtype=torch.float64))
    totals = exact.log_prob(torch.arange(count + 1, dtype=torch.float64)).exp().cumsum(0)
    assert_follows(torch.binomial(each(count), each(chance)), lambda k: totals[k.long()])


def test_dirichlet():
    shares = torch.distributions.Dirichlet(torch.tensor([1, 0.5, 1.5], device="treadle")).sample((COUNT,))
    assert_follows(shares[:, 0], lambda x: 1 - (1 - x) ** 2)
    assert (shares.sum(1) - 1).abs().max() < 1e-6


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-5), (torch.float64, 1e-8)], ids=str)
def test_incomplete_gamma(dtype, tolerance):
    a = torch.logspace(-2, 6, 41, dtype=dtype)[:, None]
    x = (a + a.sqrt() * torch.linspace(-5, 9, 29, dtype=dtype)).abs()
    for function in (gammainc, gammaincc):
        got, want = function(a.to("treadle"), x.to("treadle")).cpu(), function(a.double(), x.double())
        torch.testing.assert_close(got.double(), want, rtol=tolerance, atol=tolerance / 100)


def test_a_gamma_sample_has_a_gradient():
    shapes = torch.logspace(-1, 3, 200)
    samples = torch._standard_gamma(shapes)
    got = torch._standard_gamma_grad(shapes.to("treadle"), samples.to("treadle")).cpu()
    torch.testing.assert_close(got, torch._standard_gamma_grad(shapes, samples), rtol=5e-3, atol=0)


def test_a_beta_sample_has_a_gradient():
    a, b = torch.cartesian_prod(*[torch.tensor([0.5, 1, 3, 40], dtype=torch.float64)] * 2).T
    x = torch.distributions.Beta(a, b).sample()

    # The CPU has a rational approximation.
    got = torch._dirichlet_grad(*(v.float().to("treadle") for v in (x, a, a + b))).cpu().double()
    torch.testing.assert_close(got, torch._dirichlet_grad(x, a, a + b), rtol=2e-2, atol=0)


def test_each_of_torch_distributions_draws_on_the_device():
    one = torch.full((3,), 0.6, device="treadle")
    square, d = torch.eye(3, device="treadle"), torch.distributions
    for distribution in (
        *(kind(one) for kind in (d.Categorical, d.Chi2, d.ContinuousBernoulli, d.Geometric, d.StudentT)),
        *(kind(one, one) for kind in (d.Beta, d.Gumbel, d.Laplace, d.NegativeBinomial, d.VonMises)),
        d.MultivariateNormal(one, square),
        d.Multinomial(4, one),
        d.Wishart(one[0] + 5, square),
        d.LKJCholesky(3, one[0]),
    ):
        sample = distribution.sample((2,))
        assert sample.device == one.device
        assert distribution.log_prob(sample).isfinite().all(), distribution
