"""Runs machine-learning models on any GPU."""

from pathlib import Path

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
from treadle._kernel import Kernel
from treadle._language.model import Answer, LanguageModel
from treadle._model import Model, inspect, load
from treadle._saving import compile as compile
from treadle._saving import compile_decoder, export

cmake_prefix_path = str(Path(__file__).parent)
"""Where `find_package(treadle)` finds the library and its headers."""

# IndexError and compile are left out, so that a star import does not hide the built-ins.
__all__ = [
    "Answer",
    "Device",
    "DeviceArray",
    "DeviceError",
    "Error",
    "InputError",
    "Inspection",
    "InternalError",
    "Kernel",
    "KernelTime",
    "LanguageModel",
    "Model",
    "OutOfMemoryError",
    "Profile",
    "Statistics",
    "TensorInfo",
    "UnsupportedError",
    "compile_decoder",
    "devices",
    "export",
    "inspect",
    "load",
]
