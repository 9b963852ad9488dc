"""Functions of matrices, in terms of the factorisations in the table."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def least_squares(
    a: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The solution of least norm. `driver` says only which of the other results are wanted."""
    driver = (driver or "gelsy").lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"torch.linalg.lstsq: driver must be gels, gelsy, gelsd or gelss, not '{driver}'")
    vectors = b.dim() == 1 or b.shape == a.shape[:-1]
    sides = b.unsqueeze(-1) if vectors else b
    m, n = a.shape[-2:]
    u, values, vh = torch.linalg.svd(a, full_matrices=False)
    epsilon = torch.finfo(a.dtype).eps
    cutoff = (
        0 if driver == "gels" else epsilon * max(m, n) if rcond is None else epsilon if rcond < 0 else rcond
    )
    kept = values > values[..., :1] * cutoff
    x = vh.mT @ (torch.where(kept, 1 / values, 0).unsqueeze(-1) * (u.mT @ sides))
    has_residuals = m > n and driver != "gelsy" and (driver == "gels" or bool(kept.all()))
    return (
        x.squeeze(-1) if vectors else x,
        (a @ x - sides).square().sum(-2) if has_residuals else a.new_empty(0),
        a.new_empty(0, dtype=torch.long) if driver == "gels" else kept.sum(-1),
        values if driver in ("gelsd", "gelss") else a.new_empty(0),
    )


def exponential(a: Tensor) -> Tensor:
    """Taylor's series of a / 2ˢ, squared s times. It waits for the device, to learn s."""
    if a.dim() < 2 or a.size(-1) != a.size(-2):
        raise RuntimeError(f"linalg.matrix_exp: A must be batches of square matrices, not {list(a.shape)}")
    if a.numel() == 0:
        return a.clone()
    x = a.to(torch.promote_types(a.dtype, torch.float32))
    norms = x.abs().sum(-2, keepdim=True).amax(-1, keepdim=True)
    halvings = (norms / 2).log2().ceil().nan_to_num(0, 0, 0).clamp(min=0)
    x = x * halvings.neg().exp2()
    result = identity = torch.eye(a.size(-1), dtype=x.dtype, device=a.device)
    for k in range(24 if torch.finfo(x.dtype).bits == 64 else 14, 0, -1):
        result = identity + x @ result / k
    for done in range(int(halvings.max())):
        result = torch.where(done < halvings, result @ result, result)
    return torch.where(norms.isfinite(), result, math.nan).to(a.dtype)


def _symmetric(rows: Tensor, values: Tensor) -> Tensor:
    product = rows.mT @ (values.unsqueeze(-1) * rows)
    return (product + product.mT) / 2


def square_root(a: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(a)
    return _symmetric(vectors.mT, values.clamp(min=0).sqrt())


def polar(a: Tensor) -> tuple[Tensor, Tensor]:
    if a.dim() < 2 or a.size(-2) < a.size(-1):
        raise RuntimeError(f"linalg.polar: A must have at least as many rows as columns, not {list(a.shape)}")
    u, values, vh = torch.linalg.svd(a, full_matrices=False)
    return u @ vh, _symmetric(vh, values)


OPS: dict[str, Callable[..., Any]] = {
    "cholesky": lambda a, upper=False: torch.linalg.cholesky(a, upper=upper),
    "linalg_lstsq": least_squares,
    "linalg_matrix_exp": exponential,
    "linalg_matrix_sqrth": square_root,
    "linalg_polar": polar,
}
