import builtins
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

class Error(Exception): ...
class InputError(Error): ...
class UnsupportedError(Error): ...
class IndexError(Error, builtins.IndexError): ...
class DeviceError(Error): ...
class OutOfMemoryError(DeviceError): ...
class InternalError(Error): ...

class Device:
    id: str
    driver: str
    name: str
    software: bool
    features: list[str]

class TensorInfo:
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

class KernelTime:
    kernel: str
    ops: list[str]
    microseconds: float

class KernelSource:
    name: str
    text: str
    code: bytes

class Group:
    ops: list[str]
    listing: str
    variants: list[list[int]]

class Inspection:
    graph: str
    groups: list[Group]
    kernels: list[KernelSource]

class Statistics:
    plans: int
    kernels: int
    most_variants: int
    recordings: int
    allocations: int
    device_bytes: int

class Model:
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    device: Device
    def run(self, inputs: dict[str, NDArray[Any]], /) -> dict[str, NDArray[Any]]: ...
    def profile(self, inputs: dict[str, NDArray[Any]], /) -> list[KernelTime]: ...
    def inspect(self) -> Inspection: ...
    def statistics(self) -> Statistics: ...

def load(path: str | os.PathLike[str], driver: str, disable: list[str], /) -> Model: ...
def devices() -> list[Device]: ...
