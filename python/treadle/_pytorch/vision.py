"""torchvision's ops for detection. They are registered whether it is imported before or after, or never."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_library = torch.library.Library("torchvision", "IMPL")


def nms(boxes: Tensor, scores: Tensor, threshold: float) -> Tensor:
    if scores.dim() != 1 or boxes.shape != (len(scores), 4):
        raise RuntimeError(f"nms: expected [n, 4] and [n], not {list(boxes.shape)} and {list(scores.shape)}")
    order = scores.argsort(descending=True, stable=True)
    boxes, staying = boxes[order], torch.ones_like(order, dtype=torch.bool)
    while not (after := torch.ops.treadle.suppress_once(boxes, staying, threshold)).equal(staying):
        staying = after
    return order[staying]


def _regions(rows: Tensor, scale: float, bins: list[int], ratio: int, centred: bool) -> tuple[Any, ...]:
    """With no `ratio`, this waits for the device, to bound the samples along a side of a bin."""
    if rows.dim() != 2 or rows.size(1) != 5:
        raise RuntimeError(f"roi_align: rois must have shape [n, 5], not {list(rows.shape)}")
    most = 1
    if ratio <= 0 and len(rows) > 0:
        widest = float((rows[:, 3:].float() - rows[:, 1:3]).nan_to_num(0, 0, 0).max())
        most = math.floor(max(widest * scale / max(min(bins), 1), 0) * (1 + 2**-16)) + 1
    return rows, scale, bins, ratio, centred, most


def roi_align(x: Tensor, rows: Tensor, scale: float, down: int, across: int, *how: Any) -> Any:
    return torch.ops.treadle.align_regions(x, *_regions(rows, scale, [down, across], *how))


def roi_align_backward(output: Tensor, rows: Tensor, scale: float, down: int, across: int, *rest: Any) -> Any:
    shape, how = rest[:4], rest[4:]
    return torch.ops.treadle.align_regions_backward(
        output, shape, *_regions(rows, scale, [down, across], *how)
    )


def register() -> None:
    kernels: dict[str, Callable[..., Any]] = {
        "_roi_align_backward": roi_align_backward,
        "deform_conv2d": lambda *given: torch.ops.treadle.deform(*given),
        "nms": nms,
        "roi_align": roi_align,
    }
    for name, kernel in kernels.items():
        _library.impl(name, kernel, "PrivateUse1")
