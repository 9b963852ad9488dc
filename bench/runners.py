"""The contestants. Each turns a model's path and inputs into a function from host arrays to a host array."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Inputs = dict[str, Array]
Run = Callable[[Inputs], Array]


def treadle_runner(driver: str, path: Path, inputs: Inputs) -> Run:
    import treadle

    model = treadle.load(path, driver)
    return lambda feeds: next(iter(model.run(feeds).values()))


def ort_session(path: Path, **settings: str) -> Any:  # noqa: ANN401
    import onnxruntime
    import onnxruntime_ep_webgpu as provider

    onnxruntime.register_execution_provider_library("webgpu", provider.get_library_path())
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider.get_ep_name()]
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_provider_for_devices(devices[:1], {"validationMode": "disabled", **settings})
    return onnxruntime.InferenceSession(path, options)


def ort_runner(path: Path, inputs: Inputs, **settings: str) -> Run:
    session = ort_session(path, **settings)
    return lambda feeds: session.run(None, feeds)[0]


def ort_capture_runner(path: Path, inputs: Inputs) -> Run:
    """Graph capture needs inputs and outputs at fixed places on the device."""
    import onnxruntime

    session = ort_session(path, enableGraphCapture="1", enableInt64="1")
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
        onnxruntime.copy_tensors(
            [onnxruntime.OrtValue.ortvalue_from_numpy(feeds[name]) for name in on_device],
            list(on_device.values()),
        )
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu()[0]

    return run


RUNNERS: dict[str, Callable[[Path, Inputs], Run]] = {
    "treadle-vulkan": functools.partial(treadle_runner, "vulkan"),
    "treadle-webgpu": functools.partial(treadle_runner, "webgpu"),
    "ort": ort_runner,
    "ort-int64": functools.partial(ort_runner, enableInt64="1"),
    "ort-capture": ort_capture_runner,
}
