import copy

import torch
from torch.utils._pytree import tree_map_only

DEVICE = "treadle"


def moved(values, device=DEVICE):
    """Copies of tensors and modules."""

    def move(x):
        if isinstance(x, torch.nn.Module):
            return copy.deepcopy(x).to(device)
        return x.detach().to(device, copy=True).requires_grad_(x.requires_grad)

    return tree_map_only((torch.Tensor, torch.nn.Module), move, values)


def assert_close(got, want, **tolerances):
    torch.testing.assert_close(moved(got, "cpu"), moved(want, "cpu"), equal_nan=True, **tolerances)


def same_as_cpu(function, *inputs, run=None, **tolerances):
    """The function's results, and its inputs afterwards."""
    there, here = moved(inputs), moved(inputs, "cpu")
    got, want = (run or function)(*there), function(*here)
    tensors = [[x for x in given if isinstance(x, torch.Tensor)] for given in (there, here)]
    assert_close((got, tensors[0]), (want, tensors[1]), **tolerances)
    return got, want


def relative_error(got, want):
    return (
        (got.detach().cpu().double() - want.detach().double()).norm() / want.detach().double().norm()
    ).item()


def counted(name, function, *inputs):
    """The result, and by how much the call raised one of the device's statistics."""
    before = torch.treadle.statistics()[name]
    return function(*inputs), torch.treadle.statistics()[name] - before
