"""Sparse tensors, as COO and CSR. Products have rows in the ATen table, and the rest gathers and scatters."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from treadle._pytorch.adapter import adapter
from treadle._pytorch.composites import gradient

_library = torch.library.Library("aten", "IMPL")


def _rows_of(starts: Tensor, count: int) -> Tensor:
    places = torch.arange(count, device=starts.device).expand(*starts.shape[:-1], count)
    return torch.searchsorted(starts, places, right=True) - 1


def _expanded(starts: Tensor, others: Tensor, *, out_int32: bool = False, transpose: bool = False) -> Tensor:
    batch = starts.shape[:-1]
    last = [_rows_of(starts, others.size(-1)), others][:: -1 if transpose else 1]
    leading = [
        torch.arange(size, device=starts.device).view(-1, *[1] * (len(batch) - i)).expand(others.shape)
        for i, size in enumerate(batch)
    ]
    return torch.stack([*leading, *last]).flatten(1).to(torch.int32 if out_int32 else torch.long)


def _compressed(rows: Tensor, size: int, *, out_int32: bool = False) -> Tensor:
    return torch.searchsorted(rows, torch.arange(size + 1, device=rows.device), out_int32=out_int32)


def _entries(x: Tensor) -> tuple[Tensor, Tensor]:
    """The coordinates, as [axes, entries], and the values. Coordinates may repeat."""
    if x.layout == torch.sparse_coo:
        return x._indices(), x._values()
    if x.layout == torch.sparse_csr:
        places = _expanded(x.crow_indices(), x.col_indices())
    elif x.layout == torch.sparse_csc:
        places = _expanded(x.ccol_indices(), x.row_indices(), transpose=True)
    else:
        raise NotImplementedError(f"the layout {x.layout} is not supported by Treadle")
    return places, x.values().flatten(0, len(places) - 2)


def _coo(places: Tensor, values: Tensor, shape: torch.Size, is_coalesced: bool = False) -> Tensor:
    return torch.sparse_coo_tensor(places, values, shape, check_invariants=False, is_coalesced=is_coalesced)


def _with_values(x: Tensor, values: Tensor) -> Tensor:
    """The pattern of `x`, with other values in the order of `_entries`."""
    if x.layout == torch.sparse_coo:
        return _coo(x._indices().clone(), values, x.shape, x.is_coalesced())
    result = torch.empty_like(x, dtype=values.dtype).copy_(x)
    result.values().copy_(values.view(result.values().shape))
    return result


def _positions(places: Tensor, shape: torch.Size) -> Tensor:
    """In row-major order. What is out of range on any axis is past the end."""
    sizes = places.new_tensor(shape[: len(places)])[:, None]
    steps = [math.prod(shape[axis + 1 : len(places)]) for axis in range(len(places))]
    inside = ((places >= 0) & (places < sizes)).all(0)
    return (places * places.new_tensor(steps)[:, None]).sum(0).where(inside, math.prod(shape))


def _coalesce(x: Tensor) -> Tensor:
    places, values = _entries(x)
    distinct, inverse = _positions(places, x.shape).unique(return_inverse=True)
    return _coo(
        places.new_empty(len(places), len(distinct)).index_copy_(1, inverse, places),
        values.new_zeros(len(distinct), *values.shape[1:]).index_add_(0, inverse, values),
        x.shape,
        True,
    )


def _converted(
    x: Tensor, *_: Any, layout: torch.layout = torch.sparse_coo, blocksize: Any = None, dense_dim: Any = None
) -> Tensor:
    if layout in (None, torch.sparse_coo):
        return _coalesce(x)
    places, values = _entries(x)
    if len(places) != 2 or layout not in (torch.sparse_csr, torch.sparse_csc):
        raise NotImplementedError(f"Treadle cannot give {layout} to a sparse tensor of {len(places)} axes")
    turned = _coo(places, values, x.shape).transpose(0, int(layout == torch.sparse_csc))
    (rows, columns), values = _entries(_coalesce(turned))
    return torch.sparse_compressed_tensor(
        _compressed(rows, len(turned)), columns, values, x.shape, layout=layout, check_invariants=False
    )


def _to_dense(x: Tensor, dtype: torch.dtype | None = None, masked_grad: bool | None = None) -> Tensor:
    places, values = _entries(x)
    flat = values.new_zeros(math.prod(x.shape[: len(places)]), *values.shape[1:])
    return flat.index_add_(0, _positions(places, x.shape), values).view(x.shape).to(dtype or x.dtype)


def _mask(x: Tensor, mask: Tensor) -> Tensor:
    if x.shape != mask.shape:
        raise RuntimeError(f"sparse_mask: the shapes {list(x.shape)} and {list(mask.shape)} differ")
    places = _entries(mask)[0]
    flat = x.to_dense().reshape(math.prod(x.shape[: len(places)]), *x.shape[len(places) :])
    return _with_values(mask, flat[_positions(places, x.shape)])


def _add(a: Tensor, b: Tensor, *, alpha: Any = 1) -> Tensor:
    if a.shape != b.shape:
        raise RuntimeError(f"add: the shapes {list(a.shape)} and {list(b.shape)} differ")
    if torch.strided in (a.layout, b.layout):
        return a.to_dense().add(b.to_dense(), alpha=alpha)
    (first, x), (second, y) = _entries(a), _entries(b)
    values = torch.cat([x, y if alpha == 1 else y * alpha])
    return _converted(_coo(torch.cat([first, second], 1), values, a.shape), layout=a.layout)


def _multiply(a: Tensor, b: Any) -> Tensor:
    if a.layout == torch.strided:
        a, b = b, a
    if not isinstance(b, Tensor) or b.dim() == 0:
        return _with_values(a, _entries(a)[1] * b)
    if a.layout != b.layout and b.layout != torch.strided:
        raise NotImplementedError(f"a product of {a.layout} and {b.layout} is not supported by Treadle")
    if b.layout == torch.strided:
        return _with_values(a, _entries(a)[1] * b.expand(a.shape)[tuple(_entries(a)[0])])
    if a.shape != b.shape:
        raise RuntimeError(f"mul: the shapes {list(a.shape)} and {list(b.shape)} differ")
    (places, values), (others, factors) = _entries(a), _entries(_coalesce(b))
    sought, known = _positions(places, a.shape), _positions(others, a.shape)
    found = torch.searchsorted(known, sought)
    found = found.where(torch.cat([known, known.new_full((1,), -1)])[found] == sought, len(known))
    return _with_values(a, values * torch.cat([factors, factors.new_zeros(1, *factors.shape[1:])])[found])


def _check_product(a: Tensor, b: Tensor) -> None:
    if a.dim() < 2 or b.dim() != a.dim() or a.size(-1) != b.size(-2) or a.shape[:-2] != b.shape[:-2]:
        raise RuntimeError(f"matrices of shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied")


def _lines(places: Tensor, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """For each entry, the row of `a` and that of `b`, counted through their batches."""
    if len(places) == 2:
        return places[0], places[1]
    return _positions(places[:-1], a.shape), _positions(torch.cat([places[:-2], places[-1:]]), b.shape)


def _by_rows(a: Tensor, b: Tensor) -> Tensor:
    return cast(
        Tensor, torch.ops.treadle.sparse_product(a.crow_indices(), a.col_indices(), a.values(), b, 0, True)
    )


def _times_vector(a: Tensor, b: Tensor) -> Tensor:
    plain = a.layout == torch.sparse_csr and b.dim() == 1 and a.shape[1:] == b.shape
    return _by_rows(a, b) if plain else _product(a, b[:, None])[:, 0]


def _product(a: Tensor, b: Tensor) -> Tensor:
    _check_product(a, b)
    if a.layout == torch.strided:
        return _product(b.mT, a.mT).mT.contiguous()
    if b.layout != torch.strided or a.dense_dim():
        raise NotImplementedError("Treadle multiplies a sparse matrix only by a dense one")
    if a.layout == torch.sparse_csr and a.dim() == 2:
        return _by_rows(a, b)
    places, values = _entries(a)
    height = math.prod(a.shape[:-1])
    sums = torch.ops.treadle.sparse_product(*_lines(places, a, b), values, b.flatten(0, -2), height, False)
    return cast(Tensor, sums.view(*a.shape[:-1], b.size(-1)))


def _scaled_sum(x: Tensor, product: Tensor, beta: Any, alpha: Any) -> Tensor:
    result: Tensor = product * alpha if beta == 0 else product * alpha + x * beta
    return result


def _added_product(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    if x.layout != torch.strided:
        raise NotImplementedError("Treadle adds a product only to a dense tensor")
    product = _product(a, b) if b.dim() > 1 else _times_vector(a, b)
    return _scaled_sum(x, product, beta, alpha)


def _sampled_product(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    _check_product(a, b)
    shape = (*a.shape[:-1], b.size(-1))
    if x.layout != torch.sparse_csr or x.shape not in (shape, shape[-2:]):
        raise RuntimeError(f"sampled_addmm: the pattern must be CSR of shape {list(shape)}")
    parts = (part.expand(*shape[:-2], -1).clone() for part in (x.crow_indices(), x.col_indices(), x.values()))
    result = torch.sparse_csr_tensor(next(parts), next(parts), next(parts), shape, check_invariants=False)
    places, values = _entries(result)
    dots = torch.ops.treadle.sampled_product(*_lines(places, a, b.mT), a.flatten(0, -2), b.mT.flatten(0, -2))
    values.copy_(_scaled_sum(values, dots, beta, alpha))
    return result


def _reduced(a: Tensor, how: str, values: Tensor, b: Tensor) -> Tensor:
    rows, columns = _entries(a)[0]
    terms = b.index_select(0, columns) * values[:, None]
    return b.new_zeros(len(a), b.size(1)).scatter_reduce(
        0,
        rows[:, None].expand_as(terms),
        terms,
        {"max": "amax", "min": "amin"}.get(how, how),
        include_self=False,
    )


def _reduced_product(a: Tensor, b: Tensor, how: str) -> tuple[Tensor, Tensor]:
    _check_product(a, b)
    return _reduced(a, how, a.values(), b), a.col_indices().new_empty(0)


def _reduced_backward(a: Tensor, output: Tensor, b: Tensor, how: str, *_: Any) -> tuple[Tensor, Tensor]:
    values, dense = gradient(functools.partial(_reduced, a.detach(), how), output, a.values(), b)
    return _with_values(a, values), dense


# PyTorch's kernels of these ops read no element themselves, so they serve any device.
_ANY_LAYOUT = """_nnz abs clone copy_ dense_dim empty.memory_format empty_like neg relu resize_as_sparse_
    sparse_dim sum values zero_"""
_BORROWED = {
    "": "_to_sparse _to_sparse.sparse_dim _to_sparse_csc _to_sparse_csr",
    "Sparse": f"""{_ANY_LAYOUT} _coalesced_ _indices _sparse_coo_tensor_with_dims
        _sparse_coo_tensor_with_dims_and_tensors _values copy_sparse_to_sparse_ indices is_coalesced
        sparse_resize_ sparse_resize_and_clear_ zeros.out""",
    "SparseCsr": f"{_ANY_LAYOUT} ccol_indices col_indices crow_indices resize_ row_indices",
}

_SHARED: dict[str, Callable[..., Any]] = {
    "_to_dense": _to_dense,
    "_to_sparse": _converted,
    "_to_sparse_csc": functools.partial(_converted, layout=torch.sparse_csc),
    "_to_sparse_csr": functools.partial(_converted, layout=torch.sparse_csr),
    "add.Tensor": _add,
    "add_.Tensor": lambda a, b, *, alpha=1: a.copy_(_add(a, b, alpha=alpha)),
    "addmm": _added_product,
    "addmv": _added_product,
    "bmm": _product,
    "mm": _product,
    "mul.Scalar": _multiply,
    "mul.Tensor": _multiply,
    "mv": _times_vector,
    "sparse_mask": _mask,
    "sub.Tensor": lambda a, b, *, alpha=1: _add(a, b, alpha=-alpha),
}
_OWN: dict[str, dict[str, Any]] = {
    "": {"_convert_indices_from_coo_to_csr": _compressed, "_convert_indices_from_csr_to_coo": _expanded},
    "Sparse": {**_SHARED, "_coalesce": _coalesce},
    "SparseCsr": {
        **_SHARED,
        "_sparse_mm_reduce_impl": _reduced_product,
        "_sparse_mm_reduce_impl_backward": _reduced_backward,
        "sparse_sampled_addmm": _sampled_product,
    },
}


def register() -> None:
    for layout, names in _BORROWED.items():
        adapter.borrow_kernels(names.split(), layout)
        for name, own in _OWN[layout].items():
            _library.impl(name, own, layout + "PrivateUse1")
