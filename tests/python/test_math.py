"""The maths functions, in units in the last place, over their whole range."""

import math

import numpy as np
import pytest
from harness import Graph, f16, f32, i32, i64, run
from onnx import TensorProto

SPECIAL = [0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan]

# The most ULPs that each may be off. Exp and what builds on it inherit the device's own 2^x, which
# Vulkan and WGSL allow 3 + 2|x| ULPs.
FUNCTIONS = {
    "Sqrt": (np.sqrt, lambda x: 3),
    "Log": (np.log, lambda x: 4),
    "Exp": (np.exp, lambda x: 4 + 2 * np.abs(x)),
    "Sigmoid": (lambda x: 1 / (1 + np.exp(-x)), lambda x: 6 + 2 * np.maximum(-x, 0)),
    "Softplus": (lambda x: np.logaddexp(x, 0), lambda x: 8 + 2 * np.maximum(-x, 0)),
    "Tanh": (np.tanh, lambda x: 6),
    "Erf": (np.vectorize(math.erf), lambda x: 4),
    "Sin": (np.sin, lambda x: 4),
    "Cos": (np.cos, lambda x: 4),
}


def samples():
    random = np.random.default_rng(0)
    anywhere = random.integers(0, 2**32, 20000, np.uint32).view(f32)
    near_turns = np.arange(1, 2000) * (np.pi / 2)
    x = np.concatenate(
        [anywhere, random.uniform(-6, 6, 20000), random.uniform(-90, 90, 5000), near_turns, SPECIAL],
        dtype=f32,
    )
    return x[(x == 0) | ~(np.abs(x) < np.finfo(f32).tiny)]


def assert_within(got, want, ulps):
    rounded = want.astype(f32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    # Devices may flush what is near or below the least normal number to zero.
    allowed = np.maximum(ulps * np.spacing(np.abs(rounded)).astype(np.float64), 4 * np.finfo(f32).tiny)
    wrong = finite & ~(np.abs(got - want) <= allowed)
    assert not wrong.any(), (got[wrong][:5], want[wrong][:5])


@pytest.mark.parametrize("op", FUNCTIONS)
@np.errstate(all="ignore")
def test_function(op, target):
    function, ulps = FUNCTIONS[op]
    g, x = Graph(), samples()
    (got,) = run(g.model(getattr(g, op)(g.input(x))), g.feeds, target)
    assert_within(got, function(x.astype(np.float64)), ulps(np.clip(np.nan_to_num(x), -200, 200)))


@np.errstate(all="ignore")
def test_pow(target):
    values = f32([*SPECIAL, 0.5, -0.5, 2, -2, 3, -3, 2.5, -2.5, 1e-3, 17, 1e10])
    g, x, y = Graph(), values[:, None], values[None]
    (got,) = run(g.model(g.Pow(g.input(x), g.input(y))), g.feeds, target)
    wide = x.astype(np.float64)
    assert_within(got, wide**y, 6 + 4 * np.minimum(np.abs(np.nan_to_num(y * np.log(np.abs(wide)))), 200))


@np.errstate(all="ignore")
def test_every_half_and_its_neighbourhood_round_to_nearest(target):
    halves = np.arange(2**16, dtype=np.uint16).view(f16)
    ties = (halves[:-1].astype(f32) + halves[1:].astype(f32)) / 2
    x = np.concatenate(
        [halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [65519.9, 65520, 1e9]], dtype=f32
    )
    g = Graph()
    rounded = g.Cast(g.input(x), to=TensorProto.FLOAT16)
    outputs = (
        rounded,
        g.Cast(g.Cast(g.input(x), to=TensorProto.FLOAT16), to=TensorProto.FLOAT),
        g.Cast(g.input(halves), to=TensorProto.FLOAT),
    )
    for got, want in zip(
        run(g.model(*outputs), g.feeds, target), (x.astype(f16), x.astype(f16), halves), strict=True
    ):
        np.testing.assert_array_equal(got, want)


@pytest.mark.in_turns
@pytest.mark.parametrize("dtype", [i32, np.uint32])
def test_int64_constants_at_the_edges_of_a_word(dtype, target):
    """Compilers narrow such arithmetic to 32-bit instructions, and may take a constant's sign wrongly."""
    x = np.array([0, 1, 2, -1, -3, 77777, 2**31 - 1, -(2**31)]).astype(dtype)
    g, wide, cases = Graph(), x.astype(i64), {}

    def widened():
        return g.Cast(g.input(x), to=TensorProto.INT64)

    for c in map(i64, (2**31 - 1, 2**31, 2**31 + 1, 2**32 - 1, -(2**31))):
        cases[f"x * {c}"] = g.Mul(widened(), c), wide * c
        cases[f"x * {c} + y"] = g.Add(g.Mul(widened(), c), widened()), wide * c + wide
        cases[f"x < {c}"] = g.Less(widened(), c), wide < c
    got = run(g.model(*(name for name, _ in cases.values())), g.feeds, target)
    assert not [k for a, (k, (_, want)) in zip(got, cases.items(), strict=True) if (a != want).any()]
