"""`torch.treadle`, which mirrors `torch.cuda`. There is one device, so `device` arguments change nothing."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import torch
from torch.accelerator import (
    current_stream,
    empty_cache,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_accumulated_memory_stats,
    reset_peak_memory_stats,
    set_stream,
    synchronize,
)

from treadle import _core
from treadle._pytorch.adapter import adapter

__all__ = [
    "current_stream",
    "empty_cache",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "memory_stats",
    "reset_accumulated_memory_stats",
    "reset_peak_memory_stats",
    "set_stream",
    "synchronize",
]

_Device = torch.device | str | int | None


def _own() -> torch.device:
    return torch.device(torch._C._get_privateuse1_backend_name(), 0)


def is_available() -> bool:
    return device_count() > 0


def is_initialized() -> bool:
    return True


def init() -> None:
    adapter.device_id()


def device_count() -> int:
    try:
        init()
    except RuntimeError:
        return 0
    return 1


def current_device() -> int:
    return 0


def set_device(device: _Device) -> None:
    torch.accelerator.set_device_index(device)


class device(contextlib.nullcontext[None]):
    def __init__(self, device: _Device) -> None:
        super().__init__()
        if device is not None and device != -1:
            set_device(device if isinstance(device, int) else torch.device(device).index or 0)


def get_device_properties(device: _Device = None) -> _core.Device:
    return next(found for found in _core.devices() if found.id == adapter.device_id())


def get_device_name(device: _Device = None) -> str:
    return get_device_properties().name


def is_bf16_supported(including_emulation: bool = True) -> bool:
    return True


def get_amp_supported_dtype() -> list[torch.dtype]:
    return [torch.float16, torch.bfloat16]


def is_current_stream_capturing() -> bool:
    return False


def cpu_fallbacks() -> dict[str, int]:
    """How often each op has run on the CPU, under TREADLE_CPU_FALLBACK=1."""
    return dict(adapter.cpu_fallbacks())


def statistics() -> dict[str, int]:
    """How many kernels have been launched, and how many plans compiled."""
    return dict(zip(("launches", "plans"), adapter.counts(), strict=True))


def profile(body: Callable[[], object]) -> _core.Profile:
    """Calls `body` once, and gives the time of each kernel that it launched."""
    return _core.profile_calls(adapter.device_id(), body)


class Stream(torch.Stream):
    def __new__(cls, device: _Device = None, priority: int = 0, **given: Any) -> Self:
        return super().__new__(cls, **(given or {"device": _own(), "priority": priority}))


def Event(enable_timing: bool = False, blocking: bool = False, interprocess: bool = False) -> torch.Event:
    """Not a subclass, which `elapsed_time` would refuse."""
    return torch.Event(_own(), enable_timing=enable_timing, blocking=blocking, interprocess=interprocess)


def default_stream(device: _Device = None) -> torch.Stream:
    return torch.Stream(stream_id=0, device_index=0, device_type=current_stream().device_type)


@contextlib.contextmanager
def stream(stream: torch.Stream | None) -> Iterator[None]:
    with stream or contextlib.nullcontext():
        yield


def _generator() -> torch.Generator:
    generator: torch.Generator = adapter.default_generator()
    return generator


default_generators = (_generator(),)


def manual_seed(seed: int) -> None:
    _generator().manual_seed(int(seed))


def seed() -> None:
    _generator().seed()


manual_seed_all = manual_seed
seed_all = seed


def initial_seed() -> int:
    return _generator().initial_seed()


def get_rng_state(device: _Device = None) -> torch.Tensor:
    return _generator().get_state()


def set_rng_state(new_state: torch.Tensor, device: _Device = None) -> None:
    _generator().set_state(new_state)


def get_rng_state_all() -> list[torch.Tensor]:
    return [get_rng_state()]


def set_rng_state_all(new_states: Sequence[torch.Tensor]) -> None:
    set_rng_state(new_states[0])


def _is_in_bad_fork() -> bool:
    return False
