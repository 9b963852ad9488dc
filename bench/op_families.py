"""Ops that bench/pytorch.py times, alone or with their gradients, at a small batch and a larger one."""

from collections.abc import Callable

import torch
from libraries import Family
from torch import Tensor
from torch.nn import functional


def _family(op: Callable[..., Tensor], *shapes: tuple[int, ...]) -> Family:
    """The size is the first axis of each shape that starts with 0."""

    def inputs(size: int) -> tuple[Tensor, ...]:
        return tuple(torch.randn(first or size, *rest) for first, *rest in shapes)

    return Family(inputs, op, (1, 23))


def _with_gradient(family: Family) -> Family:
    def run(x: Tensor, *rest: Tensor) -> Tensor:
        y = family.run(x := x.detach().requires_grad_(), *rest)
        return torch.autograd.grad(y, x, y.detach().sin())[0]

    return Family(family.inputs, run, family.sizes)


def _classes(scores: Tensor) -> Tensor:
    return functional.cross_entropy(scores.flatten(0, 1), scores.flatten(0, 1).argmin(1))


def _alignment(scores: Tensor) -> Tensor:
    batch, steps, _ = scores.shape
    targets = scores[:, :12, 1:].argmax(2) + 1
    return functional.ctc_loss(scores.log_softmax(2).transpose(0, 1), targets, [steps] * batch, [12] * batch)


_IMAGE = (0, 96, 60, 60)
_TOKENS = (0, 333, 776)
FORWARD = {
    "SiLU": _family(functional.silu, _TOKENS),
    "GLU": _family(functional.glu, _TOKENS),
    "softmax": _family(lambda x: x.softmax(2), _TOKENS),
    "running sum": _family(lambda x: x.cumsum(1), _TOKENS),
    "layer norm": _family(lambda x: functional.layer_norm(x, x.shape[2:]), _TOKENS),
    "RMS norm": _family(lambda x: functional.rms_norm(x, x.shape[2:]), _TOKENS),
    "group norm": _family(lambda x: functional.group_norm(x, 32), _IMAGE),
    "batch norm": _family(lambda x: functional.batch_norm(x, None, None, training=True), _IMAGE),
    "max pool": _family(lambda x: functional.max_pool2d(x, 3, 2, 1), _IMAGE),
    "average pool": _family(lambda x: functional.avg_pool2d(x, 3, 1, 1), _IMAGE),
    "nearest resize": _family(lambda x: functional.interpolate(x, scale_factor=2), _IMAGE),
    "bilinear resize": _family(lambda x: functional.interpolate(x, 131, mode="bilinear"), _IMAGE),
    "grid sample": _family(
        lambda x, grid: functional.grid_sample(x, grid / 2, align_corners=False), _IMAGE, (0, 50, 50, 2)
    ),
    "unfold": _family(lambda x: functional.unfold(x, 3), _IMAGE),
    "reflection pad": _family(lambda x: functional.pad(x, (1, 1, 1, 1), "reflect"), _IMAGE),
    "depthwise 1-d": _family(lambda x, w: functional.conv1d(x, w / 2, groups=333), _TOKENS, (333, 1, 4)),
    "depthwise 2-d": _family(lambda x, w: functional.conv2d(x, w / 3, groups=96), _IMAGE, (96, 1, 3, 3)),
    "3 x 3 products": _family(torch.matmul, (0, 20000, 3, 3), (0, 20000, 3, 3)),
    "gather": _family(lambda x, keys: x.gather(2, keys.abs().mul(99).long()), _TOKENS, (0, 333, 99)),
    "cross entropy": _family(_classes, (0, 99, 5003)),
    "smooth L1": _family(functional.smooth_l1_loss, _TOKENS, _TOKENS),
    "sum": _family(lambda x: x.sum(1), _TOKENS),
    "transpose": _family(lambda x: x.mT.contiguous(), _TOKENS),
    "top 9": _family(lambda x: x.topk(9).values, _TOKENS),
    "product": _family(torch.matmul, _TOKENS, (776, 555)),
    "convolution": _family(lambda x, w: functional.conv2d(x, w / 30), _IMAGE, (72, 96, 3, 3)),
    "attention": _family(lambda x: functional.scaled_dot_product_attention(x / 2, x, x), (0, 7, 333, 48)),
}
# ONNX has no CTC.
WITH_GRADIENTS = {
    name: _with_gradient(family)
    for name, family in (FORWARD | {"CTC": _family(_alignment, (0, 40, 32))}).items()
}
