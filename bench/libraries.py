"""The compute libraries' ops that bench/pytorch.py times, each at a small size and a large one."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, linalg


@dataclass(frozen=True)
class Family:
    inputs: Callable[[int], tuple[Tensor, ...]]
    run: Callable[..., Tensor]
    sizes: tuple[int, int]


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


_LENGTHS = (10**4, 10**7)
FAMILIES = {
    "sort": Family(_vector, lambda x: x.sort().values, _LENGTHS),
    "scan": Family(_vector, lambda x: x.cumsum(0), _LENGTHS),
    "top 100": Family(_vector, lambda x: x.topk(100).values, _LENGTHS),
    "unique": Family(_vector, lambda x: (x * 1000).int().unique().float(), _LENGTHS),
    "100 bins": Family(_vector, lambda x: x.histc(100, 0, 1), _LENGTHS),
    "8 grouped products": Family(_groups, torch._grouped_mm, (256, 16384)),
    "64 transforms": Family(lambda n: (torch.randn(64, n, dtype=torch.cfloat),), torch.fft.fft, (400, 65536)),
    "sparse by vector": Family(_sparse(1), torch.matmul, (10**3, 10**6)),
    "sparse by 64 columns": Family(_sparse(64), torch.matmul, (10**3, 10**5)),
    "cholesky": Family(_matrices, linalg.cholesky, (16, 2000)),
    "inverse": Family(_matrices, linalg.inv, (16, 2000)),
    "qr": Family(_matrices, lambda x: linalg.qr(x).R.abs(), (16, 2000)),
    "eigenvalues": Family(_matrices, linalg.eigvalsh, (16, 500)),
    "singular values": Family(_matrices, linalg.svdvals, (16, 500)),
}
