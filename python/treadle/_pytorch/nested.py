"""The nested tensors in which `nn.TransformerEncoder` keeps padded sequences, when it is not training. Their
lengths are on the CPU, and their rows lie end to end."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from treadle._pytorch.adapter import adapter
from treadle._pytorch.layers import encoder_layer

_library = torch.library.Library("aten", "IMPL")


def _present(lengths: Tensor, longest: int) -> Tensor:
    return torch.arange(longest) < lengths[:, None]


def _is_left_aligned(x: Tensor, present: Tensor) -> bool:
    present = present.cpu()
    return present.equal(_present(present.sum(1), present.size(1)))


def _packed(x: Tensor, lengths: Tensor) -> Any:
    width = x.size(2)
    rows = x.flatten(0, 1)[_present(lengths, x.size(1)).flatten().nonzero()[:, 0]]
    sizes = torch.stack([lengths, torch.full_like(lengths, width)], 1)
    strides = torch.tensor([width, 1]).repeat(len(x), 1)
    return torch._nested_view_from_buffer(
        rows.flatten(), sizes, strides, (lengths.cumsum(0) - lengths) * width
    )


def _from_mask(x: Tensor, present: Tensor, mask_check: bool = True) -> Any:
    if x.dim() != 3 or present.shape != x.shape[:2] or (mask_check and not _is_left_aligned(x, present)):
        raise RuntimeError("the mask must be [batch, length], with each sequence's padding at its end")
    return _packed(x, present.sum(1).cpu())


def _padded(x: Any, padding: float, size: Sequence[int] | None = None) -> Tensor:
    if x.dim() != 3:
        raise NotImplementedError(f"Treadle pads only nested tensors of 3 axes, not {x.dim()}")
    lengths, width = x._nested_tensor_size()[:, 0], x.size(2)
    least = [len(lengths), int(lengths.max()), width]
    if size and (list(size[::2]) != least[::2] or size[1] < least[1]):
        raise NotImplementedError(f"Treadle pads {least} only to a greater length, not to {list(size)}")
    present = _present(lengths, (size or least)[1])
    rows: Tensor = x.values().view(-1, width)
    # Padding reads a further row.
    places = (present.flatten().cumsum(0).view(present.shape) - 1).where(present, len(rows))
    return torch.cat([rows, rows.new_full((1, width), padding)])[places]


def _encoder_layer(x: Any, *layer: Any) -> Any:
    lengths, padded = x._nested_tensor_size()[:, 0], _padded(x, 0)
    hidden = ~_present(lengths, padded.size(1))
    return _packed(encoder_layer(padded, *layer[:17], hidden.to(x.device), 1), lengths)


def register() -> None:
    adapter.borrow_kernels(["_nested_view_from_buffer"], "")
    adapter.borrow_kernels(["_nested_tensor_size", "values"], "NestedTensor")
    _library.impl("_nested_tensor_from_mask", _from_mask, "PrivateUse1")
    _library.impl("_nested_tensor_from_mask_left_aligned", _is_left_aligned, "PrivateUse1")
    _library.impl("_transformer_encoder_layer_fwd", _encoder_layer, "NestedTensorPrivateUse1")
    _library.impl("to_padded_tensor", _padded, "NestedTensorPrivateUse1")
