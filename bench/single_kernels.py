"""Checks, then times, single large kernels on each driver beside PyTorch on CUDA. It needs an NVIDIA GPU."""

import argparse
import statistics
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx.parser
import torch
import torch.nn.functional as functional
import treadle

TENSOR_BYTES = 256 << 20
ONNX_TYPES = {torch.float16: "float16", torch.float32: "float"}


@dataclass
class Kernel:
    name: str
    body: str  # In ONNX's text form, from x0, x1 and so on to y.
    reference: Callable[..., torch.Tensor]
    shapes: list[tuple[int, ...]]
    dtype: torch.dtype
    flops: int = 0  # If this is 0, the measure is bytes.


def products() -> Iterator[Kernel]:
    n, heads = 4096, (4, 32, 2048, 128)
    yield Kernel("matmul 4096^3", "y = MatMul(x0, x1)", torch.matmul, [(n, n)] * 2, torch.float16, 2 * n**3)
    yield Kernel(
        "causal attention 4x32x2048x128",
        "y = Attention<is_causal = 1>(x0, x1, x2)",
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
        [heads] * 3,
        torch.float16,
        2 * 4 * 32 * 2048 * 2048 * 128,
    )


def streams(dtype: torch.dtype) -> Iterator[Kernel]:
    for width in (64, 1000, 65536):
        rows = TENSOR_BYTES // dtype.itemsize // width // 32 * 32

        def kernel(
            name: str, body: str, reference: Callable[..., torch.Tensor], *shapes: tuple[int, ...]
        ) -> Kernel:
            return Kernel(f"{name}, rows of {shapes[0][-1]}", body, reference, list(shapes), dtype)

        matrix, row = (rows, width), (width,)
        yield kernel("elementwise", "s = Add(x0, x1)\ny = Relu(s)", lambda x, b: (x + b).relu(), matrix, row)
        yield kernel("transpose", "y = Transpose(x0)", lambda x: x.T.contiguous(), matrix)
        yield kernel("softmax", "y = Softmax(x0)", lambda x: x.softmax(-1), matrix)
        yield kernel(
            "layer norm",
            "y = LayerNormalization(x0, x1, x2)",
            lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
            matrix,
            row,
            row,
        )
        for name, axes in {"first": [0], "middle": [1], "last": [2], "all": [0, 1, 2]}.items():
            body = f"axes = Constant<value_ints = {axes}>()\ny = ReduceSum(x0, axes)"
            yield kernel(
                f"sum over {name}",
                body,
                lambda x, axes=axes: x.sum(axes, keepdim=True),
                (32, rows // 32, width),
            )


def save(kernel: Kernel, path: Path) -> None:
    element = ONNX_TYPES[kernel.dtype]
    inputs = ", ".join(f"{element}{list(shape)} x{i}" for i, shape in enumerate(kernel.shapes))
    text = (
        f'<ir_version: 10, opset_import: ["" : 23]> kernel ({inputs}) => ({element}[] y) {{ {kernel.body} }}'
    )
    onnx.save(onnx.parser.parse_model(text), path)


def torch_microseconds(body: Callable[[], object]) -> float:
    times = []
    for _ in range(7):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        body()  # Keeps the device busy while the timed call is launched.
        start.record()
        body()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end))
    return statistics.median(times)


def row_for(kernel: Kernel, drivers: list[str], copy_rate: float, path: Path, tune: bool) -> list[str]:
    tensors = [torch.randn(shape, dtype=kernel.dtype, device="cuda") for shape in kernel.shapes]
    want = kernel.reference(*(x.float() for x in tensors))
    work = kernel.flops or sum(x.nbytes for x in tensors) + want.numel() * kernel.dtype.itemsize
    peer_rate = work / torch_microseconds(lambda: kernel.reference(*tensors))

    def cell(rate: float) -> str:
        return (
            f"{rate / 1e6:.0f} TFLOP/s ({rate / peer_rate:.0%})"
            if kernel.flops
            else f"{rate / copy_rate:.0%}"
        )

    save(kernel, path)
    inputs = {f"x{i}": x.cpu().numpy() for i, x in enumerate(tensors)}
    cells = [kernel.name, cell(peer_rate)]
    for driver in drivers:
        model = treadle.load(path, driver, tune=tune)
        error = (torch.from_numpy(model.run(inputs)["y"]).cuda() - want).norm() / want.norm()
        if not error < (2e-3 if kernel.dtype == torch.float16 else 1e-4):
            raise SystemExit(f"{kernel.name} is wrong on {driver}: relative error {error:.2g}")
        cells.append(cell(work / sum(launch.microseconds for launch in model.profile(inputs).launches)))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of the kernels to time")
    parser.add_argument("--drivers", nargs="+", default=["cuda", "vulkan", "webgpu"])
    parser.add_argument("--half", action="store_true", help="stream float16, not float32")
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    source = torch.randn(TENSOR_BYTES // 4, device="cuda")
    target = torch.empty_like(source)
    copy_rate = 2 * TENSOR_BYTES / torch_microseconds(lambda: target.copy_(source))
    print(f"{torch.cuda.get_device_name()}: a copy moves {copy_rate / 1e3:.0f} GB/s\n")
    print(
        "| kernel | PyTorch | "
        + " | ".join(arguments.drivers)
        + " |\n"
        + "|---" * (2 + len(arguments.drivers))
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for kernel in (*products(), *streams(torch.float16 if arguments.half else torch.float32)):
            if not arguments.only or any(part in kernel.name for part in arguments.only):
                cells = row_for(
                    kernel, arguments.drivers, copy_rate, Path(folder) / "kernel.onnx", arguments.tune
                )
                print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
