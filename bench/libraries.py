"""The compute libraries' ops for bench/pytorch.py. The last size is ten times the second."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, linalg


@dataclass(frozen=True)
class Family:
    inputs: Callable[[int], tuple[Tensor, ...]]
    run: Callable[..., Tensor]
    sizes: tuple[int, ...]


def _vector(count: int) -> tuple[Tensor]:
    return (torch.rand(count),)


def _matrices(side: int) -> tuple[Tensor]:
    """Positive definite, and many if they are small."""
    x = torch.randn(max(2**16 // side**2, 1), side, side)
    return (x @ x.mT / side + torch.eye(side),)


def _groups(rows: int) -> tuple[Tensor, Tensor, Tensor]:
    ends = torch.cat([torch.randint(rows, (7,)).sort().values, torch.tensor([rows])])
    return torch.randn(rows, 512), torch.randn(8, 512, 512), ends.int()


def _sparse(columns: int) -> Callable[[int], tuple[Tensor, Tensor]]:
    def inputs(side: int) -> tuple[Tensor, Tensor]:
        places = torch.randint(side, (2, 16 * side))
        matrix = torch.sparse_coo_tensor(places, torch.randn(16 * side), (side, side), check_invariants=True)
        return matrix.to_sparse_csr(), torch.randn(side, columns).squeeze(1)

    return inputs


_LENGTHS = (10**4, 10**6, 10**7)
_SIDES = (16, 200, 2000)
FAMILIES = {
    "sort": Family(_vector, lambda x: x.sort().values, _LENGTHS),
    "scan": Family(_vector, lambda x: x.cumsum(0), _LENGTHS),
    "top 100": Family(_vector, lambda x: x.topk(100).values, _LENGTHS),
    "unique": Family(_vector, lambda x: (x * 1000).int().unique().float(), _LENGTHS),
    "100 bins": Family(_vector, lambda x: x.histc(100, 0, 1), _LENGTHS),
    "8 grouped products": Family(_groups, torch._grouped_mm, (256, 1638, 16384)),
    "64 transforms": Family(
        lambda n: (torch.randn(64, n, dtype=torch.cfloat),), torch.fft.fft, (400, 6400, 65536)
    ),
    "sparse by vector": Family(_sparse(1), torch.matmul, (10**3, 10**5, 10**6)),
    "sparse by 64 columns": Family(_sparse(64), torch.matmul, (10**3, 10**4, 10**5)),
    "cholesky": Family(_matrices, linalg.cholesky, _SIDES),
    "inverse": Family(_matrices, linalg.inv, _SIDES),
    "qr": Family(_matrices, lambda x: linalg.qr(x).R.abs(), _SIDES),
    "LDL": Family(_matrices, lambda x: linalg.ldl_factor_ex(x).LD, _SIDES),
    "general eigenvalues": Family(_matrices, lambda x: linalg.eigvals(x).real.sort().values, (16, 50, 500)),
    "eigenvalues": Family(_matrices, linalg.eigvalsh, (16, 50, 500)),
    "singular values": Family(_matrices, linalg.svdvals, (16, 50, 500)),
}
