"""One op through each of Treadle's interfaces, from host to host."""

import ctypes
import re
import subprocess
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import runners
import torch
import treadle
from runners import Array, Inputs
from torch import Tensor

Op = Callable[..., Tensor]
Timer = Callable[[Callable[[], object]], float]
_FLOAT32 = 10


class _Module(torch.nn.Module):
    def __init__(self, op: Op) -> None:
        super().__init__()
        self.op = op

    def forward(self, *inputs: Tensor) -> Tensor:
        return self.op(*inputs)


class _CTensor(ctypes.Structure):
    _fields_: ClassVar[Any] = [
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_int),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.POINTER(ctypes.c_ssize_t)),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
    ]


def _through_c(model: Path, inputs: Inputs, timer: Timer) -> tuple[Array, float]:
    library = ctypes.CDLL(Path(treadle.cmake_prefix_path, "lib/libtreadle.so"))
    library.treadle_result_outputs.restype = ctypes.POINTER(_CTensor)
    handle, result = ctypes.c_void_p(), ctypes.c_void_p()
    assert library.treadle_model_load(bytes(model), None, ctypes.byref(handle)) == 0
    tensors = (_CTensor * len(inputs))(
        *(
            (name.encode(), _FLOAT32, x.ndim, x.ctypes.shape, x.ctypes.data, x.nbytes)
            for name, x in inputs.items()
        )
    )

    def run() -> None:
        library.treadle_result_free(result)
        assert library.treadle_model_run(handle, tensors, len(tensors), ctypes.byref(result)) == 0

    milliseconds = timer(run)
    output = library.treadle_result_outputs(result, ctypes.byref(ctypes.c_size_t()))[0]
    got = np.frombuffer(ctypes.string_at(output.data, output.bytes), np.float32).reshape(
        output.shape[: output.rank]
    )
    library.treadle_result_free(result)
    library.treadle_model_free(handle)
    return got, milliseconds


def _through_the_command(model: Path, inputs: Inputs) -> tuple[Array, float]:
    given, output = model.with_name("inputs.npz"), model.with_name("output.npy")
    np.savez(given, **inputs)
    subprocess.run(["treadle", "run", model, given, "-o", output], check=True, capture_output=True)
    text = subprocess.check_output(["treadle", "bench", model, given, "--runs", "15"], text=True)
    return np.load(output), float(re.findall(r"median +(\S+)", text)[0])


def results(
    op: Op, tensors: tuple[Tensor, ...], device: str, folder: Path, timer: Timer
) -> Iterator[tuple[str, Array, float]]:
    """Each interface's output and milliseconds; or, with the device "cuda", those of the peers."""
    inputs = {f"input{i}": x.numpy() for i, x in enumerate(tensors)}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Module(op).eval(), tensors, folder / "model.onnx", input_names=list(inputs), verbose=False
        )

    def timed(run: Callable[[], Array]) -> tuple[Array, float]:
        return run(), timer(run)

    def in_pytorch(function: Op) -> tuple[Array, float]:
        return timed(lambda: function(*(x.to(device) for x in tensors)).cpu().numpy())

    def from_file(runner: runners.Contestant) -> tuple[Array, float]:
        return timed(lambda: runner.run(inputs))

    yield "eager", *in_pytorch(op)
    if device == "cuda":
        yield "ONNX Runtime WebGPU", *from_file(runners.with_ort(folder, inputs))
        return
    torch._dynamo.reset()
    yield "compiled", *in_pytorch(torch.compile(op))
    yield "ONNX", *from_file(runners.with_treadle(None, folder, inputs))
    yield "provider", *from_file(runners.with_provider(folder, inputs))
    yield "C", *_through_c(folder / "model.onnx", inputs, timer)
    yield "command", *_through_the_command(folder / "model.onnx", inputs)
