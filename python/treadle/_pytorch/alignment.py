"""Connectionist temporal classification. Its states are a target's labels, with blanks round each."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

_Lengths = Tensor | Sequence[int]


def _states(scores: Tensor, targets: Tensor, lengths: _Lengths, blank: int) -> tuple[Tensor, Tensor]:
    """The label of each state, as [batch, states], and how many states each target has."""
    counts = torch.as_tensor(lengths, device=scores.device).reshape(-1, 1)
    longest = int(counts.max()) if counts.numel() else 0
    steps = torch.arange(longest, device=scores.device)
    targets = targets.to(scores.device, torch.long)
    if targets.dim() == 1:
        targets = targets[torch.where(steps < counts, counts.cumsum(0) - counts + steps, 0)]
    labels = targets.new_full((len(counts), 2 * longest + 1), blank)
    labels[:, 1::2] = torch.where(steps < counts, targets[:, :longest], blank)
    return labels, 2 * counts + 1


def _paths(scores: Tensor, labels: Tensor) -> Tensor:
    """As [time + 1, batch, states], the logarithm of the chance of all paths that are in a state after so
    many steps. `scores` are those of the states."""
    states = labels.size(1)
    skips = labels != pad(labels, (2, 0))[:, :states]
    start = pad(scores.new_zeros(1, len(labels), 1), (0, states - 1), value=-math.inf)
    paths: Tensor = torch.ops.treadle.sum_paths(torch.cat([start, scores]), skips)
    return paths


def _durations(scores: Tensor, lengths: _Lengths) -> Tensor:
    durations = torch.as_tensor(lengths, device=scores.device).reshape(1, -1, 1).long()
    if ((durations < 0) | (durations > len(scores))).any():
        raise RuntimeError(f"ctc_loss: input_lengths must be from 0 to {len(scores)}")
    return durations


def loss(
    scores: Tensor, targets: Tensor, steps: _Lengths, lengths: _Lengths, blank: int = 0, _: bool = False
) -> tuple[Tensor, Tensor]:
    labels, counts = _states(scores, targets, lengths, blank)
    paths = _paths(scores.gather(2, labels.expand(len(scores), -1, -1)), labels)
    final = paths.gather(0, _durations(scores, steps).expand(1, *labels.shape))[0]
    last_two = pad(final, (1, 0), value=-math.inf).gather(1, torch.cat([counts - 1, counts], 1))
    return -last_two.logsumexp(1), paths[1:].transpose(0, 1).contiguous()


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
) -> Tensor:
    """As PyTorch's, it takes the scores to come from a log-softmax."""
    labels, counts = _states(scores, targets, lengths, blank)
    each = labels.expand(len(scores), -1, -1)
    own = scores.gather(2, each)
    # Paths to the end are paths from the start, with time and the states reversed.
    times = _durations(scores, steps) - 1 - torch.arange(len(scores), device=scores.device)[:, None, None]
    states = counts - 1 - torch.arange(labels.size(1), device=scores.device)

    def turned(x: Tensor) -> Tensor:
        return x.gather(0, times.clamp(min=0).expand_as(x)).gather(2, states.clamp(min=0).expand_as(x))

    backwards = turned(_paths(turned(own), labels.gather(1, states.clamp(min=0)))[1:])
    shares = (forwards.transpose(0, 1) + backwards - own + losses[:, None]).exp()
    visits = torch.zeros_like(scores).scatter_add_(
        2, each, torch.where((states >= 0) & own.isfinite(), shares, 0)
    )
    counted = (times >= 0) & ~(losses.isinf()[:, None] & zero_infinity)
    return torch.where(counted, (scores.exp() - visits) * output[:, None], 0)


OPS: dict[str, Callable[..., Any]] = {"_ctc_loss": loss, "_ctc_loss_backward": loss_backward}
