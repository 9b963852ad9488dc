"""Histograms, scatters into few elements and grouped products, none of which waits for the device."""

import pytest
import torch
from compare import DEVICE, assert_close, moved, same_as_cpu


@pytest.mark.parametrize("bounds", [(), (-1, 2.5)], ids=["found", "given"])
@pytest.mark.parametrize("bins", [1, 100, 5000])
def test_a_large_histogram(bins, bounds):
    same_as_cpu(lambda x: x.histc(bins, *bounds), torch.randn(200_003), rtol=0, atol=0)


def test_weights_that_cancel_in_a_bin():
    x, weights = torch.rand(2000), torch.randn(2000) * 100
    weights[::2], x[::2] = torch.randn(1000) / 100 - weights[1::2], x[1::2]
    want = torch.histogram(x.double(), 3, range=(0, 1), weight=weights.double()).hist.float()
    got = torch.histogram(x.to(DEVICE), 3, range=(0, 1), weight=weights.to(DEVICE)).hist
    torch.testing.assert_close(got.cpu(), want)
    weights[0] = torch.inf
    same_as_cpu(lambda x, w: torch.histogram(x, 3, range=(0, 1), weight=w).hist.isfinite(), x, weights)


def test_whole_numbers_on_the_edges_of_bins():
    for count in range(1, 60):
        assert torch.arange(count + 0.0, device=DEVICE).histc(count, 0, count).tolist() == [1] * count
    assert torch.tensor([0, 3, 3, 7, 9], device=DEVICE).histc(4, 0, 7).tolist() == [1, 2, 0, 1]


def test_a_range_that_changes_needs_no_new_plan():
    x = torch.randn(50)
    same_as_cpu(lambda x: x.histc(7, -2.5, 3.5), x)
    plans = torch.treadle.statistics()["plans"]
    same_as_cpu(lambda x: x.histc(7, -1.25, 1.5), x)
    assert torch.treadle.statistics()["plans"] == plans


@pytest.mark.parametrize(
    "attempt",
    [
        lambda x: x.log().histc(),
        lambda x: x.histc(4, 3, 2),
        lambda x: x.log().histogram(4).hist,
        lambda x: x.histogram(4, range=(0, float("nan"))).hist,
    ],
)
def test_a_range_that_cannot_have_bins(attempt):
    with pytest.raises(IndexError, match="range must be finite"):
        attempt(torch.arange(5.0, device=DEVICE)).cpu()


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize("how", ["sum", "amax"])
def test_scatters_of_sizes_that_change(how, dtype):
    scale = 2**35 + 1 if dtype == torch.int64 else 1
    for count, bins in [(9001, 3), (9003, 5), (70_001, 301), (11, 7), (9007, 4099), (9005, 2)]:
        updates = (torch.randint(-99, 99, (count,)) * scale).to(dtype)
        inputs = torch.ones(bins, dtype=dtype), torch.randint(bins, (count,)), updates
        same_as_cpu(lambda x, at, y: x.scatter_reduce(0, at, y, how), *inputs, rtol=0, atol=0)


def test_an_index_out_of_range_among_many():
    at = torch.zeros(9000, dtype=torch.long)
    at[-1] = 3
    with pytest.raises(IndexError, match="out of range"):
        torch.zeros(3, device=DEVICE).index_add(0, *moved((at, torch.ones(9000)))).cpu()


def grouped_by_loop(a, b, ends):
    parts = [slice(*bounds) for bounds in zip([0, *ends[:-1]], ends, strict=True)]
    if a.dim() == b.dim():
        return torch.stack([a[:, part] @ b[part] for part in parts])
    if a.dim() == 3:
        return grouped_by_loop(b.mT, a.mT, ends).mT
    rows = [a[part] @ matrix for part, matrix in zip(parts, b, strict=True)]
    return torch.cat([*rows, a.new_zeros(len(a) - ends[-1], b.size(2))])


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("left", "right", "ends"),
    [
        ((72, 16), (4, 16, 24), [0, 35, 35, 72]),
        ((2400, 8), (2, 8, 16), [777, 2400]),
        ((8, 16), (9, 16, 8), [0, 0, 1, 1, 1, 5, 6, 6, 8]),
        ((3, 16, 8), (8, 48), [8, 40, 48]),
        ((16, 304), (304, 24), [0, 33, 33, 290]),
    ],
    ids=["rows", "tall tiles", "few rows", "columns", "depth"],
)
def test_grouped_products_and_their_gradients(left, right, ends, compiled):
    here = [torch.randint(-2, 3, shape).bfloat16().requires_grad_() for shape in (left, right)]
    there = moved(here)
    function = torch.compile(torch._grouped_mm, fullgraph=True) if compiled else torch._grouped_mm
    got = function(*there, torch.tensor(ends, dtype=torch.int32, device=DEVICE))
    want = grouped_by_loop(*(x.float() for x in here), ends).bfloat16()
    gradient = torch.randint(-1, 2, want.shape).bfloat16()
    assert_close(
        (got, torch.autograd.grad(got, there, gradient.to(DEVICE))),
        (want, torch.autograd.grad(want, here, gradient)),
    )


def test_what_lies_past_the_last_group_is_not_read():
    a, b = torch.ones(8, 40), torch.ones(40, 8)
    a[:, 36:] = b[36:] = torch.nan
    got = torch._grouped_mm(*moved((a, b, torch.tensor([4, 36], dtype=torch.int32))))
    assert_close(got, torch.tensor([4.0, 32.0]).view(2, 1, 1).expand(2, 8, 8))
