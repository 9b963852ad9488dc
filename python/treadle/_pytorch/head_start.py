"""Starts a compiled graph on the device while PyTorch still checks its guards and gathers its weights, which
can take a third as long as a small model runs. The results count only if that very call follows."""

import ast
import re
from collections.abc import Callable
from typing import Any

import torch
from torch._dynamo.guards import install_guard
from torch._dynamo.source import GlobalStateSource

_KEY = r"\[(\d+|'\w+')\]"
# An argument of the frame, or an item of one.
_ARGUMENT = re.compile(f"L({_KEY})+")


def _item(value: Any, keys: list[int | str]) -> Any:
    """Reading any other container could change it, as it does a defaultdict."""
    for key in keys:
        if type(value) not in (dict, list, tuple):
            return None
        value = value[key]
    return value


def _guard(start: Callable[..., None], arguments: list[str]) -> Callable[[dict[str, Any]], bool]:
    paths = [[ast.literal_eval(key) for key in re.findall(_KEY, argument)] for argument in arguments]

    def always_holds(frame: dict[str, Any]) -> bool:
        # No guard has vouched for the frame yet. An error that matters comes again from the call itself.
        try:  # noqa: SIM105
            start(*[_item(frame, keys) for keys in paths])
        except Exception:
            pass
        return True

    return always_holds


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
        guard = _guard(first.meta["compiled"].start_early, arguments)

        def treadle_head_start(builder: Any, _: Any) -> None:
            builder.guard_manager.root.add_lambda_guard(guard, ["Treadle's head start"], None)

        install_guard(GlobalStateSource().make_guard(treadle_head_start))
