"""Ops that PyTorch has no decomposition for, in terms of those in the table."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table

aten = torch.ops.aten


def gradient(function: Callable[..., Tensor], output: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    """By autograd, which is otherwise switched off inside a kernel."""
    keys = torch._C.DispatchKey
    excluded = torch._C._dispatch_tls_local_exclude_set()
    for key in (keys.AutogradFunctionality, keys.AutogradOther, keys.ADInplaceOrView):
        excluded = excluded.remove(key)
    with (
        torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded),
        torch.enable_grad(),
    ):
        leaves = [x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(function(*leaves), leaves, output, materialize_grads=True)


def _ranked(
    x: Tensor, dim: int, keepdim: bool, rank: Callable[[Tensor, int], Tensor]
) -> tuple[Tensor, Tensor]:
    """The element of each sorted row that `rank` picks, and where it was."""
    if x.dim() == 0:
        return x.clone(), torch.zeros_like(x, dtype=torch.long)
    if x.size(dim) == 0:
        raise IndexError(f"Expected reduction dim {dim} to have non-zero size.")
    values, places = x.sort(stable=True, dim=dim)
    picked = rank(values, dim)
    values, places = values.gather(dim, picked), places.gather(dim, picked)
    return (values, places) if keepdim else (values.squeeze(dim), places.squeeze(dim))


def median(skip_nan: bool, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    def middle(values: Tensor, dim: int) -> Tensor:
        count = (~values.isnan()).sum(dim, keepdim=True)
        lower = ((count - 1) // 2).clamp(min=0)
        return lower if skip_nan else torch.where(count < values.size(dim), count, lower)

    if dim is not None:
        return _ranked(x, dim, keepdim, middle)
    return _ranked(x.reshape(-1), 0, False, middle)[0] if x.numel() else x.new_full((), math.nan)


def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    if not 1 <= k <= (x.size(dim) if x.dim() else 1):
        raise RuntimeError(f"kthvalue(): selected number k out of range for dimension {dim}")
    return _ranked(
        x,
        dim,
        keepdim,
        lambda values, dim: torch.full_like(values.narrow(dim, 0, 1), k - 1, dtype=torch.long),
    )


def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    def end_of_longest_run(values: Tensor, dim: int) -> Tensor:
        rows = values.movedim(dim, -1)
        lengths = torch.arange(rows.size(-1), device=x.device) - torch.searchsorted(rows, rows)
        return lengths.argmax(-1, keepdim=True).movedim(-1, dim)

    return _ranked(x, dim, keepdim, end_of_longest_run)


def multinomial(
    weights: Tensor, count: int, replacement: bool = False, *, generator: torch.Generator | None = None
) -> Tensor:
    if not ((weights >= 0) & weights.isfinite() & (weights.sum(-1, keepdim=True) > 0)).all():
        raise RuntimeError("probability tensor contains either `inf`, `nan` or element < 0, or sums to 0")
    weights = weights.to(torch.promote_types(weights.dtype, torch.float32))
    if not replacement or count == 1:
        return (weights / torch.empty_like(weights).exponential_(generator=generator)).topk(count).indices
    totals = weights.cumsum(-1)
    draws = weights.new_empty((*weights.shape[:-1], count)).uniform_(generator=generator)
    return torch.searchsorted(totals, (1 - draws) * totals[..., -1:])


def masked_scatter_(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    mask = mask.expand(x.shape)
    if source.numel() == 0 and not mask.any():
        return x
    places = (mask.reshape(-1).cumsum(0) - 1).clamp(min=0).view(x.shape)
    return x.copy_(torch.where(mask, source.reshape(-1)[places], x))


def put_(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.copy_(
        x.reshape(-1).index_put((index.reshape(-1),), source.reshape(-1), accumulate).view(x.shape)
    )


def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    wide = x if x.dtype == torch.float64 else x.float()
    integers, point, bias = (torch.int64, 52, 1023) if x.dtype == torch.float64 else (torch.int32, 23, 127)
    bits = wide.contiguous().view(integers)
    # A subnormal is its mantissa, as an integer, times a power of two.
    subnormal = (bits >> point & 2 * bias + 1) == 0
    normal = torch.where(subnormal, (bits & (1 << point) - 1).to(wide.dtype).view(integers), bits)
    field = normal >> point & 2 * bias + 1
    ordinary = (field != 0) & wide.isfinite()
    fraction = (normal & (1 << point) - 1 | bias - 1 << point).view(wide.dtype).copysign(wide)
    exponent = field - (bias - 1) - subnormal * (bias + point - 1)
    return torch.where(ordinary, fraction.to(x.dtype), x), torch.where(ordinary, exponent, 0).int()


def _distances(a: Tensor, b: Tensor, p: float, mode: int | None = None) -> Tensor:
    result: Tensor = torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, -1)
    return result


def _pair_distances(x: Tensor, p: float = 2) -> Tensor:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    result: Tensor = torch.linalg.vector_norm(x[first] - x[second], p, -1)
    return result


def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: float | None = None,
) -> Tensor:
    if offsets is None:
        if lengths is None:
            raise RuntimeError("segment_reduce(): Either lengths or offsets must be defined.")
        offsets = torch.nn.functional.pad(lengths.cumsum(-1), (1, 0))
    axis %= data.dim()
    count = offsets.size(-1) - 1
    places = torch.arange(data.size(axis), device=data.device).expand(data.shape[: axis + 1])
    # Elements before the first segment and after the last go to two that are dropped.
    trailing = (..., *[None] * (data.dim() - axis - 1))
    segments = torch.searchsorted(offsets, places, right=True)[trailing].expand(data.shape)
    how, identity = {"max": ("amax", -math.inf), "min": ("amin", math.inf), "prod": ("prod", 1)}.get(
        reduce, ("sum", 0)
    )
    start = data.new_full(
        (*data.shape[:axis], count + 2, *data.shape[axis + 1 :]), identity if initial is None else initial
    )
    result = start.scatter_reduce(axis, segments, data, how).narrow(axis, 1, count).contiguous()
    return (
        result / offsets.diff().clamp(min=0 if initial is None else 1)[trailing]
        if reduce == "mean"
        else result
    )


def fractional_max_pool(
    x: Tensor, kernel: Sequence[int], size: Sequence[int], samples: Tensor
) -> tuple[Tensor, Tensor]:
    count = len(kernel)
    planes = x.flatten(-count).flatten(0, -2)
    places = torch.zeros((), dtype=torch.long, device=x.device)
    for i, (extent, width, windows) in enumerate(zip(x.shape[-count:], kernel, size, strict=True)):
        u = samples[..., 1 - i if count == 2 else i].reshape(-1, 1)
        step = (extent - width) / max(windows - 1, 1)
        starts = ((torch.arange(windows, device=x.device) + u) * step).long() - (u * step).long()
        starts[:, -1] = extent - width
        shape = [1] * (2 * count)
        shape[i], shape[count + i] = windows, width
        places = places * extent + (starts[..., None] + torch.arange(width, device=x.device)).view(-1, *shape)
    places = places.flatten(count + 1)
    values, taps = planes.gather(1, places.flatten(1)).view(places.shape).max(-1, keepdim=True)
    return values.view(*x.shape[:-count], *size), places.gather(-1, taps).view(*x.shape[:-count], *size)


def _of_first(op: Any) -> Callable[..., Tensor]:
    """The backward of a loss that PyTorch can decompose. It takes the gradient first."""
    return lambda output, x, *rest: gradient(lambda v: decomposition_table[op](v, *rest), output, x)[0]


def _multilabel_backward(
    output: Tensor, x: Tensor, target: Tensor, reduction: int, is_target: Tensor
) -> Tensor:
    forward = decomposition_table[aten.multilabel_margin_loss_forward.default]
    return gradient(lambda v: forward(v, target, reduction)[0], output, x)[0]


OPS: dict[str, Callable[..., Any]] = {
    "_cdist_backward": lambda output, a, b, p, _: gradient(lambda v: _distances(v, b, p), output, a)[0],
    "_cdist_forward": _distances,
    "_efficientzerotensor": torch.zeros,
    "_pdist_backward": lambda output, x, p, _: gradient(lambda v: _pair_distances(v, p), output, x)[0],
    "_pdist_forward": _pair_distances,
    "_segment_reduce_backward": lambda output, _, data, reduce, **options: gradient(
        lambda v: segment_reduce(v, reduce, **options), output, data
    )[0],
    "fractional_max_pool2d": fractional_max_pool,
    "fractional_max_pool3d": fractional_max_pool,
    "frexp": frexp,
    "kthvalue": kthvalue,
    "masked_scatter_": masked_scatter_,
    "median": functools.partial(median, False),
    "mode": mode,
    "multi_margin_loss_backward": _of_first(aten.multi_margin_loss.default),
    "multilabel_margin_loss_backward": _multilabel_backward,
    "multinomial": multinomial,
    "nanmedian": functools.partial(median, True),
    "put_": put_,
    "segment_reduce": segment_reduce,
}
