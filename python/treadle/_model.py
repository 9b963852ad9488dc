import os
from collections.abc import Iterable, Mapping
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from treadle import _core


class Model:
    """A model that is compiled for one device. `load` makes one."""

    def __init__(self, compiled: _core.Model) -> None:
        self._compiled = compiled
        self.inputs = compiled.inputs
        self.outputs = compiled.outputs
        self.device = compiled.device
        self._dtypes = {info.name: info.dtype for info in self.inputs}

    def run(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        """Takes an array for each input, by name, and gives one for each output."""
        return self._compiled.run(self._arrays(inputs))

    def profile(self, inputs: Mapping[str, ArrayLike]) -> _core.Profile:
        """Runs the model and gives the device's time for each launch. It prints as a table."""
        return self._compiled.profile(self._arrays(inputs))

    def inspect(self) -> _core.Inspection:
        """The optimised graph, its fused groups and their kernels."""
        return self._compiled.inspect()

    def statistics(self) -> _core.Statistics:
        """What the model has compiled and allocated so far."""
        return self._compiled.statistics()

    def _arrays(self, inputs: Mapping[str, ArrayLike]) -> dict[str, NDArray[Any]]:
        if not isinstance(inputs, Mapping):
            raise _core.InputError(
                f"expected a dict of arrays for {list(self._dtypes)}, not {type(inputs).__name__}"
            )
        return {str(name): self._array(name, value) for name, value in inputs.items()}

    def _array(self, name: str, value: ArrayLike) -> NDArray[Any]:
        wanted = self._dtypes.get(name)
        if wanted is None:
            return np.empty(0, np.float32)  # The model reports the unknown name, beside those it has.
        try:
            array = np.asarray(value)
            # Python's own numbers have no width, so they take the input's.
            if not hasattr(value, "dtype") and np.can_cast(array.dtype, wanted, "same_kind"):
                array = np.asarray(value, wanted)
        except (ValueError, TypeError, OverflowError, RuntimeError) as error:
            raise _core.InputError(f"input '{name}' is not an array of {wanted}: {error}") from error
        if array.dtype != wanted and array.dtype.newbyteorder() != wanted:
            raise _core.InputError(f"input '{name}' must be {wanted}, not {array.dtype}")
        array = np.require(array, wanted, ["C", "A"])
        return array.view(np.uint16) if wanted == ml_dtypes.bfloat16 else array


def load(
    path: str | os.PathLike[str],
    driver: str | None = None,
    *,
    tune: bool = False,
    disable: Iterable[str] = (),
) -> Model:
    """Compiles an ONNX file.

    `driver` is "cuda", "vulkan", "webgpu" or a device's id; the default is TREADLE_DRIVER, then the best.
    With `tune`, the first run with each set of sizes times several kernels a group, and keeps the best.
    `disable` names features of the device to do without, or "limits" or "fusion".
    """
    return Model(_core.load(path, driver or "", _names(disable), tune))


def inspect(path: str | os.PathLike[str], target: str, *, disable: Iterable[str] = ()) -> _core.Inspection:
    """Compiles an ONNX file with no device, for "webgpu" or an NVIDIA architecture such as "sm_90"."""
    return _core.inspect(path, target, _names(disable))


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
