"""The contestants. Each loads a model's folder, and then maps host arrays to a host array."""

import functools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Inputs = dict[str, Array]


@dataclass
class Contestant:
    run: Callable[[Inputs], Array]
    # The milliseconds of a run whose inputs and outputs stay on the device, where that can be measured.
    resident: Callable[[], float | None] = lambda: None


def median_milliseconds(body: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    while len(times) < 5 or sum(times) < seconds:
        start = time.perf_counter()
        body()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def with_treadle(driver: str | None, folder: Path, inputs: Inputs) -> Contestant:
    import treadle

    model = treadle.load(folder / "model.onnx", driver)
    return Contestant(
        lambda feeds: next(iter(model.run(feeds).values())),
        lambda: statistics.median(model.profile(inputs).replay_microseconds for _ in range(7)) / 1000,
    )


@functools.cache
def ort_devices() -> list[Any]:
    import onnxruntime
    import onnxruntime_ep_webgpu as provider

    onnxruntime.set_default_logger_severity(4)
    onnxruntime.register_execution_provider_library("webgpu", provider.get_library_path())
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider.get_ep_name()]


def ort_session(folder: Path, **settings: str) -> Any:  # noqa: ANN401
    import onnxruntime

    devices = ort_devices()
    options = onnxruntime.SessionOptions()
    options.add_provider_for_devices(devices[:1], {"validationMode": "disabled", **settings})
    return onnxruntime.InferenceSession(folder / "model.onnx", options)


def with_ort(folder: Path, inputs: Inputs) -> Contestant:
    session = ort_session(folder)
    return Contestant(lambda feeds: session.run(None, feeds)[0])


def with_provider(folder: Path, inputs: Inputs) -> Contestant:
    """ONNX Runtime with Treadle's provider, on the default device."""
    import onnxruntime
    import treadle

    onnxruntime.set_default_logger_severity(4)
    if not any(device.ep_name == "treadle" for device in onnxruntime.get_ep_devices()):
        onnxruntime.register_execution_provider_library("treadle", treadle.onnxruntime.library_path())
    session = onnxruntime.InferenceSession(
        folder / "model.onnx", providers=["treadle"], enable_fallback=False
    )
    return Contestant(lambda feeds: session.run(None, feeds)[0])


def with_ort_capture(folder: Path, inputs: Inputs) -> Contestant:
    """Graph capture needs every node on the device, and inputs and outputs at fixed places there."""
    import onnxruntime

    session = ort_session(folder, enableGraphCapture="1", enableInt64="1")
    binding = session.io_binding()
    on_device = {
        name: session.create_ortvalue_from_shape_and_type(x.shape, x.dtype, "webgpu", 0)
        for name, x in inputs.items()
    }
    output = session.get_outputs()[0]
    result = session.create_ortvalue_from_shape_and_type(output.shape, np.float16, "webgpu", 0)
    for name, value in on_device.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_ortvalue_output(output.name, result)

    def run(feeds: Inputs) -> Array:
        on_host = [onnxruntime.OrtValue.ortvalue_from_numpy(feeds[name]) for name in on_device]
        onnxruntime.copy_tensors(on_host, list(on_device.values()))
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]

    return Contestant(run)


def with_torch_compile(folder: Path, inputs: Inputs) -> Contestant:
    """Channels-last, and through pageable or pinned host memory, whichever is faster."""
    import torch
    import workloads

    name, attention = folder.name.rsplit("-", 1)
    model = (
        workloads.seeded_model(workloads.WORKLOADS[name], attention)
        .cuda()
        .to(memory_format=torch.channels_last)
    )
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    compiled = torch.compile(model, mode="reduce-overhead")

    def laid_out(x: torch.Tensor) -> torch.Tensor:
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    def pageable(feeds: Inputs) -> Array:
        return compiled(*(laid_out(torch.from_numpy(x).cuda()) for x in feeds.values())).cpu().numpy()

    def pinned(feeds: Inputs) -> Array:
        y = compiled(
            *(laid_out(torch.from_numpy(x).pin_memory().cuda(non_blocking=True)) for x in feeds.values())
        )
        return torch.empty(y.shape, dtype=y.dtype, pin_memory=True).copy_(y).numpy()

    def resident() -> float:
        there = [laid_out(torch.from_numpy(x).cuda()) for x in inputs.values()]
        return median_milliseconds(lambda: (compiled(*there), torch.cuda.synchronize()), 0.3)

    for _ in range(3):
        pageable(inputs)
    return Contestant(
        min((pageable, pinned), key=lambda run: median_milliseconds(lambda: run(inputs), 0.2)), resident
    )


RUNNERS: dict[str, Callable[[Path, Inputs], Contestant]] = {
    **{
        f"treadle-{driver}": functools.partial(with_treadle, driver)
        for driver in ("cuda", "vulkan", "webgpu")
    },
    "provider": with_provider,
    "ort": with_ort,
    "ort-capture": with_ort_capture,
    "torch-compile": with_torch_compile,
}
