"""Starts a compiled graph on the device while PyTorch still checks its guards and gathers its weights, which
can take a third as long as a small model runs. The results count only if that very call follows."""

import ast
import re
from typing import Any

import torch
from torch._dynamo.guards import install_guard
from torch._dynamo.source import ShapeEnvSource

_KEY = r"\[(\d+|'\w+')\]"
# An argument of the frame, or an item of one.
_ARGUMENT = re.compile(f"L({_KEY})+")


def install(traced: torch.fx.Graph, lowered: torch.fx.Graph) -> None:
    """Both graphs have the same inputs. A guard at the root is the first place that sees a call."""
    first = next((node for node in lowered.nodes if "compiled" in node.meta), None)
    if first is None or not (fresh := first.meta["fresh"]):
        return
    sources = {
        own: getattr(getattr(node, "_dynamo_source", None), "name", "")
        for own, node in zip(*(x.find_nodes(op="placeholder") for x in (lowered, traced)), strict=True)
    }
    arguments = [sources.get(node, "") for node in fresh]
    if all(map(_ARGUMENT.fullmatch, arguments)):
        paths = [[ast.literal_eval(key) for key in re.findall(_KEY, argument)] for argument in arguments]
        guard = first.meta["compiled"].head_start_guard(paths)

        def treadle_head_start(builder: Any, _: Any) -> None:
            builder.guard_manager.root.add_lambda_guard(guard, ["Treadle's head start"], None)

        # This source sorts it after PyTorch's own at the root, where a Ctrl-C from meanwhile would be lost.
        install_guard(ShapeEnvSource().make_guard(treadle_head_start))
