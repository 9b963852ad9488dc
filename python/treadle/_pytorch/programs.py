"""Writes programs of torch.export as .treadle files."""

import builtins
import copy
import inspect
import json
import operator
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch._export.utils import _get_shape_env_from_gm
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils import _pytree

from treadle import _core
from treadle._pytorch import guards
from treadle._pytorch.graphs import COMPLEX_DTYPES, DTYPES, describe, row_of, tensors_of, without_rows

aten = torch.ops.aten
_MOST_SIZE = 2**31 - 1

type Axes = Mapping[tuple[str, int], str]
"""The names that a user gave to axes, by an input's name and the axis."""


def read(path: Path) -> ExportedProgram:
    try:
        program = torch.export.load(path)
    except Exception as error:
        reason = str(error).splitlines()[0]
        raise _core.InputError(f"torch.export cannot load '{path}': {reason}") from error
    # The loader lists a derived size, such as 2 * n, among the symbols, on which decomposing fails.
    if sizes := _get_shape_env_from_gm(program.graph_module):
        sizes.var_to_range = {name: bounds for name, bounds in sizes.var_to_range.items() if name.is_Symbol}
    return program


def trace(module: Any, args: Any, kwargs: dict[str, Any], shapes: Any) -> tuple[ExportedProgram, Axes]:
    if isinstance(module, ExportedProgram):
        return module, {}
    args = (args,) if isinstance(args, torch.Tensor) else tuple(args)
    try:
        program = torch.export.export(module, args, kwargs, dynamic_shapes=shapes)
    except Exception as error:
        raise _core.UnsupportedError(f"torch.export cannot trace {type(module).__name__}: {error}") from error
    if isinstance(shapes, (tuple, list)):
        parameters = list(inspect.signature(module.forward).parameters)[: len(args)]
        shapes = dict(zip([*parameters, *kwargs], shapes, strict=False))
    return program, {
        (name, axis): dim.__name__
        for name, dims in (shapes.items() if isinstance(shapes, dict) else ())
        for axis, dim in (dims.items() if isinstance(dims, dict) else enumerate(dims or ()))
        if isinstance(dim, torch.export.Dim)
    }


def _name_of(node: Node) -> str:
    """FX adds a number to an argument such as `input`, which is also a built-in."""
    plain = node.name.removesuffix("_1")
    return (
        plain
        if hasattr(builtins, plain) and plain not in {x.name for x in node.graph.find_nodes(op="placeholder")}
        else node.name
    )


def _output_names(program: ExportedProgram) -> list[str]:
    """By the keys of a dict or the fields of a named tuple, or else by position."""
    spec = program.call_spec.out_spec
    leaves, _ = _pytree.tree_flatten_with_path(_pytree.tree_unflatten(range(spec.num_leaves), spec))
    names = []
    for path, _ in leaves:
        parts = [str(key).strip(".[]'") for key in path]
        names.append(".".join(parts) if parts and not parts[0].isdigit() else "_".join(["output", *parts]))
    return names


class _Ports:
    """The values that a graph starts from, as C++ takes them."""

    def __init__(self, ranges: Mapping[Any, Any], named: Axes) -> None:
        self.nodes: list[Node] = []
        self.entries: list[dict[str, Any]] = []
        self.data: list[Any] = []
        self.sizes: dict[str, tuple[int, int]] = {}
        self._ranges = ranges
        self._named = named
        self._names: dict[Any, str] = {}

    def add_input(self, node: Node) -> None:
        """A size n comes as a tensor of shape [n, 0]. Any other number is a constant of the trace."""
        value = node.meta.get("val")
        if isinstance(value, torch.Tensor):
            dtype, extents = value.dtype, tuple(value.shape)
        elif isinstance(value, torch.SymInt) or (isinstance(value, int) and node.users):
            dtype, extents = torch.bool, (value, 0)  # type: ignore[assignment]
            with node.graph.inserting_after(node):
                size = node.graph.call_function(aten.sym_size.int, (node, 0))
            size.meta["val"] = value
            node.replace_all_uses_with(size, lambda user: user is not size)
        elif node.users:
            raise _core.UnsupportedError(f"'{node.name}' is neither a tensor nor a size")
        else:
            return
        self._add(
            "input", node, dtype, [self._extent(_name_of(node), *extent) for extent in enumerate(extents)]
        )

    def add_stored(self, role: str, node: Node, tensor: torch.Tensor) -> None:
        if type(tensor.data) is not torch.Tensor:
            raise _core.UnsupportedError(
                f"'{node.name}' is a {type(tensor.data).__name__}, not a plain tensor"
            )
        self._add(role, node, tensor.dtype, list(tensor.shape), data=len(self.data))
        self.data.append(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())

    def _add(self, role: str, node: Node, dtype: torch.dtype, shape: list[int | str], **more: int) -> None:
        if dtype not in DTYPES:
            raise _core.UnsupportedError(f"'{node.name}' has the dtype {dtype}, which is not supported")
        self.nodes.append(node)
        self.entries.append(
            {"role": role, "name": _name_of(node), "dtype": DTYPES[dtype], "shape": shape, **more}
        )

    def _extent(self, name: str, axis: int, extent: Any) -> int | str:
        expression = extent.node.expr if isinstance(extent, torch.SymInt) else None
        if expression is None or expression.is_number:
            return int(extent)
        size = self._names.setdefault(expression, self._named.get((name, axis), f"{name}[{axis}]"))
        if known := self._ranges.get(expression):
            # A trace takes each dynamic size to be at least 2, and still serves 1.
            self.sizes[size] = int(known.lower) if known.lower > 2 else 1, int(min(known.upper, _MOST_SIZE))
        return size


def _as_tensor(graph: torch.fx.Graph, node: Node) -> Node:
    if isinstance(node.meta["val"], torch.Tensor):
        return node
    with graph.inserting_before(graph.output_node()):
        scalar = graph.call_function(aten.scalar_tensor.default, (node,))
    scalar.meta["val"] = torch.empty((), dtype=torch.int64)
    return scalar


def _description(graph: torch.fx.Graph, ports: _Ports, results: dict[str, Node], written: list[Node]) -> str:
    outputs = [*(_as_tensor(graph, x) for x in results.values()), *written]
    graph.output_node().args = (outputs,)
    for node in reversed(graph.nodes):
        if node.op in ("call_function", "get_attr") and not node.users and node.target is not guards.require:
            graph.erase_node(node)
    calls = [node for node in graph.nodes if node.op == "call_function"]
    ops = [node for node in calls if node.target is not operator.getitem]
    if missing := sorted({row_of(node) for node in ops if not _core.has_aten_row(row_of(node))}):
        raise _core.UnsupportedError(f"the model uses ops that are not supported: {', '.join(missing)}")
    for node in ops:
        for tensor in tensors_of(node):
            known = tensor.dtype in DTYPES or (tensor.dtype in COMPLEX_DTYPES and node not in outputs)
            if not known or free_unbacked_symbols(tensor):
                cause = "a shape that depends on data" if known else tensor.dtype
                raise _core.UnsupportedError(
                    f"{node.target} '{node.name}' gives {cause}, which is not supported"
                )
    described = json.loads(describe(ports.nodes, calls, outputs))
    return json.dumps(
        {"values": ports.entries, "sizes": ports.sizes, "outputs": list(results), "graph": described}
    )


def can_build(node: Node) -> bool:
    """Whether the table takes the op with these arguments, which is found by trying."""
    if node.op != "call_function":
        return False
    if node.target is operator.getitem:
        return can_build(node.all_input_nodes[0])
    graph, ports = torch.fx.Graph(), _Ports({}, {})
    inputs = {x: graph.placeholder(x.name) for x in node.all_input_nodes}
    value = node.meta.get("val")
    result = graph.node_copy(node, inputs.__getitem__)
    if isinstance(value, (tuple, list)) and value:
        result = graph.call_function(operator.getitem, (result, 0))
        result.meta["val"] = value[0]
    graph.output(())
    if not isinstance(result.meta.get("val"), (torch.Tensor, torch.SymInt, int)):
        return False
    try:
        for source, placeholder in inputs.items():
            placeholder.meta["val"] = source.meta.get("val")
            ports.add_input(placeholder)
        _core.check_program(_description(graph, ports, {"result": result}, []))
    except _core.UnsupportedError, _core.InputError:
        return False
    return True


def kept_whole(program: ExportedProgram) -> list[Any]:
    """Decomposed, these ops fold the heads into the batch, which hides attention from the compiler."""
    ops = (aten.matmul.default, aten.scaled_dot_product_attention.default)
    return [op for op in ops if all(map(can_build, program.graph.find_nodes(op="call_function", target=op)))]


def write(
    program: ExportedProgram,
    output_names: list[str],
    path: str | os.PathLike[str],
    options: _core.SaveOptions,
    named: Axes,
    conditions: list[str] | None = None,
) -> list[str]:
    """For a program that has been decomposed. A whole one has the `conditions` of its trace."""
    signature = program.graph_signature
    graph = torch.fx.Graph()
    returned: Any = graph.graph_copy(program.graph, {})
    graph.output(returned)
    results: dict[str, Any] = {}
    updates = {}
    for spec, x in zip(signature.output_specs, returned, strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            results[output_names[len(results)]] = x
        elif spec.kind == OutputKind.BUFFER_MUTATION:
            updates[spec.target] = x
        else:
            raise _core.UnsupportedError(f"the model changes '{spec.target}', and only buffers may change")

    ports = _Ports(program.range_constraints, named)
    stored: Any = {**program.state_dict, **program.constants}
    starts = list(zip(signature.input_specs, graph.find_nodes(op="placeholder"), strict=True))
    if conditions is not None:
        guards.add_guards(graph, [node for x, node in starts if x.kind == InputKind.USER_INPUT], conditions)
    for given, node in starts:
        if given.kind == InputKind.USER_INPUT:
            ports.add_input(node)
        else:
            ports.add_stored("state" if given.target in updates else "weight", node, stored[given.target])
    written = [updates[x.target] for x in signature.input_specs if x.target in updates]
    # Outputs that are None or plain numbers are left out.
    computed = {name: x for name, x in results.items() if isinstance(x, Node)}
    return _core.save_program(_description(graph, ports, computed, written), ports.data, path, options)


def save(
    program: ExportedProgram,
    path: str | os.PathLike[str],
    options: _core.SaveOptions,
    named: Axes | None = None,
) -> list[str]:
    table = without_rows(torch.export.default_decompositions())
    for op in kept_whole(program):
        table.pop(op, None)
    # With these, PyTorch traces its own check of the sizes too, and fails on derived ones.
    unchecked = copy.copy(program)
    unchecked._example_inputs = None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        try:
            plain = unchecked.run_decompositions(table)
        except Exception as error:
            raise _core.UnsupportedError(f"PyTorch cannot decompose the program: {error}") from error
    conditions = list(dict.fromkeys([*program._guards_code, *plain._guards_code]))
    return write(plain, _output_names(plain), path, options, named or {}, conditions)
