"""Ops that PyTorch would compose of many, and shapes that take a schedule of their own."""

import pytest
import torch
from compare import DEVICE, assert_close, counted, same_as_cpu
from torch.nn import functional


def with_gradients(function):
    def run(*inputs):
        y = function(*inputs)
        gradient = (torch.arange(y.numel()) % 5 - 2).to(y).view(y.shape)
        return y, torch.autograd.grad(y, [x for x in inputs if x.requires_grad], gradient)

    return run


def leaves(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def launches(body):
    return counted("launches", body)[1]


@pytest.mark.parametrize(
    "function",
    [
        functional.silu,
        functional.glu,
        lambda x: functional.rms_norm(x, x.shape[-1:]),
        lambda x: functional.interpolate(x, scale_factor=2),
    ],
    ids=["silu", "glu", "rms_norm", "nearest"],
)
def test_one_launch_each_way(function):
    (x,) = leaves((2, 3, 5, 8))
    same_as_cpu(with_gradients(function), x)
    x = x.detach().to(DEVICE).requires_grad_()
    y = function(x)
    assert launches(lambda: function(x)) == launches(lambda: torch.autograd.grad(y, x, y)) == 1


def test_second_derivatives_of_ops_that_are_also_composites():
    def run(x, weight):
        y = functional.silu(functional.rms_norm(x, (6,), weight))
        (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), (x, weight))

    same_as_cpu(run, *leaves((4, 6), (6,)))


def test_a_compiled_rms_norm():
    def norm(x, weight):
        return functional.rms_norm(x, (6,), weight)

    same_as_cpu(with_gradients(norm), *leaves((4, 6), (6,)), run=with_gradients(torch.compile(norm)))


@pytest.mark.parametrize(
    ("shape", "filters", "options"),
    [
        ((2, 6, 21), (6, 1, 4), {"padding": 3}),
        ((2, 6, 21), (12, 1, 5), {"stride": 2, "dilation": 2}),
        ((2, 6, 9, 8), (6, 1, 3, 3), {"stride": 2, "padding": 1}),
        ((1, 8, 130, 130), (8, 1, 5, 5), {"stride": 2, "padding": 2}),
    ],
    ids=str,
)
def test_depthwise_convolution_of_planes(shape, filters, options):
    convolve = functional.conv1d if len(shape) == 3 else functional.conv2d
    inputs = [torch.randint(-3, 4, x).float().requires_grad_() for x in (shape, filters, filters[:1])]
    same_as_cpu(with_gradients(lambda x, w, b: convolve(x, w, b, groups=shape[1], **options)), *inputs)


@pytest.mark.parametrize("side", [6, 7])
def test_batch_norm_of_planes_that_vectors_do_not_divide(side):
    def norm(x):
        return functional.batch_norm(x, None, None, training=True)

    same_as_cpu(with_gradients(norm), *leaves((8, 3, side, side)))


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("axes", [2, 3])
def test_grid_sample_gradients(axes, padding):
    x, grid = leaves((2, 3, *range(4, 4 + axes)), (2, *[3] * axes, axes))
    with torch.no_grad():
        grid.view(-1)[:2] = torch.tensor([-1, 1])
    sample = with_gradients(lambda *x: functional.grid_sample(*x, padding_mode=padding, align_corners=True))
    same_as_cpu(sample, x, grid)


def test_ctc_launches_as_much_at_any_length():
    def loss(scores, targets):
        steps, length = len(scores), targets.size(1)
        return functional.ctc_loss(scores, targets, [steps, steps - 3], [length, 2], reduction="none")

    counts = set()
    for steps, length in [(12, 3), (20, 5), (23, 6), (300, 131)]:
        inputs = torch.randn(steps, 2, 9).log_softmax(2), torch.randint(1, 9, (2, length))
        counts.add(launches(lambda inputs=inputs: same_as_cpu(loss, *inputs)))
    assert max(counts) < 50


@pytest.mark.parametrize(
    ("steps", "lengths", "message"),
    [([9, 5], [2, 2], "input_lengths"), ([5, 5], [2, 4], "target_lengths"), ([5], [2], "one for each")],
)
def test_ctc_refuses_bad_lengths(steps, lengths, message):
    scores, targets = torch.zeros(5, 2, 4, device=DEVICE), torch.ones(2, 3, dtype=torch.long, device=DEVICE)
    with pytest.raises(RuntimeError, match=message):
        functional.ctc_loss(scores, targets, steps, lengths)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_unfold_and_fold(batch):
    def both(x):
        window = {"kernel_size": (3, 2), "dilation": (1, 2), "padding": (2, 1), "stride": (2, 1)}
        columns = functional.unfold(x, **window)
        return functional.fold(columns.square(), (7, 6), **window)

    assert launches(lambda: same_as_cpu(with_gradients(both), *leaves((*batch, 3, 7, 6)))) < 15


def test_a_long_sum_among_sizes_that_change():
    for depth in (16, 24, 40, 56, 8200):
        a, b = (torch.randint(-2, 3, (depth, n)).float() for n in (16, 24))
        assert_close(a.to(DEVICE).T @ b.to(DEVICE), a.T @ b)


def test_a_product_of_bytes():
    a, b = (torch.randint(-128, -120, shape, dtype=torch.int8) for shape in ((17, 1200), (1200, 24)))
    same_as_cpu(torch._int_mm, a, b)
