"""Ops whose result's shape, or whose number of steps, depends on the data. They wait for the device."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from treadle._pytorch.composites import gradient


def nonzero(x: Tensor) -> Tensor:
    return torch.nonzero_static(x, size=int(x.bool().sum()))


def masked_select(x: Tensor, mask: Tensor) -> Tensor:
    if mask.dtype != torch.bool:
        raise RuntimeError("masked_select: expected BoolTensor for mask")
    x, mask = torch.broadcast_tensors(x, mask)
    return x.reshape(-1)[mask.reshape(-1)]


def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    least, greatest = torch.stack(x.aminmax()).tolist() if x.numel() else (0, -1)
    if x.is_floating_point() or x.dim() != 1 or least < 0:
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs.")
    if weights is None or x.numel() == 0:
        weights = x.new_ones((), dtype=torch.long).expand(x.shape)
    elif weights.dtype != torch.float32:
        weights = weights.double()
    return weights.new_zeros(max(minlength, greatest + 1)).index_add_(0, x.long(), weights)


def equal(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and bool((a == b).all())


def assert_async(x: Tensor, message: str = "Expected Tensor with single nonzero value, but got zero") -> None:
    if not x:
        raise RuntimeError(message)


def repeat_interleave(repeats: Tensor, *, output_size: int | None = None) -> Tensor:
    if (repeats < 0).any():
        raise RuntimeError("repeats can not be negative")
    total = int(repeats.sum())
    if output_size not in (None, total):
        raise RuntimeError(f"output_size is {output_size}, but the repeats add up to {total}")
    places = torch.arange(total, device=repeats.device)
    return torch.searchsorted(repeats.cumsum(0), places, right=True).to(repeats.dtype)


def _distinct(
    x: Tensor, dim: int | None, sort: bool, with_inverse: bool, with_counts: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The first of each run of equal rows, the run of each row, and each run's length."""
    rows, axis = (x.reshape(-1), 0) if dim is None else (x, dim)
    order, starts, count = torch.ops.treadle.find_runs(rows, axis, sort)
    firsts, inverse, counts = torch.ops.treadle.measure_runs(
        order, starts, int(count), with_inverse, with_counts
    )
    inverse = inverse.view(x.shape) if with_inverse and dim is None else inverse
    return rows.index_select(axis, firsts), inverse, counts


def _unique(x: Tensor, sort: bool = True, inverse: bool = False, counts: bool = False) -> tuple[Tensor, ...]:
    return _distinct(x, None, True, inverse, counts)


def _consecutive(
    x: Tensor, inverse: bool = False, counts: bool = False, dim: int | None = None
) -> tuple[Tensor, ...]:
    return _distinct(x, dim, False, inverse or dim is not None, counts or dim is not None)


def gcd(a: Tensor, b: Tensor) -> Tensor:
    dtype = torch.result_type(a, b)
    a, b = torch.broadcast_tensors(a.to(dtype).abs(), b.to(dtype).abs())
    while (going := b != 0).any():
        a, b = torch.where(going, b, a), a % torch.where(going, b, 1)
    return a.clone()


def dirichlet_gradient(x: Tensor, shape: Tensor, total: Tensor) -> Tensor:
    """How a beta sample moves with its first shape at a fixed quantile, over 1 - x. The nearer tail is the
    density times a continued fraction."""
    other = total - shape
    lower = x < (shape + 1) / (total + 2)
    near = torch.where(lower, x, 1 - x)
    depth = 12 + int(2 * total.max().nan_to_num(0, 0).sqrt()) if x.numel() else 0

    def fraction(own: Tensor) -> Tensor:
        a, b = torch.where(lower, own, other), torch.where(lower, other, own)
        rest = torch.ones_like(x)
        for m in range(depth, -1, -1):
            rest = 1 + (m + 1) * (b - m - 1) * near / ((a + 2 * m + 1) * (a + 2 * m + 2) * rest)
            rest = 1 - (a + m) * (a + b + m) * near / ((a + 2 * m) * (a + 2 * m + 1) * rest)
        return 1 / (a * rest)

    slope = gradient(fraction, torch.ones_like(x), shape)[0]
    slope = slope + fraction(shape) * (x.log() - shape.digamma() + total.digamma())
    return torch.where(lower, -x, x) * slope


_Step = Callable[[int, Tensor, Tensor, Tensor], Tensor]


def _polynomial(first: Callable[[Tensor], Tensor], step: _Step, shifted: bool, x: Any, degree: Any) -> Tensor:
    """By the recurrence: `step` gives degree k + 1 from x and degrees k and k - 1."""
    dtype = torch.result_type(x, degree)
    device = (x if isinstance(x, Tensor) and not x.is_cpu else degree).device
    dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
    x, degree = torch.broadcast_tensors(
        *(torch.as_tensor(v, dtype=dtype, device=device) for v in (x, degree))
    )
    x, degree = 2 * x - 1 if shifted else x, degree.long()
    before, now = torch.ones_like(x), first(x)
    result: Tensor = (degree == 0).to(dtype)
    for k in range(1, int(degree.max()) + 1 if x.numel() else 0):
        result = torch.where(degree == k, now, result)
        before, now = now, step(k, x, now, before)
    return result


def _chebyshev(k: int, x: Tensor, now: Tensor, before: Tensor) -> Tensor:
    return 2 * x * now - before


_POLYNOMIALS: dict[str, tuple[Callable[[Tensor], Tensor], _Step]] = {
    "chebyshev_polynomial_t": (lambda x: x, _chebyshev),
    "chebyshev_polynomial_u": (lambda x: 2 * x, _chebyshev),
    "chebyshev_polynomial_v": (lambda x: 2 * x - 1, _chebyshev),
    "chebyshev_polynomial_w": (lambda x: 2 * x + 1, _chebyshev),
    "hermite_polynomial_h": (lambda x: 2 * x, lambda k, x, now, before: 2 * x * now - 2 * k * before),
    "hermite_polynomial_he": (lambda x: x, lambda k, x, now, before: x * now - k * before),
    "laguerre_polynomial_l": (
        lambda x: 1 - x,
        lambda k, x, now, before: ((2 * k + 1 - x) * now - k * before) / (k + 1),
    ),
    "legendre_polynomial_p": (
        lambda x: x,
        lambda k, x, now, before: ((2 * k + 1) * x * now - k * before) / (k + 1),
    ),
}

OPS: dict[str, Callable[..., Any]] = {
    "_assert_async": assert_async,
    "_dirichlet_grad": dirichlet_gradient,
    "_unique": lambda *given: _unique(*given)[:2],
    "_unique2": _unique,
    "bincount": bincount,
    "equal": equal,
    "gcd": gcd,
    "masked_select": masked_select,
    "nonzero": nonzero,
    "repeat_interleave.Tensor": repeat_interleave,
    "unique_consecutive": _consecutive,
    "unique_dim": lambda x, dim, *_: _distinct(x, dim, True, True, True),
    "unique_dim_consecutive": lambda x, dim, *_: _consecutive(x, dim=dim),
    **{
        f"special_{name}": functools.partial(_polynomial, *rule, False) for name, rule in _POLYNOMIALS.items()
    },
    **{
        f"special_shifted_{name}": functools.partial(_polynomial, *rule, True)
        for name, rule in _POLYNOMIALS.items()
        if name.startswith("chebyshev")
    },
}
