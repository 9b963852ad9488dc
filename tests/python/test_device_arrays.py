"""Inputs and outputs that stay on the device, and DLPack."""

import gc

import numpy as np
import pytest
import torch
import treadle
from harness import DRIVERS, Graph, Target, assert_close, bf16, f32, load, normal


def counter(driver, dtype=f32):
    """Gives `x0 + x1`, that again under another shape, and `x0` itself."""
    g = Graph()
    x = g.input(normal(3, 4, dtype=dtype), ("n", 4))
    total = g.Add(x, g.input(normal(4, dtype=dtype)))
    return load(g.model(total, g.Reshape(total, [-1]), x), driver), total


def test_state_goes_round_with_no_new_memory_or_recordings(driver):
    model, total = counter(driver)
    feeds = model.to_device({"x0": np.zeros((3, 4), f32), "x1": [1, 2, 3, 4]})
    for step in range(1, 20):
        outputs = model.run(feeds, on_device=[total])
        feeds["x0"], flat, before = outputs.values()
        assert (flat.tolist(), before[0, 0]) == ([step * x for x in (1, 2, 3, 4)] * 3, step - 1)
        if step == 4:
            settled = repr(model.statistics())
    assert repr(model.statistics()) == settled
    assert (feeds["x0"].shape, feeds["x0"].dtype, feeds["x0"].device.id) == ((3, 4), f32, model.device.id)


def test_outputs_keep_their_values_and_outlive_the_model(driver):
    model, _ = counter(driver)
    sizes = (3, 3, 70, 0, 1, 3, 3, 3)
    held = [
        model.run({"x0": normal(n, 4, seed=i), "x1": normal(4)}, on_device=True) for i, n in enumerate(sizes)
    ]
    del model
    gc.collect()
    other, total = counter(driver)
    for i, (n, outputs) in enumerate(zip(sizes, held, strict=True)):
        x = normal(n, 4, seed=i)
        for got, want in zip(outputs.values(), (x + normal(4), (x + normal(4)).ravel(), x), strict=True):
            assert_close(np.asarray(got), want)
        assert_close(other.run({"x0": outputs["x0"], "x1": [0] * 4})[total], x)


def test_errors():
    model, _ = counter(DRIVERS[0])
    feeds = model.to_device({"x0": normal(3, 4), "x1": normal(4)})
    with pytest.raises(treadle.InputError, match="input 'x0' is on vulkan:0, but the model is on webgpu:0"):
        counter(DRIVERS[1])[0].run(feeds)
    with pytest.raises(treadle.InputError, match="no output 'y'"):
        model.run(feeds, on_device="y")
    with pytest.raises(treadle.InputError, match="no input 'z'"):
        model.to_device({"z": [1]})
    with pytest.raises(treadle.InputError, match="must be float32, not float64"):
        model.run({**feeds, "x1": torch.ones(4, dtype=torch.float64)})
    with pytest.raises(BufferError, match="only CUDA's memory is shared"):
        feeds["x0"].__dlpack__()


@pytest.mark.parametrize(("dtype", "theirs"), [(f32, torch.float32), (bf16, torch.bfloat16)])
def test_dlpack_on_the_host(dtype, theirs):
    model, total = counter(DRIVERS[0], dtype)
    x = torch.arange(12, dtype=theirs).reshape(4, 3).T
    result = model.run({"x0": x, "x1": torch.ones(4, dtype=theirs)}, on_device=True)[total]
    assert torch.equal(torch.from_dlpack(result.__dlpack__(dl_device=(1, 0))), x + 1)
    assert result.numpy().dtype == dtype


@pytest.mark.skipif(not torch.cuda.is_available(), reason="it needs CUDA")
def test_dlpack_shares_cuda_memory():
    model, total = counter(Target("cuda"))
    x = torch.randn(4, 5000, device="cuda").T
    result = model.run({"x0": x, "x1": torch.ones(4, device="cuda")}, on_device=True)[total]
    shared = torch.from_dlpack(result)
    assert shared.data_ptr() == torch.from_dlpack(result).data_ptr()
    del result
    model.run({"x0": torch.zeros_like(x), "x1": normal(4)}, on_device=True)
    assert torch.equal(shared, x + 1)
