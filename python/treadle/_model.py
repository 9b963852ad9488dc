import contextlib
import os
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from treadle import _core
from treadle._array import DeviceArray
from treadle._saving import Location, Sizes, compile, names, save_options

# Each value is whatever NumPy takes as an array, a DeviceArray, or an array that has DLPack.
Inputs = Mapping[str, object]

# The library converts these to an input's dtype where that keeps every value.
_CONVERTED = (
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "float16",
    "float32",
    "float64",
)
# NumPy cannot export bfloat16, so it goes as its bits.
_BITS = (np.dtype(np.uint16), np.dtype(ml_dtypes.bfloat16))


class Model:
    """A model that is compiled for one device. `load` makes one."""

    def __init__(self, compiled: _core.Model) -> None:
        self._compiled = compiled
        self.inputs = compiled.inputs
        self.outputs = compiled.outputs
        self.device = compiled.device
        self.sizes = {name: (x.least, x.most) for name, x in compiled.sizes.items()}
        self._dtypes = {info.name: info.dtype for info in self.inputs}

    def run(self, inputs: Inputs, *, on_device: bool | Iterable[str] = False) -> dict[str, Any]:
        """Takes an array for each input, by name, and gives a NumPy array for each output.

        The outputs that `on_device` names, or all if it is true, are each a `DeviceArray` instead.
        """
        if isinstance(on_device, bool):
            on_device = [info.name for info in self.outputs] if on_device else []
        outputs = self._compiled.run(self._arrays(inputs), names(on_device))
        return {name: DeviceArray(x) if isinstance(x, _core.Tensor) else x for name, x in outputs.items()}

    def reset(self) -> None:
        """Puts the model's state, such as a key-value cache, back as it was when it was loaded."""
        self._compiled.reset()

    def save(
        self, path: Location, *, targets: Iterable[str] | None = None, sizes: Sizes | None = None
    ) -> list[str]:
        """As `treadle.compile` of the model's file, whose default targets then include this device."""
        return self._compiled.save(path, save_options(targets, sizes))

    def to_device(self, inputs: Inputs) -> dict[str, DeviceArray]:
        """Copies some of the model's inputs to its device, for many runs."""
        arrays = self._arrays(inputs)
        if unknown := arrays.keys() - self._dtypes.keys():
            raise _core.InputError(f"the model has no input '{min(unknown)}'")
        return {name: DeviceArray(x) for name, x in self._compiled.to_device(arrays).items()}

    def profile(self, inputs: Inputs) -> _core.Profile:
        """Runs the model and gives the device's time for each launch. It prints as a table."""
        return self._compiled.profile(self._arrays(inputs))

    def inspect(self) -> _core.Inspection:
        """The optimised graph, its fused groups and their kernels."""
        return self._compiled.inspect()

    def statistics(self) -> _core.Statistics:
        """What the model has compiled and allocated so far."""
        return self._compiled.statistics()

    def _arrays(self, inputs: Inputs) -> dict[str, object]:
        if not isinstance(inputs, Mapping):
            raise _core.InputError(
                f"expected a dict of arrays for {list(self._dtypes)}, not {type(inputs).__name__}"
            )
        return {str(name): self._array(name, value) for name, value in inputs.items()}

    def _array(self, name: str, value: object) -> object:
        wanted = self._dtypes.get(name)
        if wanted is None:
            return np.empty(0, np.float32)  # The model reports the unknown name, beside those it has.
        if isinstance(value, DeviceArray):
            return value.tensor
        try:
            if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
                with contextlib.suppress(TypeError):  # NumPy's attempt names the cause.
                    return _core.borrow(value)
            # A plain array is spared the import of numpy.ma.
            if type(value) is not np.ndarray and np.ma.is_masked(value):
                raise ValueError("some of its elements are masked")
            array = np.asarray(value)
            # Python's own numbers have no width, so they take the input's.
            if not hasattr(value, "dtype") and np.can_cast(array.dtype, wanted, "same_kind"):
                with np.errstate(over="raise"):
                    array = np.asarray(value, wanted)
        except (ValueError, TypeError, ArithmeticError, RuntimeError) as error:
            raise _core.InputError(f"input '{name}' is not an array of {wanted}: {error}") from error
        native = array.dtype.newbyteorder("=")
        if native != wanted and (native.name not in _CONVERTED or (native, wanted) == _BITS):
            raise _core.InputError(f"input '{name}' must be {wanted}, not {array.dtype}")
        array = np.require(array, native, ["C", "A"])
        return array.view(np.uint16) if native == ml_dtypes.bfloat16 else array


def load(
    path: str | os.PathLike[str],
    driver: str | None = None,
    *,
    tune: bool = False,
    disable: Iterable[str] = (),
) -> Model:
    """Reads a .treadle file, or compiles an ONNX or a .pt2 file.

    `driver` is "cuda", "vulkan", "webgpu" or a device's id; the default is TREADLE_DRIVER, then the best.
    With `tune`, the first run with each set of sizes times several kernels a group, and keeps the best.
    `disable` names features of the device to do without, or "limits" or "fusion".
    """
    if Path(path).suffix == ".pt2":
        with tempfile.TemporaryDirectory() as folder:
            compile(path, converted := Path(folder, "model.treadle"), targets=())
            return load(converted, driver, tune=tune, disable=disable)
    return Model(_core.load(path, driver or "", names(disable), tune))


def inspect(path: str | os.PathLike[str], target: str, *, disable: Iterable[str] = ()) -> _core.Inspection:
    """Compiles a model's file with no device, for "webgpu" or an NVIDIA architecture such as "sm_90"."""
    return _core.inspect(path, target, names(disable))
