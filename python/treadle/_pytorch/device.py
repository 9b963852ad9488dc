"""Registers the device with PyTorch."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from treadle._core import Error
from treadle._pytorch import decompositions, device_module, nested, sparse, vision
from treadle._pytorch.adapter import adapter


def _route_plain_compile(name: str) -> None:
    """Plain `torch.compile` means Inductor, which has no code generator for this device."""
    inductor: Any = torch._TorchCompileInductorWrapper
    original = inductor.__call__

    def call(self: Any, graph: torch.fx.GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
        values = [*inputs, *(node.meta.get("example_value") for node in graph.graph.nodes)]
        if not any(isinstance(x, torch.Tensor) and x.device.type == name for x in values):
            return original(self, graph, inputs, **options)
        from treadle._pytorch.backend import backend

        return backend(graph, inputs)

    inductor.__call__ = call


def _profile_with_events(name: str) -> None:
    """The profiler times ops by the device's events only if it does not expect a plug-in for Kineto."""
    profile: Any = torch.autograd.profiler.profile
    original = profile.__init__

    @functools.wraps(original)
    def initialize(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if self.enabled and self.use_device == name:
            self.profiler_kind = torch.autograd.ProfilerState.KINETO_PRIVATEUSE1_FALLBACK
            self.kineto_activities = {torch.profiler.ProfilerActivity.CPU}

    profile.__init__ = initialize


def register(name: str, driver: str) -> None:
    taken = torch._C._get_privateuse1_backend_name()
    if taken != "privateuseone":
        raise Error(
            f"PyTorch takes one custom device in a process, and already has '{taken}'. "
            "Import only one of treadle.torch and treadle.webgpu, and no other package that adds a device."
        )
    torch.utils.rename_privateuse1_backend(name)
    adapter.register_device(driver)
    torch._register_device_module(name, device_module)
    torch.utils.generate_methods_for_privateuse1_backend(for_storage=True)
    sparse.register()
    nested.register()
    decompositions.register()
    vision.register()
    _route_plain_compile(name)
    _profile_with_events(name)
    torch.distributed.Backend.default_device_backend_map[name] = "gloo"
    torch.distributed.Backend.backend_capability["gloo"].append(name)
