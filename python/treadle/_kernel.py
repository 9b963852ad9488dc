from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from treadle import _core
from treadle._array import DeviceArray
from treadle._saving import Location, names

type Extents = int | Sequence[int] | None


def _axes(extents: Extents) -> list[Any]:
    return [] if extents is None else list(extents) if isinstance(extents, (tuple, list)) else [extents]


class Kernel:
    """A custom kernel, which runs on any driver. `from_file` makes one."""

    def __init__(self, compiled: _core.Kernel) -> None:
        self._compiled = compiled
        self.name = compiled.name
        self.arguments = compiled.arguments
        # torch.compile traces calls, and reads only plain values.
        self._key = compiled.key
        self._roles = tuple((x.name, x.role, x.lanes, x.written) for x in self.arguments)

    @staticmethod
    def from_file(path: Location, name: str | None = None, *, options: Iterable[str] = ()) -> Kernel:
        """Reads OpenCL C, LLVM IR, OpenCL SPIR-V, or what `save` wrote. `options` go to Clang."""
        return Kernel(_core.Kernel.from_file(path, name or "", names(options)))

    def __call__(
        self,
        *arguments: object,
        grid: Extents = None,
        local: Extents = None,
        driver: str | None = None,
        checked: bool = True,
    ) -> None:
        """Runs `grid` threads, in workgroups of `local`. What it writes changes in place."""
        self._count(arguments)
        if not any(hasattr(x, "is_cuda") for x in arguments):
            self._launch(arguments, grid, local, driver, checked, profile=False)
            return
        if driver is not None:
            raise _core.InputError("PyTorch's tensors run on their own device, or on TREADLE_DRIVER")
        from treadle._pytorch import kernels

        kernels.call(self._key, self._roles, arguments, _axes(grid), _axes(local), checked)

    def profile(
        self,
        *arguments: object,
        grid: Extents = None,
        local: Extents = None,
        driver: str | None = None,
        checked: bool = True,
    ) -> _core.Profile:
        """The device's time for such a call, on copies of the arrays."""
        self._count(arguments)
        return self._launch(arguments, grid, local, driver, checked, profile=True)

    def save(self, path: Location) -> None:
        """Writes a .treadle file, which needs no LLVM to read."""
        self._compiled.save(path)

    def _count(self, arguments: Sequence[object]) -> None:
        if len(arguments) != len(self._roles):
            listed = ", ".join(name for name, *_ in self._roles)
            raise _core.InputError(
                f"kernel '{self.name}' takes ({listed}), and got {len(arguments)} arguments"
            )

    def _launch(
        self,
        arguments: Sequence[object],
        grid: Extents,
        local: Extents,
        driver: str | None,
        checked: bool,
        profile: bool,
    ) -> _core.Profile:
        copies: list[tuple[Any, Any]] = []
        try:
            given = [self._convert(*pair, copies) for pair in zip(self.arguments, arguments, strict=True)]
            extents = [[operator.index(x) for x in _axes(axes)] for axes in (grid, local)]
            result = self._compiled.launch(given, extents[0], extents[1], driver or "", checked, profile)
        except (TypeError, ValueError, OverflowError) as error:
            raise _core.InputError(f"kernel '{self.name}': {str(error).splitlines()[0]}") from error
        for original, copy in copies:
            original[...] = copy
        return result

    @staticmethod
    def _convert(declared: _core.KernelArgument, value: object, copies: list[tuple[Any, Any]]) -> object:
        if isinstance(value, DeviceArray):
            return value.tensor
        if isinstance(value, (int, float)):
            return int(value) if isinstance(value, bool) else value
        if declared.written and not (isinstance(value, np.ndarray) and value.flags.writeable):
            raise TypeError(f"it writes to '{declared.name}', which must be a writable array")
        is_list = declared.role == "buffer" and not hasattr(value, "dtype")
        array = np.asarray(value, declared.dtype if is_list else None)
        dense = np.require(array, array.dtype.newbyteorder("="), ["C", "A"])
        if declared.written and dense is not array:
            copies.append((array, dense))
        # These go as other dtypes with the same bytes.
        if dense.dtype.kind == "c":
            return dense.reshape(-1).view(dense.real.dtype)
        if dense.dtype.names:
            return dense.reshape(-1).view(np.uint8)
        return dense.view(
            {np.uint64: np.int64, ml_dtypes.bfloat16: np.uint16}.get(dense.dtype.type, dense.dtype)
        )
