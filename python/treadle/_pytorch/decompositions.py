"""Gives the device the ops that the table has no row for, by PyTorch's decompositions and Treadle's."""

import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeGuard

import torch
from torch._decomp import decomposition_table
from torch._ops import OpOverload

from treadle._pytorch import alignment, composites, data_dependent, layers, matrices, running

_Function = Callable[..., Any]
_library = torch.library.Library("aten", "IMPL")
_running = threading.local()


def _has_kernel(op: OpOverload, *keys: str) -> bool:
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key) for key in keys)


def _inputs(op: OpOverload) -> list[tuple[str, str]]:
    return [(argument.name, str(argument.type)) for argument in op._schema.arguments if not argument.is_out]


def _overloads(name: str) -> Iterator[OpOverload]:
    packet = getattr(torch.ops.aten, name, None)
    for overload in packet.overloads() if packet else ():
        if torch._C._dispatch_has_kernel((op := getattr(packet, overload)).name()):
            yield op


def _guarded(op: OpOverload, function: _Function) -> _Function:
    """Some decompositions lead back to their own op, by way of a primitive."""

    def call(*args: Any, **kwargs: Any) -> Any:
        active = vars(_running).setdefault("ops", set())
        if op not in active:
            active.add(op)
            try:
                if (result := function(*args, **kwargs)) is not NotImplemented:
                    return result
            finally:
                active.remove(op)
        raise NotImplementedError(f"{op.name()} is not supported by Treadle")

    return call


def _with_out(op: OpOverload, function: _Function) -> _Function:
    names = [argument.name for argument in op._schema.arguments if argument.is_out]

    def call(*args: Any, **kwargs: Any) -> Any:
        outs = [kwargs.pop(name) for name in names]
        results = function(*args, **kwargs)
        for out, result in zip(outs, [results] if len(outs) == 1 else results, strict=True):
            out.resize_(result.shape).copy_(result)
        return outs[0] if len(outs) == 1 else tuple(outs)

    return call


def _in_place(function: _Function) -> _Function:
    return lambda self, *args, **kwargs: self.copy_(function(self, *args, **kwargs))


def _implement(op: OpOverload, function: _Function) -> None:
    """Registers the op with its `out` and in-place forms."""
    name = op.overloadpacket.__name__
    function = _guarded(op, function)
    for form in (*_overloads(name), *_overloads(name + "_")):
        if _inputs(form) != _inputs(op) or _has_kernel(form, "PrivateUse1", "CompositeImplicitAutograd"):
            continue
        has_out = any(argument.is_out for argument in form._schema.arguments)
        kernel = function if form == op else _with_out(form, function) if has_out else _in_place(function)
        _library.impl(form, kernel, "PrivateUse1")


def _is_plain(op: object) -> TypeGuard[OpOverload]:
    return (
        isinstance(op, OpOverload)
        and op.namespace == "aten"
        and torch._C._dispatch_has_kernel(op.name())
        and not any(argument.is_out for argument in op._schema.arguments)
    )


def register() -> None:
    for module in (alignment, composites, data_dependent, layers, matrices, running):
        for name, function in module.OPS.items():
            packet, _, only = name.partition(".")
            for op in filter(_is_plain, _overloads(packet)):
                if only in ("", op._overloadname):
                    _implement(op, function)
    for op in filter(_is_plain, decomposition_table):
        name = op.overloadpacket.__name__
        if (name.endswith("_") and not name.endswith("__")) or op.is_view or _has_kernel(op, "PrivateUse1"):
            continue
        # A composite of other ops needs nothing, unless it is only a wrapper of its own `out` form.
        if any(_has_kernel(form, "CPU", "CUDA") for form in _overloads(name) if _inputs(form) == _inputs(op)):
            _implement(op, decomposition_table[op])
