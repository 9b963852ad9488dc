"""A seeded sample of OpInfo. sweep.py runs all of it."""

import random
import re
from pathlib import Path

import opinfo
import pytest
import torch
from sweep import COLUMNS, case

PAGE = (Path(__file__).parents[2] / "docs/ops.md").read_text()
REFUSED = set(re.findall(r"`([^`]+)`", PAGE.partition("### Entries that are refused")[2].partition("###")[0]))


def sample():
    chooser = random.Random(4)
    for column, count in zip(COLUMNS, (60, 24, 10, 10, 14, 10, 10), strict=True):
        names = [name for name, entry in opinfo.ENTRIES.items() if opinfo.applies(entry, *case(column))]
        yield from ((name, column) for name in chooser.sample(names, count))


@pytest.mark.parametrize(("name", "column"), list(sample()))
def test_entry(name, column):
    verdict, detail = opinfo.check(name, *case(column), most=8)
    assert verdict != "wrong", detail
    assert verdict != "refused" or column != "float32" or name in REFUSED, detail


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "div.floor_rounding",
        "exp",
        "log1p",
        "tanh",
        "erf",
        "sin",
        "pow",
        "fmod",
        "lgamma",
        "erfinv",
        "matmul",
        "sort",
        "index_add",
        "softmax",
    ],
)
def test_float64(name):
    assert opinfo.check(name, torch.float64, most=4) == ("pass", "")


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("nn.functional.conv_transpose1d", "bfloat16"),  # The bias comes before the rounding.
        ("logcumsumexp", "float32"),
        ("logspace", "int64"),
        ("arange", "int64"),  # Fractional bounds decide the length.
        ("native_group_norm", "float16"),
        ("grid_sampler_2d", "bfloat16"),  # Reflection comes before rounding to the nearest.
        ("histogramdd", "float32"),
        ("linalg.cross", "complex64"),
        ("nn.functional.ctc_loss", "float32"),
        ("nn.functional.huber_loss", "gradients"),
        ("nn.functional.smooth_l1_loss", "gradients"),
    ],
)
def test_whole_entry(name, column):
    assert opinfo.check(name, *case(column)) == ("pass", "")


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int16, torch.int32], ids=str)
@pytest.mark.parametrize(
    "name", ["mul", "bitwise_right_shift", "floor_divide", "cumsum", "argmax", "mm", "scatter_add", "cat"]
)
def test_integers(name, dtype):
    assert opinfo.check(name, dtype, most=3) == ("pass", "")
