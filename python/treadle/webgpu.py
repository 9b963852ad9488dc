"""Importing this gives PyTorch the device "webgpu", on Treadle's WebGPU driver."""

from treadle._pytorch.backend import compile_for
from treadle._pytorch.device import register

__all__ = ["webgpu_backend"]

register("webgpu", driver="webgpu")
webgpu_backend = compile_for(driver="webgpu")
