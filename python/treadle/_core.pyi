import builtins
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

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
    bytes: int
    flops: int
    gigabytes_per_second: float
    teraflops: float

class Profile:
    launches: list[KernelTime]
    replay_microseconds: float
    def chrome_trace(self) -> str: ...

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

class Exporter(Protocol):
    def __dlpack__(self, *, max_version: tuple[int, int] | None) -> object: ...

class Tensor:
    dtype: np.dtype[Any]
    shape: list[int]
    device: Device
    def to_host(self) -> Tensor: ...
    def numpy(self) -> NDArray[Any]: ...
    def exported(self, ordinal: int, /) -> Exporter: ...

class Bounds:
    least: int
    most: int
    def __init__(self, least: int, most: int, /) -> None: ...

class SaveOptions:
    def __init__(self, targets: list[str] | None, sizes: dict[str, Bounds], /) -> None: ...

class Model:
    sizes: dict[str, Bounds]
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    device: Device
    def run(self, inputs: dict[str, object], on_device: list[str], /) -> dict[str, Any]: ...
    def reset(self) -> None: ...
    def save(self, path: str | os.PathLike[str], options: SaveOptions, /) -> list[str]: ...
    def to_device(self, inputs: dict[str, object], /) -> dict[str, Tensor]: ...
    def profile(self, inputs: dict[str, object], /) -> Profile: ...
    def inspect(self) -> Inspection: ...
    def statistics(self) -> Statistics: ...

class Step:
    tokens: list[int]
    logits: NDArray[np.float32]

class LanguageModel:
    device: Device
    @staticmethod
    def load(
        path: str | os.PathLike[str], driver: str, disable: list[str], bits: int, context: int, /
    ) -> LanguageModel: ...
    def start(
        self,
        prompts: list[list[int]],
        count: int,
        temperature: float,
        top_k: int,
        top_p: float,
        seed: int,
        stops: list[int],
        logits: bool,
        /,
    ) -> int: ...
    def next(self, generation: int, /) -> Step | None: ...
    def logits(self, tokens: list[int], /) -> NDArray[np.float32]: ...
    def profile(self, rows: int, length: int, /) -> Profile: ...
    def inspect(self, rows: int, /) -> Inspection: ...
    def statistics(self) -> Statistics: ...

def compile(
    model: str | os.PathLike[str], output: str | os.PathLike[str], options: SaveOptions, /
) -> list[str]: ...
def compile_decoder(
    model: Path, output: str | os.PathLike[str], bits: int, context: int, options: SaveOptions, /
) -> list[str]: ...
def save_program(
    description: str, data: list[NDArray[np.uint8]], path: str | os.PathLike[str], options: SaveOptions, /
) -> list[str]: ...
def check_program(description: str, /) -> None: ...

class KernelArgument:
    name: str
    role: str
    dtype: np.dtype[Any] | None
    lanes: int
    written: bool

class Kernel:
    name: str
    arguments: list[KernelArgument]
    key: str
    @staticmethod
    def from_file(path: str | os.PathLike[str], name: str, options: list[str], /) -> Kernel: ...
    def launch(
        self,
        arguments: list[object],
        grid: list[int],
        local: list[int],
        driver: str,
        checked: bool,
        profile: bool,
        /,
    ) -> Profile: ...
    def save(self, path: str | os.PathLike[str], /) -> None: ...

def borrow(array: object, /) -> object: ...
def has_aten_row(op: str, /) -> bool: ...
def cache_path(kind: str, key: str, /) -> Path | None: ...
def trim_cache() -> None: ...
def load(path: str | os.PathLike[str], driver: str, disable: list[str], tune: bool, /) -> Model: ...
def inspect(path: str | os.PathLike[str], target: str, disable: list[str], /) -> Inspection: ...
def profile_calls(device: str, body: Callable[[], object], /) -> Profile: ...
def devices() -> list[Device]: ...
