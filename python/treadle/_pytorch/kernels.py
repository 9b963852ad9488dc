"""Custom kernels as one PyTorch op, which changes nothing and gives the buffers that the kernel wrote."""

import functools
import json
from collections.abc import Sequence
from typing import Any

import torch

from treadle._core import InputError

_SCHEMA = (
    "(str key, Tensor[] buffers, int[] written, Scalar[] numbers, SymInt[] grid, int[] local, bool checked)"
    " -> Tensor[]"
)


@functools.cache
def _compiled(
    key: str, counts: tuple[int, ...], results: int, local: tuple[int, ...], checked: bool, device: str
) -> Any:
    from treadle._pytorch.adapter import adapter

    values = ({"value": i} for i in range(sum(counts)))
    lists = {
        name: [next(values) for _ in range(count)]
        for name, count in zip(("buffers", "numbers", "grid"), counts, strict=True)
    }
    node = {
        "op": "treadle::kernel",
        "source": "",
        "arguments": {"key": key, "local": local, "checked": checked, **lists},
    }
    outputs = [{"value": sum(counts), "item": i, "order": []} for i in range(results)]
    graph = json.dumps({"nodes": [node], "outputs": outputs})
    return adapter.Compiled(graph, [(False, False)] * sum(counts), device, "")


@torch.library.custom_op("treadle::kernel", mutates_args=(), schema=_SCHEMA)
def _launch(key: str, buffers: Any, written: Any, numbers: Any, grid: Any, local: Any, checked: bool) -> Any:
    devices = {str(x.device) for x in buffers}
    if len(devices) > 1:
        raise InputError(f"a kernel's tensors are on several devices: {', '.join(sorted(devices))}")
    counts = len(buffers), len(numbers), len(grid)
    return list(
        _compiled(key, counts, len(written), tuple(local), checked, devices.pop())(*buffers, *numbers, *grid)
    )


@_launch.register_fake
def _(key: str, buffers: Any, written: Any, *rest: Any) -> list[torch.Tensor]:
    return [torch.empty_like(buffers[i], memory_format=torch.contiguous_format) for i in written]


def call(
    key: str,
    roles: Sequence[tuple[str, str, int, bool]],
    arguments: Sequence[Any],
    grid: list[int],
    local: list[int],
    checked: bool,
) -> None:
    buffers: list[torch.Tensor] = []
    written, numbers = [], []
    for (name, role, lanes, changes), x in zip(roles, arguments, strict=True):
        if isinstance(x, torch.Tensor) != (role == "buffer"):
            raise InputError(f"argument '{name}' must be {'a tensor' if role == 'buffer' else 'a number'}")
        if role == "buffer":
            written += [len(buffers)] if changes else []
            buffers.append(x)
            continue
        parts = list(x) if isinstance(x, (tuple, list)) else [x]
        if len(parts) != lanes:
            raise InputError(f"argument '{name}' takes {lanes} numbers, not {len(parts)}")
        numbers += parts
    results = torch.ops.treadle.kernel(key, buffers, written, numbers, grid, local, checked)
    for i, result in zip(written, results, strict=True):
        buffers[i].copy_(result)
