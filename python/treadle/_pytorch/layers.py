"""The fused ops that `torch.nn`'s layers call on any accelerator, spelled out."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from treadle._pytorch.composites import gradient


def multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    q, k, v = (
        functional.linear(*layer).unflatten(-1, (heads, -1)).transpose(1, 2)
        for layer in zip((query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True)
    )
    # Type 1 marks each sequence's padding.
    seen = None if mask is None else (mask[:, None, None] if mask_type == 1 else mask) == 0
    mixed = functional.scaled_dot_product_attention(q, k, v, seen)
    result = functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)
    if not need_weights:
        return result, None
    logits = q @ k.mT / q.size(-1) ** 0.5
    weights = (logits if seen is None else logits.where(seen, -torch.inf)).softmax(-1)
    return result, weights.mean(1) if average_weights else weights


def encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (use_gelu, norm_first, epsilon), norms, feed, masks = (
        rest[:4],
        rest[4:7],
        rest[7:11],
        rest[11:15],
        rest[15:],
    )
    mask, mask_type = (*masks, None, None)[:2]

    def attend(v: Tensor) -> Tensor:
        weight, bias, out_weight, out_bias = projections
        return multi_head_attention(
            v, v, v, width, heads, weight, bias, out_weight, out_bias, mask, False, False, mask_type
        )[0]

    def feed_forward(v: Tensor) -> Tensor:
        inner = functional.linear(v, *feed[:2])
        return functional.linear(functional.gelu(inner) if use_gelu else inner.relu(), *feed[2:])

    for block, (scale, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(functional.layer_norm(x, [width], scale, bias, epsilon))
        else:
            x = functional.layer_norm(x + block(x), [width], scale, bias, epsilon)
    return x


def embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scale_by_frequency: bool = False,
    mode: int = 0,
    sparse: bool = False,
    weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The modes are the sum, the mean and the maximum."""
    count = len(offsets) - include_last_offset
    bags = (
        torch.searchsorted(offsets[:count], torch.arange(len(indices), device=table.device), right=True) - 1
    )
    # Padding goes to a bag that is dropped.
    kept = torch.where(indices == padding, count, bags)
    sizes = kept.new_zeros(count + 1).index_add_(0, kept, torch.ones_like(kept))[:count]
    rows = functional.embedding(indices, table).to(torch.promote_types(table.dtype, torch.float32))
    rows = rows if weights is None else rows * weights[:, None]
    targets = kept[:, None].expand_as(rows)
    result = rows.new_zeros(count + 1, rows.size(1)).scatter_reduce_(
        0, targets, rows, ("sum", "mean", "amax")[mode], include_self=False
    )
    winners = sizes
    if mode == 2:
        places = torch.arange(len(indices), dtype=torch.int32, device=table.device)[:, None].where(
            rows == result[kept], len(indices)
        )
        first = torch.full_like(result, len(indices), dtype=torch.int32).scatter_reduce_(
            0, targets, places, "amin"
        )
        winners = functional.pad(indices, (0, 1), value=-1)[first[:count]]
    return result[:count].to(table.dtype, copy=True), bags, sizes, winners


def embedding_bag_backward(
    output: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    winners: Tensor,
    rows: int,
    scale_by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Tensor | None,
    padding: int = -1,
) -> Tensor:
    if mode == 2:
        return output.new_zeros(rows, output.size(1)).scatter_add_(
            0, winners.clamp(min=0), output.where(winners >= 0, 0)
        )
    shares = (output / sizes.clamp(min=1)[:, None] if mode == 1 else output)[bags] * (
        1 if weights is None else weights[:, None]
    )
    result: Tensor = torch.ops.aten.embedding_backward(
        shares, indices, rows, padding, scale_by_frequency, sparse
    )
    return result


def _bag_weights_backward(
    output: Tensor,
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    bags: Tensor,
    mode: int,
    padding: int = -1,
) -> Tensor:
    return (output[bags] * table[indices]).sum(1).where(indices != padding, 0)


def _normed_weight(direction: Tensor, length: Tensor, norms: Tensor) -> Tensor:
    return direction * (length / direction.square().sum_to_size(norms.shape).sqrt())


def randomized_relu(
    x: Tensor,
    noise: Tensor,
    lower: float = 0.125,
    upper: float = 1 / 3,
    training: bool = False,
    generator: torch.Generator | None = None,
) -> Tensor:
    if not training:
        return functional.leaky_relu(x, (lower + upper) / 2)
    return x * noise.uniform_(lower, upper, generator=generator).masked_fill_(x > 0, 1)


def embedding_renorm_(table: Tensor, indices: Tensor, max_norm: float, p: float) -> Tensor:
    table[indices.reshape(-1)] = table[indices.reshape(-1)].renorm(p, 0, max_norm)
    return table


OPS: dict[str, Callable[..., Any]] = {
    "_embedding_bag": embedding_bag,
    "_embedding_bag_backward": embedding_bag_backward,
    "_embedding_bag_forward_only": embedding_bag,
    "_embedding_bag_per_sample_weights_backward": _bag_weights_backward,
    "_native_multi_head_attention": multi_head_attention,
    "_transformer_encoder_layer_fwd": encoder_layer,
    "_weight_norm_interface_backward": lambda output, v, g, norms, dim: gradient(
        lambda a, b: _normed_weight(a, b, norms), output, v, g
    ),
    "embedding_renorm_": embedding_renorm_,
    "rrelu_with_noise": randomized_relu,
}
