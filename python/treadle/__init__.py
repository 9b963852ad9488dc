"""Runs machine-learning models on any GPU."""

from treadle import onnxruntime as onnxruntime
from treadle._array import DeviceArray
from treadle._core import (
    Device,
    DeviceError,
    Error,
    InputError,
    Inspection,
    InternalError,
    KernelTime,
    OutOfMemoryError,
    Profile,
    Statistics,
    TensorInfo,
    UnsupportedError,
    devices,
)
from treadle._core import IndexError as IndexError
from treadle._language.model import Answer, LanguageModel
from treadle._model import Model, inspect, load

# IndexError is left out, so that a star import does not hide the built-in.
__all__ = [
    "Answer",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Error",
    "InputError",
    "Inspection",
    "InternalError",
    "KernelTime",
    "LanguageModel",
    "Model",
    "OutOfMemoryError",
    "Profile",
    "Statistics",
    "TensorInfo",
    "UnsupportedError",
    "devices",
    "inspect",
    "load",
]
