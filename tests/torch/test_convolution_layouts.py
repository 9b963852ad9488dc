"""Convolutions on tensors that lie plane by plane, which products read and write where they are."""

import copy

import pytest
import torch
from torch import nn
from turns import each_once


@pytest.mark.parametrize(("space", "compiled"), each_once([(7, 5), (8, 12)], [False, True]), ids=str)
def test_training_follows_the_cpu(space, compiled):
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Conv2d(8, 24, 1, bias=False),
        nn.BatchNorm2d(24),
        nn.SiLU(),
        nn.Conv2d(24, 24, 3, padding=1, groups=24),
        nn.GroupNorm(3, 24),
        nn.Conv2d(24, 16, 3, padding=1),
        nn.MaxPool2d(3, 2, 1),
    )
    x = torch.randn(3, 8, *space)

    def step(module, run, x):
        y = run(x.requires_grad_())
        y.square().sum().backward()
        assert y.is_contiguous()
        return y, x.grad, *(p.grad for p in module.parameters())

    exact = copy.deepcopy(model).double()
    model.to("treadle")
    got = step(model, torch.compile(model, backend="treadle") if compiled else model, x.to("treadle"))
    for mine, want in zip(got, step(exact, exact, x.double()), strict=True):
        assert (mine.cpu() - want).norm() < 1e-5 * want.norm()
