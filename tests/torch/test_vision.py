"""torchvision's ops for detection, and the models that use them."""

import pytest
import torch
import torchvision
from compare import DEVICE, assert_close, moved, same_as_cpu
from torchvision import ops


def boxes(count, side=40):
    corners = torch.rand(count, 2) * side * 1.1 - side * 0.1
    return torch.cat([corners, corners + torch.rand(count, 2) * side / 2], 1)


@pytest.mark.parametrize("count", [0, 1, 700])
def test_nms(count):
    scores, classes = torch.rand(count).mul(50).round(), torch.randint(3, (count,))
    same_as_cpu(
        lambda b, s, c: (ops.nms(b, s, 0.3), ops.batched_nms(b, s, c, 0.6)), boxes(count), scores, classes
    )


def test_nms_along_a_chain():
    chain = torch.tensor([0.0, 0, 10, 10]) + torch.arange(41)[:, None] * torch.tensor([2, 0, 2, 0])
    kept = ops.nms(chain.to(DEVICE), -torch.arange(41.0, device=DEVICE), 0.5)
    assert kept.tolist() == list(range(0, 41, 2))


@pytest.mark.parametrize(
    ("ratio", "aligned", "count"), [(2, False, 6), (-1, True, 6), (0, False, 1), (-1, True, 0)]
)
def test_roi_align(ratio, aligned, count):
    def with_gradient(x, regions):
        y = ops.roi_align(x, regions, (3, 4), 0.5, ratio, aligned)
        return y, torch.autograd.grad(y, x, y.detach())

    regions = torch.cat([torch.randint(2, (count, 1)), boxes(count)], 1)
    same_as_cpu(with_gradient, torch.randn(2, 5, 19, 21, requires_grad=True), regions)


def test_a_region_of_no_image():
    with pytest.raises(IndexError, match="out of range"):
        ops.roi_align(*moved((torch.ones(2, 1, 8, 8), torch.tensor([[2.0, 0, 0, 4, 4]]))), 2).cpu()


@pytest.mark.parametrize("masked", [False, True])
@torch.no_grad()
def test_deform_conv2d(masked):
    def convolve(x, offsets, weights, bias, mask):
        return ops.deform_conv2d(x, offsets, weights, bias, (2, 1), (1, 0), (1, 2), mask)

    shapes = (2, 8, 9, 10), (2, 24, 5, 8), (6, 4, 3, 2), (6,), (2, 12, 5, 8)
    inputs = [torch.randn(shape) if masked or i < 3 else None for i, shape in enumerate(shapes)]
    same_as_cpu(convolve, *inputs, run=torch.compile(convolve) if masked else None)


@pytest.mark.conformance
@torch.no_grad()
def test_mask_rcnn():
    detection = torchvision.models.detection
    backbone = torch.nn.Sequential(torch.nn.Conv2d(3, 16, 8, 8), torch.nn.ReLU())
    backbone.out_channels = 16
    pools = {f"{part}_roi_pool": ops.MultiScaleRoIAlign(["0"], 4, 2) for part in ("box", "mask")}
    anchors = detection.anchor_utils.AnchorGenerator(((16, 32),), ((0.5, 1, 2),))
    model = detection.MaskRCNN(
        backbone,
        3,
        64,
        96,
        rpn_anchor_generator=anchors,
        rpn_post_nms_top_n_test=20,
        box_detections_per_img=4,
        **pools,
    ).eval()
    images = [torch.rand(3, 50, 70)]
    want = model(images)
    assert len(want[0]["boxes"]) == 4
    assert_close(moved(model)(moved(images)), want, rtol=1e-4, atol=1e-4)
