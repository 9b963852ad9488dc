"""The torch.compile backend. AOTAutograd gives graphs of ATen ops, and `segments` hands them to C++."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition

from treadle._pytorch import decompositions, segments

_Backend = Callable[[torch.fx.GraphModule, Sequence[Any]], Callable[..., Any]]


def _partition(joint: torch.fx.GraphModule, inputs: Any, **options: Any) -> Any:
    # Treadle's attention gradient reads no log-sum-exp, so none should be computed and saved for it.
    for node in joint.graph.nodes:
        names = [argument.name for argument in segments.schema_arguments(node)]
        if "logsumexp" in names and "query" in names:
            node.update_arg(names.index("logsumexp"), node.args[names.index("query")])
    joint.graph.eliminate_dead_code()
    return min_cut_rematerialization_partition(joint, inputs, **options)


def _weights() -> set[int]:
    """Which inputs of the graph that is being compiled are parameters and buffers."""
    context = torch._guards.TracingContext.try_get()
    return set(context.fw_metadata.static_input_indices) if context and context.fw_metadata else set()


def compile_for(driver: str) -> _Backend:
    """A backend that runs tensors of the CPU on `driver`."""

    def lower(inference: bool, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        return segments.lower(module, _weights() if inference else set(), driver)

    def treadle(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        compiled: Callable[..., Any] = aot_autograd(
            fw_compiler=functools.partial(lower, True),
            bw_compiler=functools.partial(lower, False),
            partition_fn=_partition,
            decompositions=decompositions.for_graphs(),
            keep_inference_input_mutations=True,
        )(module, inputs)
        return compiled

    return treadle


backend = compile_for(driver="")
