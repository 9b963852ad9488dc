"""Custom kernels on tensors: eager, compiled and exported, and the tutorial."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
import treadle
import treadle.torch

ROOT = Path(__file__).parents[2]


def kernel_named(name, file="numeric"):
    return treadle.Kernel.from_file(ROOT / f"tests/kernels/{file}.cl", name)


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs/tutorial.md").read_text()
    Path("gate.cl").write_text(re.search(r"```c\n(.*?)```", text, re.DOTALL)[1])
    names = {"__name__": __name__}
    exec("".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), names)
    np.testing.assert_allclose(names["out"], 1 / (1 + np.exp(-1)), rtol=1e-6)

    layer, x = names["layer"], names["x"].cpu()
    opening, value = layer.up(x).chunk(2, 1)
    want = layer.down(torch.nn.functional.silu(opening + layer.bias) * value)
    torch.testing.assert_close(names["y"].cpu(), want)
    gradients = torch.autograd.grad(want.sum(), list(layer.parameters()))
    torch.testing.assert_close([x.grad for x in layer.parameters()], list(gradients))
    model = treadle.load("layer.treadle")
    torch.testing.assert_close(torch.from_numpy(model.run({"x": x[:3]})["output"]), want[:3])
    assert "gate" in [kernel.name for kernel in model.inspect().kernels]


@pytest.mark.parametrize("device", ["treadle", "cpu"])
def test_eager_calls_on_views(device):
    saxpy = kernel_named("saxpy")
    want = torch.arange(40.0).view(4, 10)
    x = want.clone().to(device)
    for factor, count in ((1.5, 2), (-2.5, 3), (0.0, 4), (3, 1)):
        saxpy(factor, x[:, 1], x[:, 7], count, grid=4)
        want[:count, 7] += factor * want[:count, 1]
    torch.testing.assert_close(x.cpu(), want)
    with pytest.raises(IndexError, match="kernel 'saxpy'"):
        saxpy(1.0, x[0], x[1], 11, grid=11)
        x.cpu()


def test_several_results_with_dynamic_shapes_in_one_plan():
    route, scan = kernel_named("route", "discrete"), kernel_named("ping_pong_scan")

    def program(x):
        even = torch.zeros_like(x)
        odd = torch.zeros_like(x)
        route(x * 3, even, odd, grid=x.numel())
        route(x, even, odd, grid=x.numel())
        sums = torch.empty_like(x)
        scan(odd, sums, 32, 32, grid=x.numel(), local=8)
        return even + 1, sums

    compiled = torch.compile(program, backend="treadle", fullgraph=True, dynamic=True)
    for rows in (3, 5):
        x = torch.randint(-9, 9, (rows, 8), dtype=torch.int32)
        want = [4 * x * (x % 2 == 0) + 1, (4 * x * (x % 2 != 0)).cumsum(1, dtype=torch.int32)]
        for function in (program, compiled):
            torch.testing.assert_close([y.cpu() for y in function(x.to("treadle"))], want)
