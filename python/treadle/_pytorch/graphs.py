"""Graphs of ATen ops, in the form that C++ takes."""

import json
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node

from treadle import _core

# c10's numbers.
DTYPES = {
    **dict(
        zip(
            (
                torch.uint8,
                torch.int8,
                torch.int16,
                torch.int32,
                torch.int64,
                torch.half,
                torch.float,
                torch.double,
            ),
            range(8),
            strict=True,
        )
    ),
    **{torch.bool: 11, torch.bfloat16: 15, torch.uint16: 27, torch.uint32: 28},
}
# Only values inside an exported graph may have these.
COMPLEX_DTYPES = {torch.complex32: 8, torch.complex64: 9, torch.complex128: 10}


# The ops that only exported programs hold. The order of a tensor's axes in memory means nothing here.
_EXPORTED_ROWS = {
    "aten::matmul": "whole_matmul",
    "aten::scaled_dot_product_attention": "whole_attention",
    "dim_order_ops::_to_dim_order_copy": "_to_copy",
    "dim_order_ops::_clone_dim_order": "clone",
    "dim_order_ops::_empty_dim_order": "empty",
}


def _op_of(node: Node) -> OpOverload | None:
    """ExecuTorch's edge dialect wraps each op."""
    ops = (node.target, getattr(node.target, "_op", None))
    return next((op for op in ops if isinstance(op, OpOverload)), None)


def schema_arguments(node: Node) -> list[torch.Argument]:
    return list(op._schema.arguments) if (op := _op_of(node)) else []


def tensors_of(node: Node) -> list[torch.Tensor]:
    value = node.meta.get("val")
    return [
        x for x in (value if isinstance(value, (list, tuple)) else [value]) if isinstance(x, torch.Tensor)
    ]


def row_of(node: Node) -> str:
    op = _op_of(node)
    if op is None:
        return "size." + getattr(node.target, "__name__", "")
    if op.namespace != "aten" or op.name() in _EXPORTED_ROWS:
        return _EXPORTED_ROWS.get(op.name(), op.name())
    name = str(op.overloadpacket.__name__)
    return (
        name.removesuffix("_copy")
        if torch.Tag.view_copy in op.tags and not _core.has_aten_row(name)
        else name
    )


def _order(node: Node) -> list[int]:
    tensor: torch.Tensor = node.meta["val"]
    if node.meta.get("channels_last"):
        return [0, *range(2, tensor.dim()), 1]
    strides = [x.node.hint or 0 if isinstance(x, torch.SymInt) else x for x in tensor.stride()]
    moving = iter(sorted((axis for axis, x in enumerate(strides) if x), key=lambda axis: -strides[axis]))
    return [next(moving) if stride else axis for axis, stride in enumerate(strides)]


def _encode(value: Any, references: dict[Node, dict[str, Any]]) -> Any:
    if isinstance(value, Node):
        return references[value]
    if isinstance(value, (list, tuple)):
        return [_encode(x, references) for x in value]
    if isinstance(value, complex):
        return {"real": value.real.hex(), "imaginary": _encode(value.imag, references)}
    if isinstance(value, float):
        return {"real": value.hex()}
    return value if isinstance(value, (int, str)) else (DTYPES | COMPLEX_DTYPES).get(value)


def describe(inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Node]) -> str:
    """The JSON that `treadle::aten::Function` takes."""
    references: dict[Node, dict[str, Any]] = {node: {"value": i} for i, node in enumerate(inputs)}
    steps: list[dict[str, Any]] = []
    for node in nodes:
        if node.target is operator.getitem:
            references[node] = {**references[node.all_input_nodes[0]], "item": node.args[1]}
            continue
        declared = schema_arguments(node)
        names = [argument.name for argument in declared] or ["a", "b"]
        given = (
            {argument.name: argument.default_value for argument in declared}
            | dict(zip(names, node.args, strict=False))
            | dict(node.kwargs)
        )
        # The default dtype may since have changed.
        if "dtype" in given:
            given["dtype"] = tensors_of(node)[0].dtype
        if row_of(node) in ("_linalg_det", "_linalg_slogdet"):
            given["contiguous"] = tensors_of(node.all_input_nodes[0])[0].is_contiguous()
        references[node] = {"value": len(inputs) + len(steps)}
        arguments = {name: _encode(value, references) for name, value in given.items()}
        steps.append(
            {
                "op": row_of(node),
                "source": f"{_op_of(node) or node.target} '{node.name}'",
                "arguments": arguments,
            }
        )
    return json.dumps({"nodes": steps, "outputs": [{**references[x], "order": _order(x)} for x in outputs]})


def without_rows(decompositions: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """The decompositions of the ops that the table lacks. A row does not serve an overload that is only a
    wrapper of another, whose arguments may differ."""

    def has_row(op: OpOverload) -> bool:
        name, has_kernel = op.name(), torch._C._dispatch_has_kernel_for_dispatch_key
        wraps = torch._C._dispatch_has_kernel(name) and has_kernel(name, "CompositeImplicitAutograd")
        is_served = not wraps or has_kernel(name, "CPU") or name.startswith("aten::sym_")
        return is_served and _core.has_aten_row(op.overloadpacket.__name__)

    return {op: f for op, f in decompositions.items() if not has_row(op)}
