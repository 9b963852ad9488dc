"""Counts in bins. Where the data decides the bins, they wait for the device."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor


def tally(bins: Tensor, length: int, weights: Tensor | None = None) -> Tensor:
    if weights is None:
        return tally(bins, length, torch.ones_like(bins, dtype=torch.int32)).long()
    return weights.new_zeros(length).index_add_(0, bins, weights)


def bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    if x.is_floating_point() or x.dim() != 1 or (x < 0).any():
        raise RuntimeError("bincount only supports 1-d non-negative integral inputs.")
    length = max(minlength, int(x.max()) + 1 if x.numel() else 0)
    if weights is None or x.numel() == 0:
        return tally(x.long(), length)
    return tally(x.long(), length, weights if weights.dtype == torch.float32 else weights.double())


def histc(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    if min == max and x.numel():
        min, max = x.min().item(), x.max().item()
    if min == max:
        min, max = min - 1, max + 1
    values = x.reshape(-1)
    inside = (values >= min) & (values <= max)
    places = torch.where(inside, (values - min) * bins / (max - min), 0).long().clamp(max=bins - 1)
    return tally(places, bins, inside.int()).to(x.dtype)


def _edges(x: Tensor, bins: Sequence[int], *, range: Sequence[float] | None = None, **_: Any) -> list[Tensor]:
    points = x.reshape(math.prod(x.shape[:-1]), len(bins))
    if range is None:
        range = (
            torch.stack(points.aminmax(dim=0), 1).flatten().tolist() if len(points) else [0, 1] * len(bins)
        )
    edges = []
    for count, low, high in zip(bins, range[::2], range[1::2], strict=True):
        if count < 1 or not (math.isfinite(high - low) and low <= high):
            raise RuntimeError(f"histogram: the range from {low} to {high} cannot have {count} bins")
        margin = 0.5 if low == high else 0
        edges.append(torch.linspace(low - margin, high + margin, count + 1, dtype=x.dtype, device=x.device))
    return edges


def _between(
    x: Tensor, edges: Sequence[Tensor], *, weight: Tensor | None = None, density: bool = False
) -> Tensor:
    points = x.reshape(math.prod(x.shape[:-1]), len(edges))
    shape = [len(along) - 1 for along in edges]
    weights = x.new_ones(len(points), dtype=torch.int32) if weight is None else weight.reshape(len(points))
    places, volumes = x.new_zeros(len(points), dtype=torch.long), x.new_ones(())
    for values, along, count in zip(points.unbind(1), edges, shape, strict=True):
        weights = torch.where((values >= along[0]) & (values <= along[-1]), weights, 0)
        places = places * count + (torch.searchsorted(along, values, right=True) - 1).clamp(0, count - 1)
        volumes = volumes.unsqueeze(-1) * along.diff()
    totals = tally(places, math.prod(shape), weights).to(x.dtype).view(shape)
    return totals / totals.sum() / volumes if density else totals


def _in_even_bins(
    x: Tensor, bins: Sequence[int], *, range: Sequence[float] | None = None, **options: Any
) -> Tensor:
    return _between(x, _edges(x, bins, range=range), **options)


def histogram(
    x: Tensor, bins: Tensor | int = 100, *, range: Sequence[float] | None = None, **options: Any
) -> tuple[Tensor, Tensor]:
    points = x.reshape(-1, 1)
    edges = [bins.clone()] if isinstance(bins, Tensor) else _edges(points, [bins], range=range)
    return _between(points, edges, **options), edges[0]


OPS: dict[str, Callable[..., Any]] = {
    "_histogramdd_bin_edges": _edges,
    "_histogramdd_from_bin_cts": _in_even_bins,
    "_histogramdd_from_bin_tensors": _between,
    "bincount": bincount,
    "histc": histc,
    "histogram": histogram,
}
