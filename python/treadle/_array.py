from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from treadle import _core

# DLPack's kinds of device.
_HOST = (1, 0)
_KINDS = {"cuda": 2, "vulkan": 7, "webgpu": 15}


class DeviceArray:
    """An array that stays on a device. Any model there takes it as an input, and only a Kernel changes it."""

    def __init__(self, tensor: _core.Tensor) -> None:
        self.tensor = tensor
        self.dtype = tensor.dtype
        self.shape = tuple(tensor.shape)
        self.device = tensor.device

    def __repr__(self) -> str:
        return f"DeviceArray(dtype={self.dtype}, shape={self.shape}, device={self.device.id!r})"

    def numpy(self) -> NDArray[Any]:
        """A copy on the host."""
        return self.tensor.to_host().numpy()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError(f"an array on {self.device.id} reaches the host only as a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _KINDS[self.device.driver], int(self.device.id.partition(":")[2])

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """Its elements are ready, so every `stream` may read them."""
        own = self.__dlpack_device__()
        if dl_device == _HOST and copy is not False:
            return self.tensor.to_host().exported(0).__dlpack__(max_version=max_version)
        if self.device.driver != "cuda" or dl_device not in (None, own) or copy:
            raise BufferError(
                f"an array on {self.device.id} cannot be given that way: only CUDA's memory is shared, "
                "and a copy goes only to the CPU"
            )
        return self.tensor.exported(own[1]).__dlpack__(max_version=max_version)
