"""The torch.compile backend. AOTAutograd gives graphs of ATen ops, and `segments` hands them to C++."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition

from treadle._pytorch import graphs, head_start, segments

_Backend = Callable[[torch.fx.GraphModule, Sequence[Any]], Callable[..., Any]]


def _partition(joint: torch.fx.GraphModule, inputs: Any, **options: Any) -> Any:
    # Treadle's attention gradient reads no log-sum-exp, so none should be computed and saved for it.
    for node in joint.graph.nodes:
        names = [argument.name for argument in graphs.schema_arguments(node)]
        if "logsumexp" in names and "query" in names:
            node.update_arg(names.index("logsumexp"), node.args[names.index("query")])
    joint.graph.eliminate_dead_code()
    forward, backward = min_cut_rematerialization_partition(joint, inputs, **options)
    segments.save_channels_last(forward.graph, backward.graph, options["num_fwd_outputs"])
    return forward, backward


def _weights() -> set[int]:
    """Which inputs of the graph that is being compiled are parameters and buffers."""
    context = torch._guards.TracingContext.try_get()
    return set(context.fw_metadata.static_input_indices) if context and context.fw_metadata else set()


def _needs_no_wrapper(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> bool:
    """Whether the inference graph that is being compiled can be called as it is, which saves each call the
    microseconds of AOTAutograd's wrapper."""
    facts = torch._guards.TracingContext.get().fw_metadata
    return (
        facts is not None
        and len(module.graph.find_nodes(op="placeholder")) == len(inputs)
        and all(type(x) in (torch.Tensor, torch.nn.Parameter) for x in inputs)
        and not any(x.mutates_data or x.mutates_metadata for x in facts.input_info)
        and all(x.output_type.name == "non_alias" and not x.dynamic_dims for x in facts.output_info)
        and not facts.tokens
        and facts.grad_enabled_mutation is None
    )


def compile_for(driver: str) -> _Backend:
    """A backend that runs tensors of the CPU on `driver`."""

    def lower(forward: bool, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        segments.lower(module, _weights() if forward else set(), driver)
        return make_boxed_func(module.forward)

    def treadle(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        plain_modes = not torch.is_grad_enabled() and not torch._C._is_any_autocast_enabled()
        direct: list[Callable[..., Any]] = []

        def lower_inference(graph: torch.fx.GraphModule, examples: Sequence[Any]) -> Callable[..., Any]:
            boxed = lower(True, graph, examples)
            if plain_modes and _needs_no_wrapper(graph, inputs):
                direct.append(graph.forward)
                head_start.install(module.graph, graph.graph)
            return boxed

        compiled: Callable[..., Any] = aot_autograd(
            inference_compiler=lower_inference,
            fw_compiler=functools.partial(lower, True),
            bw_compiler=functools.partial(lower, False),
            partition_fn=_partition,
            decompositions=graphs.without_rows(torch._decomp.core_aten_decompositions()),
            keep_inference_input_mutations=True,
        )(module, inputs)
        return direct[0] if direct else compiled

    return treadle


backend = compile_for(driver="")
