"""Ops that update running statistics: those of SyncBatchNorm, and the observer of quantisation."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def gather_statistics(
    x: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    epsilon: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    """Joins those of the ranks, which are rows."""
    counts = counts.to(means.dtype).view(-1, 1)
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    variance = ((inverse_deviations**-2 - epsilon + (means - mean).square()) * counts).sum(0) / total
    for running, now in ((running_mean, mean), (running_variance, variance * (total / (total - 1)))):
        if running is not None:
            running.copy_(running.to(now.dtype).lerp(now, momentum))
    return mean, (variance + epsilon).rsqrt()


def _scale_and_zero(
    least: Tensor, greatest: Tensor, low: int, high: int, symmetric: bool
) -> tuple[Tensor, Tensor]:
    """The range always holds zero. As on the CPU, no scale is below float16's least normal number."""
    half = (high - low) // 2
    centred = (least < 0) & (greatest > 0) & symmetric
    step = torch.maximum(-least / (half + 1), greatest / half)
    least = torch.where(centred, -step * (half + 1), least.clamp(max=0))
    greatest = torch.where(centred, step * half, greatest.clamp(min=0))
    exact = (greatest - least) / (high - low)
    exact = exact.where(exact.reciprocal().isfinite(), 0.1)
    zero = torch.where(centred, (low + high) / 2, low - least / exact)
    zero = zero.where(least < greatest, min(high, low, key=abs))
    return exact.clamp(min=6.1e-5), zero.clamp(low, high).round()


def observe_and_quantize(
    x: Tensor,
    observing: Tensor,
    quantizing: Tensor,
    least: Tensor,
    greatest: Tensor,
    scale: Tensor,
    zero: Tensor,
    rate: float,
    low: int,
    high: int,
    axis: int,
    per_channel: bool = False,
    symmetric: bool = False,
) -> Any:
    rows = x.movedim(axis, 0).reshape(x.size(axis), -1) if per_channel else x.reshape(1, -1)
    if per_channel and least.numel() == 0:
        for state, start in ((least, math.inf), (greatest, -math.inf), (scale, 1), (zero, 0)):
            state.resize_(len(rows)).fill_(start)
    for running, extremes in zip((least, greatest), rows.aminmax(dim=1), strict=True):
        now = extremes.to(running.dtype).view_as(running)
        moved = now.where(running.isinf(), running + rate * (now - running))
        running.copy_(moved.where(observing.view(()) != 0, running))
    on = quantizing.view(()) != 0
    for state, chosen in zip(
        (scale, zero), _scale_and_zero(least, greatest, low, high, symmetric), strict=True
    ):
        state.copy_(chosen.view_as(state).where(on, state))
    if not per_channel:
        return torch.ops.aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams(
            x, scale, zero, on, low, high
        )
    result, kept = torch.ops.aten.fake_quantize_per_channel_affine_cachemask(x, scale, zero, axis, low, high)
    return result.where(on, x), kept | ~on


OPS: dict[str, Callable[..., Any]] = {
    "_fused_moving_avg_obs_fq_helper": observe_and_quantize,
    "batch_norm_gather_stats_with_counts": gather_statistics,
}
