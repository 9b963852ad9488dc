"""Connectionist temporal classification, whose lengths set the sizes of its work and so pass the host."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_Lengths = Tensor | Sequence[int]


def _checked(scores: Tensor, targets: Tensor, *lengths: _Lengths) -> tuple[Tensor, Tensor, Tensor, int]:
    """The first arguments of the table's rows."""
    steps, counts = (x.flatten().tolist() if isinstance(x, Tensor) else list(x) for x in lengths)
    if scores.dim() != 3 or not len(steps) == len(counts) == scores.size(1):
        raise RuntimeError(f"ctc_loss: the lengths must be one for each member of scores of {scores.shape}")
    if not all(0 <= n <= len(scores) for n in steps):
        raise RuntimeError(f"ctc_loss: input_lengths must be from 0 to {len(scores)}")
    longest = max(counts, default=0)
    if min(counts, default=0) < 0 or (sum(counts) if targets.dim() == 1 else longest) > targets.size(-1):
        raise RuntimeError(f"ctc_loss: target_lengths do not fit targets of {targets.shape}")
    both = torch.tensor([steps, counts], dtype=torch.int32, device="cpu")
    return scores, targets.to(scores.device), both.to(scores.device), longest


def loss(
    scores: Tensor, targets: Tensor, steps: _Lengths, lengths: _Lengths, blank: int = 0, _: bool = False
) -> Any:
    return torch.ops.treadle.ctc(*_checked(scores, targets, steps, lengths), blank)


def loss_backward(
    output: Tensor,
    scores: Tensor,
    targets: Tensor,
    steps: _Lengths,
    lengths: _Lengths,
    losses: Tensor,
    forwards: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Any:
    first = _checked(scores, targets, steps, lengths)
    return torch.ops.treadle.ctc_backward(*first, blank, output, losses, forwards, zero_infinity)


OPS: dict[str, Callable[..., Any]] = {"_ctc_loss": loss, "_ctc_loss_backward": loss_backward}
