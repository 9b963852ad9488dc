"""Cuts a graph of ATen ops into runs that C++ compiles whole. PyTorch runs what lies between them: copies
between devices, ops that only eager mode has, and the views that the graph returns."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._ops import OpOverload
from torch.fx import Node

from treadle._pytorch.adapter import adapter
from treadle._pytorch.graphs import DTYPES, describe, row_of, schema_arguments, tensors_of

aten = torch.ops.aten


def _is_size(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (int, torch.SymInt))


def _device(node: Node) -> torch.device | None:
    """That of all its tensors, if the table can run the node there."""
    results = tensors_of(node)
    if not isinstance(node.target, OpOverload) or not results:
        return None
    if not adapter.supports(row_of(node), False) and node.target != aten.copy_.default:
        return None
    inputs = [x for source in node.all_input_nodes for x in tensors_of(source)]
    device = results[0].device
    masks = (
        "index" in row_of(node)
        and any(x.dtype == torch.bool for x in inputs[1:])
        and row_of(node) != "index_put"
    )
    reinterprets = node.target == aten.view.dtype and inputs[0].itemsize != results[0].itemsize
    foreign = any(x.device != device and (x.dim() > 0 or not x.is_cpu) for x in inputs)
    known = all(x.dtype in DTYPES for x in (*inputs, results[0]))
    waits = node.kwargs.get("check_errors")
    return device if known and not (masks or reinterprets or foreign or waits) else None


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.all_input_nodes[0])
    return isinstance(node.target, OpOverload) and (
        node.target.is_view or node.target == aten._unsafe_view.default
    )


def _sizes_behind(nodes: Sequence[Node]) -> list[Node]:
    """The arithmetic on sizes that the nodes use. C++ repeats it, so that the plan sees how sizes relate."""
    found: dict[Node, None] = {}

    def visit(node: Node) -> None:
        for source in node.all_input_nodes:
            arithmetic = (
                source.op == "call_function" and _is_size(source) and adapter.supports(row_of(source), False)
            )
            if arithmetic and source not in found:
                if not schema_arguments(source):
                    visit(source)
                found[source] = None

    for node in nodes:
        visit(node)
    return list(found)


def _replace(
    graph: torch.fx.Graph, nodes: list[Node], device: torch.device, weights: set[Node], driver: str
) -> None:
    # A write to an input gives that input.
    writes = [node for node in nodes if node.target == aten.copy_.default]
    for node in writes:
        node.replace_all_uses_with(node.all_input_nodes[0])
    position = {node: i for i, node in enumerate(graph.nodes)}
    members = sorted({*nodes, *_sizes_behind(nodes)}, key=position.__getitem__)
    inside = set(members)
    inputs = list(dict.fromkeys(x for node in members for x in node.all_input_nodes if x not in inside))
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    written = {node.args[0] for node in writes}
    uses = [(node in written, node in weights) for node in inputs]
    compiled = adapter.Compiled(describe(inputs, members, outputs), uses, str(device), driver)

    def treadle_graph(*given: Any) -> Any:
        return compiled(*given)

    with graph.inserting_before(nodes[-1].next):
        call = graph.call_function(treadle_graph, tuple(inputs))
        if device.type == torch._C._get_privateuse1_backend_name():
            there = [x for x in inputs if any(tensor.device == device for tensor in tensors_of(x))]
            call.meta.update(compiled=compiled, fresh=[x for x in there if x not in weights])
        for i, node in enumerate(outputs):
            node.replace_all_uses_with(
                graph.call_function(operator.getitem, (call, i)),
                lambda user: user not in inside,
                propagate_meta=True,
            )
    for node in reversed(nodes):
        graph.erase_node(node)


def _check_outside(node: Node) -> None:
    """Only on Treadle's own device does an op that PyTorch runs still run on Treadle."""
    tensors = [x for source in (node, *node.all_input_nodes) for x in tensors_of(source)]
    harmless = (
        not isinstance(node.target, OpOverload)
        or node.target.namespace != "aten"
        or _is_view(node)
        or all(x.dim() == 0 for x in tensors)
        or not tensors_of(node)
        or any(x.device.type == torch._C._get_privateuse1_backend_name() for x in tensors)
        or (row_of(node) in ("_to_copy", "copy", "copy_") and len({x.device for x in tensors}) > 1)
    )
    if harmless:
        return
    name = "aten::" + row_of(node)
    if not adapter.may_use_cpu():
        raise NotImplementedError(
            f"{name} is not supported in a graph of {tensors[0].device.type} tensors. "
            "Set TREADLE_CPU_FALLBACK=1 to leave it to PyTorch."
        )
    with node.graph.inserting_before(node):
        node.graph.call_function(_count_fallback, (name,))


def _count_fallback(name: str) -> None:
    adapter.count_cpu_fallback(name)


def _defer_to_the_end(graph: torch.fx.Graph) -> set[Node]:
    """Moves the views and sizes that only the graph's result uses to just before it. A view that PyTorch
    makes has the aliasing and the strides that it traced."""
    (output,) = graph.find_nodes(op="output")
    late = {output}
    for node in reversed(graph.nodes):
        if (
            node.op == "call_function"
            and (_is_view(node) or _is_size(node))
            and node.users
            and late.issuperset(node.users)
        ):
            late.add(node)
    # The parts of one view go together.
    while split := {node for node in late if node.target is operator.getitem and node.args[0] not in late}:
        late -= split
    for node in [node for node in graph.nodes if node in late and node is not output]:
        output.prepend(node)
    return late


def _hoist_sizes(graph: torch.fx.Graph) -> None:
    """Moves constants, and what is computed from the inputs' sizes alone, to the start."""
    early = set(graph.find_nodes(op="placeholder"))
    first = next(node for node in graph.nodes if node not in early)
    for node in list(graph.nodes):
        constant = node.op == "get_attr" or (
            node.op == "call_function" and not tensors_of(node) and "val" in node.meta and node.users
        )
        if constant and early.issuperset(node.all_input_nodes):
            early.add(node)
            if node is first:
                first = node.next
            else:
                first.prepend(node)


def save_channels_last(forward: torch.fx.Graph, backward: torch.fx.Graph, results: int) -> None:
    """Marks the images that are saved for the backward pass to stay as convolutions leave them. Only the
    table may meet them, since anything else might count on the strides that were traced."""
    ops = [x for x in (*forward.nodes, *backward.nodes) if isinstance(x.target, OpOverload)]
    if not all(_device(x) or _is_size(x) for x in ops):
        return
    images: set[Node] = set()
    for node in forward.nodes:
        follows = node.target == aten.convolution.default or not images.isdisjoint(node.all_input_nodes)
        if follows and not _is_view(node) and any(x.dim() > 2 for x in tensors_of(node)[:1]):
            images.add(node)
    (output,) = forward.find_nodes(op="output")
    viewed = {x.args[0].name for x in ops if _is_view(x)}
    for node in images.intersection(output.args[0][results:]).difference(output.args[0][:results]):
        node.meta["channels_last"] = node.name not in viewed


def lower(module: torch.fx.GraphModule, weights: set[int], driver: str) -> None:
    """`weights` are the positions of the inputs that seldom change. `driver` runs tensors of the CPU."""
    graph = module.graph
    steady = {node for i, node in enumerate(graph.find_nodes(op="placeholder")) if i in weights}
    steady.update(graph.find_nodes(op="get_attr"))
    _hoist_sizes(graph)
    late = _defer_to_the_end(graph)
    places: dict[Node, torch.device | None] = {}
    for node in graph.nodes:
        is_part = node.target is operator.getitem
        places[node] = None if node in late else places[node.all_input_nodes[0]] if is_part else _device(node)
    for device, run in [(device, list(run)) for device, run in itertools.groupby(places, places.get)]:
        if device is not None:
            _replace(graph, run, device, steady, driver)
        for node in run if device is None else ():
            _check_outside(node)
    module.recompile()
